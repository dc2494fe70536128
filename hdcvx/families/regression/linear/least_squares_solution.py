"""A least-squares fit, with its classical standard errors."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import DataFrame
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.least_squares import LeastSquares


class LeastSquaresSolution(RegressionSolution[LeastSquares]):
    """The standard errors assume uncorrelated noise of equal variance."""

    @property
    def title(self) -> str:
        return self.problem.name

    @property
    def rank(self) -> int:
        """The rank of X, centred if there is an intercept."""
        data = self.problem.data
        if not data.can_decompose:
            raise ValueError("X is too large to decompose, so its rank is unknown")
        return data.space.rank

    @property
    def _row_count(self) -> int:
        return int(np.count_nonzero(self.problem.data.weights))

    @property
    def residual_df(self) -> int:
        """The number of rows less the number of parameters."""
        return self._row_count - self.rank - self.problem.data.intercept

    def _explain_undefined_errors(self) -> str | None:
        if self.problem.custom is not None:
            return "the problem is customised"
        if self.rank < self.coef.size:
            return f"X has rank {self.rank} but {self.coef.size} columns; drop dependent columns"
        return None if self.residual_df > 0 else "no rows are left to estimate the noise"

    @property
    def sigma(self) -> float:
        """The residual standard deviation."""
        if self.problem.custom is not None or self.residual_df < 1:
            raise ValueError(
                f"there is no classical estimate of σ: {self._explain_undefined_errors()}"
            )
        return float(np.sqrt(2 * self._row_count * self.objective / self.residual_df))

    def _compute_std_error(self, combination: Array | None, extra_variance: float = 0.0) -> Array:
        if reason := self._explain_undefined_errors():
            raise ValueError(f"there are no classical standard errors: {reason}")
        variances = self.problem.data.space.compute_variances(combination) + extra_variance
        return self.sigma * np.sqrt(variances / self._row_count)

    @property
    def std_error(self) -> Array:
        """σ̂ √diag((XᵀX)⁻¹). Raises `ValueError`, with the reason, if it is undefined."""
        return self._compute_std_error(None)

    @property
    def intercept_std_error(self) -> float:
        """The standard error of the intercept, or 0 if there is none."""
        data = self.problem.data
        return float(
            self._compute_std_error(data.design.offsets + data.design.means, data.intercept)
        )

    def to_frame(self) -> DataFrame:
        """The coefficients, with a `std_error` column if that is defined."""
        table = super().to_frame()
        has_std_error = self.problem.data.can_decompose and not self._explain_undefined_errors()
        return table.assign(std_error=self.std_error) if has_std_error else table
