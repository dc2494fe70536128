"""The method of multipliers, which turns what is not smooth into a short run of smooth problems.

It serves both affine constraints and losses that have a prox but no gradient (Rockafellar, 1976).
"""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import SparseArray
from hdcvx.families.regression.models import RegressionModel
from hdcvx.losses.regression import Regression

INITIAL_RHO = 1e2
MAX_RHO = 1e8


class SmoothLoss:
    """A loss with a gradient, as it is."""

    def __init__(self, data: Regression) -> None:
        self.loss = data.loss
        self.y = data.y
        self.weights = data.weights

    def evaluate(self, eta: Array) -> tuple[float, Array]:
        """The value, and the gradient of each observation."""
        with np.errstate(over="ignore", invalid="ignore"):
            return self.loss.total_and_gradient(eta, self.y, self.weights)

    def compute_curvature(self, eta: Array) -> tuple[Array, Array | None]:
        """h and u, for the Hessian diag(w∘h) − (w∘u)(w∘u)ᵀ."""
        return self.loss.curvature(eta, self.y), None

    def update_multipliers(self, eta: Array, duals: Array) -> tuple[float, bool]:
        """Take a dual step. Returns the relative residual, and whether the Hessian changed."""
        return 0.0, False

    def restart(self) -> None:
        """Reset the penalty parameter."""


class Envelope(SmoothLoss):
    """The Moreau envelope of a loss, shifted by the multipliers `center`."""

    def __init__(self, data: Regression, center: Array | None) -> None:
        super().__init__(data)
        self.center = np.zeros_like(data.y) if center is None else center
        self.response_scale = float(np.abs(data.y) @ data.weights) or 1.0
        self.initial_step = (
            0.1 * self.response_scale**2 / (abs(data.null_value) or self.response_scale)
        )
        self.restart()

    def restart(self) -> None:
        self.step = self.initial_step
        self.residual = np.inf

    def evaluate(self, eta: Array) -> tuple[float, Array]:
        shifted = eta + self.step * self.center
        nearest = self.loss.total_prox(shifted, self.y, self.weights, self.step)
        duals = (shifted - nearest) / self.step
        value = self.loss.total(nearest, self.y, self.weights)
        return float(value + self.step / 2 * (duals**2 @ self.weights)), duals

    def compute_curvature(self, eta: Array) -> tuple[Array, Array | None]:
        shifted = eta + self.step * self.center
        return self.loss.get_envelope_curvature(shifted, self.y, self.weights, self.step)

    def update_multipliers(self, eta: Array, duals: Array) -> tuple[float, bool]:
        # The envelope's gradient is exact for the loss at this nearby predictor.
        nearest = eta - self.step * (duals - self.center)
        values = self.loss.total(np.array([eta, nearest]), self.y, self.weights)
        gap = values[0] - values[1] - (duals * (eta - nearest)) @ self.weights
        residual = gap / (abs(values[0]) + 1e-4 * self.response_scale**2 / self.initial_step)
        reduces_step = residual > 0.02 * self.residual and self.step > 1e-5 * self.initial_step
        self.center = duals
        self.residual = residual
        self.step /= 5 if reduces_step else 1
        return residual, bool(reduces_step)


