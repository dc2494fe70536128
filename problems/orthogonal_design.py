"""When XᵀX = nI, the best subset is hard thresholding and the lasso is soft thresholding.

Both apply the same threshold t to the least-squares coefficients: the lasso at λ = t, and the best
subset, or BIC estimator, at λ = t²/2 (Rigollet, 2020, lecture 8).
"""

import numpy as np

import hdcvx as hd
from problems._figures import save_figure
from problems._simulation import check_claim, create_panels

N = 100
P = 40


def main():
    rng = np.random.default_rng(0)
    X = np.sqrt(N) * np.linalg.qr(rng.normal(size=(N, P)))[0]
    beta = np.concatenate([np.linspace(-2, 2, 20), np.zeros(P - 20)])
    y = X @ beta + rng.normal(size=N)
    unpenalized = X.T @ y / N
    t = hd.theory.threshold(P) / np.sqrt(N)
    lasso = hd.lasso(X, y, t, intercept=False).solve().coef
    subset = hd.best_subset(X, y, hd.theory.best_subset_lam(N, P), intercept=False).solve().coef

    line = np.linspace(-2.3, 2.3, 1000)
    left, right = create_panels(2)
    for ax, coef, rule, names in (
        (left, subset, hd.hard_threshold, ("best subset", "hard thresholding")),
        (right, lasso, hd.soft_threshold, ("lasso", "soft thresholding")),
    ):
        ax.plot(line, rule(line, t), color="0.6", label=names[1])
        ax.plot(unpenalized, coef, "o", markersize=4, label=names[0])
        ax.set(xlabel="least-squares coefficient", ylabel="estimate", ylim=(-2.4, 2.4))
        ax.set_title(f"Threshold t = {t:.2f}")
        ax.legend()
    save_figure(left, "orthogonal_design")

    check_claim(
        np.allclose(subset, hd.hard_threshold(unpenalized, t)), "best subset = hard thresholding"
    )
    check_claim(np.allclose(lasso, hd.soft_threshold(unpenalized, t)), "lasso = soft thresholding")
    check_claim(
        subset.any() and not subset[20:].any(), "signals are kept and every null is dropped"
    )
