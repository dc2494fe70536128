"""The degrees of freedom of a regression under a sparsity penalty, without the intercept."""

import weakref
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.losses.regression import Regression
from hdcvx.losses.summed_squares import ScaledSquared
from hdcvx.penalties.groups import GroupNorms
from hdcvx.penalties.l1 import ElasticNet
from hdcvx.penalties.sparsity import Sparsity

MAX_SQUARED_NORM_RATIO = 1e8
"""Above this ratio between columns, a Gram matrix loses its small eigenvalues to rounding."""
MAX_CONDITION = 1e9
"""Above this ratio of a Gram matrix's trace to λ, a Cholesky factor gives an inaccurate trace."""
JITTER = 1e-12
MAX_GROUP_ENTRIES = 100_000_000


class Spectrum(NamedTuple):
    """The rank of a support's unpenalised columns, and the Gram eigenvalues of the others."""

    support: Array
    free_rank: int
    eigenvalues: Array


class RidgeGram(NamedTuple):
    """The smaller of SSᵀ and SᵀS, for the scaled columns `indices` as the rows of S."""

    indices: Array
    columns: Array | None
    """S, while the matrix is SSᵀ."""
    matrix: Array


class GroupGrams(NamedTuple):
    """The groups of one size: a row of column indices and a scaled Gram matrix for each."""

    indices: Array
    grams: Array


# A fitted penalty belongs to one data set and is shared by the fits of a path.
_spectra: weakref.WeakKeyDictionary[Sparsity, Spectrum] = weakref.WeakKeyDictionary()
_ridge_grams: weakref.WeakKeyDictionary[Sparsity, RidgeGram] = weakref.WeakKeyDictionary()
_group_grams: weakref.WeakKeyDictionary[Sparsity, list[GroupGrams]] = weakref.WeakKeyDictionary()


def count_degrees_of_freedom(
    data: Regression, penalty: Sparsity, lam: float, coef: Array, active: Array
) -> float:
    """The number of `active` coefficients, less the shrinkage of a ridge or group penalty."""
    if isinstance(data.loss, ScaledSquared):
        lam /= data.loss.factor
    if lam > 0 and active.any():
        if isinstance(penalty, ElasticNet) and penalty.l1_ratio < 1:
            return _compute_ridge_trace(data, penalty, lam, coef, np.flatnonzero(active))
        if isinstance(penalty, GroupNorms) and penalty.l1_ratio < 1:
            return _compute_group_trace(data, penalty, lam, coef, active)
    return float(np.count_nonzero(active))


def _compute_row_weights(data: Regression, coef: Array) -> Array:
    if data.loss.residual_based or not data.loss.provides("gradient"):
        return data.weights
    eta = data.get_predictors(coef[None])[0][0]
    return data.weights * np.maximum(data.loss.curvature(eta, data.y), 0.0)


def _compute_ridge_trace(
    data: Regression, penalty: ElasticNet, lam: float, coef: Array, support: Array
) -> float:
    """The trace of the hat matrix."""
    weights = _compute_row_weights(data, coef)
    has_fixed_weights = data.loss.residual_based
    # A ridge path has one support, so one spectrum serves every λ. Otherwise Cholesky is cheaper.
    if (penalty.l1_ratio > 0 or not has_fixed_weights) and penalty.ridge[support].all():
        previous = _ridge_grams.get(penalty) if has_fixed_weights else None
        gram = _update_gram(data, penalty, weights, support, previous)
        if np.trace(gram.matrix) < MAX_CONDITION * lam:
            _ridge_grams[penalty] = gram
            return _compute_shrunk_trace(gram.matrix, lam)
    spectrum = _spectra.get(penalty) if has_fixed_weights else None
    if spectrum is None or not np.array_equal(spectrum.support, support):
        spectrum = _spectra[penalty] = _compute_spectrum(data, penalty, weights, support)
    return spectrum.free_rank + float(np.sum(spectrum.eigenvalues / (spectrum.eigenvalues + lam)))


def _scale_columns(data: Regression, penalty: ElasticNet, weights: Array, indices: Array) -> Array:
    """The columns as rows, centred and scaled by √`weights`, and divided by any √ridge."""
    columns = data.design.get_columns(indices)
    if data.intercept and not data.loss.residual_based and weights.any():
        columns -= (columns @ weights / weights.sum())[:, None]
    ridge = penalty.ridge[indices, None]
    columns *= np.sqrt(weights)
    columns /= np.sqrt(np.where(ridge > 0, ridge, 1.0))
    return columns


