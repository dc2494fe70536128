"""Five scikit-learn fits to one lasso, and the result of `verify` for each.

Data: diabetes progression (Efron et al., 2004), as scikit-learn ships it.
"""

import warnings

from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso

import hdcvx as hd
from problems._figures import save_figure


def main():
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    lam = 2.0
    stds = X.std(ddof=0)

    def fit_lasso(alpha=lam, design=X, **settings):
        with warnings.catch_warnings(action="ignore"):
            return Lasso(alpha, **{"tol": 1e-10, "max_iter": 10**5} | settings).fit(design, y)

    candidates = {
        "converged": fit_lasso(),
        "λ / n": fit_lasso(lam / len(y)),
        "no intercept": fit_lasso(fit_intercept=False),
        "scaled columns": fit_lasso(design=X / stds).coef_ / stds,
        "five sweeps": fit_lasso(max_iter=5),
    }
    report = hd.verify(hd.lasso(X, y, lam), candidates)
    print(report)
    save_figure(report.plot(), "checking_solvers")
