"""Branch and bound over the subsets of a `SubsetDesign`."""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from hdcvx.families.subset.design import (
    MAX_COHERENCE_COLUMNS,
    MAX_GRAM_COLUMNS,
    RANK_TOLERANCE,
    SubsetDesign,
    compute_coherence_gains,
    get_squared_norms,
)
from hdcvx.families.subset.kernels import get_open_bound, make_drop_tree, search_drops

# The compiled search takes nodes of up to `MAX_COMPILED_COLUMNS` free columns, or of up to
# `MAX_FALLBACK_COLUMNS` if the perspective bound is weak.
MAX_COMPILED_COLUMNS = 32
MAX_FALLBACK_COLUMNS = 128
# With this many open nodes the search turns depth-first, which bounds its memory.
MAX_OPEN_NODES = 10_000
WORK_BUDGET = 20_000_000


class Node(NamedTuple):
    """The subsets that hold all of `included` and any of `free`; none costs less than `bound`."""

    bound: float
    serial: int
    included: np.ndarray
    free: np.ndarray


class SubsetSearch:
    """`best` is the best subset found so far, and no objective is below `lower_bound`."""

    def __init__(self, design: SubsetDesign, lam: float, is_expired: Callable[[], bool]) -> None:
        self.design = design
        self.lam = lam
        self.is_expired = is_expired
        self.best = np.zeros(0, np.int64)
        self.objective = 0.5 * float(design.y @ design.y)
        self.lower_bound = min(design.min_loss + lam, self.objective)
        self._heap: list[Node] = []
        self._stack: list[Node] = []
        self._serials = itertools.count()

    @property
    def target(self) -> float:
        """The objective below which a subset improves on `best` by more than rounding."""
        return self.objective * (1.0 - 1e-12) - RANK_TOLERANCE**2

    def run(self) -> None:
        """Search until no node is open or the deadline passes."""
        self._search_locally()
        self._push_node(
            self.design.min_loss + self.lam,
            np.zeros(0, np.int64),
            np.arange(self.design.X.shape[1]),
        )
        while (self._heap or self._stack) and not self.is_expired():
            if self._stack:
                node = self._stack.pop()
            else:
                node = heapq.heappop(self._heap)
                self.lower_bound = min(node.bound, self.objective)
            if node.bound < self.target:
                self._expand_node(node)
        self.lower_bound = min([self.objective, *(node.bound for node in self._heap + self._stack)])

    def set_warm_start(self, subset: np.ndarray) -> None:
        """Start from a subset, unless its columns are dependent."""
        if np.linalg.matrix_rank(self.design.X[:, subset], tol=RANK_TOLERANCE) == len(subset) > 0:
            self._update_incumbent(subset)

    def _update_incumbent(self, subset: np.ndarray, loss: float | None = None) -> bool:
        if loss is None:
            _, loss = self.design.fit_subset(subset)
        objective = loss + self.lam * len(subset)
        improves = objective < self.target
        if improves:
            self.best = subset
            self.objective = objective
        return improves

    def _search_locally(self) -> None:
        for subset, loss in self.design.iter_forward_subsets(self.lam):
            self._update_incumbent(subset, loss)
            if self.is_expired():
                return
        while not self.is_expired():
            if not self._update_incumbent(self.design.find_best_neighbor(self.best, self.lam)):
                return

    def _push_node(self, bound: float, included: np.ndarray, free: np.ndarray) -> None:
        if bound < self.target:
            node = Node(bound, next(self._serials), included, free)
            if len(self._heap) < MAX_OPEN_NODES:
                heapq.heappush(self._heap, node)
            else:
                self._stack.append(node)

    def _branch_on_column(
        self, bound: float, included: np.ndarray, free: np.ndarray, index: int
    ) -> None:
        others = np.delete(free, index)
        self._push_node(bound, included, others)
        self._push_node(bound, np.append(included, free[index]), others)

    def _expand_node(self, node: Node) -> None:
        bound = node.bound
        included = node.included
        free = node.free
        included_penalty = self.lam * len(included)
        if (
            len(free) > MAX_COMPILED_COLUMNS
            and self.design.diagonal is not None
            and self._apply_relaxation(node)
        ):
            return
        projected, residual, _ = self.design.project_out(included, free)
        loss = 0.5 * float(residual @ residual)
        self._update_incumbent(included, loss)
        norms = np.sqrt(get_squared_norms(projected))
        gains = 0.5 * (residual @ projected / norms) ** 2
        if not gains.any():
            return
        best_index = int(gains.argmax())
        self._update_incumbent(np.append(included, free[best_index]))

        # Only subsets that add two columns or more are left.
        bound = max(bound, self.design.min_loss + included_penalty + 2 * self.lam)
        if bound >= self.target or len(free) < 2:
            return
        if np.isinf(norms).any():
            self._push_node(bound, included, free[np.isfinite(norms)])
            return
        if (
            MAX_COMPILED_COLUMNS < len(free) <= MAX_GRAM_COLUMNS
            or len(projected) <= len(free) <= MAX_COMPILED_COLUMNS
        ):
            normalized = projected / norms
            bound = max(
                bound,
                included_penalty
                + self._compute_coherence_bound(
                    normalized.T @ normalized, gains, loss, included_penalty
                ),
            )
        if bound < self.target and len(free) <= min(
            MAX_FALLBACK_COLUMNS, len(projected) - len(included)
        ):
            self._search_drops(bound, included, free, projected, residual)
        else:
            self._branch_on_column(bound, included, free, best_index)

    def _apply_relaxation(self, node: Node) -> bool:
        """Close, shrink or split a node by the perspective bound; False if that is too weak."""
        included = node.included
        free = node.free
        bound, margins, magnitudes = self.design.compute_perspective_bound(included, free, self.lam)
        slack = self.target - bound
        if slack <= 0:
            return True
        fixed_mask = np.abs(margins) >= slack
        best_bound = max(bound, node.bound)
        if fixed_mask.any():
            self._push_node(
                best_bound, np.concatenate([included, free[margins >= slack]]), free[~fixed_mask]
            )
            return True
        initial_slack = self.target - self.design.min_loss - self.lam * len(included)
        max_fraction = 0.25 if len(free) <= MAX_FALLBACK_COLUMNS else 0.9
        if not magnitudes.any() or slack > max_fraction * initial_slack:
            return False
        self._update_incumbent(np.concatenate([included, free[margins > 0]]))
        self._branch_on_column(best_bound, included, free, int(magnitudes.argmax()))
        return True

    def _compute_coherence_bound(
        self, correlations: np.ndarray, gains: np.ndarray, loss: float, included_penalty: float
    ) -> float:
        """A bound on the loss plus the new penalty, for subsets that add two columns or more."""
        max_count = min(MAX_COHERENCE_COLUMNS, len(gains))
        reductions = np.append(compute_coherence_gains(correlations, gains, max_count), np.inf)
        penalties = self.lam * np.arange(1, max_count + 2)
        totals = np.maximum(loss - reductions, self.design.min_loss) + penalties
        return float(totals[1 : len(gains)].min())

    def _search_drops(
        self,
        bound: float,
        included: np.ndarray,
        free: np.ndarray,
        projected: np.ndarray,
        residual: np.ndarray,
    ) -> None:
        """Finish a node in the compiled search, once its free columns are independent."""
        basis, triangle, order = scipy.linalg.qr(projected, mode="economic", pivoting=True)
        explained = basis.T @ residual
        base = 0.5 * float(np.sum((residual - basis @ explained) ** 2)) + self.lam * len(included)
        if abs(triangle[-1, -1]) < 1e3 * RANK_TOLERANCE:
            self._branch_on_column(max(bound, base + 2 * self.lam), included, free, order[-1])
            return
        factor = scipy.linalg.lapack.dtrtri(triangle)[0]
        tree = make_drop_tree(factor, factor @ explained, base, self.lam)
        depth = 0
        self._update_incumbent(np.concatenate([included, free]))
        target = self.target
        while depth >= 0:
            previous = target
            target, depth = search_drops(tree, self.lam, target, depth, WORK_BUDGET)
            if target < previous:
                self._update_incumbent(np.concatenate([included, free[order[tree.best]]]))
            if depth >= 0 and self.is_expired():
                self._push_node(max(bound, get_open_bound(tree, depth)), included, free)
                return
