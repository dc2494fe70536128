"""Degrees of freedom as the divergence of the fitted values (Vaiter et al., 2017).

On the manifold where every term keeps its structure, it is tr H(H + C)⁺ for the Hessians H of the
data term and C of the others. A nuclear norm counts the dimension of its rank's manifold.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.core.solution import Solution
from hdcvx.functions.base import Curvature, Structure
from hdcvx.functions.group_norm import GroupNorm
from hdcvx.functions.spectral import NuclearNorm
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.problem import get_rms
from hdcvx.solvers.composite.structure import Face
from hdcvx.solvers.parser.lowering import lower_model
from hdcvx.solvers.selection.kinks import FittedTerm, get_fitted_terms

MAX_DENSE_DIMENSION = 1200
"""On a larger face, the trace comes from the diagonals of the Hessians."""
MAX_JACOBIAN_ROWS = 3000
JACOBIAN_STEP = 1e-6
JACOBIAN_ATOL = 1e-5
"""An eigenvalue of a prox's Jacobian this close to 0 or 1 is a kink or a flat direction."""
EIGENVALUE_RTOL = 1e-11

type Hessian = tuple[Curvature, AffineMap]


@dataclass
class _Manifold:
    """The local model of the terms other than the data's, beyond what a `Face` eliminates."""

    equations: list[AffineMap] = field(default_factory=list)
    hessians: list[Hessian] = field(default_factory=list)
    complements: list[tuple[Array, Array, AffineMap]] = field(default_factory=list)
    """U⊥, V⊥ and Z, for the equations U⊥ᵀ Z V⊥ = 0."""

    def add(self, fitted: FittedTerm, zero_mask: Array) -> None:
        function, argument = fitted.function, fitted.term.argument
        if zero_mask.any():
            self.equations.append(argument.take_rows(np.flatnonzero(zero_mask)))
        if function.is_smooth:
            self._add_hessian(function.curvature(fitted.z), argument)
        elif isinstance(function, GroupNorm):
            self._add_hessian(_get_group_curvature(function, fitted.z, zero_mask), argument)
        elif isinstance(function, NuclearNorm):
            left, right, rank = fitted.find_singular_vectors()
            self.complements.append((left[:, rank:], right[:, rank:], argument))
        elif not (function.is_separable or zero_mask.all()):
            self._add_from_prox(fitted, ~zero_mask)

    def _add_hessian(self, curvature: Curvature, argument: AffineMap) -> None:
        if curvature.diagonal.any():
            self.hessians.append((curvature, argument))

    def _add_from_prox(self, fitted: FittedTerm, mask: Array) -> None:
        """The Jacobian J of a prox is 0 across kinks, and (I + step·Hessian)⁻¹ along them."""
        function = fitted.function.take_rows(mask)
        if function is None:
            function = fitted.function
            mask = np.ones(function.size, dtype=bool)
        point, step = fitted.prox_input[mask], fitted.step
        center = function.prox(point, step)
        if not function.is_finite and np.allclose(center, point, rtol=1e-9, atol=0):
            return
        if function.size > MAX_JACOBIAN_ROWS:
            raise ValueError(
                f"the degrees of freedom of {function} are limited to {MAX_JACOBIAN_ROWS:,} "
                "non-zero rows; use cross_validate"
            )
        delta = JACOBIAN_STEP * (get_rms(point) or 1.0)
        shifted = [function.prox(point + row, step) for row in delta * np.eye(function.size)]
        jacobian = (np.array(shifted) - center) / delta
        values, vectors = np.linalg.eigh((jacobian + jacobian.T) / 2)
        argument = fitted.term.argument.take_rows(np.flatnonzero(mask))
        if (is_kink := values < JACOBIAN_ATOL).any():
            self.equations.append(argument.multiply(vectors[:, is_kink].T))
        if (is_curved := ~is_kink & (values < 1 - JACOBIAN_ATOL)).any():
            curvature = Curvature((1 / values[is_curved] - 1) / step)
            self.hessians.append((curvature, argument.multiply(vectors[:, is_curved].T)))


def _get_group_curvature(function: GroupNorm, z: Array, zero_mask: Array) -> Curvature:
    """weight/‖z‖·(I − zzᵀ/‖z‖²) on each non-zero group."""
    groups = function.groups
    norms = groups.expand(function.get_norms(z))
    is_curved = ~zero_mask & (norms > 0) & (groups.expand(groups.sizes) > 1)
    norms = np.where(is_curved, norms, np.inf)
    diagonal = groups.expand(function.weight) / norms
    return Curvature(diagonal, groups, np.sqrt(diagonal) * z / norms, -1.0)


def get_loss_curvature(fitted: FittedTerm) -> Curvature:
    """The Hessian of a smooth loss, or the slope of a secant of a non-smooth one's gradient."""
    if fitted.function.is_smooth:
        return fitted.function.curvature(fitted.z)
    return Curvature(np.full(len(fitted.z), get_rms(fitted.dual) / (get_rms(fitted.z) or 1.0)))


def sum_diagonals(hessians: list[Hessian], size: int) -> Array:
    """An estimate of the diagonal of the sum of `hessians`."""
    total = np.zeros(size)
    for curvature, argument in hessians:
        low_rank = 0.0 if curvature.vector is None else curvature.sign * curvature.vector**2
        roots = np.sqrt(np.maximum(curvature.diagonal + low_rank, 0.0))
        total += argument.scale_rows(roots).column_norms ** 2
    return total


