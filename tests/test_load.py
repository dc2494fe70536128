"""Threads, processes, signals and memory limits. Timeouts only turn a hang into a failure."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd
from hdcvx._utils import threads as parallel
from hdcvx.core import dispatch
from hdcvx.core.solver_selection import list_solver_names
from hdcvx.examples import EXAMPLES, Sample, with_moderate_lam
from hdcvx.symbolic import isolation

PACKAGE = Path(hd.__file__).parent
PRELUDE = """
import os, resource, signal, threading, warnings
import numpy as np, scipy.sparse as sp
import hdcvx as hd
rng = np.random.default_rng(0)
"""
ONE_KERNEL = "print(hd.fused_lasso([0, 0, 4, 4], 1.0).solve().coef.tolist())"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, signals and limits")
ignore_convergence_warnings = pytest.mark.filterwarnings("ignore::hdcvx.ConvergenceWarning")


def start_process(script, cwd=PACKAGE.parent, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=cwd, env=os.environ | variables, text=True, **pipes)


def read_stdout(child):
    try:
        stdout, stderr = child.communicate(timeout=300)
    finally:
        child.kill()
    assert child.returncode == 0, stderr
    return stdout


def test_eight_threads_on_shared_and_separate_problems_give_the_serial_results():
    def make_problem(name):
        return with_moderate_lam(EXAMPLES[name](Sample.draw(0, 20, 5)))

    def solve_task(task):
        name, solver, is_shared = task
        return (shared[name] if is_shared else make_problem(name)).solve(solver).objective

    shared = {name: make_problem(name) for name in EXAMPLES}
    expected = {name: make_problem(name).solve().objective for name in EXAMPLES}
    tasks = [
        (name, solver, copy < 3)
        for name in EXAMPLES
        for solver in list_solver_names(make_problem(name))
        for copy in range(4)
    ]
    with ThreadPoolExecutor(8) as pool:
        objectives = list(pool.map(solve_task, tasks))
    np.testing.assert_allclose(objectives, [expected[task[0]] for task in tasks], rtol=3e-6)


def test_processes_share_a_cold_cache(tmp_path):
    children = [start_process(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    outputs = [
        *map(read_stdout, children),
        read_stdout(start_process(ONE_KERNEL, NUMBA_CACHE_DIR=str(tmp_path))),
    ]
    assert set(outputs) == {"[0.5, 0.5, 3.5, 3.5]\n"} and list(tmp_path.rglob("*.nbi"))


@on_linux
def test_a_read_only_install_and_home():
    # Root may write anywhere, so it drops privileges once the interpreter's own files are loaded.
    drop_privileges = """
        import numba, scipy.linalg, sys
        numba.njit(lambda x: np.zeros(3).sum() + x)(1.0)
        hd.fused_lasso([0, 0, 4, 4], 0.0).solve()
        for name in [name for name in sys.modules if name.startswith("hdcvx")]:
            del sys.modules[name]
        os.chdir(os.environ["HOME"])
        if os.getuid() == 0:
            os.setuid(65534)
        import hdcvx as hd
        assert hd.__file__.startswith(os.environ["HOME"]) and not os.access(".", os.W_OK)
    """
    with tempfile.TemporaryDirectory() as home:
        shutil.copytree(PACKAGE, Path(home, "hdcvx"), ignore=shutil.ignore_patterns("__pycache__"))
        directories = [Path(home), *(path for path in Path(home).rglob("*") if path.is_dir())]
        for directory in directories:
            directory.chmod(0o555)
        script = textwrap.dedent(drop_privileges) + ONE_KERNEL
        child = start_process(script, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="")
        assert read_stdout(child) == "[0.5, 0.5, 3.5, 3.5]\n"
        assert not list(Path(home).rglob("*.nbi"))


@on_linux
def test_a_fork_after_threaded_solves_and_ctrl_c_after_threaded_solvers():
    script = """
        import cvxpy as cp, time
        from concurrent.futures import ThreadPoolExecutor
        X = rng.normal(size=(300, 300))
        tasks = [
            (hd.lasso(X, X[:, :9].sum(axis=1), 0.05), "clarabel"),
            (hd.neighborhood_selection(X, 0.2), "native"),
            (hd.fused_lasso(X, 0.5), "native"),
        ]
        before = [problem.solve(solver).objective for problem, solver in tasks]
        if os.fork() == 0:
            signal.alarm(200)
            after = [problem.solve(solver).objective for problem, solver in tasks]
            os._exit(0 if np.allclose(before, after) else 1)
        assert os.wait()[1] == 0

        signal.signal(signal.SIGINT, signal.default_int_handler)
        small = hd.lasso(X[:60, :40], X[:60, 50], 0.05)
        for solver in {"SCS", "OSQP"} & set(cp.installed_solvers()):
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(small.solve, [solver] * 40))
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(5)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert read_stdout(start_process(script)) == "interrupted\n"


@on_linux
def test_oversized_problems_raise_without_crashing_the_process():
    script = """
        def print_error(call):
            try:
                call()
            except (hd.SolverError, MemoryError, ValueError) as error:
                print(str(error).replace("\\n", " "))

        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        print_error(lambda: hd.graphical_lasso(cov=np.eye(200), lam=0.1).solve("clarabel"))
        wide = hd.lasso(sp.eye_array(10, 2_000_000), np.arange(10.0))
        print_error(lambda: wide.path(np.geomspace(1, 0.1, 1000)))
        print_error(lambda: hd.graphical_lasso(np.ones((2, 100_000)), 0.1))
        print_error(lambda: hd.lasso(rng.random((1000, 9000)), np.arange(1000), 0.1).solve("scs"))
        ratings = sp.eye_array(100_000, format="csr")
        print_error(lambda: hd.matrix_completion(ratings, 0.5).solve("scs"))
        # A small model, whose factor fills in.
        indices = rng.integers(25_000, size=(2, 400_000))
        X = sp.coo_array((rng.normal(size=400_000), tuple(indices)))
        print_error(lambda: hd.lasso(X, rng.normal(size=25_000), 1e-4).solve("clarabel"))
    """
    lines = read_stdout(start_process(script, OPENBLAS_NUM_THREADS="1")).splitlines()
    reasons = ["cone of side 400", "fewer lams", "15,000", "past the limit", "past the", "memory"]
    assert all(reason in line for reason, line in zip(reasons, lines, strict=True)), lines


