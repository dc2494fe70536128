import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hdcvx as hd
from hdcvx.core.dispatch import certify
from hdcvx.families.graphical.kernels.covariance_sweep import sweep_rows
from hdcvx.losses.gaussian import compute_log_det
from problems._graphs import simulate_autoregressive

SOLVERS = ["native", "clarabel", "scs"]


def make_observations(n=40, p=7, seed=0, correlation=0.6):
    rng = np.random.default_rng(seed)
    return simulate_autoregressive(rng, n, p, correlation) * rng.uniform(0.5, 2, p)


def compute_covariance(X):
    return np.atleast_2d(np.cov(X, rowvar=False, bias=True))


def solve_reference_model(S, costs, constraints=lambda T: [], term=lambda T: 0):
    T = cp.Variable(S.shape, symmetric=True)
    objective = -cp.log_det(T) + cp.trace(S @ T) + cp.sum(cp.multiply(costs, cp.abs(T))) + term(T)
    return cp.Problem(cp.Minimize(objective), constraints(T)).solve(solver="CLARABEL")


def compute_reference_gap(S, costs, theta):
    """A duality gap from plain NumPy, which shares nothing with the package's."""
    shift = np.clip(np.linalg.inv(theta) - S, -costs, costs)
    W = S + np.where(theta != 0, np.copysign(costs, theta), shift)
    np.linalg.cholesky(W), np.linalg.cholesky(theta)
    return np.sum(W * theta) - len(S) - np.linalg.slogdet(theta)[1] - np.linalg.slogdet(W)[1]


@pytest.mark.parametrize(
    ("name", "solver"),
    [
        ("riboflavin_wide", "native"),
        *(("tecator_collinear", solver) for solver in SOLVERS),
        *(("uscrime_rawscale", solver) for solver in SOLVERS),
    ],
)
def test_reference(reference, name, solver):
    case = reference(f"graphical_lasso__{name}")
    diagonal = case["penalize_diagonal"]
    fit = hd.graphical_lasso(cov=case["S"], lam=case["lam"], penalize_diagonal=diagonal).solve(
        solver
    )
    assert fit.status == "optimal" and fit.certified
    assert -1e-7 <= fit.objective - case["objective"] <= fit.gap + 1e-7
    assert_array_equal(fit.coef, fit.coef.T)
    assert np.mean((fit.coef != 0) != (case["coef"] != 0)) < 1e-3


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("diagonal", [True, False])
def test_weights_match_the_literal_model(solver, diagonal):
    X = make_observations()
    weights = np.random.default_rng(1).uniform(0.5, 2, (7, 7))
    weights[0, 6] = weights[6, 0] = 0
    costs = 0.15 * weights * (1 - np.eye(7) * (not diagonal))
    weights[1, 2] = np.inf
    problem = hd.graphical_lasso(X, 0.15, weights=weights, penalize_diagonal=diagonal)
    fit = problem.solve(solver)
    expected = solve_reference_model(compute_covariance(X), costs, lambda T: [T[1, 2] == 0])
    assert fit.objective == pytest.approx(expected, abs=1e-6)
    assert problem.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(expected, abs=1e-6)
    assert fit.coef[2, 1] == 0 and fit.coef[0, 6] != 0
    assert_array_equal(fit.adjacency, problem.solve(tol=1e-10).adjacency)


@pytest.mark.parametrize("solver", SOLVERS)
def test_near_perfect_correlation(solver):
    def fit(p):
        cov = 0.99 + 0.01 * np.eye(p)
        return hd.graphical_lasso(cov=cov, lam=0.01, penalize_diagonal=False).solve(solver)

    rtol = 1e-6 if solver == "native" else 2e-3
    assert_allclose(fit(5).coef, np.linalg.inv(0.98 + 0.02 * np.eye(5)), rtol=rtol)
    assert fit(3).gap >= 0 and fit(3).coef[0, 0] == pytest.approx(33.44595, rel=rtol)


@given(
    st.integers(0, 10**6),
    st.sampled_from([2, 5, 60]),
    st.sampled_from([1, 2, 9, 35]),
    st.sampled_from([0.0, 0.8, 0.999]),
    st.sampled_from([1e-3, 0.05, 0.6]),
    st.booleans(),
)
def test_hard_covariances_are_solved(seed, n, p, correlation, lam, diagonal):
    X = make_observations(n, p, seed, correlation) * 10 ** np.linspace(-2, 2, p)
    problem = hd.graphical_lasso(X, lam, penalize_diagonal=diagonal, standardize=True)
    fit = problem.solve("native", tol=1e-9)
    scales = np.outer(X.std(axis=0), X.std(axis=0))
    costs = lam * (1 - np.eye(p) * (not diagonal))
    assert (
        compute_reference_gap(compute_covariance(X) / scales, costs, fit.coef * scales) < 1e-5 * p
    )


