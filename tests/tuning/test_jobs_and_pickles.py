import io
import os
import pickle
import threading

import cvxpy as cp
import joblib
import numpy as np
import pytest
import threadpoolctl

import hdcvx as hd
from hdcvx._utils.threads import Cancelled, raise_if_cancelled
from hdcvx.tuning.jobs import run_jobs

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 6))
Y = X[:, 0] - X[:, 1] + RNG.normal(size=40)
STEPS = np.repeat([0.0, 4.0], 20) + X[:, 2]


def constrained():
    problem = hd.lasso(X, Y, 0.1)
    return problem.subject_to(cp.sum(problem.variable) == 0)


def with_own_variables():
    problem, top, price = constrained(), cp.Variable(), cp.Parameter(nonneg=True, value=0.2)
    return problem.subject_to(cp.abs(problem.variable) <= top).plus(price * top)


PROBLEMS = {
    "lasso": lambda: hd.lasso(X, Y, 0.1),
    "logistic": lambda: hd.elastic_net(X, Y > 0, 0.05, loss="logistic"),
    "groups": lambda: hd.group_lasso(X, Y, 0.1, list("aabbcc")),
    "constrained": constrained,
    "own variables": with_own_variables,
    "Dantzig": lambda: hd.dantzig_selector(X, Y, 0.1),
    "graph": lambda: hd.graphical_lasso(X, 0.1),
    "nodes": lambda: hd.neighborhood_selection(X, 0.1),
    "Ising": lambda: hd.ising(X > 0, 0.05),
    "fused": lambda: hd.fused_lasso(STEPS, 3.0),
    "trend": lambda: hd.trend_filter(STEPS, 3.0),
    "Potts": lambda: hd.potts(STEPS, 5.0),
    "best subset": lambda: hd.best_subset(X, Y, 0.05),
    "segments": lambda: hd.regression_change_points(X[:, :2], STEPS, 0.5, 20.0, min_size=5),
    "completion": lambda: hd.matrix_completion(np.where(X > 1, np.nan, X), 2.0),
    "functional": lambda: hd.functional_regression(X, X[::-1], np.c_[Y, STEPS], 1.0),
}


def round_trip(value):
    return pickle.loads(pickle.dumps(value))


def tuned(problem, n_jobs=None):
    return problem.cross_validate(3, problem.lam * np.array([2, 1, 0.5]), n_jobs)


@pytest.mark.parametrize("name", PROBLEMS)
def test_problems_pickle_before_and_after_a_solve(name):
    problem = PROBLEMS[name]()
    before = round_trip(problem)
    fit = problem.solve()
    for copy in (before, round_trip(problem), round_trip(fit).problem):
        np.testing.assert_allclose(copy.solve().coef, fit.coef, atol=1e-9)
    result = tuned(problem)
    np.testing.assert_allclose(round_trip(result).best_1se.coef, result.best_1se.coef, atol=1e-9)


def test_an_unpickled_problem_takes_more_constraints():
    problem = round_trip(with_own_variables())
    coef = problem.subject_to(problem[0] <= 0.1).solve().coef
    assert coef[0] == pytest.approx(0.1, abs=1e-6) and abs(coef.sum()) < 1e-6


@pytest.mark.parametrize("name", PROBLEMS)
def test_threads_give_the_serial_result(name):
    problem = PROBLEMS[name]()
    np.testing.assert_array_equal(tuned(problem, 3).fold_scores, tuned(problem, 1).fold_scores)


def blas_threads():
    pools = threadpoolctl.threadpool_info()
    return {pool["num_threads"] for pool in pools if pool["user_api"] == "blas"}


def test_blas_has_one_thread_in_jobs_and_is_restored():
    import scipy.linalg  # noqa: F401

    with threadpoolctl.threadpool_limits(2, "blas"):
        before = blas_threads()
        assert run_jobs(blas_threads, [()] * 4, 2, 1, "") == [{1}] * 4
        assert blas_threads() == before


def test_the_number_of_threads_comes_from_the_call_then_the_config_then_the_default():
    def threaded(n_jobs, default):
        return threading.get_ident() not in run_jobs(
            threading.get_ident, [()] * 4, n_jobs, default, ""
        )

    assert threaded(None, 2) and threaded(2, 1)
    assert not threaded(None, 1) and not threaded(1, 2)
    with joblib.parallel_config(n_jobs=2):
        assert threaded(None, 1) and not threaded(1, 2)
    with joblib.parallel_config(n_jobs=1):
        assert not threaded(None, 2)


def test_an_error_cancels_the_other_jobs():
    started, failed, outcome = threading.Event(), threading.Event(), []
    finished = threading.Event()

    def job(fails):
        if fails:
            started.wait(30)
            raise ValueError("first job")
        started.set()
        failed.wait(30)
        try:
            raise_if_cancelled()
        except Cancelled:
            outcome.append("abandoned")
        finished.set()

    with pytest.raises(ValueError, match="first job"):
        run_jobs(job, [(True,), (False,)], 2, 1, "")
    failed.set()
    assert finished.wait(30) and outcome == ["abandoned"]


def check_against_serial(names, **config):
    problems = [PROBLEMS[name]() for name in names]
    serial = [tuned(problem, 1) for problem in problems]
    stability = constrained().stability_selection(n_resamples=6)
    with joblib.parallel_config(**config):
        assert os.getpid() not in run_jobs(os.getpid, [()] * 4, None, 1, "")
        for problem, expected in zip(problems, serial, strict=True):
            np.testing.assert_allclose(tuned(problem).fold_scores, expected.fold_scores, 1e-12)
        shares = constrained().stability_selection(n_resamples=6).probabilities
    np.testing.assert_array_equal(shares, stability.probabilities)


def test_processes_give_the_serial_result():
    check_against_serial(["lasso", "own variables"], backend="loky", n_jobs=2)


def test_a_dask_cluster_gives_the_serial_result():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # The scheduler serves its health routes even without a dashboard; any free local port will do.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, scheduler_kwargs=scheduler, **local
        ) as cluster,
        distributed.Client(cluster),
    ):
        check_against_serial(PROBLEMS, backend="dask")


@pytest.mark.parametrize("terminal", [True, False])
def test_long_work_shows_a_bar_on_terminals_only(terminal, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr("hdcvx._utils.display.PROGRESS_DELAY_SECONDS", 0.0)
    tuned(PROBLEMS["lasso"]())
    assert ("folds" in stream.getvalue()) == terminal
