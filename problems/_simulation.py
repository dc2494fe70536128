"""Helpers for the simulations that reproduce theoretical results."""

import numpy as np


def check_claim(holds, claim):
    """Print `claim` if `holds` is true, and raise `AssertionError` otherwise."""
    if not holds:
        raise AssertionError(f"not reproduced: {claim}")
    print(f"confirmed: {claim}")


def fit_exponent(x, y):
    """Return the slope of log y against log x."""
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def normalize_columns(X):
    """Return X with each column scaled to norm √n."""
    return X / np.sqrt((X**2).mean(axis=0))


def create_panels(count=1):
    """Return `count` axes side by side, on a new figure."""
    import matplotlib.pyplot as plt

    return plt.subplots(1, count, figsize=(1.5 + 5 * count, 4.2), layout="constrained")[1]
