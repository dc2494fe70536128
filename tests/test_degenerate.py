"""Degenerate problems give a correct result or the status "inaccurate"."""

from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import hdcvx as hd
from hdcvx.core.solver_selection import list_solver_names
from hdcvx.examples import EXAMPLES, Sample, with_moderate_lam

SAMPLE = Sample.draw(1, 24, 6)
WITH_DESIGN = [
    name
    for name in EXAMPLES
    if name.endswith("design") or not name.startswith(("fused", "trend", "Potts", "matrix", "best"))
]
ignore_convergence_warnings = pytest.mark.filterwarnings("ignore::hdcvx.ConvergenceWarning")


def make_conditioned_data(number):
    left, _, right = np.linalg.svd(SAMPLE.X - SAMPLE.X.mean(axis=0), full_matrices=False)
    return replace(SAMPLE, X=(left * np.geomspace(5, 5 / number, 6)) @ right)


def solve_least_squares_exactly(X, y):
    """The optimum of the stored numbers, by elimination over the rationals."""
    table = np.vectorize(Fraction, otypes=[object])(np.c_[np.ones(len(y)), X, y])
    gram = table.T @ table
    while len(gram) > 1:
        gram = gram[1:, 1:] - np.outer(gram[1:, 0], gram[0, 1:]) / gram[0, 0]
    return float(gram[0, 0] / (2 * len(y)))


@pytest.mark.parametrize("name", WITH_DESIGN)
def test_a_penalty_makes_a_condition_number_of_1e12_harmless(name):
    problem = with_moderate_lam(EXAMPLES[name](make_conditioned_data(1e12)), 0.1)
    if name == "least squares":
        problem = hd.least_squares(make_conditioned_data(1e12).X, SAMPLE.y, l1_radius=3.0)
    objectives = [problem.solve(solver).objective for solver in list_solver_names(problem)[:2]]
    assert objectives[0] == pytest.approx(objectives[-1], rel=1e-5)


@ignore_convergence_warnings
@pytest.mark.parametrize("number", [1e3, 1e6, 1e9, 1e12])
@pytest.mark.parametrize(
    ("build", "max_solved_condition"),
    [
        (hd.least_squares, 1e9),
        (lambda X, y: hd.least_squares(X, y, l1_radius=1e15), 1e9),
        (lambda X, y: hd.lasso(X, y, 0.0), 1e6),
        (lambda X, y: hd.best_subset(X, y, 0.0), 1e9),
        (lambda X, y: hd.fused_lasso(y / len(y) ** 0.5, 0.0, X=X), 1e6),
        (lambda X, y: hd.group_lasso(X, y, 0.0, [0, 0, 1, 1, 2, 2]), 1e3),
    ],
)
def test_unpenalized_gaps_cover_the_exact_optimum(build, max_solved_condition, number):
    X = make_conditioned_data(number).X
    problem, optimum = build(X, SAMPLE.y), solve_least_squares_exactly(X, SAMPLE.y)
    for solver in list_solver_names(problem)[:2]:
        fit = problem.solve(solver)
        error = abs(fit.objective - optimum)
        # The objective and the gap are themselves computed in double precision.
        assert error <= fit.gap + number * np.finfo(float).eps * optimum
        if number <= max_solved_condition:
            assert fit.status == "optimal"
        if fit.status == "optimal":
            assert error <= 1e-6 * optimum


@ignore_convergence_warnings
def test_rounding_is_not_reported_as_an_infeasible_or_unbounded_problem():
    assert hd.dantzig_selector(make_conditioned_data(1e12).X, SAMPLE.y, 0.0).solve().coef.any()
    X = make_conditioned_data(1e6).X
    optimum = 6 + 2 * np.log(np.linalg.svd(X - X.mean(axis=0), compute_uv=False) / 24**0.5).sum()
    fit = hd.graphical_lasso(X, 0.0).solve(time_limit=0.5)
    assert abs(fit.objective - optimum) <= fit.gap < 0.1


@pytest.mark.parametrize("solver", ["native", "clarabel"])
def test_spins_that_predict_each_other_have_no_unpenalized_fit(solver):
    spins = SAMPLE.X[:, [0, 0, 1]] > 0
    with pytest.raises(hd.UnboundedError, match="column 0"):
        hd.ising(spins, 0.0).solve(solver)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber", "quantile", "sqrt"])
