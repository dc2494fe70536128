"""Three representations of a quadratic's Hessian, with the operations that descent needs.

With columns S and row weights h, the Hessian H is Sᵀdiag(h)S. `shift` tracks the change Δ in the
coefficients: it is HΔ for a Gram matrix, and otherwise SΔ. Indices are unsigned.
"""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_vector_kernel, vector_kernel
from hdcvx.families.regression.kernels.coordinate import ArrayIndex
from hdcvx.families.regression.kernels.methods import register_methods
from hdcvx.linalg.cholesky import subtract_rows


class GramHessian(NamedTuple):
    """H itself, as the leading block of `gram`."""

    gram: np.ndarray

    def dot_row(self, j: ArrayIndex, shift: np.ndarray) -> float:
        """Row j of H times Δ."""
        return shift[j]

    def add_change(self, j: int, change: float, shift: np.ndarray) -> None:
        """Update `shift` for an increase of `change` in coefficient j."""
        for i in range(shift.size):
            shift[i] += change * self.gram[j, i]

    def subtract_changes(
        self, first: ArrayIndex, stop: ArrayIndex, steps: np.ndarray, shift: np.ndarray
    ) -> None:
        """Update `shift` for a decrease of `steps[j]` in each coefficient first ≤ j < stop."""
        subtract_rows(shift, self.gram[first:stop], steps[first:stop])

    def compute_entry(self, j: int, k: int) -> float:
        """Entry (j, k) of H."""
        return self.gram[j, k]

    def compute_increase(self, point: np.ndarray, trial: np.ndarray, count: int) -> float:
        """The increase in ΔᵀHΔ/2 between two points: `count` coefficients followed by `shift`."""
        total = 0.0
        old = point[count:]
        new = trial[count:]
        for j in range(count):
            total += (trial[j] - point[j]) * (new[j] + old[j])
        return total / 2


class DenseHessian(NamedTuple):
    """Sᵀ and h. The methods are those of `GramHessian`."""

    columns: np.ndarray
    weights: np.ndarray

    def dot_row(self, j: ArrayIndex, shift: np.ndarray) -> float:
        return _dot_weighted(self.columns, j, self.weights, shift)

    def add_change(self, j: int, change: float, shift: np.ndarray) -> None:
        for i in range(shift.size):
            shift[i] += change * self.columns[j, i]

    def subtract_changes(
        self, first: ArrayIndex, stop: ArrayIndex, steps: np.ndarray, shift: np.ndarray
    ) -> None:
        subtract_rows(shift, self.columns[first:stop], steps[first:stop])

    def compute_entry(self, j: int, k: int) -> float:
        return _dot_weighted(self.columns, j, self.weights, self.columns[k])

    def compute_increase(self, point: np.ndarray, trial: np.ndarray, count: int) -> float:
        return _compute_square_increase(self.weights, point[count:], trial[count:])


class SparseHessian(NamedTuple):
    """S in CSC form, its values times h, and h. The methods are those of `GramHessian`."""

    starts: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    weighted_values: np.ndarray
    weights: np.ndarray

    def dot_row(self, j: ArrayIndex, shift: np.ndarray) -> float:
        # Two sums hide the adder's latency; gathers in vector registers are slower.
        starts, rows, _, weighted, _ = self
        one = np.uint64(1)
        entry = starts[j]
        stop = starts[j + one]
        even = odd = 0.0
        while entry + one < stop:
            even += weighted[entry] * shift[rows[entry]]
            odd += weighted[entry + one] * shift[rows[entry + one]]
            entry += one + one
        if entry < stop:
            even += weighted[entry] * shift[rows[entry]]
        return even + odd

    def add_change(self, j: int, change: float, shift: np.ndarray) -> None:
        starts, rows, values, _, _ = self
        for entry in range(starts[j], starts[j + np.uint64(1)]):
            shift[rows[entry]] += change * values[entry]

    def subtract_changes(
        self, first: ArrayIndex, stop: ArrayIndex, steps: np.ndarray, shift: np.ndarray
    ) -> None:
        add_change = self.add_change
        for j in range(first, stop):
            if steps[j] != 0.0:
                add_change(j, -steps[j], shift)

    def compute_entry(self, j: int, k: int) -> float:
        starts, rows, values, weighted, _ = self
        total = 0.0
        other = starts[k]
        for entry in range(starts[j], starts[j + 1]):
            while other < starts[k + 1] and rows[other] < rows[entry]:
                other += np.uint64(1)
            if other < starts[k + 1] and rows[other] == rows[entry]:
                total += weighted[entry] * values[other]
        return total

    def compute_increase(self, point: np.ndarray, trial: np.ndarray, count: int) -> float:
        return _compute_square_increase(self.weights, point[count:], trial[count:])


type Hessian = GramHessian | DenseHessian | SparseHessian
register_methods(GramHessian)


@vector_kernel
def _dot_weighted(
    columns: np.ndarray, j: ArrayIndex, weights: np.ndarray, vector: np.ndarray
) -> float:
    total = 0.0
    for i in range(vector.size):
        total += columns[j, i] * weights[i] * vector[i]
    return total


@inline_vector_kernel
def _compute_square_increase(weights: np.ndarray, old: np.ndarray, new: np.ndarray) -> float:
    total = 0.0
    for i in range(old.size):
        total += weights[i] * (new[i] - old[i]) * (new[i] + old[i])
    return total / 2