@given(st.integers(0, 10**6), st.sampled_from([1e-4, 1e-2, 0.1]), st.booleans(), st.booleans())
def test_gap_bounds_the_error_of_any_point(seed, size, dense, constrained):
    problem = hd.graphical_lasso(make_observations(seed=seed), 0.2)
    if constrained:
        problem = problem.subject_to(problem.variable[0, 1] >= 0, problem.variable[2, 4] <= 0)
    best = problem.solve(tol=1e-12)
    noise = size * np.random.default_rng(seed).normal(size=(7, 7)) * (dense | (best.coef != 0))
    theta = best.coef + 0.2 * (noise + noise.T)
    if constrained:
        theta[0, 1] = theta[1, 0] = max(theta[0, 1], 0)
        theta[2, 4] = theta[4, 2] = min(theta[2, 4], 0)
    certificate = certify(problem, hd.Point(theta))
    assert certificate.gap >= certificate.objective - best.objective - 1e-12
    assert size > 1e-4 or certificate.gap < 0.01


def test_indefinite_and_asymmetric_points_are_not_certified():
    problem = hd.graphical_lasso(make_observations(), 0.2)
    theta = problem.solve().coef
    assert certify(problem, hd.Point(theta)).meets(1e-6)
    assert not certify(problem, hd.Point(-theta)).meets(1e3)
    skew = 0.01 * (np.eye(7, k=1) - np.eye(7, k=-1))
    assert not certify(problem, hd.Point(theta + skew)).meets(1e-6)


def test_a_supplied_dual_does_not_certify_an_asymmetric_or_suboptimal_point():
    problem = hd.graphical_lasso(make_observations(), 0.2)
    best = problem.solve(tol=1e-12)
    W = best.point.dual
    skew = 0.01 * (np.eye(7, k=1) - np.eye(7, k=-1))
    assert certify(problem, hd.Point(best.coef, W)).meets(1e-10)
    assert not certify(problem, hd.Point(best.coef + skew, W)).feasible
    theta = problem.with_lam(0.25).solve().coef
    for dual in (W, W + skew, np.triu(W), -W, np.ones(7), np.full((7, 7), np.nan)):
        certificate = certify(problem, hd.Point(theta, dual))
        assert certificate.gap >= certificate.objective - best.objective - 1e-12


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_units(solver, scale):
    X = make_observations()
    expected = hd.graphical_lasso(X, 0.2).solve()
    fit = hd.graphical_lasso(X * scale, 0.2 * scale**2).solve(solver)
    assert_allclose(fit.coef * scale**2, expected.coef, atol=1e-3)
    assert_array_equal(fit.adjacency, expected.adjacency)


@pytest.mark.parametrize("solver", SOLVERS)
def test_variances_far_apart_with_one_lam(solver):
    X = make_observations() * 10 ** np.linspace(-4, 1, 7)
    fit = hd.graphical_lasso(X, 0.05, penalize_diagonal=False).solve(solver)
    assert compute_reference_gap(compute_covariance(X), 0.05 * (1 - np.eye(7)), fit.coef) < 1e-5


def test_input_formats_agree_and_are_not_modified():
    X = np.round(make_observations() * 4)
    expected = hd.graphical_lasso(cov=compute_covariance(X), lam=2).solve().coef
    table = pd.DataFrame(X).astype("Int64").reindex(range(-1, 40))
    forms = [X + 1e9, X.astype(np.float32), np.asfortranarray(X), sp.csr_array(X), table]
    for form in forms:
        before = pickle.dumps(form)
        assert_allclose(hd.graphical_lasso(form, 2).solve().coef, expected, atol=1e-8)
        assert form is table or pickle.dumps(form) == before
    assert len(sweep_rows.signatures) == 1


def test_components_are_solved_separately_with_bounded_memory():
    rng = np.random.default_rng(0)
    components = [
        simulate_autoregressive(rng, 300, size, 0.8) for size in [1] * 20 + [3] * 20 + [80, 140]
    ]
    S = compute_covariance(np.hstack(components)[:, rng.permutation(300)])
    hd.graphical_lasso(cov=S, lam=0.35).solve()
    tracemalloc.start()
    fit = hd.graphical_lasso(cov=S, lam=0.35).solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert compute_reference_gap(S, 0.35, fit.coef) < 1e-6 * 300
    assert compute_log_det(fit.coef) == pytest.approx(np.linalg.slogdet(fit.coef)[1], rel=1e-12)
    assert peak < 7 * S.nbytes


