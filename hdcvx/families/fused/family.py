"""The fused lasso and trend filtering: a sum of squares with the `Fused` penalty."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.verifier import Convention, Verifier
from hdcvx.families.fused.certificate import certify_fused
from hdcvx.families.fused.recognition import recognize_fused
from hdcvx.families.fused.solution import FusedRegressionSolution, FusedSignalSolution
from hdcvx.families.fused.solvers.chain import Isotonic, TautString
from hdcvx.families.fused.solvers.conic import FusedForm
from hdcvx.families.fused.solvers.graph import MinimumCuts
from hdcvx.families.fused.solvers.interior import InteriorPoint
from hdcvx.families.fused.solvers.threshold import compute_lam_max
from hdcvx.families.fused.tuning import DesignTuning, SignalTuning
from hdcvx.families.fused.types import DesignModel, FusedData, FusedModel, SignalModel
from hdcvx.families.regression.verifier import RegressionVerifier
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.losses.squared import Squared
from hdcvx.losses.summed_squares import DesignSquares, as_squares
from hdcvx.operators.differences import Trend, make_polynomial_differences
from hdcvx.penalties.fused import Fused
from hdcvx.solvers.convex_family import ConvexFamily
from hdcvx.solvers.patterns import SortedTerms


class FusedVerifier[D: FusedData](Verifier[D, Fused]):
    """Reads a fit in the signal's shape or flattened, and lists alternative conventions."""

    def read(self, model: Model[D, Fused], candidate: Any, name: str = "the candidate") -> Array:
        shape = model.data.shape
        if len(shape) > 1 and np.shape(candidate) == (math.prod(shape),):
            candidate = np.reshape(candidate, shape)
        return super().read(model, candidate, name)

    def get_support(self, model: FusedModel, coef: Array) -> Array:
        return model.penalty.differences.find_jumps(coef.ravel())

    def get_implied_lam(self, model: FusedModel, coef: Array) -> float | None:
        # At the optimum, the derivative of the objective along θ is zero.
        squares = as_squares(model.data)
        theta = coef.ravel()
        penalty = model.penalty
        if model.custom is not None or not self.get_support(model, coef).any():
            return None
        constant = np.full(theta.size, squares.center)
        can_shift = not (penalty.sparsity or self.get_support(model, constant).any())
        loss_decrease = squares.residual(theta) @ squares.apply(
            theta - constant if can_shift else theta
        )
        loss_decrease = loss_decrease - penalty.sparsity * np.abs(theta).sum()
        size = penalty.value(theta)
        return float(loss_decrease / size) if loss_decrease >= 0 and size > 0 else None

    def get_lam_factors(self, model: FusedModel) -> dict[str, float]:
        n = as_squares(model.data).y.size
        return {
            "λ is halved, as when the squared error has no ½": 0.5,
            "λ is doubled, as when it is converted for a squared error with no ½ by mistake": 2.0,
            "λ is n times too large, as when the squared error is divided by n": float(n),
            "λ is n times too small": 1 / n,
        }

    def list_conventions(self, model: FusedModel, coef: Array) -> Iterator[Convention]:
        differences = model.penalty.differences
        alternatives = {}
        if model.penalty.sparsity:
            alternatives["the ℓ1 term is left out"] = differences
        if isinstance(differences, Trend):
            size = differences.size
            degree = differences.degree
            alternatives[
                "the order is one too low: order k penalises differences of order k + 1"
            ] = make_polynomial_differences(size, degree - 1)
            if differences.positions is not None or (differences.weight != 1).any():
                alternatives["the spacing of x is ignored"] = make_polynomial_differences(
                    size, degree
                )
        for diagnosis, alternative in alternatives.items():
            yield Convention(diagnosis, model.replace(penalty=Fused(alternative)), coef)


class FusedRegressionVerifier(FusedVerifier[Regression]):
    """Also matches an estimator's columns by name, and checks its intercept."""

    _regression = RegressionVerifier()

    def read(self, model: DesignModel, candidate: object, name: str = "the candidate") -> Array:
        return self._regression.read(model, candidate, name)

    def get_intercept_suboptimality(
        self, model: DesignModel, candidate: object, coef: Array
    ) -> tuple[float, str]:
        mean, diagnosis = self._regression.get_intercept_suboptimality(model, candidate, coef)
        return mean * DesignSquares(model.data).total_weight, diagnosis


