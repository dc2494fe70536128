"""Seeded inputs for the benchmarks."""

import numpy as np
import scipy.sparse as sp

from problems._graphs import simulate_autoregressive


def draw_size(rng, nominal, multiple=1):
    """Return a multiple of `multiple` within about 15% of `nominal`."""
    return multiple * round(nominal * rng.uniform(0.85, 1.15) / multiple)


def draw_scale(rng, nominal):
    """Return a value within a factor of 1.25 of `nominal`."""
    return float(nominal * 1.25 ** rng.uniform(-1, 1))


def draw_design(rng, n, p, correlation=0.5, multiple=1):
    """Return a row-major Gaussian design of about n × p with AR(`correlation`) columns."""
    return simulate_autoregressive(rng, draw_size(rng, n), draw_size(rng, p, multiple), correlation)


def draw_sparse_design(rng, n, p, density):
    shape = draw_size(rng, n), draw_size(rng, p)
    return sp.csc_matrix(
        sp.random_array(
            shape, density=draw_scale(rng, density), rng=rng, data_sampler=rng.standard_normal
        )
    )


def draw_response(rng, X, active_count=20, loss="squared"):
    """Return a response to about `active_count` columns, at a signal-to-noise ratio of 3."""
    active_count = min(draw_size(rng, active_count), X.shape[1])
    coef = np.zeros(X.shape[1])
    coef[rng.choice(len(coef), active_count, replace=False)] = rng.standard_normal(active_count)
    signal = X @ coef
    if loss == "logistic":
        return 1.0 * (3 * signal / signal.std() + rng.logistic(size=len(signal)) > 0)
    y = signal + signal.std() / 3 * rng.standard_normal(len(signal))
    if loss == "poisson":
        return 1.0 * rng.poisson(np.exp(np.clip((y - y.mean()) / y.std(), -4, 4)))
    return y


def draw_steps(rng, n, change_count, width=1):
    """Return an n × `width` piecewise constant signal with standard normal segment means."""
    change_points = np.sort(rng.choice(n, draw_size(rng, change_count), replace=False))
    means = rng.normal(size=(len(change_points) + 1, width))
    return means[np.searchsorted(change_points, np.arange(n), "right")]


def draw_blocks(rng, shape, block_count=4):
    """Return an image of `block_count`² constant rectangles."""
    rows, columns = (np.arange(size) * block_count // size for size in shape)
    return rng.normal(size=(block_count, block_count))[np.ix_(rows, columns)]


def draw_low_rank(rng, shape, rank):
    return rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))


def format_shape(array):
    return " × ".join(f"{size:,}" for size in array.shape)
