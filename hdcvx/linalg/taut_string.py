"""The fused lasso on a chain, as the shortest path through a tube around the running sum of y.

The fit is the slope of that path (Davies and Kovac 2001). NaN in `y` is a sample of zero width.
Edge i joins samples i and i + 1 and has radius `radii[i]`; a single radius applies to every
edge. `dual[i]` receives the running sum of fit − y, which lies within the radius.
"""

import numpy as np

from hdcvx._utils.jit import inline_kernel, kernel

# The scan rereads each sample two or three times on noisy data, but O(n) times on smooth ramps.
_MAX_REREADS = 12


@inline_kernel
def _get_radius(radii: np.ndarray, edge: int, n: int) -> float:
    return 0.0 if edge == n - 1 else radii[min(edge, radii.size - 1)]


@inline_kernel
def _write_segment(
    y: np.ndarray, start: int, end: int, value: float, center: float, end_dual: float,
    fit: np.ndarray, dual: np.ndarray,
) -> None:  # fmt: skip
    running_sum = dual[start - 1] if start else 0.0
    for i in range(start, end + 1):
        if y[i] == y[i]:
            running_sum += value - (y[i] - center)
        fit[i] = value + center
        dual[i] = running_sum
    dual[end] = end_dual


@kernel
def _scan_segments(
    y: np.ndarray, radii: np.ndarray, center: float, fit: np.ndarray, dual: np.ndarray
) -> int:
    """Grow each segment while a constant fits it (Condat 2013); return the count solved."""
    n = y.size
    start = 0
    reads = 0
    while start < n and reads <= _MAX_REREADS * start + n:
        total = -dual[start - 1] if start else 0.0
        count = 0.0
        low = -np.inf
        high = np.inf
        low_end = high_end = i = start
        rises = False
        while i < n:
            if y[i] == y[i]:
                total += y[i] - center
                count += 1.0
            if count > 0.0:
                radius = _get_radius(radii, i, n)
                inverse_count = 1.0 / count
                floor = (total - radius) * inverse_count
                ceiling = (total + radius) * inverse_count
                rises = floor > high
                if rises or ceiling < low:
                    break
                low_end = i if floor >= low else low_end
                high_end = i if ceiling <= high else high_end
                low = max(low, floor)
                high = min(high, ceiling)
            i += 1
        reads += i - start
        end, value, side = (high_end, high, 1.0) if rises else (low_end, low, -1.0)
        _write_segment(y, start, end, value, center, side * _get_radius(radii, end, n), fit, dual)
        start = end + 1
    return start


@kernel
def _solve_funnel(
    y: np.ndarray, radii: np.ndarray, center: float, start: int,
    fit: np.ndarray, dual: np.ndarray,
) -> None:  # fmt: skip
    """Finish from `start` in linear time, keeping the convex hull of each bound of the tube.

    A hull is a queue of straight pieces: last sample, width and rise. Bound 0 is the upper one.
    """
    n = y.size
    ends = np.empty((2, n - start), np.int64)
    widths = np.empty((2, n - start))
    rises = np.empty((2, n - start))
    front = np.zeros(2, np.int64)
    back = np.zeros(2, np.int64)
    pending_width = np.zeros(2)
    pending_rise = np.zeros(2)
    pending_rise[:] = -dual[start - 1] if start else 0.0
    for i in range(start, n):
        radius = _get_radius(radii, i, n)
        for bound in range(2):
            side = 1.0 - 2.0 * bound
            other = 1 - bound
            if y[i] == y[i]:
                pending_width[bound] += 1.0
                pending_rise[bound] += y[i] - center
            width = pending_width[bound]
            rise = pending_rise[bound] + side * radius
            if width == 0.0 and (back[bound] == front[bound] or side * rise > 0.0):
                continue  # A missing sample where the tube is no narrower than just before.
            pending_width[bound] = 0.0
            pending_rise[bound] = -side * radius
            while back[bound] > front[bound]:
                last = back[bound] - 1
                if side * (rise * widths[bound, last] - rises[bound, last] * width) > 0.0:
                    break
                width = width + widths[bound, last]
                rise = rise + rises[bound, last]
                back[bound] = last
            while back[bound] == front[bound] and back[other] > front[other]:
                first = front[other]
                piece_width = widths[other, first]
                piece_rise = rises[other, first]
                end = ends[other, first]
                if piece_width >= width or side * (rise * piece_width - piece_rise * width) >= 0.0:
                    break
                end_dual = -side * _get_radius(radii, end, n)
                _write_segment(y, start, end, piece_rise / piece_width, center, end_dual, fit, dual)
                start = end + 1
                width = width - piece_width
                rise = rise - piece_rise
                front[other] += 1
            ends[bound, back[bound]] = i
            widths[bound, back[bound]] = width
            rises[bound, back[bound]] = rise
            back[bound] += 1
    # The tube closes at the last sample, so what remains of it is one straight piece.
    width = widths[0, front[0] : back[0]].sum()
    rise = rises[0, front[0] : back[0]].sum()
    _write_segment(y, start, n - 1, rise / width, center, 0.0, fit, dual)


@kernel
def taut_string(
    y: np.ndarray, radii: np.ndarray, center: float, fit: np.ndarray, dual: np.ndarray
) -> None:
    """Fill `fit` and `dual`, both of y's length. Some sample must be observed.

    Sums are taken about `center`, so that an offset in y costs no precision.
    """
    completed_count = _scan_segments(y, radii, center, fit, dual)
    if completed_count < y.size:
        _solve_funnel(y, radii, center, completed_count, fit, dual)
