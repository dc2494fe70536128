"""Intervals for named coefficients: what goes with the progress of diabetes?

Nine measurements and their 36 interactions, for 442 patients. Total cholesterol (s1) is left out,
as the other blood measurements all but determine it. Data: Efron, Hastie, Johnstone and
Tibshirani (2004), as shipped with scikit-learn.
"""

from itertools import combinations

from sklearn.datasets import load_diabetes

import hdcvx as hd
from problems._figures import save_figure


def main():
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    X = ((X - X.mean()) / X.std()).drop(columns="s1")
    X = X.assign(**{f"{a} × {b}": X[a] * X[b] for a, b in combinations(X, 2)})
    result = hd.debiased_lasso(X, y)
    print(result.summary(top=8))
    save_figure(result.plot(top=15), "diabetes_intervals")
