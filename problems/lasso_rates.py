"""The lasso's slow and fast rates, and the condition on the design that separates them.

With λ = Cσ√(log(p)/n) the prediction error is at most 3λ‖β‖₁ on any design, which falls as n^−½.
If the compatibility constant φ² is positive it is at most 16λ²s/φ², which falls as 1/n (Theorem 3
of Yu, 2021, whose proof needs only φ² ≥ κ). Gaussian designs have that property (Theorem 4).
"""

import numpy as np

import hdcvx as hd
from problems._figures import save_figure
from problems._simulation import check_claim, create_panels, fit_exponent, normalize_columns

P = 200
S = 3
REPEATS = 20
SIZES = np.array([100, 200, 400, 800])


def simulate_errors(rng, X, beta, lam):
    """The prediction error and the ℓ1 error, for each of several draws of the noise."""
    responses = X @ beta + rng.normal(size=(REPEATS, len(X)))
    coef_errors = (
        np.array([hd.lasso(X, y, lam, intercept=False).solve().coef for y in responses]) - beta
    )
    return ((coef_errors @ X.T) ** 2).mean(axis=1), np.abs(coef_errors).sum(axis=1)


def check_gaussian_design_bound(rng, X):
    """Theorem 4 for Σ = I, on sparse vectors and on those that X shrinks most."""
    thetas = rng.normal(size=(2000, P)) * (rng.random((2000, P)) < rng.random((2000, 1)) ** 4)
    thetas = np.vstack([thetas, np.eye(P), np.linalg.eigh(X.T @ X)[1].T])
    lower_bound = np.linalg.norm(thetas, axis=1) / 4
    lower_bound -= 9 * np.sqrt(np.log(P) / len(X)) * np.abs(thetas).sum(axis=1)
    return lower_bound.max() > 0 and np.all(
        np.sqrt(((thetas @ X.T) ** 2).mean(axis=1)) >= lower_bound
    )


def main():
    rng = np.random.default_rng(0)
    rows = []
    within = []
    for n in SIZES:
        X = normalize_columns(rng.normal(size=(n, P)))
        lam = hd.theory.lasso_lam(n, P)
        phi = hd.theory.compatibility(X, range(S)).lower
        fast, l1_error = simulate_errors(rng, X, 2.0 * (np.arange(P) < S), lam)
        # The worst vectors of ℓ1 norm 6 spread it over coefficients just as large as λ.
        support_size = round(6 / lam)
        slow, _ = simulate_errors(rng, X, 6 / support_size * (np.arange(P) < support_size), lam)
        fast_bound = 16 * lam**2 * S / phi
        slow_bound = 3 * lam * 6
        within += [
            *((fast <= fast_bound) & (l1_error <= 16 * lam * S / phi) & (slow <= slow_bound))
        ]
        rows.append((fast.mean(), fast_bound, slow.mean(), slow_bound, phi))
    fast, fast_bound, slow, slow_bound, phi = np.array(rows).T

    left, right = create_panels(2)
    for risk, bound, name in (
        (fast, fast_bound, "sparse β"),
        (slow, slow_bound, "β in an ℓ1 ball"),
    ):
        label = f"{name}: slope {fit_exponent(SIZES, risk):.2f}"
        (line,) = left.loglog(SIZES, risk, "o-", label=label)
        left.loglog(SIZES, bound, "--", color=line.get_color(), label="its bound")
    left.set(ylabel="mean squared prediction error", title=f"The lasso with p = {P}")
    left.legend()
    right.semilogx(SIZES, phi, "o-")
    right.set(ylabel="compatibility constant φ²", ylim=(0, 1), title=f"Gaussian designs, s = {S}")
    for ax in (left, right):
        ax.set_xticks(SIZES, SIZES)
        ax.set_xticks([], minor=True)
        ax.set_xlabel("rows, n")
    save_figure(left, "lasso_rates")

    check_claim(np.mean(within) >= 0.95, f"the bounds hold in {np.mean(within):.0%} of the draws")
    check_claim(abs(fit_exponent(SIZES, fast) + 1) < 0.15, "the error for a sparse β falls as 1/n")
    check_claim(
        abs(fit_exponent(SIZES, slow) + 0.5) < 0.15, "the error over an ℓ1 ball falls as n^−½"
    )
    check_claim(phi.min() > 0.05, "the compatibility constant is positive even where n < p")
    # The inequality says nothing until n exceeds 36² log(p).
    check_claim(
        check_gaussian_design_bound(rng, rng.normal(size=(12_000, P))), "Theorem 4's inequality"
    )
