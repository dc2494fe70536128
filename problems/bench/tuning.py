"""Ten-fold cross-validation on one grid of 100 λ, with the final fit.

Each peer runs at the loosest tolerance at which its path on all the data is accurate at every λ.
"""

import dataclasses
import functools

import numpy as np

import hdcvx as hd
from problems.bench.data import draw_design, draw_response, format_shape
from problems.bench.harness import CORE_COUNT, Benchmark, Case, Peer
from problems.bench.regression import evaluate_path
from problems.bench.regression_peers import (
    GLM_FAMILIES,
    TOLERANCES,
    RegressionTask,
    create_glmnet_peer,
    solve_sklearn_path,
)
from problems.bench.workers import create_r_peer

FOLD_COUNT = 10


def create_cv_glmnet_peer(task, fold_labels):
    path_peer = create_glmnet_peer(task)
    call = (
        f'cv.glmnet(X, y, family = "{GLM_FAMILIES[task.loss]}", lambda = lams, foldid = folds, '
        "standardize = FALSE, maxit = 1e7, thresh = tol)"
    )
    arrays = {"X": task.X, "y": task.y, "lams": task.lams, "folds": fold_labels + 1}
    peer = create_r_peer("cv.glmnet", "glmnet", call, "fit$cvm", arrays, path_peer.tolerances)
    return dataclasses.replace(peer, check=path_peer.solve)


def create_lasso_cv_peer(task, folds):
    from sklearn.linear_model import LassoCV

    def solve(tolerance):
        options = {"alphas": task.lams, "max_iter": 100_000, "n_jobs": CORE_COUNT}
        return LassoCV(cv=folds, tol=tolerance, **options).fit(task.X, task.y)

    check = functools.partial(solve_sklearn_path, task)
    return Peer("LassoCV", solve, TOLERANCES, CORE_COUNT, check=check)


def build_case(rng, shape, loss):
    X = draw_design(rng, *shape)
    y = draw_response(rng, X, loss=loss)
    labels = np.arange(len(y)) % FOLD_COUNT
    folds = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(FOLD_COUNT)]
    problem = hd.lasso(X, y, loss=loss)
    path = problem.path()
    task = RegressionTask(np.asfortranarray(X), y, np.array(path.lams), loss)
    peers = [create_cv_glmnet_peer(task, labels)]
    if loss == "squared":
        peers.append(create_lasso_cv_peer(task, folds))
    return Case(
        format_shape(X),
        lambda: hd.lasso(X, y, loss=loss).cross_validate(folds).best,
        peers,
        lambda coefs: evaluate_path(problem, task.lams, coefs),
        path.objectives,
    )


BENCHMARKS = [
    Benchmark(
        "Lasso, 10-fold CV, 6,000 × 160", lambda rng: build_case(rng, (6_000, 160), "squared"), 5
    ),
    Benchmark(
        "Logistic lasso, 10-fold CV, 240 × 2,500",
        lambda rng: build_case(rng, (240, 2_500), "logistic"),
        5,
    ),
]
