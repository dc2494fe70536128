from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import hdcvx as hd
from hdcvx.families.fused.certificate import certify_fused
from hdcvx.families.fused.solvers import chain
from hdcvx.families.fused.solvers.interior import InteriorPoint
from hdcvx.linalg import graph_prox, taut_string
from tests.families.fused.cases import CONSTRAINTS, STRUCTURES, VARIANTS, make_random_case

SOLVERS = ["native", "clarabel", "scs"]
REFERENCES = "nile_chain volcano_grid quakes_graph lakehuron_trend1 co2_trend2 tecator_design"
seeds = st.integers(0, 10**6)


def make_wave(n, seed=0):
    x = np.linspace(0, 1, n)
    return np.sin(9 * x) + (x > 0.4) + 0.3 * np.random.default_rng(seed).normal(size=n)


def assert_matches_literal_model(case, fit):
    assert fit.status == "optimal" and fit.certified
    assert fit.objective == pytest.approx(case.objective(cp.Constant(fit.coef)).value, rel=1e-9)
    assert fit.objective == pytest.approx(case.optimum(), rel=1e-6)


@pytest.mark.parametrize("name", REFERENCES.split())
def test_reference_cases_have_the_same_fusions_from_every_solver(reference, name):
    case = reference(f"fused_lasso__{name}")
    where = case["D_row"].astype(int), case["D_col"].astype(int)
    D = sp.csr_array((case["D_val"], where), shape=tuple(case["D_shape"].astype(int)))
    problem = hd.fused_lasso(case["y"], case["lam"], D, X=case.get("X"), intercept=False)
    expected = np.abs(D @ case["coef"]) > 1e-6
    for solver in SOLVERS[: 2 if "X" in case else 3]:  # SCS takes seconds on those spectra.
        fit = problem.solve(solver, tol=1e-10)
        assert fit.status == "optimal" and fit.certified
        assert fit.objective == pytest.approx(case["objective"], rel=1e-9)
        assert_array_equal(D @ fit.coef != 0, expected)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_native_solvers_match_the_literal_model(structure, variant):
    for seed, constraint in enumerate(CONSTRAINTS):
        case = make_random_case(seed + len(structure + variant), structure, variant, constraint)
        assert_matches_literal_model(case, case.problem.solve("native", tol=1e-9))


@given(seeds, *map(st.sampled_from, (STRUCTURES, VARIANTS, list(CONSTRAINTS), SOLVERS[1:])))
def test_conic_solvers_match_the_literal_model(seed, structure, variant, constraint, solver):
    case = make_random_case(seed, structure, variant, constraint)
    assert_matches_literal_model(case, case.problem.solve(solver))


@pytest.mark.parametrize(
    "choice",
    [
        ("grid", "sparse missing", "pinned"),
        ("trend", "missing", "monotone"),
        ("chain", "plain", "pinned"),
        ("chain", "wide", "bounded"),
        ("general", "plain", "none"),
        ("chain", "sparse design", "none"),
    ],
)
def test_larger_systems_match_the_literal_model(choice):
    case = make_random_case(1, *choice, side=17)
    assert_matches_literal_model(case, case.problem.solve("native"))


@given(seeds, *map(st.sampled_from, (STRUCTURES, VARIANTS)), st.sampled_from([1e-6, 1e-2, 1.0]))
def test_gap_bounds_the_error_of_a_perturbed_point(seed, structure, variant, size):
    problem = make_random_case(seed, structure, variant).problem
    rng = np.random.default_rng(seed)
    fit = problem.solve("native", tol=1e-9)
    point = replace(fit.point, coef=fit.coef + size * rng.normal(size=fit.coef.shape))
    flows = point.penalty_dual + size * rng.normal(size=point.penalty_dual.size)
    coef = point.coef
    for candidate in (point, replace(point, dual=None, penalty_dual=flows), hd.Point(coef)):
        certificate = certify_fused(problem, candidate)
        assert certificate.objective == pytest.approx(problem.objective(coef))
        assert certificate.gap >= certificate.objective - fit.objective * (1 + 1e-12)


@given(seeds)
def test_chain_gap_equals_primal_minus_dual_objective(seed):
    rng = np.random.default_rng(seed)
    y = make_wave(30, seed)
    weight = rng.choice([0.0, 0.5, 2.0], 29)
    problem = hd.fused_lasso(y, 0.3, weight[:, None] * np.diff(np.eye(30), axis=0))
    fit = problem.solve()
    coef = fit.coef + 0.01 * rng.normal(size=30)
    flows = fit.point.penalty_dual + 0.01 * rng.normal(size=29)
    adjoint_dual = np.clip(flows, -0.3 * weight, 0.3 * weight) @ np.diff(np.eye(30), axis=0)
    gap = certify_fused(problem, hd.Point(coef, penalty_dual=flows)).gap
    assert gap == pytest.approx(
        problem.objective(coef) - (y @ adjoint_dual - adjoint_dual @ adjoint_dual / 2)
    )