@pytest.mark.parametrize("solver", SOLVERS)
def test_degenerate_problems(solver):
    X = make_observations()
    S = compute_covariance(X)
    problem = hd.graphical_lasso(X)
    lam_max = problem.lam_max
    assert_allclose(
        problem.with_lam(lam_max).solve(solver).coef, np.diag(1 / (np.diag(S) + lam_max)), rtol=1e-3
    )
    assert len(problem.with_lam(0.99 * lam_max).solve(solver).edges) == 1
    assert_allclose(problem.with_lam(0).solve(solver).coef, np.linalg.inv(S), atol=2e-3)
    assert_allclose(hd.graphical_lasso(X[:1], 0.5).solve(solver).coef, 2 * np.eye(7), rtol=1e-3)
    assert_allclose(hd.graphical_lasso(cov=[[3]], lam=1).solve(solver).coef, [[0.25]], rtol=1e-3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_unbounded_problems_report_the_cause(solver):
    table = pd.DataFrame(make_observations()).assign(flat=3.3)
    with pytest.raises(hd.UnboundedError, match="'flat' is constant"):
        hd.graphical_lasso(table, 0.1, penalize_diagonal=False).solve(solver)
    with pytest.raises(hd.UnboundedError, match="singular"):
        hd.graphical_lasso(make_observations(n=5), 0).solve(solver)
    X = make_observations()
    weights = np.ones((7, 7))
    X[:, 1] = X[:, 0]
    weights[:2, :2] = 0
    with pytest.raises(hd.UnboundedError, match="singular"):
        hd.graphical_lasso(X, 0.1, weights=weights).solve(solver)


def test_indefinite_covariance_has_a_minimizer_for_large_lam():
    S = np.array([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]])
    problem = hd.graphical_lasso(cov=S, penalize_diagonal=False)
    # Shrinking all three correlations to ±0.5 is what first makes the matrix semidefinite.
    with pytest.raises(hd.UnboundedError):
        problem.with_lam(0.39).solve()
    assert (
        compute_reference_gap(S, 0.41 * (1 - np.eye(3)), problem.with_lam(0.41).solve().coef) < 1e-8
    )
    S = np.clip(
        np.corrcoef(make_observations(6, 12), rowvar=False) * 1.5, -0.95, 0.95
    ) + 0.05 * np.eye(12)
    fit = hd.graphical_lasso(cov=S, lam=0.2).solve("native")
    assert fit.objective == pytest.approx(solve_reference_model(S, 0.2), abs=1e-6)


def test_known_graph_needs_no_penalty_though_p_exceeds_n():
    X = make_observations(n=4, p=12)
    chain = np.abs(np.subtract.outer(range(12), range(12))) <= 1
    fit = hd.graphical_lasso(X, 0, weights=np.where(chain, 1, np.inf)).solve("native")
    assert_allclose(fit.covariance[chain], compute_covariance(X)[chain], rtol=1e-5)
    assert not fit.coef[~chain].any()


CUSTOMIZATIONS = {
    "signs": (lambda T: [T - cp.diag(cp.diag(T)) <= 0], None, "native", True),
    "one triangle": (lambda T: [cp.upper_tri(T) >= 0], None, "native", True),
    "linear": (lambda T: [cp.trace(T) == 6, T[0, 3] >= 0.1, T <= 1], None, "native", True),
    "eigenvalues": (lambda T: [T << 1.2 * np.eye(7)], None, "native", True),
    "ridge": (lambda T: [], cp.sum_squares, "native", True),
    "unrecognised": (lambda T: [], lambda T: cp.lambda_sum_largest(T, 2), "clarabel", False),
}


@pytest.mark.parametrize("solver", ["auto", "scs"])
@pytest.mark.parametrize("kind", CUSTOMIZATIONS)
def test_customized_problems(kind, solver):
    constraints, term, expected_solver, certified = CUSTOMIZATIONS[kind]
    X = make_observations(n=15) * [1, 1, -1, 1, 1, 1, 1]
    problem = hd.graphical_lasso(X, 0.1)
    problem = problem.subject_to(constraints(problem.variable))
    problem = problem.plus(term(problem.variable)) if term else problem
    fit = problem.solve(solver)
    expected = solve_reference_model(compute_covariance(X), 0.1, constraints, term or (lambda T: 0))
    assert fit.objective == pytest.approx(expected, abs=1e-5)
    assert (fit.solver, fit.certified) == (
        expected_solver if solver == "auto" else "scs",
        certified,
    )
    assert (fit.coef == 0).any() and np.abs(fit.coef[fit.coef != 0]).min() > 1e-5
    assert pickle.loads(pickle.dumps(problem)).solve().objective == pytest.approx(fit.objective)
    if expected_solver != "native":
        with pytest.raises(hd.SolverError, match="cannot take"):
            problem.solve("native")


