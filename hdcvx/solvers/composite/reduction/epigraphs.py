"""Replacing variables that only bound a maximum or a norm by the function that they bound."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.functions.ball import Ball
from hdcvx.functions.base import Term
from hdcvx.functions.group_norm import GroupNorm, SecondOrderCone
from hdcvx.functions.piecewise import L1Norm, PiecewiseLinear
from hdcvx.functions.sorted_sum import SortedNorm
from hdcvx.operators.affine import AffineMap
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.reduction.step import (
    Part,
    Step,
    count_entries,
    drop_columns,
    is_inequality,
    take_part,
)
from hdcvx.solvers.composite.rows import PARALLEL_RTOL, find_multiples, is_close, probe_rows


class Bounds(NamedTuple):
    """Entry k says sign(cost)·x[columns[k]] ≥ line k, which is a row of the stacked inequalities.

    The line is that row without the variable, divided by sizes[k]. Entries are sorted by column.
    """

    indices: list[int]
    """The terms that are inequalities."""
    starts: Array
    """The first stacked row of each of them, and the total."""
    rows: Array
    columns: Array
    sizes: Array


def _find_bounds(problem: CompositeProblem) -> Bounds | None:
    """The variables with a cost that only inequalities oppose, with no two of them in one row."""
    indices = [k for k, term in enumerate(problem.terms) if is_inequality(term.function)]
    if not indices or not problem.cost.any():
        return None
    matrices = [problem.terms[k].argument.matrix for k in indices]
    entries = sparse.vstack(matrices, format="coo")
    is_opposed = entries.data * problem.cost[entries.col] < 0
    counts = np.bincount(entries.col, is_opposed, problem.size)
    is_bounded = (counts > 1) & (counts == count_entries(problem.terms, problem.size))
    is_shared = np.bincount(entries.row, is_bounded[entries.col])[entries.row] > 1
    is_bounded[entries.col[is_shared]] = False
    if not (kept := np.flatnonzero(is_bounded[entries.col])).size:
        return None
    kept = kept[np.lexsort((entries.row[kept], entries.col[kept]))]
    starts = np.cumsum([0, *(each.shape[0] for each in matrices)])
    return Bounds(indices, starts, entries.row[kept], entries.col[kept], np.abs(entries.data[kept]))


def _keep_other_rows(problem: CompositeProblem, bounds: Bounds, rows: Array) -> list[Part]:
    parts = [Part(t, k) for k, t in enumerate(problem.terms) if k not in bounds.indices]
    is_kept = ~np.isin(np.arange(bounds.starts[-1]), rows)
    for index, mask in zip(bounds.indices, np.split(is_kept, bounds.starts[1:-1]), strict=True):
        parts += take_part(problem.terms[index], index, mask)
    return parts


def _add_duals(duals: list[Array], bounds: Bounds, entries: Array, values: Array) -> None:
    """Add `values`, the multipliers of the lines at `entries`, to the inequalities' duals."""
    stacked = np.bincount(bounds.rows[entries], values / bounds.sizes[entries], bounds.starts[-1])
    for index, part in zip(bounds.indices, np.split(stacked, bounds.starts[1:-1]), strict=True):
        duals[index] += part