class AugmentedLagrangian:
    """The constraint rows, and optionally the bounds, as a quadratic penalty term."""

    def __init__(
        self,
        model: RegressionModel,
        columns: Array,
        with_bounds: bool,
        start: Array | None,
        curvature: float,
    ) -> None:
        import scipy.sparse as sp

        affine = model.affine
        norms = model.data.design.norms
        assert affine is not None
        blocks = [affine.rows]
        limits = [affine.rhs]
        for bounds, sign in ((affine.upper, 1.0), (affine.lower, -1.0)) if with_bounds else ():
            finite = np.flatnonzero(np.isfinite(bounds))
            blocks.append(sign * sp.eye_array(len(bounds), format="csr")[finite])
            limits.append(sign * bounds[finite])
        matrix = sp.vstack(blocks, format="csr") if with_bounds else affine.rows
        self.rhs = np.concatenate(limits)
        self.floor = np.where(np.arange(len(self.rhs)) < affine.equality_count, -np.inf, 0.0)
        self._zero_is_feasible = (self.rhs >= 0).all() and not self.rhs[
            : affine.equality_count
        ].any()
        self.column_scales = np.where(norms > 0, norms, norms.max() or 1.0)
        self._scaled_squares = abs(matrix)
        self._scaled_squares.data = (matrix.data / self.column_scales[matrix.indices]) ** 2
        self._full_matrix: Array | SparseArray = (
            matrix.toarray() if len(self.rhs) <= 50 else matrix.tocsc()
        )
        self.restrict(columns)
        self.center = np.zeros(len(self.rhs))
        if start is not None:
            self.center[: len(start)] = start
        self.curvature = curvature
        self._predictor_scale = model.data.predictor_scale
        self.restart()

    def _reduce_rows(self, reduction: np.ufunc, values: Array) -> Array:
        return reduction.reduceat(values, self._scaled_squares.indptr[:-1])

    def restart(self) -> None:
        """Set each row's ρ to a multiple of the data's curvature, in its largest scaled column."""
        self.rhos = (
            INITIAL_RHO * self.curvature / self._reduce_rows(np.maximum, self._scaled_squares.data)
        )
        self.residual = np.inf
        self.is_saturated = False

    def _compute_max_rhos(self, coef: Array) -> Array:
        """With a larger ρ, a row would dominate the data in the Hessian of some active column."""
        moving_mask = np.zeros(len(self.column_scales), dtype=bool)
        moving_mask[self._columns] = coef != 0
        squares = self._reduce_rows(
            np.maximum, self._scaled_squares.data * moving_mask[self._scaled_squares.indices]
        )
        squares = np.maximum(squares, self._reduce_rows(np.minimum, self._scaled_squares.data))
        return MAX_RHO * self.curvature / squares

    def restrict(self, columns: Array) -> None:
        """Restrict `matrix` to the working set's `columns`."""
        self._columns = columns
        self.matrix = self._full_matrix[:, columns]

    def evaluate(self, residual: Array) -> tuple[float, Array]:
        """The penalty term and the multipliers at `residual` = rows·b − rhs."""
        rhos = self.rhos
        multipliers = np.maximum(self.center + rhos * residual, self.floor)
        return float(multipliers**2 @ (0.5 / rhos)), multipliers

    def compute_hessian(self, binding_mask: Array, first: int) -> Array:
        """The rows from `first` on of the term's Hessian, with the intercept as coordinate 0."""
        count = self.matrix.shape[1] + 1
        block = np.zeros((count - first, count))
        product = (self.matrix[:, max(first - 1, 0) :].T * (self.rhos * binding_mask)) @ self.matrix
        block[first == 0 :, 1:] = product if isinstance(product, np.ndarray) else product.toarray()
        return block

    def is_zero_to_rounding(self, coef: Array) -> bool:
        """Whether the coefficients are only rounding, as they are when the solution is zero."""
        is_negligible = (
            np.abs(coef) @ self.column_scales[self._columns] <= 1e-14 * self._predictor_scale
        )
        return bool(is_negligible and self._zero_is_feasible)

    def update_multipliers(self, coef: Array, multipliers: Array) -> tuple[float, bool]:
        """Take a dual step. Returns the relative residual, and whether the Hessian changed."""
        if self.is_zero_to_rounding(coef):
            self.center = multipliers
            return 0.0, False
        floor = 1e-3 * np.abs(coef).max(initial=0.0)
        sizes = abs(self.matrix) @ (np.abs(coef) + floor) + np.abs(self.rhs)
        moves = np.abs(multipliers - self.center) / self.rhos
        residual = float(np.max(moves / np.maximum(sizes, 1e-300)))
        growth = 1.0
        if residual > max(0.01 * self.residual, 1e-11):
            growth = 300.0 if residual > 0.9 * self.residual else 30.0
        self.center = multipliers
        self.residual = residual
        if growth == 1:
            return residual, False
        rhos = np.minimum(growth * self.rhos, self._compute_max_rhos(coef))
        self.is_saturated = bool((rhos <= self.rhos).all())
        self.rhos = rhos
        return residual, True
