"""The leading singular directions of a residual, outside the row and column spaces of a fit."""

from collections.abc import Callable

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.operators.matrices import Entries, LowRank, orthonormalize

_BLOCK_MULTIPLE = 8
"""Blocks are a multiple of this wide, which suits the vector units."""


class DirectionSearch:
    """Subspace iteration with a Chebyshev filter, warm-started from the previous search."""

    def __init__(self, column_count: int) -> None:
        self._rng = np.random.default_rng(0)
        self._block = np.zeros((column_count, 0))
        self._width = 2 * _BLOCK_MULTIPLE
        self._degree = 3

    def increase_degree(self) -> None:
        """Use a stronger filter from now on, because a direction was missed."""
        self._degree = min(2 * self._degree, 100)

    def find_directions(self, residual: Entries, fit: LowRank) -> LowRank:
        """The directions, with lower bounds on their singular values."""
        width = min(self._width, min(fit.shape) - fit.rank)
        if width <= 0:
            return LowRank.constant(fit.shape)

        def project(block: Array) -> Array:
            return block - fit.right @ (fit.right.T @ block)

        def apply_residual(block: Array) -> Array:
            image = residual.apply(block)
            return image - fit.left @ (fit.left.T @ image)

        def apply_gram(block: Array) -> Array:
            return project(residual.apply_adjoint(apply_residual(block)))

        size, retained_count = self._block.shape
        random_columns = self._rng.standard_normal(
            (size, max(width - retained_count, 0))
        ) / np.sqrt(size)
        block = project(np.hstack([self._block[:, :width], random_columns]))
        block = project(orthonormalize(_apply_chebyshev_filter(apply_gram, block, self._degree))[0])
        # QR fills out a collapsed block with arbitrary vectors, which the projection shortens.
        lengths, rotation = np.linalg.eigh(block.T @ block)
        block = block @ (rotation[:, lengths > 0.1] / np.sqrt(lengths[lengths > 0.1]))
        image = apply_residual(block)
        squares, rotation = np.linalg.eigh(image.T @ image)
        rounding_scale = 1e-24 * (residual.values @ residual.values)
        order = np.flatnonzero(squares > max(1e-7 * squares.max(initial=0.0), rounding_scale))[::-1]
        values = np.sqrt(squares[order])
        rotation = rotation[:, order]
        return LowRank(image @ (rotation / values), values, block @ rotation)

    def prepare_restart(self, directions: LowRank, stage_lam: float, rank: int) -> None:
        """Set the next block, given that directions above `stage_lam` join a fit of this rank."""
        above = directions.singular_values > stage_lam
        self._block = directions.right[:, ~above]
        self._width = _BLOCK_MULTIPLE * (1 + int(1.5 * above.sum() + rank / 8) // _BLOCK_MULTIPLE)
        if directions.rank and abs(directions.singular_values[0] - stage_lam) < 0.05 * stage_lam:
            self._degree = max(self._degree, 8)


def _apply_chebyshev_filter(
    apply_gram: Callable[[Array], Array], block: Array, degree: int
) -> Array:
    """Damp the part of the spectrum that lies below every Rayleigh quotient of the block."""
    image = apply_gram(block)
    center = ((block * image).sum(axis=0) / ((block**2).sum(axis=0) + 1e-300)).min() / 2
    if not center > 1e-14 * np.abs(image).max():
        return image
    previous = block
    block = image / center - block
    for _ in range(degree - 1):
        size = np.abs(block).max() + 1e-300
        previous, block = block / size, (2 * (apply_gram(block) / center - block) - previous) / size
    return block
