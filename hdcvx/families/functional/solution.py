"""A fitted functional regression."""

import functools
from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils import inputs
from hdcvx._utils.display import import_optional
from hdcvx._utils.inputs import Array
from hdcvx._utils.inputs.encoding import as_dense_table, encode_rows, has_column_names
from hdcvx._utils.inputs.variables import DesignLabels
from hdcvx._utils.plots.matrices import plot_curves, plot_surface
from hdcvx._utils.types import Axes, DataFrame, MatrixLike
from hdcvx.core.solution import Solution
from hdcvx.losses.curves import Curves, read_tables
from hdcvx.penalties.rows import RowNorms, get_row_rms

PLOT_POINT_COUNT = 200


class FunctionalSolution(Solution[Curves, RowNorms]):
    """`coef` holds the curves β_l on the grid of Y, one in each row.

    `intercept` is a curve on that grid if one was fitted, and otherwise 0.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        data = self.problem.data
        self.intercept: Any = 0.0
        if data.intercept:
            mean, scores, numbers = data.means
            self.intercept = mean - self._compute_effects(scores, numbers, None)

    @functools.cached_property
    def _surface_core(self) -> Array:
        return self.problem.data.compute_surface_core(self.coef)

    @property
    def _names(self) -> list[Hashable]:
        data = self.problem.data
        return list(data.labels or (f"covariate {row}" for row in range(data.shape[0])))

    @property
    def support(self) -> Array:
        """The indices of the columns of Z whose curves are not zero."""
        return np.flatnonzero(self.coef.any(axis=1))

    @property
    def selected(self) -> list[Hashable]:
        """The selected columns of Z: their names if it was a data frame, or else `support`."""
        labels = self.problem.data.labels
        return [row if labels is None else labels[row] for row in self.support.tolist()]

    def curves(self, r: ArrayLike | None = None) -> Array:
        """Evaluate the curves β_l.

        Args:
            r: The evaluation points; by default the grid of Y.

        Returns:
            β_l(r), with a row for each column of Z.
        """
        data = self.problem.data
        coef = self.coef if data.has_scalar_covariates else self.coef[:0]
        if r is None:
            return coef.copy()
        weights = coef @ data.basis.vectors / np.sqrt(data.basis.spectrum)
        return weights @ data.basis.compute_features(r, "r").T

    def surface(self, r: ArrayLike | None = None, s: ArrayLike | None = None) -> Array:
        """Evaluate the surface A.

        Args:
            r: Points in the domain of Y; by default its grid.
            s: Points in the domain of X; by default its grid.

        Returns:
            A(r, s), with a row for each r and a column for each s.

        Raises:
            ValueError: If the problem has no X.
        """
        data = self.problem.data
        if data.x_basis is None:
            raise ValueError("the fit has no surface, because X was None")
        return (
            data.basis.compute_features(r, "r")
            @ self._surface_core.T
            @ data.x_basis.compute_features(s, "s").T
        )

    def _compute_effects(self, scores: Array, numbers: Array, r: ArrayLike | None) -> Array:
        data = self.problem.data
        weights = scores @ self._surface_core
        weights += numbers @ (self.coef @ data.basis.vectors) / np.sqrt(data.basis.spectrum)
        return weights @ data.basis.compute_features(r, "r").T

    def predict_scores(self, scores: Array, numbers: Array, r: ArrayLike | None = None) -> Array:
        """The response curves for covariate curves that are given by their scores."""
        data = self.problem.data
        mean, mean_scores, mean_numbers = data.means
        effects = self._compute_effects(scores - mean_scores, numbers - mean_numbers, r)
        if r is not None and data.intercept:
            order = np.argsort(data.basis.grid)
            intercept = np.interp(np.ravel(r), data.basis.grid[order], self.intercept[order])
            mean = intercept + self._compute_effects(mean_scores, mean_numbers, r)
        return effects + mean if data.intercept else effects

    def predict(
        self,
        X: MatrixLike | None = None,
        Z: MatrixLike | None = None,
        *,
        r: ArrayLike | None = None,
    ) -> Array:
        """The response curves for new rows, or for the fitted ones if neither X nor Z is given.

        Args:
            X: Covariate curves on the grid of the fit.
            Z: Numerical covariates, with the columns of the fit.
            r: The evaluation points; by default the grid of Y. An intercept is interpolated.

        Returns:
            One curve in each row, or a single curve for a 1-D X.

        Raises:
            ValueError: If the columns of X or Z differ from those of the fit.
        """
        data = self.problem.data
        if X is None and Z is None:
            return self.predict_scores(data.scores, data.Z, r)
        if isinstance(data.labels, DesignLabels) and data.labels.variables and has_column_names(Z):
            encoded, empty_mask = encode_rows(Z, data.labels, "Z")
            if empty_mask.any():
                raise ValueError(f"Z has only missing values in row {empty_mask.argmax()}; drop it")
            Z = as_dense_table(encoded, Z, "Z")
        else:
            Z = inputs.match_columns(Z, "Z", data.labels)
        if X is not None and not inputs.is_sparse(X) and np.asarray(X).ndim == 1:
            numbers = None if Z is None else np.asarray(Z).reshape(1, -1)
            return self.predict(np.asarray(X).reshape(1, -1), numbers, r=r)[0]
        X = inputs.match_columns(X, "X", data.x_columns)
        tables = read_tables(X=X, Z=Z)
        widths = {
            "X": 0 if data.x_basis is None else data.x_basis.grid.size,
            "Z": data.shape[0] if data.has_scalar_covariates else 0,
        }
        for name, width in widths.items():
            column_count = tables[name].shape[1] if name in tables else 0
            if column_count != width:
                fix = f"pass {name} with the same columns" if width else f"pass {name}=None"
                raise ValueError(
                    f"{name} has {column_count} columns but had {width} in the fit; {fix}"
                )
        count = len(next(iter(tables.values())))
        numbers = tables.get("Z", np.zeros((count, 1)))
        return self.predict_scores(data.compute_scores(tables.get("X"), count), numbers, r)

    def describe_structure(self) -> tuple[str, str]:
        return "covariates", f"{self.support.size} of {len(self.curves())}"

    def get_path_values(self) -> tuple[Array, list[Hashable], str]:
        """What a path shows of this fit: values, their names, and what they are."""
        return get_row_rms(self.coef), self._names, "root mean square of the curve"

    def to_frame(self) -> DataFrame:
        """The curves, with a column for each covariate and the grid r as the index."""
        data = self.problem.data
        pandas = import_optional("pandas", "pandas")
        columns = None if data.labels is None else list(data.labels)
        return pandas.DataFrame(self.curves().T, pandas.Index(data.basis.grid, name="r"), columns)

    def plot(
        self, ax: Axes | None = None, *, kind: Literal["surface", "curves"] | None = None
    ) -> Axes:
        """Draw the fit.

        Args:
            ax: The axes to draw on; by default a new figure.
            kind: The "surface" or the selected "curves"; by default both, on a new figure.

        Returns:
            The axes; with two panels, those of the curves.

        Raises:
            ValueError: If `kind` is unknown, or is "surface" for a fit without X.
        """
        data = self.problem.data
        if kind not in (None, "surface", "curves"):
            raise ValueError(f"kind is {kind!r}; pass 'surface' or 'curves'")
        r = _make_plot_grid(data.basis.grid)
        if kind == "surface" or not data.has_scalar_covariates:
            s = _make_plot_grid((data.x_basis or data.basis).grid)
            return plot_surface(self.surface(r, s), r, s, "effect of the covariate curve", ax)
        if kind is None and ax is None and data.x_basis is not None:
            pyplot = import_optional("matplotlib.pyplot", "plot")
            figure, (left, ax) = pyplot.subplots(1, 2, figsize=(11.5, 4.4), layout="constrained")
            figure.suptitle(self.title)
            self.plot(left, kind="surface")
        names = [self._names[row] for row in self.support]
        title = f"effects of the selected covariates ({self.describe_structure()[1]})"
        return plot_curves(self.curves(r)[self.support], r, names, title, ax)


def _make_plot_grid(grid: Array) -> Array:
    low = grid.min()
    high = grid.max()
    return np.linspace(low, high if high > low else low + 1e-3, PLOT_POINT_COUNT)
