"""Estimates with standard errors, and their intervals and p-values."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hdcvx._utils.inputs import Array, as_number


@dataclass(frozen=True, eq=False, repr=False)
class Estimates:
    """Estimates whose z-scores have t distributions, or normal ones at inf degrees of freedom."""

    coef: Array
    std_error: Array
    degrees_of_freedom: Array | float

    @property
    def z_scores(self) -> Array:
        """Each estimate over its standard error."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(self.coef == 0, 0.0, self.coef / self.std_error)

    @property
    def p_values(self) -> Array:
        """Two-sided p-values for b_j = 0, without adjustment for multiple testing."""
        from scipy.special import stdtr

        return 2 * stdtr(self.degrees_of_freedom, -np.abs(self.z_scores))

    def adjusted_p_values(self, method: Literal["holm", "bh"] = "holm") -> Array:
        """Adjust the p-values for testing every column.

        Args:
            method: "holm", or "bh" for Benjamini–Hochberg.

        Returns:
            One p-value for each column.

        Raises:
            ValueError: `method` is unknown.
        """
        p_values = self.p_values
        order = np.argsort(p_values)
        count = len(p_values)
        ranks = np.arange(1, count + 1)
        if method == "holm":
            adjusted = np.maximum.accumulate(p_values[order] * ranks[::-1])
        elif method == "bh":
            adjusted = np.minimum.accumulate((p_values[order] * count / ranks)[::-1])[::-1]
        else:
            raise ValueError(f"method is {method!r}; pass 'holm' or 'bh'")
        return np.minimum(adjusted, 1.0)[np.argsort(order)]

    def conf_int(self, level: float = 0.95) -> Array:
        """The lower and upper limits, with one row for each estimate."""
        return self._compute_limits(get_tail_probability(level))

    def _compute_limits(self, tail: float) -> Array:
        from scipy.special import stdtrit

        half_widths = -stdtrit(self.degrees_of_freedom, tail) * self.std_error
        return self.coef[:, None] + np.outer(half_widths, [-1, 1])

    def _compute_columns(self, level: float) -> dict[str, Array]:
        lower, upper = self.conf_int(level).T
        return {
            "coef": self.coef,
            "std_error": self.std_error,
            "lower": lower,
            "upper": upper,
            "p_value": self.p_values,
            "p_holm": self.adjusted_p_values("holm"),
            "p_bh": self.adjusted_p_values("bh"),
        }


def get_tail_probability(level: float) -> float:
    """The probability on each side of an interval at a confidence `level`."""
    return (1 - as_number(level, "level", high=1.0, open_ends=True)) / 2
