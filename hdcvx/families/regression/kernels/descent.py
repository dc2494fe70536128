"""Block coordinate descent on a quadratic plus a `group` penalty, in any `storage`."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel
from hdcvx.families.regression.kernels.coordinate import LOWER, UPPER, minimize_coordinate
from hdcvx.families.regression.kernels.extrapolation import extrapolate_sweeps, make_anderson_memory
from hdcvx.families.regression.kernels.group import (
    BlockScratch,
    GroupLayout,
    evaluate_penalty,
    mark_violations,
    minimize_block,
)
from hdcvx.families.regression.kernels.path_history import (
    PathHistory,
    copy_into,
    extrapolate_solution,
    record_solution,
)
from hdcvx.families.regression.kernels.storage import GramHessian, Hessian


@vector_kernel
def _fill_block(
    hessian: Hessian, factors: np.ndarray, first: int, stop: int, blocks: np.ndarray
) -> None:
    """A group's Hessian, and the largest scaled absolute row sum, which bounds its eigenvalues."""
    for j in range(first, stop):
        for i in range(first, j + 1):
            blocks[j, i - first] = blocks[i, j - first] = hessian.compute_entry(j, i)
    largest = 0.0
    for j in range(first, stop):
        total = 0.0
        for i in range(stop - first):
            total += abs(blocks[j, i]) / (factors[first + i] * factors[j])
        largest = total if total > largest else largest
    blocks[first, -1] = largest


@vector_kernel
def _sweep_coordinates(
    hessian: Hessian,
    terms: np.ndarray,
    blocks: np.ndarray,
    lam: float,
    active_mask: np.ndarray,
    negative_gradient: np.ndarray,
    point: np.ndarray,
    last_gradient: np.ndarray,
) -> None:
    """Update each active coordinate of `point`, storing −gradient in `last_gradient`."""
    shift = point[negative_gradient.size :]
    dot_row = hessian.dot_row  # See `methods` for why it is bound here.
    add_change = hessian.add_change
    for j in range(np.uint64(negative_gradient.size)):
        if active_mask[j]:
            last_gradient[j] = gradient_entry = negative_gradient[j] - dot_row(j, shift)
            best = minimize_coordinate(terms, j, lam, point[j], gradient_entry, blocks[j, 0])
            if best != point[j]:
                add_change(j, best - point[j], shift)
                point[j] = best


@vector_kernel
def _sweep_groups(
    hessian: Hessian,
    terms: np.ndarray,
    groups: GroupLayout,
    blocks: np.ndarray,
    lam: float,
    active_mask: np.ndarray,
    negative_gradient: np.ndarray,
    point: np.ndarray,
    last_gradient: np.ndarray,
    scratch: BlockScratch,
) -> None:
    """As `_sweep_coordinates`, a group at a time."""
    starts, factors, sizes = groups
    shift = point[negative_gradient.size :]
    block_coef, block_gradient, decreases, _ = scratch
    dot_row = hessian.dot_row
    subtract_changes = hessian.subtract_changes
    for g in range(sizes.size):
        if not active_mask[g]:
            continue
        first = np.uint64(starts[g])
        stop = np.uint64(starts[g + 1])
        for j in range(first, stop):
            last_gradient[j] = negative_gradient[j] - dot_row(j, shift)
            block_coef[j] = point[j]
            block_gradient[j] = last_gradient[j]
        minimize_block(terms, factors, first, stop, lam, sizes[g], blocks, scratch)
        for j in range(first, stop):
            decreases[j] = point[j] - block_coef[j]
            point[j] = block_coef[j]
        subtract_changes(first, stop, decreases, shift)


@vector_kernel
def _is_improvement(
    hessian: Hessian,
    terms: np.ndarray,
    groups: GroupLayout,
    lam: float,
    negative_gradient: np.ndarray,
    point: np.ndarray,
    trial: np.ndarray,
) -> bool:
    """Whether `trial` is within the bounds and better than `point`."""
    count = negative_gradient.size
    outside_count = 0
    change = hessian.compute_increase(point, trial, count)
    for j in range(count):
        change -= negative_gradient[j] * (trial[j] - point[j])
        outside_count += (trial[j] < terms[LOWER, j]) | (trial[j] > terms[UPPER, j])
    before = evaluate_penalty(terms, groups, point[:count])
    after = evaluate_penalty(terms, groups, trial[:count])
    return outside_count == 0 and change + lam * (after - before) < 1e-15 * lam * before