def eliminate_slacks(problem: CompositeProblem) -> Step | None:
    """Replace each t ≥ max(a·z, b·z) + c: an absolute value, a hinge or a pinball loss."""
    if (bounds := _find_bounds(problem)) is None:
        return None
    terms = [problem.terms[k] for k in bounds.indices]
    maps = [drop_columns(term.argument, bounds.columns) for term in terms]
    probes = probe_rows(maps)[:, bounds.rows] / bounds.sizes
    offsets = np.concatenate([each.offset for each in maps])[bounds.rows] / bounds.sizes
    columns, firsts, labels = np.unique(bounds.columns, return_index=True, return_inverse=True)
    # Each line is slope·z + height, where z is its variable's base line, shifted to the kink.
    bases = np.lexsort((probes[0] == 0, labels))[firsts]
    slopes = probes[0] / np.where(probes[0] != 0, probes[0, bases][labels], 1.0)
    lows, highs = (np.lexsort((sign * slopes, labels))[firsts] for sign in (1, -1))
    spans = slopes[highs] - slopes[lows]
    shifts = (offsets[highs] - offsets[lows]) / np.where(spans > 0, spans, 1.0)
    heights = offsets - slopes * shifts[labels]
    is_valid = is_close(probes, slopes * probes[:, bases][:, labels]).all(axis=0)
    is_valid &= heights - heights[highs][labels] <= PARALLEL_RTOL * np.abs(shifts[labels])
    is_chosen = (np.bincount(labels, ~is_valid) == 0) & (spans > PARALLEL_RTOL)
    if not is_chosen.any():
        return None
    tilts = np.concatenate([0 * t.argument.offset if t.tilt is None else t.tilt for t in terms])
    tilts = tilts[bounds.rows] * bounds.sizes * is_chosen[labels]
    costs = np.abs(problem.cost[columns])
    lower, upper = (costs * slopes[k] + np.bincount(labels, tilts * slopes) for k in (lows, highs))
    parts = _keep_other_rows(problem, bounds, bounds.rows[is_chosen[labels]])
    owners = np.searchsorted(bounds.starts, bounds.rows[bases], "right") - 1
    blocks: list[tuple[Array, AffineMap]] = []
    for owner in np.unique(owners[is_chosen]):
        k = np.flatnonzero(is_chosen & (owners == owner))
        rows = bounds.rows[bases[k]] - bounds.starts[owner]
        argument = maps[owner].take_rows(rows, 1 / bounds.sizes[bases[k]])
        argument = argument.shift(-argument.offset).shift(shifts[k])
        function = PiecewiseLinear(len(k), lower[k], upper[k])
        if np.array_equal(lower[k], -upper[k]):
            function = L1Norm(len(k), upper[k])
        parts.append(Part(Term(function, argument)))
        blocks.append((k, argument))

    def complete(x: Array, duals: list[Array], new_duals: list[Array]) -> None:
        for (k, argument), dual in zip(blocks, new_duals, strict=True):
            z = argument.evaluate(x)
            largest = np.maximum(slopes[lows[k]] * z, slopes[highs[k]] * z) + heights[highs[k]]
            x[columns[k]] = np.sign(problem.cost[columns[k]]) * largest
            shares = np.clip((dual - lower[k]) / spans[k], 0.0, costs[k])
            _add_duals(duals, bounds, highs[k], shares)
            _add_duals(duals, bounds, lows[k], costs[k] - shares)

    constant = problem.constant + float((costs * is_chosen) @ heights[highs] + tilts @ heights)
    return Step(problem, parts, columns[is_chosen], problem.linear, constant, complete)


def eliminate_budget(problem: CompositeProblem) -> Step | None:
    """Replace |z| ≤ t with ⟨c, t⟩ ≤ radius by an ℓ1 ball."""
    if any(term.tilt is not None and is_inequality(term.function) for term in problem.terms):
        return None
    for index, term in enumerate(problem.terms):
        row = term.argument
        is_budget = row.row_count == 1 and is_inequality(term.function) and not row.products
        if not is_budget or problem.cost[row.matrix.indices].any():
            continue
        # With the budget as their cost, the variables t are the slacks of an ℓ1 norm.
        others = [Term(each.function, each.argument) for each in problem.terms if each is not term]
        inner = eliminate_slacks(CompositeProblem(others, row.to_dense()[0], row.offset[0]))
        if inner is None or len(inner.eliminated) != row.matrix.nnz or inner.constant >= 0:
            continue
        *kept, last = inner.parts
        if isinstance(last.term.function, L1Norm) and all(p.term_index is not None for p in kept):
            return _replace_budget(problem, index, inner, last.term.function)
    return None


def _replace_budget(problem: CompositeProblem, index: int, inner: Step, norm: L1Norm) -> Step:
    parts = []
    for term, number, rows in inner.parts[:-1]:
        assert number is not None
        number += number >= index
        tilt = problem.terms[number].tilt
        parts.append(Part(replace(term, tilt=None if tilt is None else tilt[rows]), number, rows))
    parts.append(Part(Term(Ball(norm, -inner.constant), inner.parts[-1].term.argument)))

    def complete(x: Array, duals: list[Array], new_duals: list[Array]) -> None:
        multiplier = norm.get_dual_norm(new_duals[0])
        others = [dual for number, dual in enumerate(duals) if number != index]
        shares = [np.zeros(len(dual)) for dual in others]
        inner.complete(x, shares, [new_duals[0] / (multiplier or 1.0)])
        for dual, share in zip(others, shares, strict=True):
            dual += multiplier * share
        duals[index][0] = multiplier

    return Step(problem, parts, inner.eliminated, problem.linear, problem.constant, complete)


