"""Exact solvers for any segment cost, with a penalty on changes or a fixed number of them."""

import math

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.segmentation.costs.compiled import CompiledSeries
from hdcvx.families.segmentation.costs.series import SegmentedSeries
from hdcvx.families.segmentation.kernels.checkpoints import advance_search, make_search
from hdcvx.families.segmentation.kernels.statistics import MEAN
from hdcvx.families.segmentation.solvers.partition import TIE_BREAK, solve_partition, trace_back
from hdcvx.families.segmentation.solvers.potts import WORK_BUDGET, Partition, PrunedPotts
from hdcvx.penalties.changes import CostChanges

type CostModel = Model[SegmentedSeries, CostChanges]

MAX_LAYER_ENTRIES = 250_000_000


class ReferenceCosts(Solver[SegmentedSeries, CostChanges]):
    """Tries every start for every end. Its points' bounds leave out the data's `offset`."""

    name = "dp"
    method = "the unpruned recursion"
    prunes = False

    def run_recursion(
        self,
        data: SegmentedSeries,
        lam: float,
        min_size: int,
        request: Request,
        previous: Array | None = None,
    ) -> tuple[Array, Array]:
        """As `solve_partition`, for the costs of `data`."""
        n = len(data.values)
        prunes = self.prunes and data.is_superadditive
        starts = np.zeros(0, np.int64)
        expiries = np.full(n, n + 1)
        costs = np.full(n, np.inf)

        def compute_costs(end: int, value: Array) -> Array:
            nonlocal starts
            value = value if previous is None else previous
            if prunes:
                # A start that lost to a change at end − 1 stays valid until that start is allowed.
                losers = starts[value[starts] + costs[starts] > value[end - 1]]
                expiries[losers] = np.minimum(expiries[losers], end - 1 + min_size)
                costs[starts] = np.inf
                starts = starts[expiries[starts] > end]
            if end >= min_size and value[end - min_size] < np.inf:
                starts = np.append(starts, end - min_size)
            if starts.size:
                costs[starts] = data.compute_costs(starts, end)
            return costs

        return solve_partition(n, compute_costs, lam, min_size, request, previous)

    def find_partition(
        self, data: SegmentedSeries, lam: float, min_size: int, request: Request
    ) -> Partition:
        """The best partition at `lam`. A cost may be negative, so a timeout leaves no bound."""
        value, start = self.run_recursion(data, lam, min_size, request)
        return Partition(trace_back(start), value[-1] if len(value) > len(data.values) else -np.inf)

    def find_fixed_partition(self, model: CostModel, count: int, request: Request) -> Partition:
        """The best partition with `count` changes, from one recursion for each segment."""
        n = len(model.data.values)
        min_size = model.penalty.min_size
        if n * count > MAX_LAYER_ENTRIES:
            raise ValueError(
                f"n_changes = {count} needs a table of over {MAX_LAYER_ENTRIES:,} entries for "
                f"{n:,} rows; pass lam instead, or choose a count from path()"
            )
        value = np.full(n + 1, np.inf)
        value[min_size:] = model.data.compute_prefix_costs(0, np.arange(min_size, n + 1))
        layers = []
        for _ in range(count - 1):
            value, start = self.run_recursion(model.data, 0.0, min_size, request, value)
            if len(value) <= n:
                return Partition(np.arange(1, count + 1) * n // (count + 1), -np.inf)
            layers.append(start.astype(np.int32))
        if not count:
            return Partition(np.zeros(0, np.int64), value[n])
        starts = np.arange(min_size, n - min_size + 1)
        totals = value[starts] + model.data.compute_costs(starts, n)
        change_points = [starts[totals.argmin()]]
        for start in reversed(layers):
            change_points.append(start[change_points[-1]])
        return Partition(np.array(change_points[::-1]), totals.min())

    def solve(self, model: CostModel, request: Request) -> Point:
        data = model.data
        lam = model.lam
        count = model.penalty.n_changes
        if count is None:
            change_points, total = self.find_partition(data, lam, model.penalty.min_size, request)
            bound = total - lam - (TIE_BREAK - 1) * lam * (len(change_points) + 1)
        else:
            change_points, total = self.find_fixed_partition(model, count, request)
            bound = total + lam * count
        edges = make_edges(data, change_points)
        if not change_points.size and math.isfinite(bound) and lam > 1e3 * abs(bound):
            bound = data.sum_costs(edges)  # Such a λ has rounded the search's value away.
        return Point(data.fit_segments(edges), bound=bound, search_lam=lam)


class PrunedCosts(ReferenceCosts):
    """Skips the starts that superadditivity rules out, in about linear time for built-in costs."""

    name = "native"
    method = "the recursion, with starts ruled out where splitting cannot raise the cost"
    prunes = True

    def run_recursion(
        self,
        data: SegmentedSeries,
        lam: float,
        min_size: int,
        request: Request,
        previous: Array | None = None,
    ) -> tuple[Array, Array]:
        if not isinstance(data, CompiledSeries):
            return super().run_recursion(data, lam, min_size, request, previous)
        search = make_search(data.tables, previous)
        end = min_size - 1
        group_count = 0
        while True:
            end, group_count, _ = advance_search(
                data.tables, search, lam * TIE_BREAK, min_size, end, group_count, WORK_BUDGET
            )
            if end == len(data.values) or request.expired:
                return search.value[: end + 1], search.start[: end + 1]

    def find_partition(
        self, data: SegmentedSeries, lam: float, min_size: int, request: Request
    ) -> Partition:
        if isinstance(data, CompiledSeries) and data.kind == MEAN:
            return PrunedPotts().find_partition(data.tables.y, lam, min_size, request)
        return super().find_partition(data, lam, min_size, request)

    def find_fixed_partition(self, model: CostModel, count: int, request: Request) -> Partition:
        """Search first for a λ with `count` changes, since a penalty makes pruning effective."""
        data = model.data
        n = len(data.values)
        fewer = 0, data.sum_costs(np.array([0, n]))
        more = None
        lam = data.parameter_count * math.log(n + 1)
        while count > 1 and data.is_superadditive and lam > 0.1 and not request.expired:
            change_points, total = self.find_partition(data, lam, model.penalty.min_size, request)
            size = len(change_points)
            if size == count:
                return Partition(change_points, total - lam * TIE_BREAK * (count + 1))
            if more is not None and not fewer[0] < size < more[0]:
                break
            line = size, data.sum_costs(make_edges(data, change_points))
            fewer, more = (line, more) if size < count else (fewer, line)
            lam = lam / 1.5 if more is None else (fewer[1] - more[1]) / (more[0] - fewer[0])
        return super().find_fixed_partition(model, count, request)


def make_edges(data: SegmentedSeries, change_points: Array) -> Array:
    """A partition's change points between 0 and the number of observed rows."""
    return np.concatenate([[0], change_points, [len(data.values)]]).astype(np.int64)
