"""The node-wise lassos, whose residuals are the directions of the de-biasing step."""

import math
from statistics import NormalDist

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.families.graphical.solvers.shared_gram import GramLasso, map_nodes
from hdcvx.families.regression.hessian import RANK_RTOL, Hessian
from hdcvx.inference.cox_nodes import refit_direction

NEIGHBOR_LAM_FACTOR = 1.0
NODE_LAM_FACTOR = 0.5
"""Scaled-lasso penalties, as multiples of √(2 log p / n)."""
NODE_RTOL = 0.02
"""Any λ gives a node a valid residual, so its noise level need not be found precisely."""
MAX_SMALL_GRAM_COLUMNS = 1_000
MAX_GRAM_COLUMNS_PER_NODE = 100
"""Beyond both limits, products with X cost less than the Gram matrix."""
MIN_WORKING_SET_GROWTH = 100


class WorkingSetLasso(GramLasso):
    """A `GramLasso` that forms only the block of the Gram matrix that its support needs."""

    def __init__(self, hessian: Hessian, target: Array, mean_square: float, weights: Array) -> None:
        super().__init__(np.empty((len(target), 0)), target, mean_square, weights)
        self.hessian = hessian
        self.working_set = np.empty(0, dtype=np.int64)

    def solve(self, lam: float, deadline: float = math.inf) -> None:
        hessian = self.hessian
        tolerance = 1e-12 * math.sqrt(self.response_mean_square)
        is_solved = not self.working_set.size
        while True:
            with np.errstate(invalid="ignore"):  # 0·inf is NaN, which never enters.
                violations = np.abs(self.negative_gradient) - lam * self.weights
            violations[self.working_set] = 0.0
            entering = np.flatnonzero(violations > tolerance)
            if is_solved and not entering.size:
                return
            growth = max(MIN_WORKING_SET_GROWTH, np.count_nonzero(self.coef))
            entering = entering[np.argsort(-violations[entering])[:growth]]
            indices = self.working_set = np.union1d(self.working_set, entering)
            columns = hessian.get_columns(indices)
            products = hessian.apply(columns)
            block = GramLasso(
                columns @ products.T,
                self.target[indices],
                self.response_mean_square,
                self.weights[indices],
            )
            block.coef = self.coef[indices]
            block.negative_gradient = self.negative_gradient[indices]
            block.solve(lam, deadline)
            self.coef[indices] = block.coef
            self.negative_gradient = self.target - hessian.correlate(block.coef @ products)
            is_solved = True


class LassoFactory:
    """Makes lassos on one Hessian, sharing its Gram matrix if `node_count` nodes justify it."""

    def __init__(self, hessian: Hessian, node_count: int) -> None:
        self.hessian = hessian
        limit = max(MAX_SMALL_GRAM_COLUMNS, min(MAX_GRAM_COLUMNS_PER_NODE * node_count, 5_000))
        has_gram = len(hessian.scales) <= max(limit, node_count)
        self.gram = hessian.compute_gram() if has_gram else None

    def make_lasso(self, target: Array, mean_square: float, weights: Array) -> GramLasso:
        """The lasso of a response, given by its products with the columns and with itself."""
        if self.gram is None:
            return WorkingSetLasso(self.hessian, target, mean_square, weights)
        return GramLasso(self.gram, target, mean_square, weights)

    def make_node_lasso(self, node: int, weights: Array) -> GramLasso:
        """The lasso of one column on the others."""
        if self.gram is not None:
            return GramLasso.for_node(self.gram, node, weights)
        hessian = self.hessian
        target = hessian.correlate(hessian.apply(hessian.get_columns(np.array([node]))))[0]
        lasso = self.make_lasso(target, max(target[node], 0.0), weights.copy())
        lasso.weights[node] = np.inf
        return lasso


def solve_nodes(
    factory: LassoFactory,
    columns: Array,
    lams: Array | None,
    weights: Array,
    target: Hessian | None = None,
) -> sparse.csr_array:
    """The rows `columns` of an approximate inverse of the Hessian; zero where unidentifiable.

    `lams` are in the user's units. Without them, `weights` multiply the default penalty. `target`
    is the Hessian to invert, if the lassos are on another.
    """
    scales = factory.hessian.scales
    n, p = factory.hessian.data.design.shape
    universal_lam = math.sqrt(2 * math.log(p) / n)
    # With many columns, noise alone would fill a node's support: limit it to about n/5.
    density_lam = NormalDist().inv_cdf(max(1 - 0.1 * n / p, 0.5)) / math.sqrt(n)
    node_lam = max(NODE_LAM_FACTOR * universal_lam, density_lam)

    def solve_node(index: int) -> tuple[Array, Array]:
        column = columns[index]
        node = factory.make_node_lasso(column, weights if lams is None else 1 / scales)
        if lams is None:
            # The residual is orthogonal to unpenalised neighbours, so the first fit's error in
            # their coefficients, which is largest when they cancel this column, causes no bias.
            node.solve_scaled(NEIGHBOR_LAM_FACTOR * universal_lam, NODE_RTOL)
            node.weights[node.coef != 0] = 0.0
            node.solve_scaled(node_lam, NODE_RTOL)
        else:
            node.solve(lams[column] / scales[column])
        column_product = node.negative_gradient[column]
        direction = -node.coef
        direction[column] = 1.0
        if target is not None and column_product > RANK_RTOL:
            direction *= target.scales / scales
            free = np.flatnonzero(node.weights == 0)
            column_product = refit_direction(target, direction, column, free)
        support = direction.nonzero()[0] if column_product > RANK_RTOL else np.empty(0, np.int64)
        return direction[support] / column_product, support

    values, supports = zip(*map_nodes(solve_node, len(columns)), strict=True)
    pointers = np.cumsum([0, *map(len, supports)])
    return sparse.csr_array(
        (np.concatenate(values), np.concatenate(supports), pointers), (len(columns), p)
    )