def _estimate_max_certifiable_lam(model: FusedModel) -> float:
    """Roughly where the rounding of a trend, magnified by λ, outgrows the default tolerance."""
    trend = model.penalty.differences
    if not (isinstance(trend, Trend) and isinstance(model.data, Signal)):
        return math.inf
    y = model.data.y
    sizes = trend.weight * trend.row_sizes
    std = np.nanstd(y)
    rounding = np.spacing(np.nanmax(np.abs(y)))
    if (
        trend.has_integer_positions
    ):  # θ lies on a lattice, whose error grows as a power of a segment's length.
        length = (1e-4 * std / (rounding * 2**trend.degree)) ** (1 / trend.degree)
        step = 1.0 if trend.positions is None else trend.positions[-1] / (y.size - 1)
        length = min(length / step, 1e12 ** (1 / (trend.degree + 0.5)))
        return float(std * length ** (trend.degree + 0.5) * 2**trend.degree / np.median(sizes))
    return float(3e-7 * std**2 / (rounding * sizes.mean()))


class FusedFamily[D: FusedData](ConvexFamily[D, Fused]):
    """What the problems with and without a design share."""

    conic = FusedForm()

    def recognize(self, terms: SortedTerms) -> Recognition | None:
        return recognize_fused(terms)

    def certify(self, model: FusedModel, point: Point) -> Certificate:
        return certify_fused(model, point)

    def lam_max(self, model: Model[D, Fused]) -> float:
        solver = next(each for each in self.solvers if each.declines(model) is None)

        def solve(lam: float) -> Point:
            at_lam = model.replace(lam=lam)
            return solver.solve(
                at_lam, Request(1e-10, lambda _, point: certify_fused(at_lam, point))
            )

        return compute_lam_max(model, solve)

    def can_retry(self, fit: Solution[D, Fused]) -> bool:
        # With proved knots or a huge λ the gap is the rounding of θ, which no solver avoids.
        model = fit.problem
        if model.custom is not None:
            return True
        return fit.point.structure is None and fit.lam <= _estimate_max_certifiable_lam(model)


class FusedSignalFamily(FusedFamily[Signal]):
    """A signal observed directly."""

    solvers = (TautString(), Isotonic(), MinimumCuts(), InteriorPoint())
    solution_type = FusedSignalSolution
    verifier = FusedVerifier[Signal]()
    tuning = SignalTuning()

    def matches(self, model: Model) -> bool:
        return type(model.penalty) is Fused and type(model.data) is Signal

    def get_default_lams(self, model: SignalModel, lam_max: float) -> Array:
        # λ_max grows as a power of n, while the fit reaches y at the scale of the noise.
        differences = model.penalty.differences
        steps = np.abs(differences.apply(model.data.y.ravel()))
        row_scales = differences.weight * differences.row_sizes**2 / 2
        usable = (steps > 0) & (row_scales > 0)
        if not usable.any():
            return super().get_default_lams(model, lam_max)
        noise_scale = np.median(steps[usable] / np.broadcast_to(row_scales, steps.shape)[usable])
        max_lam = min(lam_max, max(_estimate_max_certifiable_lam(model), 100 * noise_scale))
        return make_log_grid(max_lam, float(np.clip(noise_scale / max_lam, 1e-14, 1e-2)), 50)


class FusedRegressionFamily(FusedFamily[Regression]):
    """A regression on a design X."""

    solvers = (InteriorPoint(),)
    solution_type = FusedRegressionSolution
    verifier = FusedRegressionVerifier()
    tuning = DesignTuning()

    def matches(self, model: Model) -> bool:
        squared = isinstance(model.data, Regression) and type(model.data.loss) is Squared
        return type(model.penalty) is Fused and squared

    def get_default_lams(self, model: FusedModel, lam_max: float) -> Array:
        return make_log_grid(lam_max, 1e-4, 50)
