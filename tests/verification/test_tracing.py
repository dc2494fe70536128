"""`trace_convergence` on iterates, generators and named solvers."""

import itertools
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import Lasso

import hdcvx as hd
from hdcvx.verification import tracing

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 15))
Y = X[:, 0] - X[:, 1] + RNG.normal(size=40)
PROBLEM = hd.lasso(X, Y, 0.1, intercept=False)


def compute_objective(coef):
    return np.mean((Y - X @ coef) ** 2) / 2 + 0.1 * np.abs(coef).sum()


def iter_ista(problem=PROBLEM):
    """An endless generator that updates one array in place."""
    step = 40 / np.linalg.norm(X, 2) ** 2
    coef = np.zeros(15)
    while True:
        coef[:] = hd.soft_threshold(coef + step * X.T @ (Y - X @ coef) / 40, step * problem.lam)
        yield coef


def test_suboptimality_matches_scikit_learn_and_the_gap_bounds_it():
    optimum = compute_objective(Lasso(0.1, fit_intercept=False, tol=1e-14).fit(X, Y).coef_)
    curve = hd.trace_convergence(PROBLEM, {"ista": iter_ista})["ista"]
    objectives = np.array(
        [compute_objective(coef) for coef in itertools.islice(iter_ista(), len(curve.gap))]
    )
    np.testing.assert_allclose(curve.suboptimality, objectives / optimum - 1, atol=1e-10)
    assert (curve.gap * objectives >= objectives - optimum - 1e-14).all()
    assert curve.gap[-1] <= 1e-8 < curve.gap[-2]


def test_time_counts_the_generator_and_not_the_checks(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    measure_errors = tracing._measure_errors

    def measure_slowly(*arguments):
        clock.seconds += 100
        return measure_errors(*arguments)

    def iter_timed():
        for coef in iter_ista():
            clock.seconds += 1
            yield coef

    monkeypatch.setattr(tracing, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))
    monkeypatch.setattr(tracing, "_measure_errors", measure_slowly)
    trace = hd.trace_convergence(PROBLEM, {"ista": iter_timed()}, max_iterations=4)
    assert trace["ista"].time.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("is_composed", [False, True])
def test_named_solvers_converge(is_composed):
    problem = PROBLEM.plus(0.1 * cp.norm_inf(PROBLEM.variable)) if is_composed else PROBLEM
    solvers = {name: name for name in ("native", "scs", "clarabel")}
    trace = hd.trace_convergence(problem, solvers | {"short": hd.ConicSolver("scs", max_iters=7)})
    for name in solvers:
        assert trace[name].suboptimality[-1] < 1e-7 and (trace[name].time > 0).all()
    assert trace["scs"].suboptimality[0] > 1e-3 and trace["clarabel"].iteration[-1] < 30
    assert trace["short"].iteration[-1] == 7


def test_infeasible_and_divergent_iterates_have_an_infinite_gap():
    problem = PROBLEM.subject_to(cp.norm2(PROBLEM.variable) <= 0.1)
    iterates = [np.zeros(15), PROBLEM.solve().coef, np.full(15, np.nan), np.zeros(15)]
    curve = hd.trace_convergence(problem, {"mine": iterates})["mine"]
    assert np.isinf(curve.gap).tolist() == [False, True, True] and curve.violation[1] > 0


def test_table_frame_and_plot():
    stored = np.outer([0.0, 0.5, 0.9], PROBLEM.solve().coef)
    trace = hd.trace_convergence(PROBLEM, {"_$<b>": stored, "ista": iter_ista()}, max_iterations=5)
    assert trace.to_frame().groupby("solver").size().to_dict() == {"_$<b>": 3, "ista": 5}
    assert "&lt;b&gt;" in trace._repr_html_() and "certified gap" in repr(trace)
    ax = trace.plot()
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), trace["_$<b>"].suboptimality)
    labels = [text.get_text() for text in trace.plot(x="time").get_legend().get_texts()]
    assert labels == ["ista", "certified gap"]


@pytest.mark.parametrize(
    "solvers, error, message",
    [
        ({}, ValueError, "solvers is empty"),
        ("scs", TypeError, "pass a dict"),
        ({"a": 3}, TypeError, r"solvers\['a'\]"),
        ({"a": []}, ValueError, "no iterate"),
        ({"a": [np.zeros(3)]}, ValueError, "iterate 1 of 'a' has shape"),
        ({"a": "simplex"}, hd.SolverError, "unknown"),
    ],
)
def test_bad_input_is_named(solvers, error, message):
    with pytest.raises(error, match=message):
        hd.trace_convergence(PROBLEM, solvers)