@vector_kernel
def descend(
    hessian: Hessian,
    terms: np.ndarray,
    groups: GroupLayout,
    blocks: np.ndarray,
    norms: np.ndarray,
    lam: float,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    guess: np.ndarray,
    shift: np.ndarray,
    rtol: float,
    rounding_scale: float,
    max_sweeps: int,
) -> int:
    """Sweep the active groups, with extrapolation; return the sweep count, or −1 if unconverged.

    `coef` and `negative_gradient` are as in `solve_active_set`, and `shift` is as in `storage`. It
    starts from `guess` if that is better. Row j of `blocks` caches the Hessian within j's group,
    then that group's curvature; it starts as NaN.
    """
    starts, factors, sizes = groups
    count = coef.size
    size = coef.size + shift.size
    point = np.empty(size)
    trial = np.empty(size)
    memory = make_anderson_memory(count, size)
    work = np.empty((4, count))
    scratch = BlockScratch(work[0], work[1], work[2], work[3])
    last_gradient = np.empty(count)
    move = np.empty(count)
    active_mask = np.empty(sizes.size, dtype=np.bool_)
    for i in range(size):
        point[i] = coef[i] if i < count else 0.0
        trial[i] = guess[i] if i < count else 0.0
    for j in range(count):
        last_gradient[j] = negative_gradient[j]
        scratch.inverse_factors[j] = 1.0 / factors[j]
    current = point[:count]
    current_shift = point[count:]
    worst = mark_violations(
        terms, groups, lam, current, last_gradient, norms, rtol, rounding_scale, active_mask
    )
    if worst > 1.0:
        for j in range(count):
            move[j] = coef[j] - guess[j]
        hessian.subtract_changes(np.uint64(0), np.uint64(count), move, trial[count:])
        if _is_improvement(hessian, terms, groups, lam, negative_gradient, point, trial):
            copy_into(trial, point)
    sweep = 0
    dot_row = hessian.dot_row
    while worst > 1.0 and sweep < max_sweeps:
        copy_into(current, move)
        for g in range(active_mask.size):
            if active_mask[g] and math.isnan(blocks[starts[g], 0]):
                _fill_block(hessian, factors, starts[g], starts[g + 1], blocks)
        if active_mask.size == count:
            _sweep_coordinates(
                hessian, terms, blocks, lam, active_mask, negative_gradient, point, last_gradient
            )
        else:
            _sweep_groups(
                hessian,
                terms,
                groups,
                blocks,
                lam,
                active_mask,
                negative_gradient,
                point,
                last_gradient,
                scratch,
            )
        sweep += 1
        if sweep % 3 == 0 or sweep == 1 or worst < 10.0:
            worst = mark_violations(
                terms, groups, lam, current, last_gradient, norms, rtol, rounding_scale, active_mask
            )
        # Gradients stored during a sweep are stale, so a pass with no updates confirms them.
        if worst <= 1.0 or sweep == max_sweeps or sweep % 24 == 6:
            for j in range(count):
                last_gradient[j] = negative_gradient[j] - dot_row(np.uint64(j), current_shift)
            worst = mark_violations(
                terms, groups, lam, current, last_gradient, norms, rtol, rounding_scale, active_mask
            )
        if worst > 1.0 and sweep < max_sweeps:
            for j in range(count):
                move[j] = (current[j] - move[j]) * norms[j]
            extrapolate_sweeps(memory, sweep - 1, move, point, trial)
            if sweep > 1 and _is_improvement(
                hessian, terms, groups, lam, negative_gradient, point, trial
            ):
                copy_into(trial, point)
    copy_into(current, coef)
    copy_into(last_gradient, negative_gradient)
    copy_into(current_shift, shift)
    return sweep if worst <= 1.0 else -1


@kernel
def descend_path(
    hessian: Hessian,
    terms: np.ndarray,
    groups: GroupLayout,
    blocks: np.ndarray,
    norms: np.ndarray,
    history: PathHistory,
    lams: np.ndarray,
    coef: np.ndarray,
    negative_gradient: np.ndarray,
    out: np.ndarray,
    shift: np.ndarray,
    rtol: float,
    rounding_scale: float,
    max_sweeps: int,
    budget: float,
) -> tuple[int, bool]:
    """`descend` for each λ in turn, into `out`, for about `budget` sweeps in all.

    Returns how many were solved, and whether the next one reached `max_sweeps` without converging.
    """
    for index in range(lams.size):
        lam = lams[index]
        guess = out[index]
        copy_into(coef, guess)
        extrapolate_solution(history, terms, lam, guess, np.bool_(False))
        sweep_count = descend(
            hessian,
            terms,
            groups,
            blocks,
            norms,
            lam,
            coef,
            negative_gradient,
            guess,
            shift,
            rtol,
            rounding_scale,
            max_sweeps,
        )
        if sweep_count < 0:
            return index, True
        copy_into(coef, out[index])
        record_solution(history, lam, coef)
        budget -= sweep_count + 1
        if budget < 0.0:
            return index + 1, False
    return lams.size, False


class DescentWorkspace(NamedTuple):
    """The `blocks` of `descend`, with the methods of `ActiveSetWorkspace`."""

    blocks: np.ndarray

    def discard_hessian(self) -> None:
        self.blocks.fill(np.nan)

    def minimize_model(
        self,
        gram: np.ndarray,
        terms: np.ndarray,
        groups: GroupLayout,
        norms: np.ndarray,
        lams: np.ndarray,
        coef: np.ndarray,
        negative_gradient: np.ndarray,
        rtol: float,
        rounding_scale: float,
    ) -> bool:
        sweep_count = descend(
            GramHessian(gram), terms, groups, self.blocks, norms, lams[0], coef, negative_gradient,
            coef, np.empty(coef.size), rtol, rounding_scale, 200 + coef.size,
        )  # fmt: skip
        return sweep_count >= 0
