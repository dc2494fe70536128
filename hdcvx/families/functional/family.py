"""Functional regression: kernel ridge fits with a penalty that selects whole curves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.scales import require_comparable_scales
from hdcvx.core.candidates import Candidates
from hdcvx.core.certificate import Certificate, Point, get_gap_scale
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.tuning import Information, Tuning, get_gaussian_deviance
from hdcvx.core.verifier import Verifier, get_median_ratio
from hdcvx.families.functional.certificate import (
    certify_curves,
    compute_negative_gradients,
    get_threshold,
)
from hdcvx.families.functional.solution import FunctionalSolution
from hdcvx.families.functional.solver import CurveDescent, compute_lam_max, solve_curves
from hdcvx.losses.curves import Curves, compute_stds
from hdcvx.penalties.rows import RowNorms
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Resolve, Scaling
from hdcvx.solvers.convex_family import ConvexFamily

GRID_RATIO = 1e-3
GRID_SIZE = 30
MAX_GRID_SIZE = 80


class CurveForm(ConicForm[Curves, RowNorms]):
    def get_scaling(self, model: Model[Curves, RowNorms]) -> Scaling:
        data = model.data
        scales = data.get_coordinate_scales().max(axis=1, keepdims=True) / np.sqrt(data.shape[1])
        return Scaling(scales / data.scales[:, None], data.null_value or 1.0)

    def get_raw_point(self, model: Model[Curves, RowNorms], result: ConicResult) -> Point:
        data = model.data
        point = result.point
        if data.is_in_range(point.coef):
            return point
        return replace(point, coef=data.get_curves(data.get_coordinates(point.coef)))

    def iter_polished_points(
        self,
        model: Model[Curves, RowNorms],
        result: ConicResult,
        resolve: Resolve,
        request: Request,
    ) -> Iterator[Point]:
        import scipy.sparse as sp

        data = model.data
        point = self.get_raw_point(model, result)
        if model.custom is None:
            # A curve is zero where its gradient norm is below the threshold. Re-solve the rest.
            negative_gradients = np.linalg.norm(
                compute_negative_gradients(data, data.get_coordinates(point.coef)), axis=1
            )
            retained_mask = negative_gradients > (1 - 1e-2) * get_threshold(data, model.lam)
            start = point.coef * retained_mask[:, None]
            yield Point(
                solve_curves(data.subset(covariates=retained_mask), model.lam, start, request)
            )
            return
        sizes = np.abs(point.coef / result.scaling.scale).max(axis=1)
        for threshold in (1e-5, 1e-8):
            retained_mask = sizes > threshold * max(sizes.max(), 1e-2)
            yield replace(point, coef=np.where(retained_mask[:, None], point.coef, 0.0))
            if retained_mask.any() and not retained_mask.all():
                entries = np.flatnonzero(np.repeat(retained_mask, data.shape[1]))
                restricted = resolve(sp.eye_array(point.coef.size, format="csc")[:, entries])
                if restricted is not None:
                    yield self.get_raw_point(model, restricted)


class CurveVerifier(Verifier[Curves, RowNorms]):
    def get_support(self, model: Model[Curves, RowNorms], coef: Array) -> Array:
        return np.asarray(coef.any(axis=1))

    def _compute_kkt_terms(
        self, model: Model[Curves, RowNorms], coef: Array
    ) -> tuple[Array, Array]:
        """The descent direction of the smooth part, and the penalty's gradient, for each curve."""
        data = model.data
        coords = data.get_coordinates(coef)
        lengths = np.linalg.norm(coords, axis=1, keepdims=True)
        gradients = compute_negative_gradients(data, coords) - data.reduction.ridge * coords
        return gradients / get_threshold(data, 1.0), coords / np.where(lengths > 0, lengths, 1.0)

    def get_violation(
        self, model: Model[Curves, RowNorms], coef: Array
    ) -> tuple[float, str] | None:
        gradients, directions = self._compute_kkt_terms(model, coef)
        violations = np.linalg.norm(gradients - model.lam * directions, axis=1)
        violations -= model.lam * ~self.get_support(model, coef)
        worst = int(violations.argmax())
        name = worst if model.data.labels is None else repr(model.data.labels[worst])
        return max(float(violations[worst]), 0.0), f"the curve of covariate {name}"

    def get_implied_lam(self, model: Model[Curves, RowNorms], coef: Array) -> float | None:
        gradients, directions = self._compute_kkt_terms(model, coef)
        return get_median_ratio((gradients * directions).sum(axis=1), self.get_support(model, coef))

    def get_lam_factors(self, model: Model[Curves, RowNorms]) -> dict[str, float]:
        return {
            **super().get_lam_factors(model),
            "it penalises each curve's norm, not its root mean square": model.data.shape[1] ** 0.5,
        }


def _as_functional(fit: Solution[Curves, RowNorms]) -> FunctionalSolution:
    assert isinstance(fit, FunctionalSolution)
    return fit


