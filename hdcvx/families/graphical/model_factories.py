"""Factories for the joint and latent graphical lassos, and for CLIME."""

from hdcvx._utils.types import MatrixLike
from hdcvx.families.graphical.clime.family import ClimeSolution
from hdcvx.families.graphical.clime.terms import Covariance, InverseL1
from hdcvx.families.graphical.joint.data import (
    Groups,
    JointLikelihood,
    SampleCounts,
    check_entry_count,
)
from hdcvx.families.graphical.joint.penalty import CoupledL1, Coupling
from hdcvx.families.graphical.joint.solution import JointSolution
from hdcvx.families.graphical.latent.family import LatentSolution
from hdcvx.families.graphical.latent.terms import LatentLikelihood, SparseLowRank
from hdcvx.operators.observations import Correlation, Missing
from hdcvx.problem import Problem

__all__ = ["clime", "joint_graphical_lasso", "latent_graphical_lasso"]


def joint_graphical_lasso(
    Xs: Groups | None = None,
    lam: float | None = None,
    *,
    cov: Groups | None = None,
    coupling: Coupling = "group",
    coupling_lam: float | None = None,
    penalize_diagonal: bool = True,
    standardize: bool | None = None,
    n_samples: SampleCounts | None = None,
    correlation: Correlation = "pearson",
    missing: Missing = "error",
) -> Problem[JointSolution, JointLikelihood, CoupledL1]:
    """Minimise the sum of K graphical lassos, plus `coupling_lam` Σ_i≠j coupling(Θ_·ij).

    Args:
        Xs: A list or dict with each group's observations. Columns are matched by name.
        lam: λ. It may be omitted when a path or tuning follows.
        cov: A list, dict or K × p × p array of covariances, in place of `Xs`.
        coupling: "group" is ‖Θ_·ij‖₂, which favours the same edges in every group. "fused" is
            Σ_k<l |Θ_kij − Θ_lij|, which favours the same values.
        coupling_lam: Its weight. None ties it to λ: λ for "group", λ/(K − 1) for "fused".
        penalize_diagonal: As for `graphical_lasso`. The coupling never includes the diagonal.
        standardize: As for `graphical_lasso`, within each group and for both terms.
        n_samples: The n behind `cov`, for information criteria: one count, or one for each group.
        correlation: As for `graphical_lasso`.
        missing: As for `graphical_lasso`.

    Returns:
        A problem whose `solve` returns a `JointSolution`; `coef` is K × p × p.

    Raises:
        ValueError: The groups have different columns, or as for `graphical_lasso`.
        TypeError: `Xs` is not a collection of groups, or an array is not numeric.
        MemoryError: There are more than 22.5 million coefficients.

    Example:
        >>> cov = [[[1.0, 0.5], [0.5, 1.0]], [[1.0, 0.4], [0.4, 1.0]]]
        >>> fit = joint_graphical_lasso(cov=cov, lam=0.1, coupling="fused").solve()
        >>> fit.edges.tolist(), fit.differing_edges.tolist()
        ([[0, 1]], [])

    Danaher, Wang and Witten (2014).
    """
    penalty = CoupledL1(coupling, coupling_lam, penalize_diagonal, standardize)
    data = JointLikelihood(Xs, cov, n_samples, correlation, missing)
    return Problem(data, penalty, lam, name="joint graphical lasso")


def latent_graphical_lasso(
    X: MatrixLike | None = None,
    lam: float | None = None,
    *,
    cov: MatrixLike | None = None,
    rank_lam: float | None = None,
    penalize_diagonal: bool = True,
    standardize: bool | None = None,
    n_samples: int | None = None,
    correlation: Correlation = "pearson",
    missing: Missing = "error",
) -> Problem[LatentSolution, LatentLikelihood, SparseLowRank]:
    """Minimise −log det(Θ − L) + tr S(Θ − L) + λ‖Θ‖₁ + `rank_lam`·tr L, over L ⪰ 0.

    Args:
        X: n × p observations. S is their covariance, divided by n.
        lam: λ. It may be omitted when a path or tuning follows.
        cov: S itself, in place of X.
        rank_lam: The positive weight of tr L. None ties it to λ, as λ√p.
        penalize_diagonal: As for `graphical_lasso`.
        standardize: As for `graphical_lasso`, for both terms.
        n_samples: The n behind `cov`, for information criteria.
        correlation: As for `graphical_lasso`.
        missing: As for `graphical_lasso`.

    Returns:
        A problem whose `solve` returns a `LatentSolution`; `coef` stacks Θ and L.

    Raises:
        ValueError: `rank_lam` is not positive, or as for `graphical_lasso`.
        TypeError: An array is not numeric.
        MemoryError: There are more than 22.5 million coefficients.

    Example:
        >>> import numpy as np
        >>> fit = latent_graphical_lasso(cov=np.eye(9) + 1, lam=0.2).solve()
        >>> fit.rank, len(fit.edges)
        (1, 0)

    Chandrasekaran, Parrilo and Willsky (2012).
    """
    penalty = SparseLowRank(rank_lam, penalize_diagonal, standardize)
    name, given = ("X", X) if cov is None else ("cov", cov)
    check_entry_count(2, max(getattr(given, "shape", ())[1:], default=0), name)
    data = LatentLikelihood(
        X, cov=cov, n_samples=n_samples, correlation=correlation, missing=missing
    )
    return Problem(data, penalty, lam, name="latent graphical lasso")


def clime(
    X: MatrixLike | None = None,
    lam: float | None = None,
    *,
    cov: MatrixLike | None = None,
    standardize: bool | None = None,
    n_samples: int | None = None,
    correlation: Correlation = "pearson",
    missing: Missing = "error",
) -> Problem[ClimeSolution, Covariance, InverseL1]:
    """Minimise Σ_ij |Ω_ij| subject to max_ij |SΩ − I|_ij ≤ λ.

    Args:
        X: n × p observations. S is their covariance, divided by n.
        lam: λ. Ω is zero from λ = 1, and a singular S makes a small λ infeasible.
        cov: S itself, in place of X.
        standardize: Solve for the correlation matrix, and return Ω in the data's units. None is
            as for `graphical_lasso`.
        n_samples: The n behind `cov`, for information criteria.
        correlation: As for `graphical_lasso`.
        missing: As for `graphical_lasso`.

    Returns:
        A problem whose `solve` returns a `ClimeSolution`; `precision` is `coef` symmetrised.

    Raises:
        ValueError: As for `graphical_lasso`.
        TypeError: An array is not numeric.
        MemoryError: There are more than 15,000 columns.

    Example:
        >>> clime(cov=[[1.0, 0.5], [0.5, 1.0]], lam=0.2).solve().precision.round(3).tolist()
        [[0.933, -0.267], [-0.267, 0.933]]

    Cai, Liu and Luo (2011).
    """
    data = Covariance(X, cov=cov, n_samples=n_samples, correlation=correlation, missing=missing)
    return Problem(data, InverseL1(standardize), lam, name="CLIME")
