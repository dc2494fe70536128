"""Simulated data for functional regression."""

import numpy as np


def simulate_curves(rng, count, size, p, noise=0.5):
    """Y, X, Z and the mean of Y: X is Brownian motion, and the first three columns of Z matter."""
    grid = np.linspace(0, 1, size)
    X = np.cumsum(rng.normal(size=(count, size)), axis=1) / np.sqrt(size)
    Z = np.sqrt(0.7) * rng.normal(size=(count, p)) + np.sqrt(0.3) * rng.normal(size=(count, 1))
    surface = 3 * np.exp(-8 * np.subtract.outer(grid, grid) ** 2)
    curves = np.array([np.sin(2 * np.pi * grid), 1 - 2 * grid, 4 * grid * (1 - grid)])
    mean = X @ surface.T / size + Z[:, :3] @ curves
    return mean + noise * rng.normal(size=mean.shape), X, Z, mean
