"""The peers for penalised regression, each solving at a decreasing grid of λ."""

import functools
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from problems.bench.harness import CORE_COUNT, Peer, list_tolerances
from problems.bench.workers import create_python_peer, create_r_peer

GLM_FAMILIES = {"squared": "gaussian", "logistic": "binomial", "poisson": "poisson"}
TOLERANCES = list_tolerances(2, 14)
GLMNET_TOLERANCES = list_tolerances(5, 16)


@dataclass(frozen=True)
class RegressionTask:
    """A regression, with X column-major or CSC, which is the order that every peer asks for."""

    X: np.ndarray | sp.csc_matrix
    y: np.ndarray
    lams: np.ndarray
    loss: str = "squared"
    l1_ratio: float = 1.0
    group_size: int = 1


def create_adelie_peer(task, thread_count):
    X = task.X
    arrays = {"y": task.y, "lams": task.lams, "groups": np.arange(0, X.shape[1], task.group_size)}
    setup = "import adelie"
    matrix = "X"
    if sp.issparse(X):
        arrays |= {"data": X.data, "indices": X.indices, "indptr": X.indptr}
        setup += f"; X = sp.csc_matrix((data, indices, indptr), {X.shape})"
        matrix = f"adelie.matrix.sparse(X, n_threads={thread_count})"
    else:
        arrays["X"] = X
        setup += "; assert X.flags.f_contiguous"
    call = (
        f"adelie.grpnet({matrix}, adelie.glm.{GLM_FAMILIES[task.loss]}(y), groups=groups, "
        f"lmda_path=lams, alpha={task.l1_ratio}, max_iters=10**6, tol=tol, irls_tol=tol, "
        f"early_exit=False, progress_bar=False, n_threads={thread_count})"
    )
    name = "adelie" if thread_count == 1 else "adelie (parallel)"
    extract = "fit.betas.toarray()"
    return create_python_peer(name, setup, call, extract, arrays, GLMNET_TOLERANCES, thread_count)


def create_glmnet_peer(task):
    # For the squared loss glmnet scales y to unit variance, which divides its ridge by std(y).
    ridge_weight = (1 - task.l1_ratio) * (task.y.std() if task.loss == "squared" else 1)
    total_weight = task.l1_ratio + ridge_weight
    call = (
        f'glmnet(X, y, "{GLM_FAMILIES[task.loss]}", alpha = {task.l1_ratio / total_weight}, '
        "lambda = lams, standardize = FALSE, maxit = 1e7, thresh = tol)"
    )
    arrays = {"X": task.X, "y": task.y, "lams": task.lams * total_weight}
    return create_r_peer("glmnet", "glmnet", call, "as.matrix(fit$beta)", arrays, GLMNET_TOLERANCES)


def create_estimator_peer(name, create_estimator, task):
    """Return a peer that refits a warm-started estimator, which has `alpha`, at each λ."""

    def solve(tolerance, lams=task.lams):
        estimator = create_estimator(task, tolerance)
        return [
            estimator.set_params(alpha=lam).fit(task.X, task.y).coef_.ravel().copy() for lam in lams
        ]

    # The first λ of a path has an empty support, which would leave the kernels uncompiled.
    compile_kernels = functools.partial(solve, 1e-3, task.lams[:20:10])
    return Peer(name, solve, TOLERANCES, prepare=compile_kernels)


def create_sklearn_estimator(task, tolerance, precompute=False):
    from sklearn.linear_model import ElasticNet

    options = {"max_iter": 100_000, "warm_start": True, "precompute": precompute}
    return ElasticNet(l1_ratio=task.l1_ratio, tol=tolerance, **options)


def create_celer_estimator(task, tolerance):
    import celer

    options = {"tol": tolerance, "max_iter": 200, "warm_start": True}
    if task.group_size > 1:
        return celer.GroupLasso(task.group_size, weights=get_group_weights(task), **options)
    return celer.ElasticNet(l1_ratio=task.l1_ratio, **options)


def create_skglm_estimator(task, tolerance):
    import skglm

    options = {"tol": tolerance, "max_iter": 200, "warm_start": True}
    if task.group_size > 1:
        return skglm.GroupLasso(task.group_size, weights=get_group_weights(task), **options)
    if task.loss == "logistic":
        return skglm.SparseLogisticRegression(**options)
    if task.l1_ratio < 1:
        return skglm.ElasticNet(l1_ratio=task.l1_ratio, **options)
    return skglm.Lasso(**options)


def create_skglm_poisson_peer(task):
    def solve(tolerance, lams=task.lams):
        from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

        solver = solvers.ProxNewton(tol=tolerance, max_iter=200, warm_start=True)
        estimator = GeneralizedLinearEstimator(datafits.Poisson(), solver=solver)
        return [
            estimator.set_params(penalty=penalties.L1(lam)).fit(task.X, task.y).coef_.copy()
            for lam in lams
        ]

    return Peer("skglm", solve, TOLERANCES, prepare=lambda: solve(1e-3, task.lams[:20:10]))


def get_group_weights(task):
    return np.full(task.X.shape[1] // task.group_size, task.group_size**0.5)


def solve_sklearn_path(task, tolerance):
    from sklearn.linear_model import enet_path

    centered = task.X - task.X.mean(axis=0), task.y - task.y.mean()
    options = {"alphas": task.lams, "tol": tolerance, "max_iter": 100_000, "copy_X": False}
    return enet_path(*centered, l1_ratio=task.l1_ratio, **options)[1].T


def create_sklearn_peers(task):
    is_dense = not sp.issparse(task.X)
    if is_dense and len(task.lams) > 1:
        return [Peer("scikit-learn", functools.partial(solve_sklearn_path, task), TOLERANCES)]
    peers = [create_estimator_peer("scikit-learn", create_sklearn_estimator, task)]
    if is_dense and task.X.shape[0] > task.X.shape[1]:
        create_estimator = functools.partial(create_sklearn_estimator, precompute=True)
        peers.append(create_estimator_peer("scikit-learn (Gram)", create_estimator, task))
    return peers


def create_regression_peers(task):
    """Return every peer that solves `task`. The likely fastest come first, to set the cut-off."""
    path_peers = [create_glmnet_peer(task)] if task.group_size == 1 else []
    path_peers += [create_adelie_peer(task, count) for count in sorted({1, CORE_COUNT})]
    if task.loss == "poisson":
        return [*path_peers, create_skglm_poisson_peer(task)]
    estimator_peers = [create_estimator_peer("skglm", create_skglm_estimator, task)]
    # The logistic solvers of celer and liblinear have no unpenalised intercept.
    if task.loss == "squared":
        estimator_peers.append(create_estimator_peer("celer", create_celer_estimator, task))
        if task.group_size == 1:
            estimator_peers += create_sklearn_peers(task)
    return path_peers + estimator_peers if len(task.lams) > 1 else estimator_peers + path_peers