def test_rows_of_zero_weight_are_ignored(loss):
    y = np.round(SAMPLE.y**2) if loss == "poisson" else SAMPLE.y
    y = 1.0 * (y > 1) if loss == "logistic" else y
    retained_mask = np.arange(24) % 4 > 0
    X = np.where(retained_mask[:, None], SAMPLE.X, 1e3)
    expected = hd.lasso(X[retained_mask], y[retained_mask], 0.05, loss=loss).solve().objective
    problem = hd.lasso(X, y, 0.05, loss=loss, sample_weight=1.0 * retained_mask)
    for solver in list_solver_names(problem):
        assert problem.solve(solver).objective == pytest.approx(expected, rel=3e-6, abs=1e-7)


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
def test_a_graph_with_no_edges_leaves_the_signal_unchanged(solver):
    for D in (hd.operators.incidence(sp.csr_array((24, 24))), sp.csr_array((3, 24))):
        np.testing.assert_allclose(hd.fused_lasso(SAMPLE.y, 1.0, D).solve(solver).coef, SAMPLE.y)


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
def test_rows_and_columns_with_nothing_observed_are_zero(solver):
    Y = np.pad(SAMPLE.Y[:5], ((0, 1), (0, 1)), constant_values=np.nan)
    left, values, right = np.linalg.svd(SAMPLE.Y[:5], full_matrices=False)
    expected = np.pad((left * np.maximum(values - 1, 0)) @ right, ((0, 1), (0, 1)))
    np.testing.assert_allclose(
        hd.matrix_completion(Y, 1.0, intercept=False).solve(solver).coef, expected, atol=1e-3
    )


def test_a_change_in_the_intercept_alone_survives_in_the_objective():
    problem = hd.regression_change_points(SAMPLE.X, np.repeat([0.0, 5.0], 12), 50.0, 3.0)
    fit = problem.solve()
    assert not fit.coef.any() and list(fit.change_points) == [12]
    assert problem.objective(fit.coef) == pytest.approx(fit.objective)


@pytest.mark.parametrize("solver", ["osqp", "highs"])
@pytest.mark.parametrize(
    "name", ["lasso", "lasso, quantile", "Dantzig selector", "fused lasso, graph", "trend filter"]
)
def test_other_cvxpy_solvers_pass_the_same_check(name, solver):
    if solver.upper() not in cp.installed_solvers():
        pytest.skip(f"{solver} is not installed")
    problem = with_moderate_lam(EXAMPLES[name](SAMPLE))
    problem = problem.subject_to(cp.sum(problem.variable) == 1, problem.variable >= -0.3)
    expected = problem.to_cvxpy().solve("CLARABEL")
    assert problem.solve(solver).objective == pytest.approx(expected, rel=3e-6)


@pytest.mark.parametrize("solver", ["clarabel", "scs"])
@pytest.mark.parametrize(
    "constraint",
    [
        lambda b: cp.ExpCone(b[0], 1, b[1] + 1.2),
        lambda b: cp.PowCone3D(b[1] + 1, b[2] + 0.1, b[0], 0.3),
        lambda b: cp.PowConeND(b[1:3] + 0.1, b[0], np.array([0.3, 0.7])),
        lambda b: cp.SOC(cp.Constant(0.2), b),
        lambda b: cp.bmat([[0.1, b[0]], [b[0], 0.1]]) >> 0,
        lambda b: cp.NonNeg(0.2 - cp.norm(b)),
    ],
)
def test_each_kind_of_cone_binds_and_its_violation_is_detected(constraint, solver):
    unconstrained = hd.lasso(SAMPLE.X, SAMPLE.y, 0.05)
    problem = unconstrained.subject_to(constraint(unconstrained.variable))
    expected = problem.to_cvxpy().solve("CLARABEL")
    assert problem.solve(solver).objective == pytest.approx(expected, rel=3e-6)
    assert not hd.verify(problem, {"plain": unconstrained.solve().coef}).ok


@pytest.mark.parametrize(
    "change",
    [
        lambda p, b: p.subject_to(b[0] <= cp.Variable(bounds=[-1, 0.1])),
        lambda p, b: p.plus(cp.transforms.indicator([b <= 0.2])),
        lambda p, b: p.subject_to(cp.sum(b) == -1).plus(-cp.sum(cp.entr(b))),
    ],
)
def test_a_conflict_with_a_domain_or_the_problems_own_constraint_is_infeasible(change):
    problem = with_moderate_lam(EXAMPLES["Dantzig selector"](Sample.draw(1, 20, 5)))
    with pytest.raises(hd.InfeasibleError):
        change(problem, problem.variable).solve()
