"""The BLAS limit, CPU quotas, and solves that outlive the main thread."""

import subprocess
import sys
import threading

import pytest
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the thread counts are set)
from threadpoolctl import threadpool_info, threadpool_limits

from hdcvx._utils import threads as parallel

AFTER_MAIN_THREAD = """
import threading
import numpy as np
import hdcvx as hd
from hdcvx._utils import threads as parallel

def solve():
    threading.main_thread().join()
    X = np.random.default_rng(0).normal(size=(30, 4))
    result = hd.lasso(X, X[:, 0]).cross_validate(3, [0.1, 1.0], n_jobs=2)
    print(result.best.lam, parallel.wait_for(lambda: 7), parallel.map_threads(abs, [-1, -2], 2))

threading.Thread(target=solve).start()
"""


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_blas_limit_lasts_until_its_last_holder_exits():
    entered = threading.Event()
    released = threading.Event()

    def hold_limit():
        with parallel.limit_blas_threads():
            entered.set()
            released.wait(60)

    with threadpool_limits(2, user_api="blas"):
        expected = get_blas_thread_counts()  # A library built without threads stays at 1.
        assert 2 in expected
        first = threading.Thread(target=hold_limit)
        first.start()
        assert entered.wait(60)
        with parallel.limit_blas_threads():
            released.set()
            first.join()
            assert get_blas_thread_counts() == {1}
        assert get_blas_thread_counts() == expected


@pytest.mark.parametrize("quota", [1, 3])
def test_thread_count_follows_the_cpu_quota(quota, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda: quota)
    assert parallel.get_thread_count() == quota


def test_an_index_error_in_a_task_reaches_the_caller():
    with pytest.raises(IndexError):
        parallel.map_threads([0].__getitem__, [0, 1, 0], 2)


@pytest.mark.parametrize("preamble", ["", "import joblib"])
def test_a_solve_works_after_the_main_thread_returns(preamble):
    command = [sys.executable, "-c", preamble + AFTER_MAIN_THREAD]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.stdout.strip() == "0.1 7 [1, 2]", process.stderr
