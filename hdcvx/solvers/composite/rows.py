"""Finding the rows of affine maps that are multiples of one another, by random probes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.operators.affine import AffineMap

PROBE_COUNT = 3
PARALLEL_RTOL = 1e-11
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def probe_rows(maps: Sequence[AffineMap]) -> Array:
    """The stacked linear parts at random points, with one row of the result for each point."""
    norms = np.sqrt(sum(each.column_norms**2 for each in maps))
    # Dividing by the column norms gives each variable the same influence, whatever its units.
    points = np.random.default_rng(0).uniform(1.0, 2.0, (PROBE_COUNT, len(norms)))
    points /= np.where(norms > 0, norms, 1.0)
    return np.array([np.concatenate([each.apply(x) for each in maps]) for x in points])


def is_close(first: Array, second: Array) -> Array:
    """Whether each pair of entries agrees up to the rounding error of a probe."""
    return np.abs(first - second) <= PARALLEL_RTOL * np.abs(second)


class Multiples(NamedTuple):
    """Row i, with its offset, is ratios[i] times the row leaders[i] ≤ i."""

    leaders: Array
    ratios: Array
    is_constant: Array


def find_multiples(maps: Sequence[AffineMap]) -> Multiples:
    """The first multiple of each row of the stacked maps. A constant row is its own leader."""
    probes = probe_rows(maps)
    is_constant = ~probes.any(axis=0)
    scales = np.where(probes[0] != 0, probes[0], 1.0)
    keys = np.vstack([probes[1:], np.concatenate([each.offset for each in maps])]) / scales
    # Single precision gives equal keys one hash in spite of rounding; `is_close` then decides.
    with np.errstate(over="ignore"):
        first, second, third = (keys.astype(np.float32) + 0.0).view(np.uint32).astype(np.uint64)
    hashes = (first << 32) + second + third * HASH_MULTIPLIER
    rows = np.arange(len(hashes))
    if np.diff(np.sort(hashes)).all():
        return Multiples(rows, np.ones(len(rows)), is_constant)
    _, firsts, labels = np.unique(hashes, return_index=True, return_inverse=True)
    leaders = firsts[labels]
    is_match = is_close(keys, keys[:, leaders]).all(axis=0) & (probes[0] != 0)
    leaders = np.where(is_match & (probes[0, leaders] != 0), leaders, rows)
    return Multiples(leaders, scales / scales[leaders], is_constant)


def find_ratio(first: AffineMap, second: AffineMap) -> float | None:
    """The number r with first = r·second, if there is one."""
    if first.row_count != second.row_count:
        return None
    probes = np.vstack([probe_rows([first, second]), np.append(first.offset, second.offset)])
    left, right = np.hsplit(probes, 2)
    if not right[0, pivot := np.abs(right[0]).argmax()]:
        return None
    ratio = float(left[0, pivot] / right[0, pivot])
    return ratio if ratio and is_close(left, ratio * right).all() else None
