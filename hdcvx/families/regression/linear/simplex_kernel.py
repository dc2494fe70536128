"""Simplex pivots on a dense tableau, for a sum of piecewise linear convex terms.

Term t has the kinks `kinks[t, 1:3]`, between −inf and inf, and `slopes[t, s]` on piece s. A term
is either non-basic, at the upper end of its piece `pieces[t]`, or basic, within it. `tableau[e, i]`
is the derivative of the basic term `basic[i]` with respect to the non-basic term `nonbasic[e]`.
"""

import numpy as np

from hdcvx._utils.jit import kernel, vector_kernel

PIVOT_TOLERANCE = 1e-11
ROUNDING = 2e-15
OPTIMAL = -1
UNFINISHED = -2


@vector_kernel
def _eliminate(
    tableau: np.ndarray,
    factors: np.ndarray,
    pivot_row: np.ndarray,
    gradient: np.ndarray,
    edge_slopes: np.ndarray,
    squared_lengths: np.ndarray,
) -> None:
    """Subtract multiples of the pivot row, and find each edge's slope and squared length."""
    for e in range(len(tableau)):
        factor = factors[e]
        slope = 0.0
        length = 1.0
        for i in range(pivot_row.size):
            entry = tableau[e, i] - factor * pivot_row[i]
            tableau[e, i] = entry
            slope += entry * gradient[i]
            length += entry * entry
        edge_slopes[e] = slope
        squared_lengths[e] = length


@kernel
def _find_blocking_kink(
    step_sizes: np.ndarray, jumps: np.ndarray, order: np.ndarray, descent: float
) -> int:
    """The kink among `order` at which the jumps in slope first sum to `descent`, or −1."""
    count = order.size
    blocker = -1
    while count:
        trial = order[count // 2]
        step_size = step_sizes[trial]
        jump_sum = 0.0
        for k in range(count):
            jump_sum += jumps[order[k]] if step_sizes[order[k]] <= step_size else 0.0
        is_sufficient = jump_sum >= descent
        retained_count = 0
        if is_sufficient:
            blocker = trial
        else:
            descent -= jump_sum
        for k in range(count):
            i = order[retained_count] = order[k]
            retained_count += (
                step_sizes[i] < step_size if is_sufficient else step_sizes[i] > step_size
            )
        count = retained_count
    return blocker


@kernel
def run_pivots(
    tableau: np.ndarray,
    nonbasic: np.ndarray,
    basic: np.ndarray,
    values: np.ndarray,
    pieces: np.ndarray,
    kinks: np.ndarray,
    slopes: np.ndarray,
    tolerances: np.ndarray,
    max_pivots: int,
) -> tuple[int, int]:
    """Follow the steepest edge through kinks while the objective falls, up to `max_pivots` times.

    Returns the number of steps, and `OPTIMAL`, `UNFINISHED` or the term of an unbounded edge.
    """
    size = basic.size
    gradient = np.empty(size)
    pivot_row = np.zeros(size)
    step_sizes = np.empty(size)
    jumps = np.empty(size)
    order = np.empty(size, np.int64)
    factors = np.empty(nonbasic.size)
    edge_slopes = np.empty(nonbasic.size)
    squared_lengths = np.empty(nonbasic.size)
    edge = blocker = -1
    for step in range(max_pivots + 1):
        squares = 0.0
        for i in range(size):
            gradient[i] = slopes[basic[i], pieces[basic[i]]]
            squares += gradient[i] ** 2

        # One pass finishes the last exchange and prices every edge.
        for e in range(nonbasic.size):
            factors[e] = 0.0
            if blocker >= 0 and e != edge:
                factors[e] = tableau[e, blocker]
                tableau[e, blocker] = 0.0
        _eliminate(tableau, factors, pivot_row, gradient, edge_slopes, squared_lengths)
        # A gain within the rounding of the largest edge slopes would give a spurious pivot.
        rounding_scale = ROUNDING * np.sqrt(np.sum(edge_slopes**2))
        best_score = ROUNDING**2 * squares
        entering = -1
        sign = 0
        descent = 0.0
        for e in range(nonbasic.size):
            term = nonbasic[e]
            slope = edge_slopes[e]
            length = squared_lengths[e]
            up = -slope - slopes[term, pieces[term] + 1]
            down = slope + slopes[term, pieces[term]]
            gain = max(up, down)
            if gain > tolerances[term] + rounding_scale and gain**2 > length * best_score:
                best_score = gain**2 / length
                entering = e
                sign = 1 if up > down else -1
                descent = gain
        if entering < 0 or step == max_pivots:
            return step, OPTIMAL if entering < 0 else UNFINISHED

        edge = entering
        term = nonbasic[entering]
        ray = tableau[entering]
        piece = pieces[term] + (sign > 0)
        max_entry = 1.0
        for i in range(size):
            max_entry = max(max_entry, abs(ray[i]))
        step_size = max_step = kinks[term, piece + 1] - kinks[term, piece]
        count = 0
        for i in range(size):
            other = basic[i]
            rate = abs(ray[i])
            next_kink = pieces[other] + (sign * ray[i] > 0)
            distance = (kinks[other, next_kink] - values[i]) * np.sign(sign * ray[i])
            # Of kinks that are already reached, the one with the largest pivot comes first.
            step_sizes[i] = (
                max(distance, 1e-200) / rate if rate > PIVOT_TOLERANCE * max_entry else np.inf
            )
            if step_sizes[i] < max_step:
                jumps[i] = rate * (slopes[other, next_kink] - slopes[other, next_kink - 1])
                max_step = step_sizes[i] if jumps[i] >= descent else max_step
                order[count] = i
                count += 1
        blocker = _find_blocking_kink(step_sizes, jumps, order[:count], descent * (1 - 1e-12))
        step_size = step_size if blocker < 0 else step_sizes[blocker]
        if step_size == np.inf:
            return step, term

        for i in range(size):
            values[i] += sign * step_size * ray[i]
            if step_sizes[i] < step_size:
                pieces[basic[i]] += 1 if sign * ray[i] > 0 else -1
        if blocker < 0:  # The term has crossed its own piece, and is non-basic at its other end.
            pieces[term] += sign
            continue
        values[blocker] = kinks[term, pieces[term] + 1] + sign * step_size
        pieces[term] = piece
        pieces[basic[blocker]] -= sign * ray[blocker] < 0
        nonbasic[edge] = basic[blocker]
        basic[blocker] = term
        scale = 1 / ray[blocker]
        ray[blocker] = 1.0
        for i in range(size):
            pivot_row[i] = ray[i] = scale * ray[i]
    return max_pivots, UNFINISHED
