"""Importing the package and solving a small problem, in a new process."""

import os
import subprocess
import sys
import tempfile

from problems.bench.harness import Benchmark, Case

SETUP = (
    "import numpy as np, hdcvx as hd; "
    "X = np.random.default_rng(0).normal(size=(50, 20)); y = X[:, 0]"
)
LASSO = "hd.lasso(X, y, 0.1)"


def run_program(problem_code, **environment):
    # -P keeps the working directory off the path, so that PYTHONPATH can select a release.
    command = [sys.executable, "-P", "-c", f"{SETUP}; {problem_code}.solve()"]
    subprocess.run(command, check=True, env=os.environ | environment)


def create_first_solve_benchmark(name, problem_code, goal_seconds):
    def solve():
        with tempfile.TemporaryDirectory() as cache_directory:
            run_program(problem_code, NUMBA_CACHE_DIR=cache_directory)

    case = Case("empty cache", solve, warm_up=False)
    return Benchmark(
        f"First solve ever, {name}", lambda _: case, goal_seconds=goal_seconds, max_seeds=1
    )


BENCHMARKS = [
    Benchmark(
        "Import and a small lasso",
        lambda _: Case("warm cache", lambda: run_program(LASSO)),
        goal_seconds=1.5,
        max_seeds=1,
    ),
    create_first_solve_benchmark("lasso", LASSO, 4),
    create_first_solve_benchmark("logistic lasso", "hd.lasso(X, y > 0, 0.1, loss='logistic')", 8),
    create_first_solve_benchmark("graphical lasso", "hd.graphical_lasso(X, 0.1)", 8),
    create_first_solve_benchmark("fused lasso on an image", "hd.fused_lasso(X, 0.5)", 8),
]
