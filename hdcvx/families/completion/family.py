"""Matrix completion: observed entries with the nuclear norm."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.core.certificate import Certificate, Coefficients, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.tuning import Information, Tuning, assign_shuffled_folds, get_gaussian_deviance
from hdcvx.core.verifier import Convention, Verifier
from hdcvx.families.completion.certificate import (
    TimedPoint,
    certify_completion,
    certify_constrained,
    compute_gap_scale,
)
from hdcvx.families.completion.recognition import recognize_completion
from hdcvx.families.completion.solution import CompletionSolution
from hdcvx.families.completion.solvers.constrained_completion import PrimalDual
from hdcvx.families.completion.solvers.factored_descent import (
    MAX_STEPS,
    FactoredDescent,
    descend_factors,
    update_intercept,
)
from hdcvx.losses.observed import NullFit, Observed
from hdcvx.operators.matrices import Entries, LowRank
from hdcvx.operators.spectral import compute_operator_norm
from hdcvx.penalties.nuclear import NuclearNorm
from hdcvx.solvers.conic.form import ConicForm, ConicResult, DualCapture, Resolve, Scaling
from hdcvx.solvers.convex_family import ConvexFamily
from hdcvx.solvers.patterns import SortedTerms
from hdcvx.solvers.selection.refit import make_refit_model

MIN_NOISE_FRACTION = 0.15
"""The default grid ends at this fraction of the noise norm. On ratings, held-out error is lowest
between 0.25 and 0.5, and smaller λ only adds rank and cost. Tuning extends the grid if needed."""
MIN_GRID_SIZE = 10


def estimate_noise_norm(data: Observed) -> float:
    """The operator norm of the centred entries, with random signs to remove low-rank structure."""
    residual = data.get_null_fit(True).residual
    signs = np.random.default_rng(0).choice([-1.0, 1.0], residual.values.size)
    return compute_operator_norm(residual.with_values(signs * residual.values))


def _get_null_fit(model: Model[Observed, NuclearNorm]) -> NullFit:
    return model.data.get_null_fit(model.penalty.intercept)


def _truncate_noise(fit: LowRank, threshold: float = 1e-6) -> LowRank:
    """The components whose singular values exceed `threshold` times the largest."""
    return fit.select_components(
        fit.singular_values > threshold * fit.singular_values.max(initial=0.0)
    )


class CompletionForm(ConicForm[Observed, NuclearNorm]):
    def get_scaling(self, model: Model[Observed, NuclearNorm]) -> Scaling:
        data = model.data
        null_fit = _get_null_fit(model)
        null_value = null_fit.objective
        scale = np.sqrt(2 * null_value / max(data.entries.values.size, 1)) or 1.0
        # The zero-filled residual has at most this nuclear norm.
        interpolation = model.lam * np.sqrt(2 * null_value * min(data.shape))
        size = min(null_value, interpolation) or null_value or 1.0
        return Scaling(scale, size, null_fit.intercept)

    def make_objective(
        self, model: Model[Observed, NuclearNorm], coef: Expression, capture_dual: DualCapture
    ) -> Expression:
        import cvxpy as cp

        if not model.penalty.intercept:
            return super().make_objective(model, coef, capture_dual)
        # The intercept's variable is in the units of the rescaled coefficients.
        scaling = self.get_scaling(model)
        intercept = scaling.offset + scaling.scale * cp.Variable()
        return model.data.cvxpy(coef) + model.lam * cp.normNuc(coef - intercept)

    def iter_polished_points(
        self,
        model: Model[Observed, NuclearNorm],
        result: ConicResult,
        resolve: Resolve,
        request: Request,
    ) -> Iterator[Point]:
        data = model.data
        point = result.point
        null_fit = _get_null_fit(model)
        if model.custom is not None:
            fit = model.penalty.factorize(point.coef)
            if np.abs(point.coef - fit.intercept).max() < 1e-6 * np.max(result.scaling.scale):
                yield replace(point, coef=fit.select_components(slice(0)))
            for threshold in (1e-6, 1e-8, 1e-10):
                yield replace(point, coef=_truncate_noise(fit, threshold))
        elif model.lam >= null_fit.lam_max:
            yield Point(null_fit.coef)
        else:
            filled = point.coef.copy()
            filled[data.entries.rows, data.entries.columns] = data.entries.values
            if model.lam == 0:
                yield Point(filled)
                return
            # One proximal step determines the rank; the descent then re-solves at that rank.
            fit = model.penalty.shrink_matrix(filled, model.lam)
            yield Point(fit)
            fit = descend_factors(model, fit, model.lam, MAX_STEPS, 1e-6, request)
            yield Point(update_intercept(model, fit)[0])


class CompletionVerifier(Verifier[Observed, NuclearNorm]):
    def read(
        self, model: Model[Observed, NuclearNorm], candidate: object, name: str = "the candidate"
    ) -> Coefficients:
        """A matrix, (U, s, Vt) or (U, s, Vt, intercept). Factors are never multiplied out.

        Factors with no intercept get the one that fits the observed entries best.
        """
        if isinstance(candidate, CompletionSolution):
            candidate = candidate.low_rank
        if isinstance(candidate, tuple) and list(map(np.ndim, candidate)) in (
            [2, 1, 2],
            [2, 1, 2, 0],
        ):
            left, values, right, *intercept = (np.asarray(part, dtype=float) for part in candidate)
            candidate = LowRank.from_product(left * values, right.T)
            if intercept:
                candidate = replace(candidate, intercept=float(intercept[0]))
            elif candidate.shape == model.data.shape:
                candidate, _ = update_intercept(model, candidate)
        if isinstance(candidate, LowRank) and candidate.shape == model.data.shape:
            return candidate if model.custom is None else np.asarray(candidate)
        return super().read(model, candidate, name)

    def _decompose(
        self, model: Model[Observed, NuclearNorm], coef: Array
    ) -> tuple[LowRank, Entries]:
        """The components of a candidate that are not solver noise, and its residual."""
        return _truncate_noise(model.penalty.factorize(coef)), model.data.entries.subtract_fit(coef)

    def get_support(self, model: Model[Observed, NuclearNorm], coef: Array) -> Array:
        rank = _truncate_noise(model.penalty.factorize(coef)).rank
        return np.arange(min(model.data.shape)) < rank

    def get_violation(
        self, model: Model[Observed, NuclearNorm], coef: Array
    ) -> tuple[float, str] | None:
        fit, residual = self._decompose(model, coef)
        violations = [
            (compute_operator_norm(residual) - model.lam, "the residual's leading direction")
        ]
        deficits = (model.lam - residual.project_on_components(fit)).tolist()
        violations += [(size, f"singular value {k}") for k, size in enumerate(deficits, 1)]
        if model.penalty.intercept:
            gradient = abs(residual.values.sum()) / np.sqrt(np.prod(model.data.shape))
            violations.append((float(gradient), "the intercept"))
        size, location = max(violations)
        return max(size, 0.0), location

    def get_implied_lam(self, model: Model[Observed, NuclearNorm], coef: Array) -> float | None:
        # At an optimum the residual has size λ along every component of the fit.
        fit, residual = self._decompose(model, coef)
        if not fit.rank:
            return None
        lam = np.average(residual.project_on_components(fit), weights=fit.singular_values)
        return float(lam) if lam > 0 else None

    def list_conventions(
        self, model: Model[Observed, NuclearNorm], coef: Array
    ) -> Iterable[Convention]:
        if model.penalty.intercept:
            yield from self._list_intercept_conventions(model, coef)
        if isinstance(coef, LowRank):
            return
        entries = model.data.entries
        zero_filled = model.replace(data=Observed(entries.to_dense()))
        yield Convention("it treats the missing entries as observed zeros", zero_filled, coef)
        if np.allclose(coef[entries.rows, entries.columns], entries.values, rtol=1e-9, atol=0.0):
            fit = model.penalty.prox(coef, model.lam)
            yield Convention("it puts the observed entries back over the low-rank fit", model, fit)

    def _list_intercept_conventions(
        self, model: Model[Observed, NuclearNorm], coef: Coefficients
    ) -> Iterator[Convention]:
        no_intercept = model.replace(penalty=NuclearNorm())
        null_fit = _get_null_fit(model)
        product: Coefficients = replace(coef, intercept=0.0) if isinstance(coef, LowRank) else coef
        yield Convention(
            "it fits no intercept; compare with intercept=False", no_intercept, product
        )
        if model.custom is None:
            yield Convention(
                "it subtracts the mean of the observed entries instead of fitting the intercept",
                no_intercept.replace(data=model.data.with_entries(null_fit.residual)),
                product if isinstance(coef, LowRank) else coef - null_fit.intercept,
            )


class CompletionTuning(Tuning[Observed, NuclearNorm]):
    """Holds out the records of a long table, or else observed entries, counted row by row."""

    def get_sample_count(self, model: Model[Observed, NuclearNorm]) -> int:
        data = model.data
        return (data.entries.values if data.record_entries is None else data.record_entries).size

    def get_held_out_weight(self, model: Model[Observed, NuclearNorm], test: Array) -> float:
        return float(model.data.get_entry_indices(test).size)

    def assign_folds(self, model: Model[Observed, NuclearNorm], folds: int) -> Array:
        # Folds follow the entries, so the order of a table's records has no effect.
        data = model.data
        labels = assign_shuffled_folds(data.entries.values.size, folds)
        return labels if data.record_entries is None else np.append(labels, -1)[data.record_entries]

    def get_splitter_data(self, model: Model[Observed, NuclearNorm]) -> tuple[Array, Array]:
        entries = model.data.entries
        coordinates = np.column_stack([entries.rows, entries.columns])
        if (indices := model.data.record_entries) is None:
            return coordinates, entries.values.copy()
        return coordinates[indices], np.where(indices < 0, np.nan, entries.values[indices])

    def make_training_model(self, model: Model[Observed, NuclearNorm], train: Array) -> Model:
        return model.replace(data=model.data.subset(train))

    def get_held_out_loss(
        self,
        model: Model[Observed, NuclearNorm],
        fits: Sequence[Solution[Observed, NuclearNorm]],
        test: Array,
    ) -> Array:
        held_out = model.data.subset(test).entries
        return np.array(
            [np.mean(held_out.subtract_fit(fit.point.coef).values ** 2) for fit in fits]
        )

    def get_information(self, fit: Solution[Observed, NuclearNorm]) -> Information:
        assert isinstance(fit, CompletionSolution)
        data = fit.problem.data
        count = data.entries.values.size
        deviance = get_gaussian_deviance(2 * data.value(fit.point.coef), count)
        df = fit.rank * (sum(data.shape) - fit.rank) + fit.problem.penalty.intercept
        return Information(deviance, df, count, 1)

    def make_refit_model(self, fit: Solution[Observed, NuclearNorm]) -> Model:
        return make_refit_model(fit, fit.problem.penalty)

    def is_saturated(self, information: Information) -> bool:
        return information.df > 0.75 * information.samples


class CompletionFamily(ConvexFamily[Observed, NuclearNorm]):
    solvers = (FactoredDescent(), PrimalDual())
    conic = CompletionForm()
    solution_type = CompletionSolution
    verifier = CompletionVerifier()
    tuning = CompletionTuning()

    def matches(self, model: Model) -> bool:
        return type(model.data) is Observed and type(model.penalty) is NuclearNorm

    def recognize(self, terms: SortedTerms) -> Recognition | None:
        return recognize_completion(terms)

    def certify(self, model: Model[Observed, NuclearNorm], point: Point) -> Certificate | None:
        if model.affine is None:
            deadline = point.deadline if isinstance(point, TimedPoint) else np.inf
            return certify_completion(model, point.coef, deadline)
        if point.dual is None:
            return None
        return certify_constrained(model, point)

    def get_gap_scale(self, model: Model[Observed, NuclearNorm], objective: float) -> float:
        return compute_gap_scale(model, objective)

    def lam_max(self, model: Model[Observed, NuclearNorm]) -> float:
        return _get_null_fit(model).lam_max

    def get_default_lams(self, model: Model[Observed, NuclearNorm], lam_max: float) -> Array:
        lams = make_log_grid(lam_max, 0.02, 20)
        count = np.count_nonzero(lams >= MIN_NOISE_FRACTION * estimate_noise_norm(model.data))
        return lams[: max(int(count), MIN_GRID_SIZE)]

    def make_start(self, model: Model[Observed, NuclearNorm], warm_start: object) -> Point:
        coef = self.verifier.read(model, warm_start, "warm_start")
        return Point(coef if isinstance(coef, LowRank) else np.array(coef))
