"""Changes of variables and terms that make a problem easier, and leave its answer as it is."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate
from hdcvx.functions.base import Term
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.equilibration import equilibrate
from hdcvx.solvers.composite.problem import CompositeProblem

MAX_INTERCEPTS = 1000


class _Centering(NamedTuple):
    """x[columns] = y[columns] − factors·(means @ V), where V is a product's input."""

    columns: Array
    factors: Array
    means: Array
    inputs: sparse.csr_array

    def get_shift(self, x: Array) -> Array:
        return self.factors * (self.means @ (self.inputs @ x).reshape(len(self.means), -1))


def _find_intercepts(argument: AffineMap, is_private: Array) -> tuple[Array, Array] | None:
    """For each column of a product's output, a variable that adds a constant to it, and 1/slope."""
    (product,) = argument.products
    candidates = np.flatnonzero(
        is_private & (np.bincount(product.inputs.indices, None, len(is_private)) == 0)
    )
    if not product.width <= len(candidates) <= MAX_INTERCEPTS:
        return None
    constants = sparse.vstack([sparse.eye_array(product.width, format="csr")])[
        np.tile(np.arange(product.width), product.matrix.shape[0])
    ]
    constants = constants if product.outputs is None else product.outputs @ constants
    columns = argument.matrix[:, candidates]
    products = (constants.T @ columns).toarray()
    squares = np.outer(constants.power(2).sum(axis=0), columns.power(2).sum(axis=0))
    is_parallel = (products**2 >= (1 - 1e-14) * squares) & (squares > 0)
    if not is_parallel.any(axis=1).all():
        return None
    chosen = is_parallel.argmax(axis=1)
    factors = products[np.arange(product.width), chosen] / columns.power(2).sum(axis=0)[chosen]
    return (candidates[chosen], factors) if len(set(chosen.tolist())) == len(chosen) else None


def _center(term: Term, is_private: Array) -> tuple[Term, _Centering] | None:
    """The term with the column means of its dense matrix moved into its intercepts."""
    products = term.argument.products
    if len(products) != 1 or not isinstance(matrix := products[0].matrix, np.ndarray):
        return None
    means = matrix.mean(axis=0)
    sample = matrix[:: 1 + len(matrix) // 16]
    if means @ means * len(sample) <= 0.02 * np.vdot(sample, sample):
        return None
    if (intercepts := _find_intercepts(term.argument, is_private)) is None:
        return None
    argument = replace(term.argument, products=(replace(products[0], matrix=matrix - means),))
    return replace(term, argument=argument), _Centering(*intercepts, means, products[0].inputs)


class Presolved:
    """`problem` has centred dense matrices and balanced log-determinants."""

    def __init__(self, original: CompositeProblem) -> None:
        self._variable_scales: Array | float = 1.0
        self._row_scales: Sequence[Array | float] = [1.0] * len(original.terms)
        if equilibrated := equilibrate(original):
            original, self._variable_scales, self._row_scales = equilibrated
        use_counts = np.zeros(original.size, dtype=int)
        for term in original.terms:
            use_counts += term.argument.column_norms > 0
        is_private = (use_counts == 1) & (original.linear == 0)
        centered = [_center(term, is_private) for term in original.terms]
        self._centerings = [each[1] for each in centered if each]
        pairs = zip(centered, original.terms, strict=True)
        self.problem = replace(original, terms=[each[0] if each else term for each, term in pairs])

    def _shift(self, x: Array, sign: float) -> Array:
        shifted = x.copy()
        for centering in self._centerings:
            shifted[centering.columns] += sign * centering.get_shift(x)
        return shifted

    def transform_x(self, x: Array) -> Array:
        """A point of the original problem, as one of this."""
        return self._shift(x / self._variable_scales, 1.0)

    def transform_duals(self, duals: Sequence[Array]) -> list[Array]:
        """Duals of the original problem, as those of this."""
        return [dual / scales for dual, scales in zip(duals, self._row_scales, strict=True)]

    def restore(self, iterate: Iterate) -> Iterate:
        """An iterate of this problem, as one of the original."""
        duals = [u * scales for u, scales in zip(iterate.duals, self._row_scales, strict=True)]
        return Iterate(self._shift(iterate.x, -1.0) * self._variable_scales, duals)