@pytest.fixture
def every_solve_in_a_child(monkeypatch):
    monkeypatch.setattr(isolation, "SAFE_ENTRIES", 0)


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
def test_a_solve_in_a_child_gives_the_same_result(every_solve_in_a_child, solver):
    problem = with_moderate_lam(EXAMPLES["lasso"](Sample.draw()))
    np.testing.assert_allclose(problem.solve(solver).coef, problem.solve().coef, atol=1e-6)


@ignore_convergence_warnings
def test_a_child_past_its_deadline_is_killed(every_solve_in_a_child, monkeypatch):
    monkeypatch.setattr(isolation, "GRACE_SECONDS", 0.0)
    problem = with_moderate_lam(EXAMPLES["lasso"](Sample.draw()))
    fit = problem.plus(0.01 * cp.norm_inf(problem.variable)).solve("clarabel", time_limit=0)
    assert fit.status == "inaccurate" and not fit.coef.any()


@ignore_convergence_warnings
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_zero_time_limit_leaves_a_valid_gap_and_a_usable_problem(name):
    problem = with_moderate_lam(EXAMPLES[name](Sample.draw(2, 30, 8)), 0.05)
    timed_out_fits = [problem.solve(solver, time_limit=0) for solver in list_solver_names(problem)]
    best = problem.solve()
    assert best.status == "optimal"
    if name != "regression change points":  # There the limit also cuts the choice of γ.
        for fit in timed_out_fits:
            assert not fit.objective - fit.gap > best.objective + 1e-9 * abs(best.objective)


@ignore_convergence_warnings
@pytest.mark.parametrize("name", ["lasso", "graphical lasso", "Ising", "trend filter", "Potts"])
def test_a_path_past_its_time_limit_has_infinite_gaps_for_remaining_lams(name, monkeypatch):
    monkeypatch.setattr(dispatch, "PATH_GRACE_SECONDS", 0.0)
    monkeypatch.setattr(dispatch, "CHECK_BATCH_ENTRIES", 1)
    problem = EXAMPLES[name](Sample.draw())
    path = problem.path(problem.lam_max * np.array([0.5, 0.2, 0.1]), time_limit=0)
    assert path.status == "inaccurate" and np.isinf(path.gaps[1:]).all()
    for fit in path:
        assert fit.objective == pytest.approx(problem.with_lam(fit.lam).objective(fit.coef))


@ignore_convergence_warnings
def test_the_bound_on_a_large_matrix_holds_after_a_timeout():
    rng = np.random.default_rng(0)
    Y = np.where(rng.random((300, 200)) < 0.2, rng.normal(size=(300, 200)) + 1, np.nan)
    problem = hd.matrix_completion(Y, 15.0, intercept=False)
    fit = problem.solve(time_limit=0)
    assert fit.status == "inaccurate" and fit.objective - fit.gap <= problem.solve().objective


@on_linux
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_problem_is_usable_after_an_interrupt_at_any_point(name):
    def make_problem():
        return EXAMPLES[name](Sample.draw(0, 20, 5)).with_lam(expected.lam)

    def make_interrupter(call):
        def count_call(frame, event, _):
            nonlocal call
            call -= event == "call" and frame.f_code.co_filename.startswith(str(PACKAGE))
            if call == 0:
                raise KeyboardInterrupt

        return count_call

    expected = with_moderate_lam(EXAMPLES[name](Sample.draw(0, 20, 5))).solve()
    for call in (3, 10, 20, 35, 60, 100):
        problem = make_problem()
        try:
            sys.setprofile(make_interrupter(call))
            problem.solve()
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert problem.solve().objective == pytest.approx(expected.objective, rel=3e-6)


@on_linux
@pytest.mark.parametrize(
    "launch",
    [parallel.wait_for, lambda run_task: parallel.map_threads(lambda _: run_task(), range(2))],
)
def test_ctrl_c_reaches_work_on_other_threads(launch, monkeypatch):
    def run_task():
        if first.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        try:
            while not parallel.is_past(np.inf) and not finished.wait(0.001):
                pass
        except parallel.Cancelled:
            cancelled.set()

    monkeypatch.setattr(parallel, "get_thread_count", lambda: 2)
    first = threading.Lock()
    cancelled = threading.Event()
    finished = threading.Event()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch(run_task)
        assert cancelled.wait(60)
    finally:
        finished.set()
        signal.signal(signal.SIGINT, handler)


def test_a_maximum_flow_in_many_short_calls_gives_the_same_image(monkeypatch):
    rng = np.random.default_rng(0)
    image = np.kron(rng.normal(size=(2, 2)), np.ones((48, 48))) + rng.normal(size=(96, 96))
    whole = hd.fused_lasso(image, 8.0).solve("native")
    monkeypatch.setattr("hdcvx.linalg.graph_prox.VISITS_PER_CALL", 1)
    np.testing.assert_allclose(
        hd.fused_lasso(image, 8.0).solve("native", time_limit=60).coef, whole.coef, atol=1e-9
    )
