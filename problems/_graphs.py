"""Simulated data with a known dependence structure."""

import numpy as np


def simulate_autoregressive(rng, n, p, correlation):
    """Standard normal columns whose correlation at lag k is correlation ** k."""
    X = rng.normal(size=(n, p))
    for j in range(1, p):
        X[:, j] = correlation * X[:, j - 1] + np.sqrt(1 - correlation**2) * X[:, j]
    return X


def sample_ising_spins(rng, couplings, n, sweeps=100):
    """The last states of n independent Gibbs samplers of an Ising model with no field."""
    spins = rng.choice([-1.0, 1.0], (n, len(couplings)))
    for _ in range(sweeps):
        for node, row in enumerate(couplings):
            spins[:, node] = np.where(rng.logistic(size=n) < 2 * spins @ row, 1.0, -1.0)
    return spins
