"""A regression restricted to a working set of columns."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.core.solver import Request
from hdcvx.families.regression.gradients import DualBlock
from hdcvx.families.regression.kernels.path_history import PathHistory, make_path_history
from hdcvx.families.regression.models import SparsityModel
from hdcvx.families.regression.solvers.columns import DenseColumns, make_columns
from hdcvx.families.regression.solvers.coordinates import CoordinateQuadratic
from hdcvx.families.regression.solvers.groups import GroupQuadratic
from hdcvx.families.regression.solvers.quadratic import Quadratic, QuadraticTask
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import L1


@dataclass
class SolutionBlock:
    """Solutions on the working set, one row for each λ; column 0 of `coefs` is the intercept."""

    coefs: Array
    duals: Array | None = None
    multipliers: Array | None = None
    feasible: bool = True
    dual_block: DualBlock | None = None
    """The pass over all columns, once computed."""


def _make_quadratic(model: SparsityModel, columns: DenseColumns, request: Request) -> Quadratic:
    if isinstance(model.penalty, L1):
        # mypy does not narrow a generic class by the type of an attribute.
        return CoordinateQuadratic(cast("Model[Regression, L1]", model), columns, request)
    return GroupQuadratic(model, columns, request)


class Subproblem:
    """Least squares with no constraint rows, for which one quadratic is the whole problem."""

    def __init__(
        self, model: SparsityModel, request: Request, columns: Array, start: Array
    ) -> None:
        self.model = model
        self.data = model.data
        self.request = request
        self.columns = make_columns(model.data)
        self.quadratic = _make_quadratic(model, self.columns, request)
        self.coef = np.zeros(1)
        self.history = make_path_history(1)
        self.add(columns)
        self.coef[1:] = start[columns]
        self.coef[0] = self.coef[1:] @ -self.columns.get_means()

    def add(self, columns: Array) -> None:
        """Add `columns` with zero coefficients."""
        if len(columns):
            self.columns.add(columns)
        self.coef = np.concatenate([self.coef, np.zeros(len(columns))])
        earlier = np.concatenate([self.history.coefs, np.zeros((2, len(columns)))], axis=1)
        self.history = PathHistory(self.history.lams, earlier)
        self.quadratic.update_columns()

    def retain(self, indices: Array) -> None:
        """Drop all but the coordinates at `indices`; the others must be zero."""
        self.columns.retain(indices)
        self.coef = self.coef[indices]
        self.history = PathHistory(self.history.lams, self.history.coefs.take(indices, axis=1))
        self.quadratic.update_columns(indices)

    def rewind(self, block: SolutionBlock, row: int) -> None:
        """Go back to one of a block's solutions."""
        self.coef = block.coefs[row].copy()
        self.history.lams[:] = 0.0

    def compute_duals(self, block: SolutionBlock) -> Array:
        """The loss's gradient at each of a block's solutions."""
        if block.duals is not None:
            return block.duals
        return (
            block.coefs @ self.columns.matrix if block.coefs.any() else block.coefs[:, :1]
        ) - self.data.y

    def get_current_block(self) -> SolutionBlock:
        """The current point, unsolved."""
        return SolutionBlock(self.coef[None].copy())

    def solve(
        self, lams: Array, rtol: float, negative_gradients: Array | None = None
    ) -> SolutionBlock:
        """Solve at each λ in turn, to a relative error of `rtol` in the optimality conditions.

        `negative_gradients` cover all the centred columns at the current point, if known.
        """
        try:
            return self._solve(lams, rtol, negative_gradients)
        except TimeoutError:
            current = self.get_current_block()
            rows = np.zeros(len(lams), dtype=np.int64)
            duals = None if current.duals is None else current.duals[rows]
            multipliers = None if current.multipliers is None else current.multipliers[rows]
            return SolutionBlock(current.coefs[rows], duals, multipliers)

    def _solve(self, lams: Array, rtol: float, negative_gradients: Array | None) -> SolutionBlock:
        data = self.data
        matrix = self.columns.matrix
        if negative_gradients is None or data.design.sparse:
            negative_gradient = matrix @ (data.weights * (data.y - self.coef @ matrix))
        else:
            negative_gradient = np.append(-self.coef[0], negative_gradients[self.columns.indices])
        rounding_scale = (2 * data.null_value) ** 0.5
        task = QuadraticTask(self.coef, negative_gradient, rtol, rounding_scale, self.history)
        return SolutionBlock(self.quadratic.minimize(lams, task))
