"""The solution, tuning and family of CLIME."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.tuning import Information
from hdcvx.core.verifier import Candidate, Convention, Verifier
from hdcvx.families.graphical.clime.solver import ClimeModel, ColumnSimplex, certify_clime
from hdcvx.families.graphical.clime.terms import Covariance, InverseL1
from hdcvx.families.graphical.grids import GRID_SIZE
from hdcvx.families.graphical.precision_tuning import compute_graph_deviance
from hdcvx.families.graphical.scoring import NO_SAMPLE_COUNT, DerivedPrecisionTuning
from hdcvx.families.graphical.solution import PrecisionSolution
from hdcvx.families.graphical.stacked.penalty import compute_unit_factors
from hdcvx.losses.gaussian import GaussianLikelihood, as_node_matrix
from hdcvx.solvers.conic.form import ConicForm, Scaling
from hdcvx.solvers.convex_family import ConvexFamily


class ClimeSolution(PrecisionSolution):
    """`coef` is the minimiser Ω, which need not be symmetric."""

    @functools.cached_property
    def precision(self) -> Array:
        """Of Ω_ij and Ω_ji, the smaller in magnitude. It need not be positive definite."""
        smaller = np.where(np.abs(self.coef) <= np.abs(self.coef.T), self.coef, self.coef.T)
        return np.triu(smaller) + np.triu(smaller, 1).T


class ClimeTuning(DerivedPrecisionTuning):
    """An indefinite estimate has an infinite held-out loss. Criteria refit each graph."""

    def compute_information(self, fit: Solution[Any, Any], deadline: float) -> Information:
        assert isinstance(fit, ClimeSolution)
        data = fit.problem.data
        if data.n is None:
            raise ValueError(NO_SAMPLE_COUNT)
        p = len(data.S)
        likelihood = object.__new__(GaussianLikelihood)
        vars(likelihood).update(vars(data), dependence=data.dependence)
        support = fit.adjacency | np.eye(p, dtype=bool)
        deviance = compute_graph_deviance(likelihood, support, data.n, deadline)
        return Information(deviance, len(fit.edges), data.n, p * p, timed_out=is_past(deadline))


class ClimeForm(ConicForm[Covariance, InverseL1]):
    """Works on the scale of correlations."""

    def get_scaling(self, model: ClimeModel) -> Scaling:
        scales = 1 / compute_unit_factors(model.data.S, True)
        return Scaling(scales, float((scales * model.penalty.unit_factors).diagonal().mean()))


class ClimeVerifier(Verifier[Covariance, InverseL1]):
    """The candidate is Ω before it is symmetrised."""

    def read(self, model: ClimeModel, candidate: Candidate, name: str = "the candidate") -> Array:
        return super().read(model, as_node_matrix(candidate, name, model.data.labels), name)

    def get_implied_lam(self, model: ClimeModel, coef: Array) -> float:
        return float(np.abs(model.penalty.compute_residual(coef)).max())

    def list_conventions(self, model: ClimeModel, coef: Array) -> Iterator[Convention]:
        yield Convention("it is transposed: the constraint is on SΩ, not ΩS", model, coef.T.copy())


class ClimeFamily(ConvexFamily[Covariance, InverseL1]):
    """One linear program for each column."""

    solvers = (ColumnSimplex(),)
    conic = ClimeForm()
    solution_type = ClimeSolution
    verifier = ClimeVerifier()
    tuning: Any = ClimeTuning()

    def matches(self, model: Model) -> bool:
        return type(model.penalty) is InverseL1

    def certify(self, model: ClimeModel, point: Point) -> Certificate | None:
        if model.custom is not None or point.dual is None:
            return None
        return certify_clime(model, np.asarray(point.coef), point.dual)

    def certify_generically(
        self, model: ClimeModel, point: Point, limits: Request
    ) -> Certificate | None:
        if model.custom is not None:
            return super().certify_generically(model, point, limits)
        return self.certify(model, Point(point.coef, ColumnSimplex().solve(model, limits).dual))

    def lam_max(self, model: ClimeModel) -> float:
        return 1.0

    def get_default_lams(self, model: ClimeModel, lam_max: float) -> Array:
        """From the λ below which a diagonal Ω is infeasible."""
        S = np.abs(model.penalty.S)
        ratios = S / np.where(S.diagonal() > 0, S.diagonal(), np.inf)
        np.fill_diagonal(ratios, 0.0)
        ratio = float(ratios.max()) or 1.0
        is_wide = (model.data.n or 0) <= len(S)
        first_lam = ratio / (1 + ratio) * (1 + 1e-9)
        return make_log_grid(
            first_lam, (0.2 if is_wide else 0.01) / max(2 * first_lam, 1.0), GRID_SIZE
        )
