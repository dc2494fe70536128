"""Changes in the distribution of a series."""

from hdcvx._utils.inputs import as_count, as_number
from hdcvx._utils.inputs.positions import warn_if_dates_are_unsorted
from hdcvx._utils.types import MatrixLike
from hdcvx.counting_problem import CountingProblem
from hdcvx.families.segmentation.cost_selection import select_cost
from hdcvx.families.segmentation.cost_solution import ChangePointSolution
from hdcvx.families.segmentation.costs.counts import BernoulliSeries, PoissonSeries
from hdcvx.families.segmentation.costs.location import LinearSeries, MeanSeries, RobustSeries
from hdcvx.families.segmentation.costs.protocol import SegmentCost
from hdcvx.families.segmentation.costs.series import SegmentedSeries, UserCostSeries
from hdcvx.families.segmentation.costs.variance import MeanVarianceSeries, VarianceSeries
from hdcvx.losses.signal import Signal
from hdcvx.penalties.changes import CostChanges

__all__ = ["SegmentCost", "change_points"]

COSTS = {
    each.name: each
    for each in (
        MeanSeries,
        VarianceSeries,
        MeanVarianceSeries,
        LinearSeries,
        PoissonSeries,
        BernoulliSeries,
        RobustSeries,
    )
}


def change_points(
    y: MatrixLike,
    lam: float | None = None,
    cost: str | SegmentCost = "auto",
    *,
    min_size: int | None = None,
    n_changes: int | None = None,
) -> CountingProblem[ChangePointSolution, SegmentedSeries, CostChanges]:
    """Minimise Σ (a segment's negative log-likelihood) + λ·(number of changes), exactly.

    Args:
        y: A series of shape (n,), or (n, d) for columns that change together. NaN is missing.
        lam: The penalty per change. If omitted, it is a BIC-type penalty that allows for
            overdispersion and autocorrelation. Packages that use twice the negative
            log-likelihood need a penalty of 2λ.
        cost: What changes: "mean", "variance", "meanvar", "linear", "poisson", "bernoulli",
            "robust" (the median), or a `SegmentCost`. "auto" chooses from the data, in this
            call, and ignores isolated outliers.
        min_size: The fewest observed rows in a segment. The default is 5 for "variance",
            "meanvar" and "robust", 3 for "linear", up to 4 for "auto", and otherwise 1.
        n_changes: The exact number of changes, in place of `lam`.

    Returns:
        The problem, whose `solve` returns `change_points`, `segments()` and `conf_int()`.

    Raises:
        TypeError: If `cost` is neither a name nor a `SegmentCost`.
        ValueError: If `y` is invalid for the cost, both `lam` and `n_changes` are given, or `y`
            has too few rows for `min_size` and `n_changes`.

    Example:
        >>> fit = change_points([0, 1, 0, 2, 1, 0, 9, 12, 8, 11, 9, 10]).solve()
        >>> fit.cost, fit.change_points
        ('poisson', array([6]))
    """
    signal = Signal(y)
    if len(signal.shape) > 2:
        raise ValueError(f"y has shape {signal.shape}; pass a series of shape (n,) or (n, d)")
    warn_if_dates_are_unsorted(signal.index)
    if lam is not None:
        lam = as_number(lam, "lam")
    if min_size is not None:
        min_size = as_count(min_size, "min_size")
    if n_changes is not None:
        if lam is not None:
            raise ValueError("lam and n_changes are both given; pass one of them")
        n_changes = as_count(n_changes, "n_changes", low=0)
        lam = 0.0

    data: SegmentedSeries
    if isinstance(cost, SegmentCost):
        if min_size is not None and min_size < cost.min_size:
            raise ValueError(f"min_size is {min_size}; this cost needs at least {cost.min_size}")
        data = UserCostSeries(signal, cost)
        min_size = min_size or cost.min_size
    elif not isinstance(cost, str):
        raise TypeError(f"cost is {cost!r}; pass a name, or an instance of a hd.SegmentCost class")
    elif cost == "auto":
        data, fit, _ = select_cost(signal, min_size, n_changes)
        min_size = data.min_size
        lam = fit.lam if lam is None else lam
    elif cost in COSTS:
        data = COSTS[cost](signal, min_size)
        min_size = data.min_size
    else:
        raise ValueError(f"cost is {cost!r}; pass 'auto', {', '.join(map(repr, COSTS))}")
    return CountingProblem(data, CostChanges(min_size, n_changes), lam, name="change points")
