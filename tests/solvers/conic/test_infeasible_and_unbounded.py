"""`InfeasibleError` and `UnboundedError` are raised on a verified certificate, and only then."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import hdcvx as hd
from hdcvx.examples import Sample
from hdcvx.solvers.conic.cones import Cones
from hdcvx.solvers.conic.rays import is_farkas_vector, is_recession_direction
from hdcvx.symbolic import backend

SAMPLE = Sample.draw(3, 40, 6)
X = SAMPLE.X
SOLVERS = ["auto", "scs"]
ignore_convergence_warnings = pytest.mark.filterwarnings("ignore::hdcvx.ConvergenceWarning")


def to_matrix(b):
    return cp.bmat([[b[0], b[1]], [b[1], b[2]]])


CONTRADICTIONS = {
    "linear": lambda b: [X[:3] @ b >= 1, X[:3].sum(axis=0) @ b <= 2.999],
    "balls": lambda b: [cp.norm2(b - 1) <= 1, cp.norm2(b + X[0]) <= 0.1],
    "quadratic": lambda b: [cp.sum_squares(b) <= 1, cp.sum(b) >= 2.5],
    "exponential": lambda b: [cp.log_sum_exp(b) <= 1, cp.sum(b) >= 0],
    "logarithm": lambda b: [cp.log(b[0]) >= -3, b[0] <= -1],
    "entropy": lambda b: [cp.sum(cp.entr(b)) >= 2, cp.sum(b) == 1],
    "power": lambda b: [cp.PowCone3D(b[0], b[1], b[2], 0.3), b[0] + b[1] <= 1, b[2] >= 1],
    "geometric mean": lambda b: [cp.geo_mean(b, approx=False) >= 1, cp.sum(b) <= 5],
    "semidefinite": lambda b: [to_matrix(b) >> 0, b[0] + b[2] <= 1, b[1] >= 1],
    "nuclear": lambda b: [cp.normNuc(cp.reshape(b, (2, 3), order="C")) <= 1, b[0] + b[4] >= 2],
}


@pytest.mark.parametrize("name", CONTRADICTIONS)
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_contradictory_constraints_are_infeasible_in_every_cone(name, scale):
    problem = hd.lasso(X, scale * SAMPLE.y, 0.1 * scale)
    with pytest.raises(hd.InfeasibleError):
        problem.subject_to(CONTRADICTIONS[name](problem.variable)).solve()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "build",
    [
        lambda theta: [theta[1, 1] <= -2],
        lambda theta: [theta[1, 1] <= 0],
        lambda theta: [cp.trace(theta) == 0],
        lambda theta: [cp.sum(theta) <= -1],
        lambda theta: [cp.sum(theta, axis=0) == 0],
        lambda theta: [cp.diag(theta) <= 1, theta[0, 1] >= 1.5],
        lambda theta: [cp.diag(theta) == 1, theta[0, 1] == 1],
        lambda theta: [cp.lambda_max(theta) <= -1],
    ],
)
def test_constraints_outside_the_domain_of_log_det_are_infeasible(build, solver):
    problem = hd.graphical_lasso(X[:, :4], 0.1)
    with pytest.raises(hd.InfeasibleError):
        problem.subject_to(build(problem.variable)).solve(solver)


def test_a_large_semidefinite_contradiction_is_infeasible():
    problem = hd.graphical_lasso(Sample.draw(0, 80, 32).X, 0.1)
    theta = problem.variable
    with pytest.raises(hd.InfeasibleError):
        problem.subject_to(theta[0, 0] + theta[5, 5] <= 1, theta[0, 5] >= 1).solve()


@pytest.mark.parametrize("limit", [-1.0, 0.0])
def test_constraints_outside_the_domain_of_an_added_term_are_infeasible(limit):
    problem = hd.lasso(X, SAMPLE.y, 0.1)
    b = problem.variable
    with pytest.raises(hd.InfeasibleError):
        problem.plus(-cp.log(b[0] + b[1])).subject_to(b[0] + b[1] <= limit).solve()


def test_a_tiny_part_of_the_domain_of_log_det_is_feasible():
    problem = hd.graphical_lasso(X[:, :4], 0.1)
    fit = problem.subject_to(problem.variable[1, 1] <= 1e-4).solve()
    assert fit.coef[1, 1] == pytest.approx(1e-4)


@ignore_convergence_warnings
@pytest.mark.parametrize("solver", SOLVERS)
def test_a_distant_feasible_set_is_not_infeasible(solver):
    problem = hd.lasso(X, SAMPLE.y, 0.1)
    b = problem.variable
    distant = problem.subject_to(b[0] - b[1] >= 1, b[0] - (1 + 1e-9) * b[1] <= 0)
    try:
        fit = distant.solve(solver)
    except hd.SolverError:
        return
    assert fit.status != "optimal" or fit.coef[1] > 1e8


@pytest.mark.parametrize("status", [backend.Status.INFEASIBLE, backend.Status.UNBOUNDED])
def test_a_false_status_is_a_solver_error(monkeypatch, status):
    monkeypatch.setattr(backend, "read_result", lambda *_: backend.BackendResult(status, {}, {}))
    problem = hd.lasso(X, SAMPLE.y, 0.1)
    with pytest.raises(hd.SolverError, match="no point"):
        problem.subject_to(cp.norm2(problem.variable - 1) <= 1).solve("clarabel")


def test_a_timeout_on_a_feasible_problem_is_inaccurate():
    problem = hd.graphical_lasso(X, 0.1)
    problem = problem.subject_to(cp.lambda_min(problem.variable) >= 50)
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        assert problem.solve("scs", time_limit=0.0).status == "inaccurate"


@ignore_convergence_warnings
def test_scs_stopped_after_a_few_iterations_raises_no_false_error(monkeypatch):
    get_options = backend._make_options
    monkeypatch.setattr(
        backend,
        "_make_options",
        lambda solver, *rest: (
            get_options(solver, *rest) | ({"max_iters": 2} if solver == "SCS" else {})
        ),
    )
    problem = hd.graphical_lasso(Sample.draw(0, 80, 32).X, 0.1)
    problem = problem.subject_to(cp.lambda_min(problem.variable) >= 50)
    try:
        assert problem.solve("scs").status == "inaccurate"
    except hd.SolverError as error:
        assert "no point" in str(error)


ADDITIONS = {
    "ball": lambda problem, b: problem.subject_to(cp.norm2(b[1:]) <= 1),
    "exponential": lambda problem, b: problem.subject_to(cp.log_sum_exp(b[1:]) <= 3),
    "ridge": lambda problem, b: problem.plus(cp.sum_squares(b[1:])),
    "fusion": lambda problem, b: problem.plus(cp.norm1(cp.diff(b[1:]))),
    "equality": lambda problem, b: problem.subject_to(cp.sum(b[1:]) == 1),
}


def make_separable(loss):
    """Only the coefficient of column 0 can grow without limit."""
    indicator = np.arange(40) < 8
    y = np.where(indicator, 0, np.arange(40) % (2 if loss == "logistic" else 5))
    return hd.lasso(np.c_[indicator, X], y, 0.0, loss=loss)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("name", ADDITIONS)
def test_separation_under_additions_has_no_minimizer(name, loss, solver):
    problem = make_separable(loss)
    with pytest.raises(hd.UnboundedError, match="no minimiser"):
        ADDITIONS[name](problem, problem.variable).solve(solver)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_additions_that_bound_the_separating_column_leave_a_minimizer(loss):
    problem = make_separable(loss)
    b = problem.variable
    for bounded in (problem.subject_to(cp.norm2(b) <= 20), problem.plus(1e-4 * cp.sum_squares(b))):
        expected = bounded.to_cvxpy().solve("CLARABEL")
        assert bounded.solve().objective == pytest.approx(expected, rel=1e-5)


def test_separation_in_the_null_space_of_a_fused_penalty_has_no_minimizer():
    loss = hd.losses.Regression(X, X.sum(axis=1) > 0, "logistic")
    with pytest.raises(hd.UnboundedError, match="separable"):
        hd.Problem(loss, hd.penalties.Fused(hd.operators.difference(6, 1)), lam=0.1).solve()


@pytest.mark.parametrize("seed", range(3))
def test_a_direction_that_changes_nothing_is_not_a_descent(seed):
    """A constant added to the coefficients and taken from the intercept leaves the fit as it is."""
    counts = np.random.default_rng(seed).poisson(np.repeat([2.0, 6.0], 50))
    loss = hd.losses.Regression(np.eye(100), counts, "poisson")
    problem = hd.Problem(loss, hd.penalties.Fused(), lam=0.02)
    expected = problem.to_cvxpy().solve("CLARABEL")
    assert problem.solve().objective == pytest.approx(expected, rel=1e-5)


@ignore_convergence_warnings
def test_classes_that_barely_overlap_are_not_separable():
    x = np.array([-2.0, -1.0, 1e-8, 0.0, 1.0, 2.0])
    fit = hd.lasso(x[:, None], np.arange(6) > 2, 0.0, loss="logistic").solve()
    assert fit.objective == pytest.approx(np.log(2) / 3, rel=1e-4)


def test_a_constrained_ising_model_with_a_repeated_column_has_no_minimizer():
    problem = hd.ising(X[:, [0, 1, 2, 0]] > 0, 0.0)
    with pytest.raises(hd.UnboundedError):
        problem.subject_to(cp.norm2(problem.variable[1]) <= 1).solve()


def test_infeasibility_takes_precedence_over_separation():
    problem = make_separable("logistic")
    b = problem.variable
    with pytest.raises(hd.InfeasibleError):
        problem.subject_to(cp.norm2(b[1:]) <= 1, b[1] >= 2).solve()


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constrained_singular_covariance_has_a_minimizer_only_if_bounded(solver):
    problem = hd.graphical_lasso(X[:3, :4], 0.0)
    theta = problem.variable
    with pytest.raises(hd.UnboundedError):
        problem.subject_to(cp.lambda_min(theta) >= 0.1).solve(solver)
    assert problem.subject_to(cp.trace(theta) <= 20).solve(solver).status == "optimal"


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    "build",
    [
        lambda: hd.lasso(X[:4], SAMPLE.y[:4], 0.1),
        lambda: hd.group_lasso(X[:4], SAMPLE.y[:4], 0.1, [0, 0, 1, 1, 2, 2]),
        lambda: hd.lasso(X, SAMPLE.y, 0.1, loss="huber"),
        lambda: hd.lasso(X, SAMPLE.y, 0.1, loss="sqrt"),
        lambda: hd.lasso(X, SAMPLE.y > 0, 0.1, loss="logistic"),
        lambda: hd.dantzig_selector(X[:4], SAMPLE.y[:4], 0.1),
        lambda: hd.graphical_lasso(X[:, :4], 0.1),
        lambda: hd.matrix_completion(np.where(np.eye(4), np.nan, X[:4, :4]), 0.1),
    ],
)
def test_a_steep_linear_term_is_unbounded(build, solver):
    problem = build()
    with pytest.raises(hd.UnboundedError):
        problem.plus(-100 * cp.sum(problem.variable)).solve(solver)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_constrained_dantzig_selector_above_lam_max_is_zero(solver):
    problem = hd.dantzig_selector(X, SAMPLE.y)
    b = problem.variable
    for constraint in (b <= 3, cp.norm2(b) <= 3):
        fit = problem.subject_to(constraint).with_lam(1.5 * problem.lam_max).solve(solver)
        assert fit.status == "optimal" and not fit.coef.any()


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("convert", [np.asarray, sp.csc_array])
def test_inconsistent_equations_are_infeasible(convert, intercept, solver):
    tall = convert(X * np.logspace(-4, 4, 6))
    with pytest.raises(hd.InfeasibleError):
        hd.basis_pursuit(tall, SAMPLE.y, intercept=intercept).solve(solver)


@pytest.mark.parametrize(("slope", "expected"), [(1.0, True), (1 + 1e-9, False)])
def test_a_candidate_ray_is_checked_against_the_data(slope, expected):
    A = sp.csr_array([[-1.0, 1.0], [1.0, -slope]])
    candidate = np.array([1.0, 1.001])
    assert is_farkas_vector(A, np.array([-1.0, 0.0]), Cones(nonneg=2), candidate) == expected
    assert is_recession_direction(A, -np.ones(2), Cones(zero=2), candidate) == expected


@pytest.mark.parametrize("solver", ["CLARABEL", "SCS"])
@pytest.mark.parametrize("dual", [False, True])
def test_make_member_agrees_with_the_solvers_cones(solver, dual):
    """Projections onto the cone, and their multipliers, are members of the cone and its dual."""
    x = cp.Variable(9)
    matrix = cp.Variable((3, 3), symmetric=True)
    constraints = [
        cp.SOC(x[0], x[1:3]),
        cp.ExpCone(x[3], x[4], x[5]),
        cp.PowCone3D(x[6], x[7], x[8], 0.3),
        matrix >> 0,
    ]
    target = np.array([0.1, 1, -1, 2, 1, 1, 1, 0.5, 3])
    distance = cp.sum_squares(x - target) + cp.sum_squares(matrix - X[:3, :3])
    data, chain, _ = backend.compile_problem(cp.Problem(cp.Minimize(distance), constraints), solver)
    raw = backend.call_solver(data, chain, 1e-10, np.inf)
    primal, multipliers = (raw["x"], raw["y"]) if solver == "SCS" else (raw.x, raw.z)
    slack = data["b"] - data["A"] @ primal
    member, polar = (multipliers, -slack) if dual else (slack, -multipliers)
    cones = Cones.from_dims(data["dims"], solver)
    np.testing.assert_allclose(cones.make_member(member, dual=dual), member, atol=1e-6)
    # The solver's other vector separates this point from the cone.
    outside = member + 0.01 * polar
    assert outside @ polar > 1e-4
    assert cones.make_member(outside, dual=dual) @ polar < 1e-6
