"""The graphical lasso's solvers, certificate, conventions and tuning."""

import copy
import math
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition
from hdcvx.core.solution import Solution
from hdcvx.core.verifier import Convention, Verifier, get_median_ratio
from hdcvx.families.graphical.grids import GRID_SIZE, make_graph_grid
from hdcvx.families.graphical.precision_certificate import certify_precision, invert_definite
from hdcvx.families.graphical.precision_tuning import PrecisionTuning
from hdcvx.families.graphical.recognition import recognize_precision
from hdcvx.families.graphical.solution import PrecisionSolution
from hdcvx.families.graphical.solvers.conic import PrecisionForm
from hdcvx.families.graphical.solvers.covariance_ascent import CovarianceAscent, has_minimizer
from hdcvx.families.graphical.types import PrecisionModel
from hdcvx.losses.gaussian import (
    GaussianLikelihood,
    as_node_matrix,
    compute_log_det,
    get_symmetric_part,
)
from hdcvx.penalties import EdgeL1
from hdcvx.solvers.convex_family import ConvexFamily
from hdcvx.solvers.patterns import SortedTerms

EXISTENCE_MARGIN = 1.1
"""A default grid ends this factor above a λ that has a minimiser, as Θ diverges at the limit."""
MAX_RETRY_NODES = 12
"""With more nodes, a conic solver is slow and less accurate than the native solver."""


def _replace_covariance(model: PrecisionModel, S: Array) -> PrecisionModel:
    data = copy.copy(model.data)
    data.S = S
    return model.replace(data=data)


def _replace_penalty_options(model: PrecisionModel, **changes: bool) -> PrecisionModel:
    penalty = copy.copy(model.penalty)
    vars(penalty).update(changes)
    return model.replace(penalty=penalty)


class PrecisionVerifier(Verifier[GaussianLikelihood, EdgeL1]):
    """Recognises other conventions for the diagonal, the divisor of S and the columns' scales."""

    def read(self, model: PrecisionModel, candidate: object, name: str = "the candidate") -> Array:
        value = getattr(candidate, "precision_", candidate)
        matrix = as_node_matrix(value, name, model.data.labels)
        theta, asymmetry = get_symmetric_part(super().read(model, matrix, name))
        # R's glasso returns a Θ that is symmetric only to its tolerance.
        if asymmetry > 0.05:
            raise ValueError(f"{name} is not symmetric; pass a precision matrix")
        return theta

    def get_support(self, model: PrecisionModel, coef: Array) -> Array:
        return np.triu(coef != 0, 1)

    def get_violation(self, model: PrecisionModel, coef: Array) -> tuple[float, str] | None:
        if model.custom is not None or compute_log_det(coef) == -math.inf:
            return None
        shift = invert_definite(coef) - model.data.S
        weights = model.penalty.matrix
        costs = model.lam * np.nan_to_num(weights, posinf=0.0)
        violations = np.where(
            coef == 0, np.abs(shift) - costs, np.abs(shift - costs * np.sign(coef))
        )
        violations[np.isinf(weights)] = 0.0
        i, j = divmod(int(violations.argmax()), len(coef))
        nodes = model.data.labels or range(len(coef))
        return max(float(violations[i, j]), 0.0), f"entry ({nodes[i]!r}, {nodes[j]!r})"

    def get_implied_lam(self, model: PrecisionModel, coef: Array) -> float | None:
        if compute_log_det(coef) == -math.inf:
            return None
        roots = np.sqrt(coef.diagonal())
        signs = np.sign(coef) * (np.abs(coef) > 1e-5 * np.outer(roots, roots))
        if np.triu(signs, 1).any():  # The edges determine λ however the diagonal was treated.
            signs = np.triu(signs, 1)
        weights = np.nan_to_num(model.penalty.matrix, posinf=0.0)
        return get_median_ratio(invert_definite(coef) - model.data.S, signs * weights)

    def list_conventions(self, model: PrecisionModel, coef: Array) -> Iterator[Convention]:
        is_penalized = model.penalty.penalize_diagonal
        diagonal = (
            "the diagonal is not penalised, as in scikit-learn; pass penalize_diagonal=False"
            if is_penalized
            else "the diagonal is penalised, as in R's glasso; pass penalize_diagonal=True"
        )
        flipped = _replace_penalty_options(model, penalize_diagonal=not is_penalized)
        yield Convention(diagonal, flipped, coef)
        yield from self._iter_input_conventions(model, coef)
        for convention in self._iter_input_conventions(flipped, coef):
            yield Convention(
                f"{convention.diagnosis}; also, {diagonal}", convention.model, convention.coef
            )

    def _iter_input_conventions(self, model: PrecisionModel, coef: Array) -> Iterator[Convention]:
        S = model.data.S
        n = model.data.n or _infer_sample_count(model, coef)
        if n is not None and n > 1:
            diagnosis = "S is divided by n − 1, as in numpy.cov and R's cov, and not by n"
            yield Convention(diagnosis, _replace_covariance(model, S * (n / (n - 1))), coef)
        roots = np.sqrt(S.diagonal())
        if roots.all() and not np.allclose(roots, 1):
            correlation = _replace_covariance(model, S / np.outer(roots, roots))
            diagnosis = "it fits the correlation matrix in place of the covariance"
            yield Convention(diagnosis, correlation, coef)
            standardized = _replace_penalty_options(
                model, standardize=not model.penalty.standardize
            )
            diagnosis = (
                "the penalty is not standardised; pass standardize=False"
                if model.penalty.standardize
                else "it fits the correlation matrix and scales back; pass standardize=True"
            )
            yield Convention(diagnosis, standardized, coef)
        if compute_log_det(coef) > -math.inf:
            diagnosis = "it is the covariance estimate; pass its inverse, the precision matrix"
            yield Convention(diagnosis, model, invert_definite(coef))


