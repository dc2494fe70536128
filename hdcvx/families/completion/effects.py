"""Matrix completion with row and column effects: plain completion of what the effects leave."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Coefficients, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.core.tuning import Information, Tuning
from hdcvx.core.verifier import Verifier
from hdcvx.families.completion.family import CompletionFamily, CompletionTuning, estimate_noise_norm
from hdcvx.families.completion.solution import CompletionSolution
from hdcvx.families.completion.solvers.factored_descent import FactoredDescent
from hdcvx.losses.observed import Observed
from hdcvx.operators.effects import EffectsFit
from hdcvx.operators.matrices import LowRank
from hdcvx.penalties.effects_nuclear import EffectsNuclearNorm
from hdcvx.penalties.nuclear import NuclearNorm
from hdcvx.solvers.convex_family import ConvexFamily

type EffectsModel = Model[Observed, EffectsNuclearNorm]

MIN_NOISE_FRACTION = 0.19
"""The default grid ends at this fraction of the noise norm; ratings score best near 0.3."""
GRID_RATIO = 0.65

_PLAIN = CompletionFamily()


def _get_residual_model(model: EffectsModel) -> Model[Observed, NuclearNorm]:
    return Model(model.penalty.residual_data, model.penalty.norm, model.lam)


def _subtract_effects(model: EffectsModel, point: Point) -> Point:
    return replace(point, coef=model.penalty.subtract_effects(point.coef))


def _add_effects(model: EffectsModel, coef: Array | LowRank) -> Coefficients:
    effects = model.penalty.effects
    return EffectsFit(effects, coef) if isinstance(coef, LowRank) else coef + effects.to_dense()


class ResidualDescent(UnconstrainedSolver[Observed, EffectsNuclearNorm]):
    method = f"{FactoredDescent.method}, after subtracting the effects"

    def solve(self, model: EffectsModel, request: Request) -> Point:
        last: tuple[Point, Point] | None = None

        def restore(point: Point) -> Point:
            nonlocal last
            if last is None or last[0] is not point:  # A point caches its certificate.
                last = point, replace(point, coef=_add_effects(model, point.coef))
            return last[1]

        residual_request = replace(
            request,
            start=request.start and _subtract_effects(model, request.start),
            certify=lambda _, point: request.certify(model, restore(point)),
        )
        return restore(FactoredDescent().solve(_get_residual_model(model), residual_request))


class EffectsVerifier(Verifier[Observed, EffectsNuclearNorm]):
    def read(
        self, model: EffectsModel, candidate: object, name: str = "the candidate"
    ) -> Coefficients:
        """The whole matrix, or the factors of what the effects leave."""
        if isinstance(candidate, CompletionSolution):
            candidate = candidate.point.coef
        if isinstance(candidate, tuple) and np.ndim(candidate[0]) == 2:
            return _add_effects(model, _PLAIN.verifier.read(_get_residual_model(model), candidate))
        if isinstance(candidate, (EffectsFit, LowRank)) and candidate.shape == model.data.shape:
            return candidate if model.custom is None else np.asarray(candidate)
        return super().read(model, candidate, name)

    def get_support(self, model: EffectsModel, coef: Array) -> Array:
        residual: Coefficients = model.penalty.subtract_effects(coef)
        return _PLAIN.verifier.get_support(_get_residual_model(model), residual)

    def get_implied_lam(self, model: EffectsModel, coef: Array) -> float | None:
        residual: Coefficients = model.penalty.subtract_effects(coef)
        return _PLAIN.verifier.get_implied_lam(_get_residual_model(model), residual)


class EffectsTuning(CompletionTuning):
    """Each training model estimates its own effects, when its penalty is fitted to its data."""

    def get_information(self, fit: Solution[Observed, Any]) -> Information:
        information = super().get_information(fit)
        effects = fit.problem.penalty.effects
        return replace(information, df=information.df + effects.degrees_of_freedom)


class EffectsFamily(ConvexFamily[Observed, EffectsNuclearNorm]):
    """Its gap is that of the low-rank part and the intercept, with the effects held fixed."""

    solvers = (ResidualDescent(),)
    solution_type = CompletionSolution
    verifier = EffectsVerifier()
    tuning: Tuning[Observed, Any] = EffectsTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is Observed and type(model.penalty) is EffectsNuclearNorm

    def certify(self, model: EffectsModel, point: Point) -> Certificate | None:
        if model.custom is not None:
            return None
        return _PLAIN.certify(_get_residual_model(model), _subtract_effects(model, point))

    def get_gap_scale(self, model: EffectsModel, objective: float) -> float:
        return _PLAIN.get_gap_scale(_get_residual_model(model), objective)

    def lam_max(self, model: EffectsModel) -> float:
        return _PLAIN.lam_max(_get_residual_model(model))

    def get_default_lams(self, model: EffectsModel, lam_max: float) -> Array:
        noise_norm = estimate_noise_norm(model.penalty.residual_data)
        ratio = min(max(MIN_NOISE_FRACTION * noise_norm / lam_max, 0.02), MIN_NOISE_FRACTION)
        count = 1 + math.ceil(math.log(ratio, GRID_RATIO))
        return make_log_grid(lam_max, ratio, count)

    def make_start(self, model: EffectsModel, warm_start: object) -> Point:
        coef = self.verifier.read(model, warm_start, "warm_start")
        return Point(coef.copy() if isinstance(coef, np.ndarray) else coef)
