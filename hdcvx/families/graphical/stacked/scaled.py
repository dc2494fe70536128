"""A sum of Gaussian likelihoods plus a norm, on the scale of correlations.

Any U in the norm's dual ball with S_k + U_k/a_k ≻ 0 bounds the optimum from below by
Σ a_k (log det(S_k + U_k/a_k) + p), where a_k is the weight of likelihood k.
"""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx.families.graphical.kernels.coupling import compute_coupled_penalty, shrink_stack
from hdcvx.families.graphical.kernels.gradient_steps import write_shift
from hdcvx.linalg.dependence import RANK_TOLERANCE
from hdcvx.losses.gaussian import compute_log_det

MAX_DIRECT_SIDE = 64
"""Beyond this side, triangular products are faster than LAPACK's triangular inverse."""


class Evaluation(NamedTuple):
    """The smooth part at a point. `shift` is its negative gradient, the fitted W less S."""

    value: float
    log_det: float
    shift: Array


class CoupledNorm(NamedTuple):
    """The p × p weights of the ℓ1 norm and of the coupling."""

    l1: Array
    coupling: Array
    is_fused: bool = False


def make_unbounded_error() -> UnboundedError:
    """The error for a likelihood that the penalty does not bound."""
    return UnboundedError(
        "no minimiser exists: a covariance is singular or indefinite (a constant column, collinear "
        "columns, or more columns than rows) and the penalty is too weak to compensate; raise "
        "lam, pass penalize_diagonal=True, or drop the constant columns"
    )


def is_singular(S: Array) -> bool:
    """Whether the covariance `S` is not positive definite, on the scale of correlations."""
    return compute_log_det(S - RANK_TOLERANCE * np.diag(S.diagonal())) == -math.inf


def factor_definite(matrix: Array) -> tuple[Array, float]:
    """The lower Cholesky factor and log det of a symmetric matrix; −inf unless it is definite."""
    from scipy.linalg.lapack import dpotrf

    factor, info = dpotrf(matrix.T, lower=True)
    return factor, -math.inf if info else 2 * float(np.log(factor.diagonal()).sum())


def _invert_triangle(factor: Array) -> Array:
    """The inverse of a lower triangular matrix, which it may overwrite."""
    from scipy.linalg.blas import dtrmm
    from scipy.linalg.lapack import dtrtri

    if len(factor) <= MAX_DIRECT_SIDE:
        return dtrtri(factor, lower=True, overwrite_c=True)[0]
    half = len(factor) // 2
    factor[:half, :half] = first = _invert_triangle(factor[:half, :half])
    factor[half:, half:] = second = _invert_triangle(factor[half:, half:])
    product = dtrmm(-1.0, second, factor[half:, :half], lower=True)
    factor[half:, :half] = dtrmm(1.0, first, product, side=1, lower=True, overwrite_b=True)
    return factor


def invert_factor(factor: Array) -> Array:
    """The upper triangle of the inverse of the matrix with this Cholesky factor, in its memory."""
    from scipy.linalg.lapack import dlauum

    return dlauum(_invert_triangle(factor), lower=True, overwrite_c=True)[0].T


def apply_log_det_prox(v: Array, steps: Array | float) -> Array:
    """The prox of −log det at each matrix of a stack; `steps` is a number or a column."""
    values, vectors = np.linalg.eigh(v)
    larger = (np.abs(values) + np.sqrt(values**2 + 4 * steps)) / 2
    roots = vectors * np.sqrt(np.where(values > 0, larger, steps / larger))[..., None, :]
    return roots @ roots.mT


class ScaledProblem:
    """The problem in Z = `factors`∘Θ, given the norm as a function of `unit_factors`∘Θ.

    The groups share the further scaling, so that it leaves their ties exact.
    """

    def __init__(self, S: Array, unit_factors: Array, norm: CoupledNorm) -> None:
        variances = (S / unit_factors).diagonal(0, 1, 2) + norm.l1.diagonal()
        if not variances.all():
            raise make_unbounded_error()
        roots = np.sqrt(variances.mean(axis=0))
        self.scales = np.outer(roots, roots)
        self.factors = unit_factors * self.scales
        self.S = S / self.factors
        self.norm = CoupledNorm(norm.l1 / self.scales, norm.coupling / self.scales, norm.is_fused)
        self.group_weights = np.ones((len(S), 1, 1))

    def make_diagonal_start(self) -> Array:
        """The best point without edges."""
        variances = self.S.diagonal(0, 1, 2) + self.norm.l1.diagonal()
        return np.eye(variances.shape[1]) / variances[:, None]

    def read_coef(self, coef: Array) -> Array:
        """The Z of a model's coefficients."""
        return np.ascontiguousarray(coef[: len(self.S)] * self.factors)

    def make_coef(self, Z: Array) -> Array:
        """The model's coefficients at Z."""
        return Z / self.factors

    def prox(self, v: Array, step: float) -> Array:
        """The norm's prox at a symmetric `v`, which it overwrites."""
        return shrink_stack(v, *self.norm, step)

    def compute_norm(self, Z: Array) -> float:
        """The norm's value."""
        return compute_coupled_penalty(Z, *self.norm)

    def evaluate(self, Z: Array) -> Evaluation | None:
        """The smooth part, or None outside its domain."""
        shift = np.empty(Z.shape)
        value = log_det = 0.0
        for k, weight in enumerate(self.group_weights.ravel().tolist()):
            factor, group_log_det = factor_definite(Z[k])
            if not math.isfinite(group_log_det):
                return None
            write_shift(invert_factor(factor), self.S[k], weight, shift[k])
            log_det += weight * group_log_det
            value += weight * (float(np.vdot(self.S[k], Z[k])) - group_log_det)
        return Evaluation(value, log_det, shift)

    def project_dual(self, Z: Array, shift: Array) -> Array:
        """A feasible dual near `shift`, which is a subgradient at Z if Z is nearly optimal."""
        v = shift + Z / max(float(Z.diagonal(0, 1, 2).max()), 1.0)
        return np.subtract(v, self.prox(v.copy(), 1.0), out=v)

    def compute_bound(self, dual: Array) -> float:
        """The lower bound from a feasible `dual`."""
        log_dets = [factor_definite(W)[1] for W in self.S + dual / self.group_weights]
        return float(self.group_weights.ravel() @ (np.array(log_dets) + dual.shape[1]))

    def make_split_start(self, Z: Array, shift: Array) -> tuple[Array, Array]:
        """The primal and dual variables of the splitting; Z and its dual lead the stacks."""
        return Z, shift

    def apply_first_prox(self, v: Array, step: float) -> Array:
        """The prox of the splitting's first function."""
        return self.prox(v.copy(), step)

    def apply_second_prox(self, v: Array, step: float) -> Array:
        """The prox of the splitting's second function."""
        steps = step * self.group_weights
        return apply_log_det_prox(v - steps * self.S, steps[:, 0])
