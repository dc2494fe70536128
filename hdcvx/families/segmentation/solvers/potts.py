"""Two exact solvers for the Potts problem."""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import get_thread_count, map_threads
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.segmentation.kernels.potts import advance_recursion, find_earliest_start
from hdcvx.families.segmentation.kernels.potts_tree import BLOCK, make_tree
from hdcvx.families.segmentation.solvers.partition import TIE_BREAK, solve_partition, trace_back
from hdcvx.losses.scaled_signal import divide_by_scales
from hdcvx.losses.signal import Signal
from hdcvx.operators.piecewise import get_segment_means
from hdcvx.penalties import Changes

type PottsModel = Model[Signal, Changes]

WORK_BUDGET = 2_000_000
THREADED_ENTRIES = 50_000


class Partition(NamedTuple):
    """The result of a recursion."""

    change_points: Array
    lower_bound: float
    """On F(n), which includes λ for every segment."""


class ReferencePotts(Solver[Signal, Changes]):
    """Tries every start for every end, in quadratic time and linear memory."""

    name = "dp"
    method = "the unpruned recursion, in NumPy"

    def find_partition(self, y: Array, lam: float, min_size: int, request: Request) -> Partition:
        """Run the recursion on the centred (n, d) `y`."""
        counts, means = np.zeros((2, *y.T.shape))
        costs = np.zeros(len(y))

        def compute_costs(t: int, _: Array) -> Array:
            for j in np.flatnonzero(~np.isnan(y[t - 1])):
                counts[j, :t] += 1.0
                step = y[t - 1, j] - means[j, :t]
                mean_change = step / counts[j, :t]
                means[j, :t] += mean_change
                costs[:t] += 0.5 * step * (step - mean_change)
            return costs

        value, start = solve_partition(len(y), compute_costs, lam, min_size, request)
        return _make_partition(value, start, len(y), min_size)

    def solve(self, model: PottsModel, request: Request) -> Point:
        data = model.data
        penalty = model.penalty
        lam = model.lam
        y = data.y.reshape(len(data.y), -1)
        y = divide_by_scales(data, _center_columns(y if penalty.rows is None else y[penalty.rows]))
        if lam == 0 and penalty.min_size == 1:
            change_points = np.arange(1, len(y))
            lower_bound = 0.0
        else:
            change_points, total_bound = self.find_partition(y, lam, penalty.min_size, request)
            lower_bound = total_bound / TIE_BREAK - lam
        coef = get_segment_means(data.y, penalty.to_row_indices(change_points))
        if not change_points.size and lam > 1e3 * lower_bound:
            # Such a λ has rounded the search's value away, but any change costs at least λ.
            lower_bound = max(lower_bound, min(lam, data.value(np.asarray(coef))))
        return Point(coef, bound=lower_bound, search_lam=lam)


class PrunedPotts(ReferencePotts):
    """Rules out whole ranges of starts by lower bounds, in about linear time."""

    name = "native"
    method = "the recursion, compiled, with ranges of starts ruled out by bounds"

    def find_partition(self, y: Array, lam: float, min_size: int, request: Request) -> Partition:
        n = len(y)
        item_penalty = lam * TIE_BREAK
        forward = _Recursion(y, item_penalty, min_size)
        if (
            min_size == 1
            and n > 2 * BLOCK
            and y.size >= THREADED_ENTRIES
            and get_thread_count() > 1
        ):
            joined = _meet_in_the_middle(forward, request)
            if joined is not None:
                return joined
        forward.advance_to(n, request)
        value = forward.tree.value[: forward.completed_count + 1]
        start = forward.tree.start[: forward.completed_count + 1]
        return _make_partition(value, start, n, min_size)


class _Recursion:
    """The compiled recursion, run in short steps so that Ctrl-C and deadlines take effect."""

    def __init__(self, y: Array, item_penalty: float, min_size: int) -> None:
        self.y = y
        self.item_penalty = item_penalty
        self.min_size = min_size
        self.tree = make_tree(*y.shape)
        self.completed_count = 0

    def advance_once(self, stop: int) -> bool:
        """Advance by `WORK_BUDGET`, and return whether the end `stop` is solved."""
        self.completed_count = advance_recursion(
            self.y,
            self.item_penalty,
            self.min_size,
            self.tree,
            self.completed_count,
            stop,
            WORK_BUDGET,
        )
        return self.completed_count >= stop

    def advance_to(self, stop: int, request: Request) -> bool:
        """Step until `stop` is solved; False if the deadline passed first."""
        while not self.advance_once(stop):
            if request.expired:
                return False
        return True


def _meet_in_the_middle(forward: _Recursion, request: Request) -> Partition | None:
    """Let a second thread work back from the last row, and join the two halves."""
    n = len(forward.y)
    middle = n // (2 * BLOCK) * BLOCK
    backward = _Recursion(forward.y[: middle - 1 : -1].copy(), forward.item_penalty, 1)
    stops = {forward: middle, backward: n - middle}
    while not all(map_threads(lambda half: half.advance_once(stops[half]), list(stops))):
        if request.expired:
            return None
    # The best partition has an edge between the middle and `last`.
    last = n - find_earliest_start(
        backward.y, backward.tree.value, n - middle, forward.item_penalty
    )
    if not forward.advance_to(last, request):
        return None
    totals = (
        forward.tree.value[middle : last + 1] + backward.tree.value[n - last : n - middle + 1][::-1]
    )
    edge = middle + int(totals.argmin())
    before = trace_back(forward.tree.start[: edge + 1])
    after = n - trace_back(backward.tree.start[: n - edge + 1])[::-1]
    change_points = np.concatenate([before, [edge], after])
    return Partition(change_points[change_points < n], totals.min())


def _make_partition(value: Array, start: Array, n: int, min_size: int) -> Partition:
    # On timeout, the best partition may be up to `min_size` rows into its next segment.
    return Partition(trace_back(start), value[-1] if len(value) > n else value[-min_size:].min())


def _center_columns(y: Array) -> Array:
    """A C-ordered copy less a typical value of each column, which removes an offset exactly."""
    sample = np.sort(y[:: 1 + len(y) // 512], axis=0)
    observed_counts = np.count_nonzero(sample == sample, axis=0)
    middle = sample[observed_counts // 2, np.arange(y.shape[1])]
    if not observed_counts.all():
        middle = np.where(observed_counts, middle, np.fmax.reduce(y))
    return np.subtract(y, middle, order="C")