def _sum_hessians(hessians: list[Hessian], size: int) -> Array:
    total = np.zeros((size, size))
    for curvature, argument in hessians:
        matrix = argument.to_dense() if argument.products else argument.matrix
        total += matrix.T @ (sparse.diags_array(curvature.diagonal) @ matrix)
        if curvature.groups is not None and curvature.vector is not None:
            indices = curvature.groups.labels, np.arange(argument.row_count)
            sums = sparse.csr_array((curvature.vector, indices)) @ matrix
            total += curvature.sign * (sums.T @ sums)
    return total


def _restrict_equation(equation: AffineMap, basis: sparse.csr_array) -> AffineMap:
    """The equation on the face, without the rows that the face meets already."""
    restricted = equation.substitute(basis)
    if restricted.products:
        return restricted
    # Entries that cancel leave rounding errors, which would count as an equation.
    sizes = abs(equation.matrix).sum(axis=1)
    return restricted.take_rows(np.flatnonzero(abs(restricted.matrix).sum(axis=1) > 1e-12 * sizes))


def _compute_trace(manifold: _Manifold, losses: list[Hessian], size: int) -> float:
    from scipy.linalg import null_space

    loss_hessian = _sum_hessians(losses, size)
    hessian = loss_hessian + _sum_hessians(manifold.hessians, size)
    scales = np.sqrt(np.maximum(hessian.diagonal(), 0.0))
    scales[scales == 0] = scales.max() or 1.0
    blocks = [equation.to_dense() for equation in manifold.equations]
    for left, right, argument in manifold.complements:
        matrices = argument.to_dense().T.reshape(size, len(left), len(right))
        blocks.append((left.T @ matrices @ right).reshape(size, -1).T)
    tangents = np.diag(1 / scales)
    if blocks:
        norms = [np.linalg.norm(block, axis=1) for block in blocks]
        pairs = zip(blocks, norms, strict=True)
        rows = (
            np.vstack([block[norm > 1e-9 * norm.max(initial=0)] for block, norm in pairs]) / scales
        )
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        rcond = 1e-8 if manifold.complements else 1e-12
        tangents = null_space(rows, rcond) / scales[:, None] if len(rows) else tangents
    values, vectors = np.linalg.eigh(tangents.T @ hessian @ tangents)
    is_identified = values > EIGENVALUE_RTOL * values.max(initial=0.0)
    if not manifold.hessians:  # The trace of a projection is its rank, with no rounding error.
        return float(is_identified.sum())
    whitened = tangents @ (vectors[:, is_identified] / np.sqrt(values[is_identified]))
    return float(np.vdot(whitened, loss_hessian @ whitened))


def _estimate_trace(manifold: _Manifold, losses: list[Hessian], size: int) -> float:
    """The dimension if the equations are generic, times the mean shrinkage of a coordinate."""
    from scipy.sparse.csgraph import structural_rank

    rank = sum(left.shape[1] * right.shape[1] for left, right, _ in manifold.complements)
    rank += sum(each.row_count for each in manifold.equations if each.products)
    if rows := [each.matrix for each in manifold.equations if not each.products]:
        rank += structural_rank(sparse.vstack(rows, format="csr"))
    dimension = max(size - rank, 0)
    if not manifold.hessians:
        return min(dimension, sum(argument.row_count for _, argument in losses))
    loss_diagonal = sum_diagonals(losses, size)
    diagonal = np.maximum(loss_diagonal + sum_diagonals(manifold.hessians, size), 1e-300)
    return dimension * float(np.mean(loss_diagonal / diagonal))


def compute_degrees_of_freedom(fit: Solution) -> float:
    """The degrees of freedom of a fit, with any intercept. Raises `UnknownTermError`."""
    manifold = _Manifold()
    losses: list[Hessian] = []
    structures: list[Structure | None] = []
    for fitted in get_fitted_terms(fit):
        function, argument = fitted.function, fitted.term.argument
        if fitted.origin == "data" and (function.is_finite or function.is_smooth):
            losses.append((get_loss_curvature(fitted), argument))
            structures.append(None)
        else:
            mask = fitted.find_zero_rows()
            manifold.add(fitted, mask)
            structures.append(None if argument.products else Structure(mask, np.zeros(len(mask))))
    basis = Face(lower_model(fit.problem).problem, structures).basis
    size = basis.shape[1]
    if not size:
        return 0.0
    equations = (_restrict_equation(each, basis) for each in manifold.equations)
    manifold = _Manifold(
        [each for each in equations if each.row_count],
        [(curvature, each.substitute(basis)) for curvature, each in manifold.hessians],
        [(left, right, each.substitute(basis)) for left, right, each in manifold.complements],
    )
    losses = [(curvature, each.substitute(basis)) for curvature, each in losses]
    is_rank_only = len(manifold.complements) == 1 and size == basis.shape[0]
    is_rank_only &= not (manifold.equations or manifold.hessians)
    is_large = size > MAX_DENSE_DIMENSION
    return (_estimate_trace if is_large or is_rank_only else _compute_trace)(manifold, losses, size)
