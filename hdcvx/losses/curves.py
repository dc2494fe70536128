"""The smooth part of a kernel regression of curves on curves and on scalars."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.encoding import as_dense_table
from hdcvx._utils.inputs.variables import get_variables
from hdcvx._utils.types import Expression, Index, MatrixLike
from hdcvx.losses.base import DataFit
from hdcvx.losses.curve_reduction import Reduction
from hdcvx.rkhs import Kernel, KernelBasis, as_kernel

SPAN_TOLERANCE = 1e-7
"""A curve whose part outside the kernel's range is above this fraction has no finite norm."""


class ColumnMeans(NamedTuple):
    """The means that centring subtracts from each table."""

    Y: Array
    scores: Array
    Z: Array


class Curves(DataFit):
    """‖Y − X Aᵀ/n₁ − Z β‖² + λ₁‖A‖²_K + λ₂ Σ_l ‖β_l‖²_K, at the best surface A.

    The coefficients are the curves β_l on the grid of Y, one in each row. Without Z there is one
    row, which belongs to a covariate that is always zero. With `standardize`, both penalties act on
    each curve times its entry of `scales`, the standard deviation of its covariate.

    Args:
        Y: The response curves, one in each row.
        X: The covariate curves, one in each row.
        Z: The scalar covariates.
        operator_ridge: λ₁.
        curve_ridge: λ₂.
        kernel: "sobolev", "gaussian", "matern" or a function k(a, b).
        r: The grid of `Y`; evenly spaced on [0, 1] by default.
        s: The grid of `X`, with the same default.
        intercept: Whether to fit an unpenalised intercept.
        standardize: Whether to scale the columns of `Z`.

    Raises:
        ValueError: If `X` and `Z` are both None, the shapes disagree, or `kernel` is invalid.
    """

    symbol = "β"

    def __init__(
        self,
        Y: MatrixLike,
        X: MatrixLike | None = None,
        Z: MatrixLike | None = None,
        *,
        operator_ridge: float = 1e-3,
        curve_ridge: float = 1e-3,
        kernel: str | Kernel = "sobolev",
        r: MatrixLike | None = None,
        s: MatrixLike | None = None,
        intercept: bool = False,
        standardize: bool | None = None,
    ) -> None:
        if X is None and Z is None:
            raise ValueError("X and Z are both None; pass at least one kind of covariate")
        self.intercept = bool(intercept)
        self.has_scalar_covariates = Z is not None
        self.standardize = (
            None if standardize is None else inputs.as_flag(standardize, "standardize")
        )
        encoded, self.labels = inputs.encode_design(Z, "Z")
        Z = as_dense_table(encoded, Z, "Z") if get_variables(self.labels) else Z
        self.x_columns = inputs.get_column_labels(X)
        tables = read_tables(Y=Y, X=X, Z=Z)
        response = tables["Y"]
        kernel = as_kernel(kernel)
        self.basis = KernelBasis.from_grid(kernel, _read_grid(r, "r", response, "Y"))
        self.x_basis: KernelBasis | None = None
        if X is not None:
            grid = _read_grid(s, "s", tables["X"], "X")
            is_same_grid = np.array_equal(grid, self.basis.grid)
            self.x_basis = self.basis if is_same_grid else KernelBasis.from_grid(kernel, grid)
        scalars = tables.get("Z", np.zeros((len(response), 1)))
        self.shape = (scalars.shape[1], response.shape[1])
        self._rotate_rows(response, self.compute_scores(tables.get("X"), len(response)), scalars)
        self._set_ridges(operator_ridge, curve_ridge)

    def compute_scores(self, X: Array | None, row_count: int) -> Array:
        """The mean products of each curve with the kernel's orthonormal functions."""
        if X is None or self.x_basis is None:
            return np.zeros((row_count, 0))
        return X @ (self.x_basis.compute_features() / X.shape[1])

    def _rotate_rows(self, Y: Array, scores: Array, Z: Array) -> None:
        """Rotate the rows so that the surface decouples; compress those outside the span of X."""
        self.Y = Y
        self.scores = scores
        self.Z = Z
        self.means = ColumnMeans(*(np.zeros(table.shape[1]) for table in (Y, scores, Z)))
        if self.intercept:
            Y, y_means = _center_columns(Y)
            scores, score_means = _center_columns(scores)
            Z, z_means = _center_columns(Z)
            self.means = ColumnMeans(y_means, score_means, z_means)
        self.scales = _compute_scales(self.Z) if self.standardize else np.ones(Z.shape[1])
        Z = Z / self.scales
        left, singular_values, right_vectors = np.linalg.svd(scores, full_matrices=False)
        retained_mask = singular_values > 16 * np.finfo(float).eps * singular_values.max(
            initial=0.0
        )
        left = left[:, retained_mask]
        self._singular_values = singular_values[retained_mask]
        self._right_vectors = right_vectors[retained_mask]

        rotated = Y @ self.basis.vectors
        self._constant = 0.0
        if rotated.shape != Y.shape:
            self._constant = float(np.sum((Y - rotated @ self.basis.vectors.T) ** 2))
        y_inside = left.T @ rotated
        z_inside = left.T @ Z
        y_outside = rotated - left @ y_inside
        z_outside = Z - left @ z_inside
        if 2 * Z.shape[1] < len(Z):
            span, z_outside = np.linalg.qr(z_outside)
            y_within = span.T @ y_outside
            self._constant += float(np.sum((y_outside - span @ y_within) ** 2))
            y_outside = y_within
        self._covariates = np.ascontiguousarray(np.vstack([z_inside, z_outside]).T)
        self._response = np.ascontiguousarray(np.vstack([y_inside, y_outside]))

    def _set_ridges(self, operator_ridge: float, curve_ridge: float) -> None:
        self.operator_ridge = inputs.as_number(operator_ridge, "operator_ridge")
        self.curve_ridge = inputs.as_number(
            curve_ridge, "curve_ridge", open_ends=self.has_scalar_covariates
        )
        weights = np.ones_like(self._response)
        weights[: self._singular_values.size] = self.operator_ridge / self._get_surface_curvatures()
        ridge = (self.curve_ridge or 1.0) / self.basis.spectrum
        self.reduction = Reduction(
            self._covariates,
            self._response,
            weights,
            ridge,
            self._constant,
            self._singular_values.size,
        )
        self.null_value = self.reduction.value(np.zeros((self.shape[0], ridge.size)))

    def _get_surface_curvatures(self) -> Array:
        return self.operator_ridge + np.outer(self._singular_values**2, self.basis.spectrum)

    def get_settings(self) -> dict[str, object]:
        return {"operator_ridge": self.operator_ridge, "curve_ridge": self.curve_ridge}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        other = copy.copy(self)  # The copy reuses every decomposition.
        other._set_ridges(**{**self.get_settings(), **settings})
        return other

    def subset(self, rows: Array | slice = slice(None), covariates: Array | bool = True) -> Curves:
        """The same regression on some rows, centred again, with unmarked `covariates` zeroed."""
        subset = copy.copy(self)
        subset._rotate_rows(self.Y[rows], self.scores[rows], self.Z[rows] * covariates)
        subset._set_ridges(self.operator_ridge, self.curve_ridge)
        return subset

    @property
    def formula(self) -> str:  # type: ignore[override]
        scale = "sd_l·" if self.standardize else ""
        fit = " − b0" if self.intercept else ""
        ridges = ""
        if self.x_basis:
            fit += " − XAᵀ/n₁"
            ridges += f" + {self.operator_ridge:g}‖A‖²_K"
        if self.has_scalar_covariates:
            fit += " − Zβ"
            ridges += f" + {self.curve_ridge:g} Σ_l ‖{scale}β_l‖²_K"
        return f"‖Y{fit}‖²{ridges}"

    @property
    def size(self) -> int:
        return self.shape[0] * (self._response.size + self.basis.vectors.size)

    def get_axis_labels(self) -> tuple[Index, Index]:
        return self.labels, None

    def get_coordinates(self, coef: Array) -> Array:
        """The curves in the kernel's eigenbasis, times `scales`."""
        return self.scales[:, None] * (coef @ self.basis.vectors)

    def get_curves(self, coords: Array) -> Array:
        """The inverse of `get_coordinates`."""
        return coords @ self.basis.vectors.T / self.scales[:, None]

    def is_in_range(self, coef: Array) -> bool:
        """Whether the curves `coef` lie in the kernel's range."""
        if self.basis.spectrum.size == self.shape[1]:
            return True
        scales = self.scales[:, None]
        outside = np.abs(scales * (coef - self.get_curves(self.get_coordinates(coef)))).max()
        return bool(outside <= SPAN_TOLERANCE * np.abs(scales * coef).max())

    def value(self, coef: Array) -> float:
        return (
            self.reduction.value(self.get_coordinates(coef)) if self.is_in_range(coef) else np.inf
        )

    def compute_surface_core(self, coef: Array) -> Array:
        """The best surface between the orthonormal functions of s (rows) and r (columns)."""
        residual = self.reduction.residual(self.get_coordinates(coef))[: self._singular_values.size]
        filter_factors = (
            np.outer(self._singular_values, np.sqrt(self.basis.spectrum))
            / self._get_surface_curvatures()
        )
        return self._right_vectors.T @ (filter_factors * residual)

    def compute_surface_df(self) -> float:
        """The trace of the smoother that fits the surface."""
        return float(np.sum(1 - self.reduction.weights))

    def get_coordinate_scales(self) -> Array:
        """The change in each coordinate that moves the objective by about its own size."""
        return np.sqrt(
            (self.null_value or 1.0) / (self.reduction.get_curvatures() + self.reduction.ridge)
        )

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        # The kernel's eigenvalues span many orders, so the solver gets scaled coordinates.
        reduced = self.reduction
        coordinate_scales = self.get_coordinate_scales()
        coords = cp.multiply(
            coordinate_scales, cp.Variable(coordinate_scales.shape, name="coordinates")
        )
        difference = cp.multiply(self.scales[:, None], coef) - coords @ self.basis.vectors.T
        constraint_residual = cp.multiply(
            1 / coordinate_scales.max(axis=1, keepdims=True), difference
        )
        squared_error = cp.sum_squares(
            cp.multiply(np.sqrt(reduced.weights), reduced.residual(coords))
        )
        roughness = cp.sum_squares(cp.multiply(np.sqrt(reduced.ridge)[None], coords))
        return (
            reduced.constant
            + squared_error
            + roughness
            + cp.transforms.indicator([constraint_residual == 0])
        )