def _update_gram(
    data: Regression,
    penalty: ElasticNet,
    weights: Array,
    support: Array,
    previous: RidgeGram | None,
) -> RidgeGram:
    """The Gram matrix of `support`, from the columns that differ from `previous` if it helps."""
    is_wide = len(support) > len(weights)
    if previous is None or is_wide != (previous.columns is None):
        columns = _scale_columns(data, penalty, weights, support)
        if is_wide:
            return RidgeGram(support, None, columns.T @ columns)
        return RidgeGram(support, columns, columns @ columns.T)
    retained = np.isin(previous.indices, support, kind="table")
    entering = support[~np.isin(support, previous.indices, kind="table")]
    added = _scale_columns(data, penalty, weights, entering)
    if previous.columns is None:
        removed = _scale_columns(data, penalty, weights, previous.indices[~retained])
        change = np.vstack([added, removed]).T @ np.vstack([added, -removed])
        change += previous.matrix
        return RidgeGram(support, None, change)
    count = len(support) - len(entering)
    rows = slice(None) if retained.all() else retained
    columns = np.vstack([previous.columns[rows], added])
    matrix = np.empty((len(support), len(support)))
    matrix[:count, :count] = previous.matrix[rows][:, rows]
    matrix[count:] = added @ columns.T
    matrix[:count, count:] = matrix[count:, :count].T
    return RidgeGram(np.concatenate([previous.indices[rows], entering]), columns, matrix)


def _compute_shrunk_trace(gram: Array, lam: float) -> float:
    """tr(G(G + λI)⁻¹) = size − λ‖R⁻¹‖², for RᵀR = G + λI."""
    from scipy.linalg.lapack import dpotrf, dtrtri

    shifted = gram.copy()
    shifted.flat[:: len(gram) + 1] += lam
    factor, _ = dpotrf(shifted.T, lower=True, overwrite_a=True)
    inverse, _ = dtrtri(factor, lower=True, overwrite_c=True)
    return len(gram) - lam * float(np.einsum("ij,ij->", inverse, inverse))


def _compute_spectrum(
    data: Regression, penalty: ElasticNet, weights: Array, support: Array
) -> Spectrum:
    """The spectrum of the penalised columns, after projecting out the unpenalised ones."""
    columns = _scale_columns(data, penalty, weights, support)
    ridge = penalty.ridge[support]
    free = columns[ridge == 0]
    scaled = columns[ridge > 0]
    free_rank = 0
    if free.size:
        free /= np.maximum(np.linalg.norm(free, axis=1, keepdims=True), 1e-300)
        projection, _, rank, _ = np.linalg.lstsq(free.T, scaled.T)
        scaled -= projection.T @ free
        free_rank = int(rank)
    squared_norms = np.vecdot(scaled, scaled)
    if scaled.size and squared_norms.max() > MAX_SQUARED_NORM_RATIO * squared_norms.min():
        return Spectrum(support, free_rank, np.linalg.svdvals(scaled) ** 2)
    gram = scaled @ scaled.T if len(scaled) <= scaled.shape[1] else scaled.T @ scaled
    return Spectrum(support, free_rank, np.maximum(np.linalg.eigvalsh(gram), 0.0))


def _compute_group_trace(
    data: Regression, penalty: GroupNorms, lam: float, coef: Array, active: Array
) -> float:
    """The sum over groups of the hat matrix's trace, with the other groups held fixed.

    It is exact for orthogonal groups under the squared loss, and an upper bound for correlated
    ones. Other likelihoods contribute their mean curvature.
    """
    if penalty not in _group_grams:
        _group_grams[penalty] = _compute_group_grams(data, penalty)
    curvature = max(float(_compute_row_weights(data, coef).sum()), 1e-100)
    df = float(np.count_nonzero(active))
    for indices, grams in _group_grams[penalty]:
        selected = active[indices].any(axis=1)
        members = indices[selected]
        mask = active[members]
        values = coef[members] * penalty.factors[members]
        norms = np.maximum(np.linalg.norm(values, axis=1, keepdims=True), 1e-100)
        directions = values / norms
        identity = np.eye(members.shape[1])
        strengths = lam / curvature * penalty.sizes[penalty.codes[members[:, :1]]] / norms
        gram = grams[selected]
        hessian = gram + strengths[:, None] * (
            identity - directions[:, None] * directions[:, :, None]
        )
        pairs = mask[:, None] & mask[:, :, None]
        hessian = np.where(pairs, hessian * (1 + JITTER * identity), identity)
        df += float(np.einsum("gii->", np.linalg.solve(hessian, gram * pairs))) - mask.sum()
    return df


def _compute_group_grams(data: Regression, penalty: GroupNorms) -> list[GroupGrams]:
    """The Gram matrix of each group of several columns, divided by the columns' factors."""
    size = int(np.bincount(penalty.codes).max())
    if size * max(size, len(data.y)) > max(MAX_GROUP_ENTRIES, data.size):
        raise MemoryError(
            f"a group has {size:,} columns, too many for its degrees of freedom; use cross_validate"
        )
    batches = []
    for indices in penalty.batch_groups():
        if indices.shape[1] > 1:
            grams = np.empty((*indices.shape, indices.shape[1]))
            for gram, members in zip(grams, indices, strict=True):
                columns = data.design.get_columns(members) / penalty.factors[members, None]
                np.matmul(columns * data.weights, columns.T, out=gram)
            batches.append(GroupGrams(indices, grams))
    return batches