@given(seeds)
def test_the_funnel_agrees_with_the_scan(seed):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(40) < 0.3, np.nan, rng.integers(0, 4, 40))
    radii, scanned, funneled = rng.choice([0, 0.2, 1.0, 4.0], 39), *np.empty((2, 2, 40))
    taut_string.taut_string(y, radii, 1.0, *scanned)
    taut_string._solve_funnel(y, radii, 1.0, 0, *funneled)
    assert_allclose(funneled[0][~np.isnan(y)], scanned[0][~np.isnan(y)], atol=1e-12)
    assert_allclose(funneled[1], scanned[1], atol=1e-12)


@pytest.mark.parametrize("lam", [0.01, 3.0, 300.0, 1e7])
@pytest.mark.parametrize(
    "y", [make_wave(20_000), np.linspace(0, 1, 20_000) ** 2], ids=["wave", "ramp"]
)
def test_threaded_chain_matches_the_serial_fit(monkeypatch, y, lam):
    whole = hd.fused_lasso(y, lam).solve("native", tol=1e-12)
    monkeypatch.setattr(chain, "MIN_THREADED_SAMPLES", 1)
    monkeypatch.setattr(chain, "get_thread_count", lambda: 5)
    assert_allclose(hd.fused_lasso(y, lam).solve("native", tol=1e-12).coef, whole.coef, atol=1e-10)


@pytest.mark.parametrize("rounds", [1, 20])
def test_threaded_cuts_match_the_interior_point_method(monkeypatch, rounds):
    monkeypatch.setattr(graph_prox, "MIN_THREADED_NODES", 1)
    monkeypatch.setattr(graph_prox, "MAX_HEURISTIC_ROUNDS", rounds)
    monkeypatch.setattr(graph_prox, "RELAXATION_SWEEPS", 4)
    monkeypatch.setattr(graph_prox, "VISITS_PER_CALL", 2000)
    problem = hd.fused_lasso(make_wave(1600).reshape(40, 40), 0.4)
    assert_allclose(problem.solve("native").coef, problem.solve(InteriorPoint()).coef, atol=1e-9)


