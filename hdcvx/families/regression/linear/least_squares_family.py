"""Least squares, alone or over an ℓ1 ball."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import Family
from hdcvx.core.model import Model
from hdcvx.core.solver import Request
from hdcvx.families.regression.family import RegressionFamily
from hdcvx.families.regression.linear.least_squares_certificate import certify_least_squares
from hdcvx.families.regression.linear.least_squares_solution import LeastSquaresSolution
from hdcvx.families.regression.linear.least_squares_solvers import (
    BallModel,
    BallSearch,
    MinimumNorm,
    search_ball,
)
from hdcvx.families.regression.solvers.conic import RegressionForm
from hdcvx.losses.least_squares import LeastSquares
from hdcvx.penalties import L1Ball, NoPenalty
from hdcvx.solvers.conic.form import ConicResult, Resolve, Scaling

type LeastSquaresModel = Model[LeastSquares, NoPenalty]


def make_no_lam_error(model: Model) -> ValueError:
    """The error for a path or tuning on a problem that has no λ."""
    return ValueError(f"{model.name} has no λ; call solve, or use lasso for a path")


class MinimumNormForm(RegressionForm[LeastSquares, NoPenalty]):
    def iter_polished_points(
        self, model: LeastSquaresModel, result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        if MinimumNorm().declines(model) is None:
            yield Point(model.data.space.fit_minimum_norm(result.point.coef))
        else:
            yield from super().iter_polished_points(model, result, resolve, request)


class LeastSquaresFamily(RegressionFamily[LeastSquares, NoPenalty]):
    """With constraints, or an X too large to decompose, it is the lasso at λ = 0."""

    solvers = (MinimumNorm(), *RegressionFamily().solvers)
    conic = MinimumNormForm()
    solution_type = LeastSquaresSolution

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, LeastSquares) and isinstance(model.penalty, NoPenalty)

    def certify_path(
        self, model: LeastSquaresModel, lams: Array, points: Sequence[Point]
    ) -> Sequence[Certificate | None]:
        if MinimumNorm().declines(model):
            return super().certify_path(model, lams, points)
        return [certify_least_squares(model.data, point.coef) for point in points]

    def lam_max(self, model: LeastSquaresModel) -> float:
        raise make_no_lam_error(model)


class BallForm(RegressionForm[LeastSquares, L1Ball]):
    def get_scaling(self, model: BallModel) -> Scaling:
        scaling = super().get_scaling(model)
        return replace(scaling, scale=np.minimum(scaling.scale, model.penalty.radius or np.inf))

    def get_raw_point(self, model: BallModel, result: ConicResult) -> Point:
        return replace(result.point, coef=model.penalty.scale_into_ball(result.point.coef))

    def iter_polished_points(
        self, model: BallModel, result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        if model.custom is None:
            magnitudes = np.abs(result.point.coef) / result.scaling.scale
            yield search_ball(model, request, magnitudes >= 1e-7 * magnitudes.max())
        for point in super().iter_polished_points(model, result, resolve, request):
            yield replace(point, coef=model.penalty.scale_into_ball(point.coef))


class BallFamily(RegressionFamily[LeastSquares, L1Ball]):
    solvers = (BallSearch(),)
    conic = BallForm()
    certify_path = Family.certify_path

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, LeastSquares) and isinstance(model.penalty, L1Ball)

    def certify(self, model: BallModel, point: Point) -> Certificate | None:
        if model.custom is not None:
            return None
        return certify_least_squares(model.data, point.coef, model.penalty.radius)

    def lam_max(self, model: BallModel) -> float:
        raise make_no_lam_error(model)
