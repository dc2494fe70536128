"""The inner loops of best-subset search, for the objective ½‖y − Xb‖² + λ‖b‖₀."""

from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import inline_vector_kernel, kernel, vector_kernel


class DropTree(NamedTuple):
    """A depth-first search that starts from all columns and drops one at each depth.

    A node ranks its free columns by the loss increase from dropping them. Its i-th child fixes the
    first i and drops the next (Furnival and Wilson 1974). The inverse Gram matrix is stored as
    W Wᵀ, so a drop is a Gram–Schmidt step and rounding grows only with the condition number.
    """

    factor: np.ndarray  # The rows of W for the free columns.
    coef: np.ndarray  # Their least-squares coefficients.
    column: np.ndarray  # Which columns they are.
    loss_increase: np.ndarray  # What dropping each adds to the loss.
    rank: np.ndarray  # Their indices, by decreasing `loss_increase`.
    bound: np.ndarray  # A lower bound for each child.
    base: np.ndarray  # The node's loss, plus λ for each fixed column.
    free: np.ndarray  # How many columns are free.
    child: np.ndarray  # The child being searched; those before it are still open.
    diagonal: np.ndarray  # The Gram matrix dominates it, at every depth.
    best: np.ndarray  # Which columns the best subset found holds.


def make_drop_tree(factor: np.ndarray, coef: np.ndarray, base: float, lam: float) -> DropTree:
    """Start a search at the least-squares fit on all columns."""
    p = len(coef)
    squares = (factor**2).sum(axis=1)
    diagonal = (1 - 1e-6) / (squares * np.linalg.norm(factor / np.sqrt(squares)[:, None], 2) ** 2)
    tree = DropTree(
        factor=np.zeros((p + 1, p, p)),
        coef=np.zeros((p + 1, p)),
        column=np.zeros((p + 1, p), np.int64),
        loss_increase=np.zeros((p + 1, p)),
        rank=np.zeros((p + 1, p), np.int64),
        bound=np.zeros((p + 1, p)),
        base=np.full(p + 1, base),
        free=np.full(p + 1, p),
        child=np.full(p + 1, p),
        diagonal=diagonal,
        best=np.ones(p, np.bool_),
    )
    tree.factor[0] = factor
    tree.coef[0] = coef
    tree.column[0] = np.arange(p)
    tree.loss_increase[0] = 0.5 * coef**2 / squares
    _rank_children(tree, lam, 0)
    return tree


@inline_vector_kernel
def _rank_children(tree: DropTree, lam: float, depth: int) -> None:
    """Sort a node's free columns, and bound each child.

    Setting coefficients b to zero adds at least ½ Σ diagonal·b² to the loss, so every free column
    costs the lesser of its term and λ.
    """
    _, coef, column, loss_increase, rank, bound, base, free, _, diagonal, _ = tree
    for i in range(free[depth]):
        index = i
        while index > 0 and loss_increase[depth, rank[depth, index - 1]] < loss_increase[depth, i]:
            rank[depth, index] = rank[depth, index - 1]
            index -= 1
        rank[depth, index] = i
    remaining_bound = 0.0
    for fixed_count in range(free[depth] - 1, -1, -1):
        i = rank[depth, fixed_count]
        term = 0.5 * diagonal[column[depth, i]] * coef[depth, i] ** 2
        bound[depth, fixed_count] = (
            base[depth] + lam * fixed_count + max(loss_increase[depth, i], term + remaining_bound)
        )
        remaining_bound += min(term, lam)


@vector_kernel
def search_drops(
    tree: DropTree, lam: float, target: float, depth: int, budget: int
) -> tuple[float, int]:
    """Search for objectives below `target`; return the new target and the depth, −1 at the end."""
    factor, coef, column, loss_increase, rank, bound, base, free, child, _, best = tree
    p = len(best)
    while depth >= 0 and budget > 0:
        child[depth] -= 1
        fixed_count = child[depth]
        child_depth = depth + 1
        if fixed_count < 0:
            depth -= 1
            continue
        if bound[depth, fixed_count] >= target:
            continue
        dropped = rank[depth, fixed_count]
        base[child_depth] = base[depth] + loss_increase[depth, dropped] + lam * fixed_count
        count = free[depth] - fixed_count - 1
        if base[child_depth] + lam * count < target:
            target = base[child_depth] + lam * count
            best[:] = True
            for ancestor in range(child_depth):
                best[column[ancestor, rank[ancestor, child[ancestor]]]] = False

        pivot = 0.0
        for k in range(p):
            pivot += factor[depth, dropped, k] ** 2
        for i in range(count):
            source = rank[depth, fixed_count + 1 + i]
            overlap = 0.0
            square = 0.0
            for k in range(p):
                overlap += factor[depth, source, k] * factor[depth, dropped, k]
            overlap /= pivot
            for k in range(p):
                entry = factor[depth, source, k] - overlap * factor[depth, dropped, k]
                factor[child_depth, i, k] = entry
                square += entry * entry
            coef[child_depth, i] = coef[depth, source] - overlap * coef[depth, dropped]
            column[child_depth, i] = column[depth, source]
            loss_increase[child_depth, i] = 0.5 * coef[child_depth, i] ** 2 / square
        free[child_depth] = child[child_depth] = count
        _rank_children(tree, lam, child_depth)
        budget -= 1 + count * p
        depth = child_depth
    return target, depth


def get_open_bound(tree: DropTree, depth: int) -> float:
    """The least objective that the unfinished part of the search could still hold."""
    is_open = np.arange(len(tree.best)) < tree.child[: depth + 1, None]
    return float(tree.bound[: depth + 1][is_open].min(initial=np.inf))


@kernel
def solve_relaxation(
    gram: np.ndarray,
    diagonal: np.ndarray,
    lam: float,
    columns: np.ndarray,
    included_count: int,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
) -> None:
    """Coordinate descent on the perspective relaxation over `columns`.

    The first `included_count` of them are always in the subset.
    The Gram matrix has a unit diagonal. The relaxation moves `diagonal` out of it and replaces
    ½d b² + λ[b ≠ 0] by its convex envelope. `negative_gradient` stays Xᵀy − gram @ coef.
    """
    for _ in range(60):
        max_squared_step = 0.0
        for index, j in enumerate(columns):
            new_coef = coef[j] + negative_gradient[j]
            if index >= included_count and new_coef * new_coef * diagonal[j] < 2.0 * lam:
                shrunk = max(abs(new_coef) - np.sqrt(2.0 * lam * diagonal[j]), 0.0)
                new_coef = np.copysign(shrunk, new_coef) / (1.0 - diagonal[j])
            step = new_coef - coef[j]
            if step != 0.0:
                coef[j] = new_coef
                for k in range(len(negative_gradient)):
                    negative_gradient[k] -= step * gram[j, k]
                max_squared_step = max(max_squared_step, step * step)
        if max_squared_step <= 1e-6 * lam:
            return
