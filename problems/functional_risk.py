"""Functional regression's excess risk falls as the number of curves T grows.

Three of twenty covariates matter. λ grows as √T, like an inactive covariate's gradient.
"""

import numpy as np

import hdcvx as hd
from problems._curves import simulate_curves
from problems._figures import save_figure
from problems._simulation import check_claim, create_panels, fit_exponent

GRID = 30
P = 20
NOISE = 0.5
REPEATS = 10
COUNTS = np.array([50, 100, 200, 400, 800, 1600])


def main():
    rng = np.random.default_rng(0)
    _, new_X, new_Z, new_mean = simulate_curves(rng, 2000, GRID, P)
    excess, exact = np.empty((2, len(COUNTS), REPEATS))
    for row, count in enumerate(COUNTS):
        for repeat in range(REPEATS):
            Y, X, Z, _ = simulate_curves(rng, count, GRID, P, NOISE)
            lam = 3.5 * NOISE * GRID * np.sqrt(count)
            fit = hd.functional_regression(Y, X, Z, lam, operator_ridge=1e-5).solve()
            excess[row, repeat] = np.mean((fit.predict(new_X, new_Z) - new_mean) ** 2)
            exact[row, repeat] = fit.selected == [0, 1, 2]
    risk = excess.mean(axis=1)
    slope = fit_exponent(COUNTS, risk)

    ax = create_panels()
    ax.loglog(COUNTS, excess, ".", color="0.7")
    ax.loglog(COUNTS, risk, "o-", label=f"mean of {REPEATS} runs: slope {slope:.2f}")
    ax.set_xticks(COUNTS, COUNTS)
    ax.set_xticks([], minor=True)
    ax.set(xlabel="curves, T", ylabel="excess risk on new curves", title="Functional regression")
    ax.legend()
    save_figure(ax, "functional_risk")

    check_claim(np.all(np.diff(risk) < 0), "the excess risk falls at every doubling of T")
    check_claim(-1.2 < slope < -0.7, "it falls nearly as 1/T")
    check_claim(
        exact[-1].mean() >= 0.9, "the largest samples select exactly the three true covariates"
    )