@pytest.mark.parametrize("kind", ["free edge", "signs"])
def test_lam_max_is_where_the_first_penalized_edge_enters(kind):
    X = make_observations()
    weights = np.ones((7, 7))
    i, j = np.unravel_index(np.triu(np.abs(compute_covariance(X)), 1).argmax(), (7, 7))
    weights[i, j] = weights[j, i] = kind != "free edge"
    problem = hd.graphical_lasso(X, weights=weights)
    if kind == "signs":
        problem = problem.subject_to(problem.variable[i, j] >= 0)
    counts = [len(problem.with_lam(f * problem.lam_max).solve().edges) for f in (1.0001, 0.999)]
    assert counts == ([1, 2] if kind == "free edge" else [0, 1])


def test_path_and_warm_starts_match_cold_solves():
    problem = hd.graphical_lasso(make_observations(20, 30), penalize_diagonal=False)
    path = problem.path()
    assert path.coefs.shape == (30, 30, 30) and not len(path[0].edges)
    for fit in path[::6]:
        at_lam = problem.with_lam(fit.lam)
        for start in (None, path[-1], path[3].coef, -np.eye(30)):
            assert at_lam.solve(warm_start=start).objective == pytest.approx(
                fit.objective, abs=3e-5
            )


def test_time_limit_gives_a_definite_matrix_and_a_valid_gap():
    problem = hd.graphical_lasso(make_observations(30, 60), 0.02)
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        fit = problem.solve(time_limit=0)
    assert fit.status == "inaccurate" and np.linalg.eigvalsh(fit.coef)[0] > 0
    assert fit.gap >= fit.objective - problem.solve().objective


def test_labeled_results():
    names = ["$a$", "<b>", *"cdefg"]
    table = pd.DataFrame(make_observations(), columns=names)
    weights = pd.DataFrame(1.0, names, names)
    weights.loc["c", "d"] = np.inf
    fit = hd.graphical_lasso(table, 0.2, weights=weights.iloc[::-1, ::-1]).solve()
    assert fit.coef[2, 3] == 0 != fit.coef[3, 4]
    assert_allclose(fit.covariance @ fit.precision, np.eye(7), atol=1e-12)
    given_rest = np.linalg.inv(np.linalg.inv(fit.covariance)[:2, :2])
    partial = given_rest[0, 1] / np.sqrt(given_rest[0, 0] * given_rest[1, 1])
    assert fit.partial_correlations[0, 1] == pytest.approx(partial)
    edges = fit.to_frame().set_index(["source", "target"])
    graph = fit.to_networkx()
    assert edges.partial_correlation["$a$", "<b>"] == pytest.approx(partial)
    assert graph["<b>"]["$a$"]["weight"] == pytest.approx(partial)
    assert list(graph) == names and graph.number_of_edges() == len(edges)
    W = fit.covariance
    centered = (table - table.mean()).to_numpy()
    expected = table["$a$"].mean() + centered[:, 1:] @ np.linalg.solve(W[1:, 1:], W[1:, 0])
    assert_allclose(fit.predict(table[names[::-1]])[:, 0], expected)
    assert r"\$a\$" in [text.get_text() for text in fit.plot().texts]


@pytest.mark.parametrize(("p", "lam"), [(1, 1.0), (7, 50.0), (70, 0.4)])
def test_plots_of_empty_and_large_graphs(p, lam):
    fit = hd.graphical_lasso(make_observations(p=p), lam).solve()
    ax = fit.plot()
    ax.figure.canvas.draw()
    assert f"{len(fit.to_frame())} of {p * (p - 1) // 2} edges" in ax.get_title()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either"),
        ({"X": np.eye(2), "cov": np.eye(2)}, "either"),
        ({"cov": [[1, 0.5], [0.4, 1]]}, "not symmetric"),
        ({"cov": np.ones((3, 2))}, "square"),
        ({"cov": -np.eye(2)}, "negative variance"),
        ({"X": pd.DataFrame({"a": [1, 2], "b": [1, None]})}, "column 'b'"),
        ({"X": np.eye(3), "weights": np.ones((2, 2))}, "weights has shape"),
        ({"X": np.eye(2), "weights": -np.ones((2, 2))}, "negative"),
        ({"X": np.eye(2), "weights": np.full((2, 2), np.inf)}, "diagonal"),
        ({"X": np.eye(2), "n_samples": 5}, "n_samples"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        hd.graphical_lasso(lam=0.1, **arguments)


def test_too_many_columns_are_refused():
    with pytest.raises(MemoryError, match="15,000"):
        hd.graphical_lasso(np.ones((2, 100_000)), 0.1)