def _infer_sample_count(model: PrecisionModel, coef: Array) -> int | None:
    """For a problem given by its covariance, the n with which n/(n − 1) explains the diagonal."""
    variances = model.data.S.diagonal()
    if compute_log_det(coef) == -math.inf or not variances.all():
        return None
    fitted_variances = invert_definite(coef).diagonal() - model.lam * model.penalty.diagonal
    inflation = float(np.median(fitted_variances / variances)) - 1
    return round(1 + 1 / inflation) if 1e-5 < inflation <= 1 else None


class PrecisionFamily(ConvexFamily[GaussianLikelihood, EdgeL1]):
    """A Gaussian likelihood with an ℓ₁ penalty on the precision matrix."""

    solvers = (CovarianceAscent(),)
    conic = PrecisionForm()
    solution_type = PrecisionSolution
    verifier = PrecisionVerifier()
    tuning = PrecisionTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, GaussianLikelihood) and isinstance(model.penalty, EdgeL1)

    def recognize(self, terms: SortedTerms) -> Recognition | None:
        return recognize_precision(terms)

    def certify(self, model: PrecisionModel, point: Point) -> Certificate:
        return certify_precision(model, point)

    def can_retry(self, fit: Solution[GaussianLikelihood, EdgeL1]) -> bool:
        return fit.solver != "native" or len(fit.coef) <= MAX_RETRY_NODES

    def get_gap_scale(self, model: PrecisionModel, objective: float) -> float:
        return model.data.shape[0]

    def get_selected_size(self, model: PrecisionModel, coef: Array) -> float:
        """The penalty on the edges; that on the diagonal never stops changing with λ."""
        return model.penalty.get_off_diagonal_value(coef)

    def lam_max(self, model: PrecisionModel) -> float | None:
        weights = model.penalty.matrix
        np.fill_diagonal(weights, np.inf)
        if not weights.all():  # Unpenalised edges change the covariances of the others.
            return None
        # The margin keeps λw from rounding to just below |S|.
        return float((np.abs(model.data.S) / weights).max()) * (1 + 4e-16)

    def get_default_lams(self, model: PrecisionModel, lam_max: float) -> Array:
        data = model.data
        penalty = model.penalty
        stds = np.ones(len(data.S)) if penalty.standardize else np.sqrt(data.S.diagonal())
        is_wide = (data.n or 0) <= len(data.S)
        lams = make_graph_grid(lam_max, data.S, penalty.matrix, stds, is_wide=is_wide)
        if data.table is not None or data.dependence.definite is None:
            return lams
        lowest_lam = _find_lowest_lam(model, lams[-1], lam_max)
        return (
            lams
            if lowest_lam == lams[-1]
            else make_log_grid(lam_max, lowest_lam / lam_max, GRID_SIZE)
        )


def _find_lowest_lam(model: PrecisionModel, low: float, high: float) -> float:
    """For an indefinite S, about the least λ from `low` to `high` that has a minimiser."""
    if CovarianceAscent().declines(model) is not None:
        model = model.replace(custom=None)  # Constraints can only remove unbounded directions.
    if has_minimizer(model.replace(lam=low / EXISTENCE_MARGIN)):
        return low
    while high > EXISTENCE_MARGIN * low:
        middle = math.sqrt(low * high)
        if has_minimizer(model.replace(lam=middle / EXISTENCE_MARGIN)):
            high = middle
        else:
            low = middle
    return high