def _center_columns(table: Array) -> tuple[Array, Array]:
    """The centred table, and its column means."""
    # Subtracting a row first is exact, and turns a constant column into zeros.
    shifted = table - table[0]
    means = shifted.mean(axis=0)
    return shifted - means, table[0] + means


def compute_stds(Z: Array) -> Array:
    """The standard deviation of each column, or 0 if it is constant up to rounding."""
    stds = (Z - Z[0]).std(axis=0)
    return np.where(stds > 16 * np.finfo(float).eps * np.abs(Z).max(axis=0), stds, 0.0)


def _compute_scales(Z: Array) -> Array:
    """A constant column is scaled by its magnitude, so that its units do not matter either."""
    stds = compute_stds(Z)
    scales = np.where(stds > 0, stds, np.abs(Z[0]))
    return np.where(scales > 0, scales, 1.0)


def read_tables(**tables: MatrixLike | None) -> dict[str, Array]:
    """New matrices with aligned rows, without the rows that are empty in every data frame."""
    given = {name: table for name, table in tables.items() if table is not None}
    row_labels = {name: inputs.get_row_labels(table) for name, table in given.items()}
    reference_name = next(
        (name for name in given if row_labels[name] is not None), next(iter(given))
    )
    arrays = {}
    for name in given:
        given[name] = inputs.align_rows(
            given[name], name, row_labels[reference_name], reference_name
        )
        array = inputs.as_array(given[name], name, (1, 2) if name == "Z" else 2, check_finite=False)
        arrays[name] = array.reshape(len(array), -1)
    row_count = len(arrays[reference_name])
    for name, array in arrays.items():
        if len(array) != row_count:
            raise ValueError(
                f"{name} has {len(array)} rows but {reference_name} has {row_count}; "
                "pass one row for each observation"
            )
    empty_mask = np.zeros(row_count, dtype=bool)
    if "Y" in given and inputs.get_column_labels(given["Y"]):
        empty_mask = np.all([np.isnan(array).all(axis=1) for array in arrays.values()], axis=0)
        empty_mask &= not empty_mask.all()
    for name, array in arrays.items():
        inputs.require_finite(np.where(empty_mask[:, None], 0.0, array), name, given[name])
    return {name: array[~empty_mask] for name, array in arrays.items()}


def _read_grid(points: MatrixLike | None, name: str, curves: Array, table_name: str) -> Array:
    if points is None:
        return np.linspace(0.0, 1.0, curves.shape[1])
    return inputs.as_vector(points, name, curves.shape[1], f"column of {table_name}")
