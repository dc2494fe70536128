"""Many points or certificates as arrays, since on a small path an object for each λ is the cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point


@dataclass(eq=False)
class Points(Sequence[Point]):
    """The fields of `Point`, with one point in each row. A missing row is NaN."""

    coefs: Array
    duals: Array | None = None
    multipliers: Array | None = None
    cached_products: list[Any] = field(default_factory=list)

    @classmethod
    def from_points(cls, points: Sequence[Point]) -> Points:
        """Stack points whose coefficients and duals are vectors, and take their cached products."""
        if isinstance(points, Points):
            return points
        return cls(
            np.array([point.coef for point in points]),
            _stack_rows([point.dual for point in points]),
            _stack_rows([point.multipliers for point in points]),
            [point.cached_products.pop() for point in points if point.cached_products],
        )

    def __len__(self) -> int:
        return len(self.coefs)

    def __getitem__(self, row: int) -> Point:  # type: ignore[override]  # It has no slices.
        dual = None if self.duals is None else self.duals[row]
        multipliers = None if self.multipliers is None else self.multipliers[row]
        return Point(self.coefs[row], dual, multipliers)


def _stack_rows(vectors: list[Array | None]) -> Array | None:
    known = [vector for vector in vectors if vector is not None]
    if not known:
        return None
    return np.array([known[0] * np.nan if vector is None else vector for vector in vectors])


def join_runs(runs: Sequence[Sequence[Point]]) -> Sequence[Point]:
    """One solver's runs of points, end to end."""
    stacks = [run for run in runs if isinstance(run, Points)]
    if len(runs) == 1 or not stacks:
        return runs[0] if stacks else [point for run in runs for point in run]
    fields = zip(*((each.coefs, each.duals, each.multipliers) for each in stacks), strict=True)
    coefs, duals, multipliers = (
        None if arrays[0] is None else np.concatenate(arrays) for arrays in fields
    )
    return Points(
        np.asarray(coefs),
        duals,
        multipliers,
        [run for each in stacks for run in each.cached_products],
    )


@dataclass(eq=False)
class Certificates(Sequence[Certificate]):
    """The leading fields of `Certificate`, with an entry for each point."""

    objectives: Array
    gaps: Array
    scales: Array
    intercepts: Array

    def __len__(self) -> int:
        return len(self.gaps)

    def __getitem__(self, row: int) -> Certificate:  # type: ignore[override]  # It has no slices.
        arrays = self.objectives, self.gaps, self.scales, self.intercepts
        return Certificate(*(array.item(row) for array in arrays))

    def check_all(self, tol: float) -> list[bool]:
        """`Certificate.meets` for each point."""
        clear_mask = (self.gaps >= 0) & (self.gaps < tol / 2 * self.scales) & (self.scales < np.inf)
        return [
            is_clear or self[row].meets(tol) for row, is_clear in enumerate(clear_mask.tolist())
        ]