@pytest.mark.parametrize(("order", "n"), [(1, 30_000), (2, 10_000), (3, 3_000)])
def test_long_polynomial_pieces_are_exact(order, n):
    problem = hd.trend_filter(make_wave(n), order=order)
    fit = problem.with_lam(problem.lam_max / 20).solve("native", tol=1e-8)
    knots = np.flatnonzero(hd.operators.difference(n, order + 1) @ fit.coef) + 1
    assert 0 < knots.size < 12
    assert_array_equal(fit.change_points, knots)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_convex_or_concave_trend_has_exact_knots(sign):
    problem = hd.trend_filter(sign * (make_wave(20_000) + np.linspace(-3, 3, 20_000) ** 2), 50)
    fit = problem.subject_to(sign * cp.diff(problem.variable, 2) >= 0).solve("native", tol=1e-10)
    bends = sign * np.diff(fit.coef, 2)
    assert bends.min() == 0 and 3 < np.count_nonzero(bends) == len(fit.change_points) < 200


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-8, 0), (1e8, 0), (1, 1e9)])
@pytest.mark.parametrize(
    "make",
    [
        hd.fused_lasso,
        hd.trend_filter,
        lambda y, lam: hd.fused_lasso(y.reshape(8, 8), lam / 4),
        lambda y, lam: hd.fused_lasso(y, lam, X=np.tri(64, 20, -3) + np.eye(64, 20)),
    ],
    ids=["chain", "trend", "image", "design"],
)
def test_fit_is_equivariant_to_scale_and_offset(make, scale, offset, solver):
    y = np.where(np.arange(64) == 30, np.nan, np.round(make_wave(64) * 1024) / 1024)
    plain = make(y, 1.0).solve()
    moved = make(y * scale + offset, scale).solve(solver)
    assert moved.describe_structure() == plain.describe_structure()
    seen = ~np.isnan(y)
    restored = (moved.predict().ravel()[seen] - offset) / scale
    assert_allclose(restored, plain.predict().ravel()[seen], atol=1e-5 if offset else 1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        (hd.fused_lasso([3.0], 1), [3]),
        (hd.fused_lasso([3.0], 1, sparsity=1), [2]),
        (hd.fused_lasso(np.full(5, 0.1), 1), np.full(5, 0.1)),
        (hd.fused_lasso(np.zeros((2, 2)), 1), np.zeros((2, 2))),
        (hd.fused_lasso([1.0, 5, 2], 0), [1, 5, 2]),
        (hd.fused_lasso([[1.0, 5], [2, 4]], 1e12), np.full((2, 2), 3)),
        (hd.fused_lasso([1.0, 5, 2], 1, hd.operators.incidence([], 3)), [1, 5, 2]),
        (hd.fused_lasso([np.nan, 2, np.nan], 1), [2, 2, 2]),
        (hd.fused_lasso(np.array([[0], [4]]), 1), [1, 3]),
        (hd.fused_lasso([3.0, -0.5], 1, np.eye(2)), [2, 0]),
        (hd.trend_filter([1.0, 5], 1), [1, 5]),
        (hd.trend_filter([1.0, 5, 2, 7], 0, order=2), [1, 5, 2, 7]),
        (hd.trend_filter(np.full(6, 0.1), 1), np.full(6, 0.1)),
        (hd.trend_filter([np.nan, 1, np.nan, 3, np.nan], 1), [0, 1, 2, 3, 4]),
        (hd.trend_filter(0.1 * np.arange(9) ** 2, 1, order=2), 0.1 * np.arange(9) ** 2),
    ],
)
def test_degenerate_problems(problem, expected, solver):
    fit = problem.solve(solver)
    assert fit.coef.shape == np.shape(expected)
    assert_allclose(fit.coef, expected, atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_impossible_constraints_are_reported(solver):
    problem = hd.trend_filter(make_wave(20), 1)
    theta = problem.variable
    with pytest.raises(hd.InfeasibleError):
        problem.subject_to(cp.diff(theta) >= 0, theta[0] >= 1, theta[9] <= 0).solve(solver)


@pytest.mark.parametrize("solver", SOLVERS[1:])
@pytest.mark.parametrize("order", [0, 1])
def test_cone_constraints_and_added_terms_keep_the_fusions(order, solver):
    y = make_wave(60)
    D = hd.operators.difference(60, order + 1)
    problem = hd.trend_filter(y, 1.5, order=order)
    theta = problem.variable
    ball = cp.norm(theta) <= 5
    extra = 0.1 * cp.sum_squares(theta - 1)
    fit = problem.subject_to(ball).plus(extra).solve(solver)
    objective = cp.sum_squares(y - theta) / 2 + 1.5 * cp.norm1(D @ theta) + extra
    optimum = cp.Problem(cp.Minimize(objective), [ball]).solve(cp.CLARABEL)
    assert fit.objective == pytest.approx(optimum, rel=1e-6)
    assert_array_equal(fit.change_points, np.flatnonzero(np.abs(D @ theta.value) > 1e-5) + 1)


@pytest.mark.parametrize("structure", ["graph", "uneven trend", "general"])
def test_an_added_term_keeps_exact_zeros_for_any_d(structure):
    case = make_random_case(75, structure, "sparsity", "bounded")
    theta = case.problem.variable
    fit = case.problem.plus(0.3 * cp.norm(theta)).solve()
    objective = cp.Minimize(case.objective(theta) + 0.3 * cp.norm(theta))
    optimum = cp.Problem(objective, case.constrain(theta)).solve(cp.CLARABEL)
    assert fit.objective == pytest.approx(optimum, rel=1e-6)
    steps = np.abs(case.D @ fit.coef)
    assert (steps < 1e-13).any() and not ((steps > 1e-13) & (steps < 1e-7)).any()


@pytest.mark.parametrize(
    "y", [make_wave(900).reshape(30, 30), make_wave(900)], ids=["image", "trend"]
)
def test_expired_time_limit_gives_a_valid_gap(y):
    problem = hd.fused_lasso(y, 1) if y.ndim == 2 else hd.trend_filter(y, 1)
    with pytest.warns(hd.ConvergenceWarning):
        fit = problem.solve(time_limit=0)
    assert fit.gap >= fit.objective - problem.solve().objective > 0


@pytest.mark.filterwarnings("ignore::hdcvx.ConvergenceWarning")
@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize(("offset", "slope"), [(1e9, 0), (0, 1e4)])
def test_a_polynomial_added_to_a_long_trend_changes_nothing_else(order, offset, slope):
    y = np.round(make_wave(8000) * 1024) / 1024
    added = offset + slope * np.arange(8000)
    lam = hd.trend_filter(y, order=order).lam_max / 100
    plain, moved = (hd.trend_filter(each, lam, order=order).solve() for each in (y, y + added))
    assert_array_equal(moved.change_points, plain.change_points)
    assert moved.degrees_of_freedom == plain.degrees_of_freedom
    assert_allclose(moved.coef - added, plain.coef, atol=5e-3)
    # λ magnifies the rounding of the shifted coefficients; the dual bound must not move.
    assert plain.status == "optimal"
    assert moved.objective - moved.gap == pytest.approx(plain.objective, rel=1e-6)
    assert (moved.status == "optimal") == (moved.objective <= plain.objective * (1 + 1e-6))


def test_noise_on_a_steep_trend_is_not_taken_for_rounding():
    line = 1e4 * np.arange(8000)
    problem = hd.trend_filter(make_wave(8000) + line, 1e7, order=2)
    assert not certify_fused(problem, hd.Point(line)).meets(1e-6)


@pytest.mark.parametrize(("order", "n"), [(1, 100_000), (2, 30_000)])
def test_a_long_trend_at_lam_max_is_the_least_squares_polynomial(order, n):
    problem = hd.trend_filter(make_wave(n), order=order)
    x = np.arange(n)
    fit = problem.with_lam(problem.lam_max).solve()
    assert not fit.change_points.size
    assert_allclose(fit.coef, np.polynomial.Polynomial.fit(x, make_wave(n), order)(x), atol=1e-6)
