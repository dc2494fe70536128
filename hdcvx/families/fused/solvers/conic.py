"""The fused lasso's conic form, and exact fusions from a conic solver's result."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request
from hdcvx.families.fused.solvers.interior import (
    CentralPath,
    compute_scaling,
    iter_polish_results,
    select_best_point,
)
from hdcvx.families.fused.solvers.polishing import (
    Iterate,
    PolishResult,
    polish_active_set,
    project_onto_fused,
)
from hdcvx.families.fused.stacked_operator import StackedOperator
from hdcvx.families.fused.types import FusedData, FusedModel
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.losses.summed_squares import DesignSquares
from hdcvx.operators.differences import Graph
from hdcvx.penalties.fused import Fused
from hdcvx.solvers.conic.form import ConicForm, ConicResult, DualCapture, Resolve, Scaling

MAX_POLISH_ROUNDS = 6
MAX_REFINEMENT_STEPS = 20


class FusedForm(ConicForm[FusedData, Fused]):
    """Captures the dual of Dθ, which identifies the fused rows."""

    def get_scaling(self, model: FusedModel) -> Scaling:
        return compute_scaling(model)

    def make_objective(
        self, model: FusedModel, coef: Expression, capture_dual: DualCapture
    ) -> Expression:
        import cvxpy as cp

        if isinstance(model.data, Regression):
            squares = DesignSquares(model.data)
            intercept_scale = float(np.abs(model.data.y).max()) or 1.0
            fitted = cp.multiply(
                squares.roots, model.data.make_cvxpy_predictor(coef, intercept_scale)
            )
            loss = cp.sum_squares(squares.y - fitted) / 2
        else:
            loss = model.data.cvxpy(coef)
        return loss + model.penalty.cvxpy_total(coef, model.lam, capture_dual)

    def get_raw_point(self, model: FusedModel, result: ConicResult) -> Point:
        operator = StackedOperator(model)
        point = _make_iterate(operator, result).to_point(operator)
        return replace(
            result.point,
            dual=point.dual,
            penalty_dual=point.penalty_dual,
            entrywise_dual=point.entrywise_dual,
        )

    def iter_polished_points(
        self, model: FusedModel, result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        operator = StackedOperator(model)
        iterate = _make_iterate(operator, result)
        signs = _estimate_signs(operator, iterate, result.scaling.size)
        if not model.has_general_terms:
            try:
                yield _polish_point(operator, iterate, signs, request)
            except np.linalg.LinAlgError, MemoryError:
                return
            return
        fused = (signs == 0) & (operator.upper > operator.lower)
        with contextlib.suppress(np.linalg.LinAlgError):
            yield _project_point(operator, result.point, fused)


def _polish_point(
    operator: StackedOperator, iterate: Iterate, signs: Array, request: Request
) -> Point:
    """Solve on the active set in `signs`; if it is not optimal, take a few Newton steps."""
    path = CentralPath(operator, iterate)

    def iter_attempts() -> Iterator[PolishResult]:
        yield polish_active_set(operator, path.system, iterate, signs, MAX_POLISH_ROUNDS, request)
        yield from iter_polish_results(path, MAX_REFINEMENT_STEPS, request)

    return select_best_point(operator.model, iter_attempts(), request)


def _make_iterate(operator: StackedOperator, result: ConicResult) -> Iterate:
    theta = result.point.coef.ravel()
    empty = np.zeros(0)
    duals = (
        result.captured_duals.get("steps"),
        result.captured_duals.get("entries"),
        result.bound_multipliers,
        result.point.multipliers,
    )
    dual = operator.stack_duals(*(empty if each is None else each for each in duals))
    return Iterate(theta - operator.origin, dual, operator.squares.residual(theta))


def _estimate_signs(operator: StackedOperator, iterate: Iterate, row_objective: float) -> Array:
    """The sign of each step that is large beside its dual's distance from its bound.

    Their product is near 0, so one of the two is. `row_objective` is one row's typical term.
    """
    steps = operator.get_row_values(iterate.shift)
    slack = np.where(steps > 0, operator.upper - iterate.dual, iterate.dual - operator.lower)
    width = operator.upper - operator.lower
    typical_dual = np.sqrt(row_objective / operator.dual_scale)
    radius = np.where(np.isfinite(width), width, typical_dual)
    with np.errstate(invalid="ignore"):
        is_nonzero = (
            np.abs(steps) * radius * np.maximum(radius, typical_dual) > slack * row_objective
        ) & (slack <= 0.01 * width)
    return np.where(is_nonzero, np.sign(steps), 0)


def _project_point(operator: StackedOperator, point: Point, fused: Array) -> Point:
    """The nearest point on which the fused rows are zero."""
    theta = point.coef.ravel()
    if isinstance(operator.differences, Graph):
        theta = operator.enforce_ties(theta, fused)
    else:
        theta = project_onto_fused(
            StackedOperator(operator.model.replace(data=Signal(point.coef))), fused
        )
    return replace(point, coef=theta.reshape(point.coef.shape))
