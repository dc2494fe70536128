"""The terms of a fitted model, by origin, with the rows that are at kinks."""

from typing import Literal, NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.functions.base import Function, Term
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import PiecewiseLinear
from hdcvx.functions.spectral import NuclearNorm
from hdcvx.operators.affine import AffineMap
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.composite.problem import get_rms
from hdcvx.solvers.composite_certificate import get_reference
from hdcvx.solvers.composite_model import get_own_iterate
from hdcvx.solvers.parser.lowering import lower_model

DUAL_SHRINKAGE = 1 - 1e-8
"""It keeps an exact zero at its kink when the dual is on a bound, to rounding."""
RANK_RTOL = 1e-7
"""Singular values below this fraction of the prox's input are its rounding error."""


class ZeroPenalty(Penalty):
    """No penalty, for any data term."""

    keeps_data_form = True

    def __init__(self, exclusive_pair: str | None = None) -> None:
        self.exclusive_pair = exclusive_pair

    def formula(self, symbol: str) -> str:
        return ""

    def value(self, coef: Array) -> float:
        return 0.0

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        return cp.Constant(0.0)

    def decompose(
        self, collector: Collector, coef: AffineMap, shape: tuple[int, ...], lam: float
    ) -> None:
        pass


class FittedTerm(NamedTuple):
    """A term with its argument `z` and its dual at a fit, and a prox step that balances them."""

    term: Term
    origin: Literal["data", "custom", "penalty"]
    z: Array
    dual: Array
    step: Array | float

    @property
    def function(self) -> Function:
        """The term's function."""
        return self.term.function

    @property
    def prox_input(self) -> Array:
        """The point whose prox is z, with exact structure."""
        return self.z + DUAL_SHRINKAGE * self.step * self.dual

    def find_zero_rows(self) -> Array:
        """A mask of the rows that a kink holds at 0."""
        function = self.function
        if not function.is_sparsifying:
            return np.zeros(function.size, dtype=bool)
        mask = function.prox(self.prox_input, self.step) == 0
        if isinstance(function, PiecewiseLinear):
            return mask & (function.lower < function.upper)
        groups = function.groups
        return mask if groups is None else groups.expand(groups.sum(~mask) == 0)

    def find_singular_vectors(self) -> tuple[Array, Array, int]:
        """For a nuclear norm: full left and right bases, and how many columns span z."""
        function = self.function
        assert isinstance(function, NuclearNorm)
        matrix = self.prox_input.reshape(function.shape)
        left, values, right = np.linalg.svd(matrix)
        threshold = self.step * function.weight[0] + RANK_RTOL * values[0]
        return left, right.T, int(np.count_nonzero(values > threshold))


def _count_terms(model: Model) -> tuple[int, int]:
    """The number of the data's terms, and of those that precede the penalty's."""
    if "term_counts" not in model.cache:
        unpenalized = model.replace(penalty=ZeroPenalty(model.data.exclusive_pair))
        bare = unpenalized if model.custom is None else unpenalized.replace(custom=None)
        counts = [len(lower_model(each).problem.terms) for each in (bare, unpenalized)]
        model.cache["term_counts"] = tuple(counts)
    return model.cache["term_counts"]


def get_fitted_terms(fit: Solution) -> list[FittedTerm]:
    """The decomposition at a fit. Raises `UnknownTermError`."""
    model = fit.problem
    problem = lower_model(model).problem
    iterate = get_own_iterate(problem, fit.point) or get_reference(model, fit.point)
    data_count, unpenalized_count = _count_terms(model)
    arguments = problem.evaluate_arguments(iterate.x)
    scale = sum(map(abs, problem.get_values(iterate.x, arguments))) or 1.0
    dual_scales = problem.get_dual_scales([get_rms(dual) for dual in iterate.duals])
    fitted_terms = []
    for index, term in enumerate(problem.terms):
        dual_scale = dual_scales[index]
        squares = dual_scale**2 if term.function.is_separable else get_rms(dual_scale) ** 2
        fitted_terms.append(
            FittedTerm(
                term,
                "data"
                if index < data_count
                else "custom"
                if index < unpenalized_count
                else "penalty",
                arguments[index],
                iterate.duals[index],
                scale / term.function.size / squares,
            )
        )
    return fitted_terms
