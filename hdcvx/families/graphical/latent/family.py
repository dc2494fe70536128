"""The solution, tuning and family of the latent-variable graphical lasso."""

import functools
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information, LamEstimate
from hdcvx.families.graphical.latent.terms import SEMIDEFINITE_RTOL, SparseLowRank
from hdcvx.families.graphical.precision_tuning import compute_marginal_loss
from hdcvx.families.graphical.scoring import (
    NO_SAMPLE_COUNT,
    DerivedPrecisionTuning,
    get_scored_precision,
)
from hdcvx.families.graphical.solution import PrecisionSolution
from hdcvx.families.graphical.stacked.family import StackFamily
from hdcvx.families.graphical.stacked.penalty import compute_unit_factors


class LatentSolution(PrecisionSolution):
    """`coef` stacks Θ and L. The graph is that of Θ, which conditions on the hidden variables."""

    @property
    def sparse_precision(self) -> Array:
        """Θ."""
        return self.coef[0]

    @property
    def low_rank(self) -> Array:
        """L."""
        return self.coef[1]

    @property
    def precision(self) -> Array:
        """Θ − L, the precision matrix of the observed columns."""
        return self.coef[0] - self.coef[1]

    @functools.cached_property
    def rank(self) -> int:
        """The rank of L, which estimates the number of hidden variables."""
        scaled = self.low_rank / compute_unit_factors(self.sparse_precision, True)
        return int(np.count_nonzero(np.linalg.eigvalsh(scaled) > SEMIDEFINITE_RTOL))

    @property
    def rank_lam(self) -> float:
        """The weight of tr L in this fit."""
        penalty: object = self.problem.penalty
        assert isinstance(penalty, SparseLowRank)
        return float(penalty.get_second_lam(self.lam))

    def describe_structure(self) -> tuple[str, str]:
        return "edges", f"{super().describe_structure()[1]}, rank {self.rank}"

    def describe_graph(self) -> str:
        return f"{len(self.edges)} edges, rank {self.rank}"

    def compute_plot_scales(self) -> Array | None:
        scales = super().compute_plot_scales()
        return None if scales is None else np.array([scales, scales])


def _get_off_diagonal_covariance(model: Model[Any, Any]) -> Array:
    S = (model.penalty.S / model.penalty.unit_factors)[0]
    return S - np.diag(S.diagonal())


class LatentTuning(DerivedPrecisionTuning):
    """The degrees of freedom count the edges and the free entries of a matrix of L's rank."""

    def estimate_lam_max(self, model: Model[Any, Any], deadline: float) -> LamEstimate:
        return LamEstimate(float(np.abs(_get_off_diagonal_covariance(model)).max()))

    def compute_information(self, fit: Solution[Any, Any], deadline: float) -> Information:
        assert isinstance(fit, LatentSolution)
        data = fit.problem.data
        if data.n is None:
            raise ValueError(NO_SAMPLE_COUNT)
        p = len(data.S)
        loss = compute_marginal_loss(get_scored_precision(fit), data.S, data.dependence.basis)
        df = len(fit.edges) + fit.rank * p - fit.rank * (fit.rank - 1) / 2
        return Information(data.n * loss, min(df, p * (p - 1) / 2), data.n, p * p)


class LatentFamily(StackFamily):
    """A Gaussian likelihood with a sparse minus a low-rank precision matrix."""

    solution_type = LatentSolution
    tuning: Any = LatentTuning()

    def matches(self, model: Model) -> bool:
        return type(model.penalty) is SparseLowRank

    def lam_max(self, model: Model[Any, Any]) -> float | None:
        """A formula, unless a fixed `rank_lam` leaves L non-zero where the edges enter."""
        penalty = model.penalty
        S = _get_off_diagonal_covariance(model)
        edge_lam = float(np.abs(S).max()) * (1 + 1e-9)
        eigenvalue = float(np.linalg.eigvalsh(S)[-1]) * (1 + 1e-9)
        if penalty.second_lam is None:
            return max(edge_lam, eigenvalue / (penalty.default_ratio + penalty.penalize_diagonal))
        is_null = eigenvalue <= penalty.second_lam + penalty.penalize_diagonal * edge_lam
        return edge_lam if is_null else None