class CurveTuning(Tuning[Curves, RowNorms]):
    """Holds out whole response curves."""

    def check_scales(self, model: Model[Curves, RowNorms]) -> None:
        data = model.data
        if data.standardize is None:
            require_comparable_scales(
                compute_stds(data.Z), np.ones(data.shape[0], dtype=bool), data.labels
            )

    def get_candidates(self, model: Model[Curves, RowNorms]) -> Candidates:
        return Candidates(model.data.shape[0], model.data.labels)

    def get_settings(self, model: Model[Curves, RowNorms]) -> dict[str, float]:
        data = model.data
        settings = {} if data.x_basis is None else {"operator_ridge": data.operator_ridge}
        return settings | ({"curve_ridge": data.curve_ridge} if data.has_scalar_covariates else {})

    def get_sample_count(self, model: Model[Curves, RowNorms]) -> int:
        return len(model.data.Y)

    def get_splitter_data(self, model: Model[Curves, RowNorms]) -> tuple[Array, Array]:
        data = model.data
        return (data.Z if data.has_scalar_covariates else data.scores).copy(), data.Y.copy()

    def make_training_model(self, model: Model[Curves, RowNorms], train: Array) -> Model:
        return model.replace(data=model.data.subset(train))

    def get_held_out_loss(
        self,
        model: Model[Curves, RowNorms],
        fits: Sequence[Solution[Curves, RowNorms]],
        test: Array,
    ) -> Array:
        Y = model.data.Y[test]
        scores = model.data.scores[test]
        Z = model.data.Z[test]
        predictions = (_as_functional(fit).predict_scores(scores, Z) for fit in fits)
        return np.array([np.mean((Y - prediction) ** 2) for prediction in predictions])

    def get_information(self, fit: Solution[Curves, RowNorms]) -> Information:
        """The degrees of freedom are the surface's, plus each selected curve's given the rest."""
        data = fit.problem.data
        rows = fit.support
        curvatures = data.reduction.get_curvatures()[rows]
        norms = np.linalg.norm(data.get_coordinates(fit.coef)[rows], axis=1)
        shrinkage = get_threshold(data, fit.lam) / norms
        curve_df = np.sum(curvatures / (curvatures + data.reduction.ridge + shrinkage[:, None]))
        # The penalty is flat along each curve's own direction, which adds about one.
        df = data.compute_surface_df() + curve_df + rows.size + data.intercept * data.shape[1]
        deviance = get_gaussian_deviance(
            np.sum((data.Y - _as_functional(fit).predict()) ** 2), data.Y.size
        )
        return Information(deviance, float(df), data.Y.size, data.shape[0])

    def is_saturated(self, information: Information) -> bool:
        return information.df > information.samples / 2

    def make_refit_model(self, fit: Solution[Curves, RowNorms]) -> Model[Curves, RowNorms]:
        model = fit.problem
        selected = fit.coef.any(axis=1)
        if model.custom is None:
            return model.replace(data=model.data.subset(covariates=selected), lam=0.0)
        # A zeroed covariate leaves its curve free to satisfy the user's constraints or terms.
        dropped = np.flatnonzero(~selected)
        constraints = [model.variable[dropped] == 0] if dropped.size else []
        return model.subject_to(constraints).with_lam(0.0)


class FunctionalFamily(ConvexFamily[Curves, RowNorms]):
    solvers = (CurveDescent(),)
    conic = CurveForm()
    solution_type = FunctionalSolution
    verifier = CurveVerifier()
    tuning = CurveTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is Curves and type(model.penalty) is RowNorms

    def apply_defaults(self, model: Model[Curves, RowNorms], deadline: float = np.inf) -> Model:
        if model.lam is None and not model.data.has_scalar_covariates:
            return model.replace(lam=0.0)
        return super().apply_defaults(model)

    def certify(self, model: Model[Curves, RowNorms], point: Point) -> Certificate | None:
        if model.custom is not None:
            return None
        data = model.data
        if not data.is_in_range(point.coef):
            return Certificate(np.inf, np.inf)
        coords = data.get_coordinates(point.coef)
        return certify_curves(data, coords, model.lam, compute_negative_gradients(data, coords))

    def get_gap_scale(self, model: Model[Curves, RowNorms], objective: float) -> float:
        return get_gap_scale(objective, model.data.null_value)

    def lam_max(self, model: Model[Curves, RowNorms]) -> float:
        return compute_lam_max(model.data)

    def get_default_lams(self, model: Model[Curves, RowNorms], lam_max: float) -> Array:
        if not model.data.has_scalar_covariates:
            return np.zeros(1)
        ratio = _compute_ordinary_lam_ratio(model.data)
        if ratio > 0.1:
            return make_log_grid(lam_max, GRID_RATIO, GRID_SIZE)
        extension = 1 + np.log(ratio) / np.log(GRID_RATIO)
        return make_log_grid(
            lam_max, GRID_RATIO * ratio, min(round(GRID_SIZE * extension), MAX_GRID_SIZE)
        )


def _compute_ordinary_lam_ratio(data: Curves) -> float:
    """The factor by which `lam_max` would fall if no covariate's norm exceeded the median."""
    gradients = np.linalg.norm(
        compute_negative_gradients(data, data.get_coordinates(np.zeros(data.shape))), axis=1
    )
    if not gradients.any():
        return 1.0
    norms = np.sqrt(data.reduction.squared_norms)
    median = np.quantile(norms[norms > 0], 0.5, method="lower")
    return float(np.max(gradients * median / np.maximum(norms, median)) / gradients.max())
