"""The protocol for a user's own segment cost."""

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.inputs import Array


class SegmentCost:
    """The cost of a segment, for `change_points`. A subclass needs only `compute_costs`.

    Each method gets y with the shape that was passed, (n,) or (n, d), less its empty rows. The
    default λ and `conf_int` assume that the cost is a negative log-likelihood.

    Example:
        >>> import hdcvx as hd
        >>> class Exponential(SegmentCost):
        ...     is_superadditive = True
        ...
        ...     def prepare_data(self, y):
        ...         return np.append(0, np.cumsum(y))
        ...
        ...     def compute_costs(self, sums, starts, end):
        ...         return (end - starts) * np.log((sums[end] - sums[starts]) / (end - starts))
        >>> hd.change_points([1, 2, 1, 90, 70, 80], 2, Exponential()).solve().change_points
        array([3])
    """

    min_size = 1
    """The fewest rows on which the cost is defined, and the default of `min_size`."""
    is_superadditive = False
    """Set it only if C(a, c) ≥ C(a, b) + C(b, c) whenever both parts have `min_size` rows.

    Starts are then pruned. It holds for a minimum over parameters of a sum over rows, and fails
    for penalised fits.
    """

    def prepare_data(self, y: Array) -> Array:
        """Compute, once, what `compute_costs` reads, such as running sums.

        Args:
            y: The whole series.

        Returns:
            Any object; by default `y`.
        """
        return y

    def compute_costs(self, data: Array, starts: Array, end: int, /) -> ArrayLike:
        """The cost of the rows `start:end`, for each of `starts`.

        Args:
            data: The result of `prepare_data`.
            starts: Increasing row indices, each at least `min_size` before `end`.
            end: The index after the segments' last row.

        Returns:
            One finite number for each start.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define compute_costs")

    def fit_segment(self, y: Array, /) -> ArrayLike:
        """The parameters of one segment; their number sets the default λ.

        Args:
            y: The segment's rows.

        Returns:
            A number or an array, of one shape for every segment; by default each column's mean.
        """
        return np.nansum(y, axis=0) / np.maximum(np.count_nonzero(y == y, axis=0), 1)