def eliminate_maximum(problem: CompositeProblem) -> Step | None:
    """Replace one t ≥ |z_i|, for all i, by the ℓ∞ norm."""
    if (bounds := _find_bounds(problem)) is None:
        return None
    terms = [problem.terms[k] for k in bounds.indices]
    if any(term.tilt is not None for term in terms) or np.ptp(bounds.columns):
        return None
    column = bounds.columns[0]
    maps = [drop_columns(term.argument, bounds.columns) for term in terms]
    lines = AffineMap.stack(maps).take_rows(bounds.rows, 1 / bounds.sizes)
    leaders, ratios, is_constant = find_multiples([lines])
    negatives = np.flatnonzero(is_close(ratios, -np.ones(len(ratios))))
    positives = leaders[negatives]
    is_implied = is_constant & (lines.offset <= 0)
    is_implied[negatives] = is_implied[positives] = True
    owners = np.searchsorted(bounds.starts, bounds.rows[positives], "right") - 1
    if not is_implied.all() or len(set(owners)) != 1:
        return None
    rows = bounds.rows[positives] - bounds.starts[owners[0]]
    argument = maps[owners[0]].take_rows(rows, 1 / bounds.sizes[positives])
    cost = abs(problem.cost[column])
    norm = Term(SortedNorm(cost * (np.arange(len(rows)) == 0)), argument)

    def complete(x: Array, duals: list[Array], new_duals: list[Array]) -> None:
        (dual,) = new_duals
        x[column] = np.sign(problem.cost[column]) * np.abs(argument.evaluate(x)).max()
        slack = max(cost - np.abs(dual).sum(), 0.0) / (2 * len(dual))
        _add_duals(duals, bounds, positives, np.maximum(dual, 0.0) + slack)
        _add_duals(duals, bounds, negatives, np.maximum(-dual, 0.0) + slack)

    parts = [*_keep_other_rows(problem, bounds, bounds.rows), Part(norm)]
    return Step(problem, parts, np.array([column]), problem.linear, problem.constant, complete)


def eliminate_cone_heads(problem: CompositeProblem) -> Step | None:
    """Replace each t ≥ ‖z‖₂ of a term of second-order cones."""
    is_single = (count_entries(problem.terms, problem.size) == 1) & (problem.linear != 0)
    for index, term in enumerate(problem.terms):
        if not isinstance(cone := term.function, SecondOrderCone) or term.tilt is not None:
            continue
        entries = term.argument.matrix[cone.groups.starts].tocoo()
        is_pivot = is_single[entries.col] & (entries.data * problem.linear[entries.col] > 0)
        is_each_defined = np.array_equal(entries.row[is_pivot], np.arange(entries.shape[0]))
        if is_each_defined and cone.groups.sizes.min() > 1:
            return _replace_cones(problem, index, entries.col[is_pivot], entries.data[is_pivot])
    return None


def _replace_cones(problem: CompositeProblem, index: int, columns: Array, pivots: Array) -> Step:
    term = problem.terms[index]
    groups = term.function.groups
    assert groups is not None
    heads = drop_columns(term.argument, columns).take_rows(groups.starts)
    tail_rows = np.delete(np.arange(term.function.size), groups.starts)
    tails = term.argument.take_rows(tail_rows)
    norm = GroupNorm(groups.sizes - 1, problem.linear[columns] / pivots)
    parts = [Part(each, k) for k, each in enumerate(problem.terms) if k != index]

    def complete(x: Array, duals: list[Array], _: list[Array]) -> None:
        x[columns] = (norm.get_norms(tails.evaluate(x)) - heads.evaluate(x)) / pivots
        duals[index][groups.starts] = -norm.weight

    parts.append(Part(Term(norm, tails), index, tail_rows))
    linear = problem.linear - heads.apply_adjoint(norm.weight)
    constant = problem.constant - float(norm.weight @ heads.offset)
    return Step(problem, parts, columns, linear, constant, complete)
