"""Change points in a sparse regression: the localisation error before and after refinement.

Ten of 100 coefficients flip their sign twice in 240 rows. The more the lassos shrink, the less
precisely the partition locates the changes, and the more the group lasso recovers.
"""

import numpy as np

import hdcvx as hd
from problems._figures import save_figure


def simulate_changes(rng, n, p, changes, active=5):
    """X, y and the evenly spaced change points, with unit noise."""
    truth = np.arange(1, changes + 1) * n // (changes + 1)
    X = rng.normal(size=(n, p))
    signs = (-1.0) ** np.searchsorted(truth, np.arange(n), "right")
    return X, signs * X[:, :active].sum(axis=1) + rng.normal(size=n), truth


def simulate_errors(rng, lam):
    """The Hausdorff distance to the truth, before and after refinement."""
    X, y, truth = simulate_changes(rng, 240, 100, 2, active=10)
    fit = hd.regression_change_points(X, y, lam, gamma=250, min_size=20).solve()
    return hd.metrics.hausdorff(fit, truth), hd.metrics.hausdorff(fit.refine(zeta=3), truth)


def main():
    import matplotlib.pyplot as plt

    X, y, truth = simulate_changes(np.random.default_rng(0), 240, 100, 2)
    fit = hd.regression_change_points(X, y).solve()
    print(f"{fit}\ntruth {truth}, found {fit.change_points}, refined {fit.refine().change_points}")
    save_figure(fit.plot(), "regression_changes")

    lams = [3, 6, 9, 12]
    repeats = 20
    runs = np.array(
        [[simulate_errors(np.random.default_rng(k), lam) for k in range(repeats)] for lam in lams]
    )
    means = runs.mean(axis=1)
    standard_errors = runs.std(axis=1, ddof=1) / np.sqrt(repeats)
    for lam, (before, after) in zip(lams, means, strict=True):
        print(f"λ = {lam:2}: mean error {before:.2f} rows before refinement, {after:.2f} after")
    assert means[-1, 1] < means[-1, 0] and means[:, 1].max() < 2

    _, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    for k, label in enumerate(["partition", "refined"]):
        ax.errorbar(lams, means[:, k], standard_errors[:, k], marker="o", capsize=3, label=label)
    ax.set(xlabel="λ", ylabel="Hausdorff distance (rows)", xticks=lams, ylim=(0, None))
    ax.set_title(f"Localisation error: mean and standard error of {repeats} runs")
    ax.legend()
    save_figure(ax, "localisation_error")
