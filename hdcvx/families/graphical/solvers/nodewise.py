"""The native solver of node-wise regressions: one lasso for each column."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import limit_blas_threads, map_threads
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.families.graphical.nodewise_certificate import make_node_model
from hdcvx.families.graphical.solvers.shared_gram import GramLasso, map_nodes
from hdcvx.families.graphical.types import NodewiseModel
from hdcvx.families.regression.solvers.working_set import WorkingSet
from hdcvx.losses.nodewise import Nodewise
from hdcvx.penalties import NeighbourL1

MIN_THREADED_ENTRIES = 200_000
"""Below this size of X, a node's solve is mostly Python, and threads only contend."""


class NodewiseSolver(UnconstrainedSolver[Nodewise, NeighbourL1]):
    """Solves least-squares nodes on a shared Gram matrix, and falls back to the lasso's solver."""

    method = "one active-set lasso for each column, on threads"
    refines = True

    def solve(self, model: NodewiseModel, request: Request) -> Point:
        data = model.data
        coef = np.zeros(data.shape)
        if request.start is not None:
            free_mask = np.isfinite(model.penalty.matrix) & (data.table.design.norms > 0)[:, None]
            np.copyto(coef, request.start.coef, where=free_mask)
        if not data.loss.binary:
            gram = data.table.gram

            def solve_on_gram(node: int) -> None:
                lasso = GramLasso.for_node(gram, node, model.penalty.get_node_weights(node))
                lasso.coef = coef[node]
                lasso.solve(model.lam, request.deadline)

            map_nodes(solve_on_gram, len(coef))
            point = Point(coef)
            if request.certify(model, point).meets(request.tol):
                return point

        def solve_on_data(node: int) -> None:
            if not request.expired:
                coef[node] = _solve_node(model, node, coef[node], request)

        if data.table.design.size < MIN_THREADED_ENTRIES:
            list(map(solve_on_data, data.varying))
        else:
            with limit_blas_threads():
                map_threads(solve_on_data, data.varying)
        return Point(coef)


def _solve_node(model: NodewiseModel, node: int, start: Array, request: Request) -> Array:
    factor = model.data.factor
    with label_separation_error(model, node):
        request = replace(request, start=Point(factor * start))
        return WorkingSet().solve(make_node_model(model, node), request).coef / factor


@contextlib.contextmanager
def label_separation_error(model: NodewiseModel, node: int) -> Iterator[None]:
    """Re-raise `UnboundedError` with the name of the column whose regression has no minimiser."""
    try:
        yield
    except UnboundedError as error:
        name = (model.data.labels or range(model.data.shape[0]))[node]
        raise UnboundedError(
            f"no minimiser exists: the other columns predict column {name!r} perfectly on some "
            "rows; pass lam > 0"
        ) from error
