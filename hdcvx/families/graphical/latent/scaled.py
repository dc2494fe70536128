"""The latent model as a smooth function of Θ alone, plus its ℓ1 norm.

With M the diagonal of the trace's weights, let (S − M)Θv = mv and vᵀΘv = 1. The best L is
Σ (1 − 1/m) Θv vᵀΘ over the eigenvalues m > 1, as in maximum-likelihood factor analysis. A dual U
must satisfy U + M ⪰ 0 too.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.families.graphical.kernels.gradient_steps import write_shift
from hdcvx.families.graphical.precision_certificate import invert_definite
from hdcvx.families.graphical.stacked.scaled import (
    CoupledNorm,
    Evaluation,
    ScaledProblem,
    apply_log_det_prox,
    factor_definite,
    invert_factor,
)

MIN_EIGENVALUE = 1 + 1e-10
"""A smaller m is a rounding error above 1."""
CONSTRAINT_SIGNS = np.array([1.0, -1.0, -1.0])[:, None, None]
"""The splitting's variables Θ, L and Ω satisfy Θ − L − Ω = 0."""


class Eigenpairs(NamedTuple):
    """Eigenvalues, and their eigenvectors as columns."""

    values: Array
    vectors: Array


def find_eigenpairs_above(matrix: Array, threshold: float) -> Eigenpairs:
    """The eigenpairs above `threshold` of the symmetric matrix with this lower triangle."""
    from scipy.linalg import eigh

    interval = (threshold, np.inf)
    return Eigenpairs(*eigh(matrix, subset_by_value=interval, driver="evr", check_finite=False))


class LatentProblem(ScaledProblem):
    """Z holds Θ as a stack of one matrix."""

    def __init__(self, S: Array, unit_factors: Array, l1: Array, rank_lam: float) -> None:
        super().__init__(S, unit_factors, CoupledNorm(l1, np.zeros(l1.shape)))
        self.trace_weights = rank_lam / self.scales.diagonal()
        self.reduced = np.asfortranarray(self.S[0] - np.diag(self.trace_weights))

    def _find_factors(self, cholesky: Array) -> Eigenpairs:
        """The m > 1 and their v, from the Cholesky factor of Θ."""
        from scipy.linalg.blas import dtrsm
        from scipy.linalg.lapack import dsygst

        transformed = dsygst(self.reduced, cholesky, itype=2, lower=True)[0]
        values, vectors = find_eigenpairs_above(transformed, MIN_EIGENVALUE)
        if values.size:
            vectors = dtrsm(1.0, cholesky, vectors, lower=True, trans_a=True)
        return Eigenpairs(values, vectors)

    def _make_low_rank(self, theta: Array) -> Array:
        if not self.trace_weights.any():  # Then λ = 0, and Θ alone attains the optimum.
            return np.zeros(theta.shape)
        values, vectors = self._find_factors(factor_definite(theta)[0])
        loadings = theta @ vectors * np.sqrt(1 - 1 / values)
        return loadings @ loadings.T

    def make_diagonal_start(self) -> Array:
        if self.norm.l1.any():
            return super().make_diagonal_start()
        return invert_definite(self.S[0])[None]

    def read_coef(self, coef: Array) -> Array:
        return super().read_coef(coef) if self.norm.l1.any() else self.make_diagonal_start()

    def make_coef(self, Z: Array) -> Array:
        return np.array([Z[0], self._make_low_rank(Z[0])]) / self.factors

    def evaluate(self, Z: Array) -> Evaluation | None:
        cholesky, log_det = factor_definite(Z[0])
        if not math.isfinite(log_det):
            return None
        values, vectors = self._find_factors(cholesky)
        loadings = vectors * np.sqrt(values - 1)
        shift = np.empty(Z.shape)
        write_shift(invert_factor(cholesky) + loadings @ loadings.T, self.S[0], 1.0, shift[0])
        log_det -= float(np.log(values).sum())
        value = float(np.vdot(self.S, Z)) - float((values - 1).sum()) - log_det
        return Evaluation(value, log_det, shift)

    def project_dual(self, Z: Array, shift: Array) -> Array:
        if not self.trace_weights.any():
            return np.zeros(Z.shape)
        dual = super().project_dual(Z, shift)
        roots = np.sqrt(self.trace_weights)
        return dual / max(-np.linalg.eigvalsh(dual[0] / np.outer(roots, roots))[0], 1.0)

    def make_split_start(self, Z: Array, shift: Array) -> tuple[Array, Array]:
        L = self._make_low_rank(Z[0])
        return np.array([Z[0], L, Z[0] - L]), CONSTRAINT_SIGNS * shift

    def apply_first_prox(self, v: Array, step: float) -> Array:
        values, vectors = find_eigenpairs_above(v[1] - np.diag(step * self.trace_weights), 0.0)
        loadings = vectors * np.sqrt(values)
        precision = apply_log_det_prox(v[2] - step * self.S[0], step)
        return np.array([self.prox(v[:1].copy(), step)[0], loadings @ loadings.T, precision])

    def apply_second_prox(self, v: Array, step: float) -> Array:
        return v - CONSTRAINT_SIGNS * ((v[0] - v[1] - v[2]) / 3)
