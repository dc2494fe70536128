"""The prediction risk of least squares is σ²·rank(X)/n, whatever the design.

It grows with the number of columns until it reaches σ², the risk of returning y itself.
"""

import numpy as np

import hdcvx as hd
from problems._figures import save_figure
from problems._simulation import check_claim, create_panels

N = 60
SIGMA = 2.0
REPEATS = 200


def main():
    rng = np.random.default_rng(0)
    widths = np.array([2, 5, 10, 20, 30, 45, 60, 75, 90])
    losses = np.empty((len(widths), REPEATS))
    for row, p in enumerate(widths):
        X = np.cumsum(rng.normal(size=(N, p)), axis=1)
        mean = X @ rng.normal(size=p)
        for repeat in range(REPEATS):
            fit = hd.least_squares(X, mean + SIGMA * rng.normal(size=N), intercept=False).solve()
            losses[row, repeat] = np.mean((fit.predict() - mean) ** 2)
    risk = losses.mean(axis=1)
    error = losses.std(axis=1) / np.sqrt(REPEATS)
    theory = SIGMA**2 * np.minimum(widths, N) / N

    ax = create_panels()
    ax.plot(widths, theory, color="0.4", label="σ² min(p, n)/n")
    ax.errorbar(widths, risk, 2 * error, fmt="o", label="simulated, ± 2 standard errors")
    ax.set(xlabel="columns, p", ylabel="mean squared prediction error")
    ax.set_title(f"Least squares with n = {N} and σ = {SIGMA:g}")
    ax.legend()
    save_figure(ax, "least_squares_risk")
    check_claim(
        np.all(np.abs(risk - theory) < 3.5 * error), "each risk is within 3.5 standard errors"
    )
