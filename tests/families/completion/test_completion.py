"""Matrix completion without an intercept."""

import functools
import pickle
import tracemalloc
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hdcvx as hd
from hdcvx.core.dispatch import certify
from hdcvx.families.completion.certificate import certify_completion
from hdcvx.operators.matrices import Entries, LowRank
from hdcvx.operators.spectral import bound_operator_norm, compute_operator_norm

build_problem = functools.partial(hd.matrix_completion, intercept=False)


def simulate_matrix(m=12, n=9, rank=2, fraction_observed=0.6, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    Y = rng.normal(size=(m, rank)) @ rng.normal(size=(rank, n)) + noise * rng.normal(size=(m, n))
    return np.where(rng.random((m, n)) < fraction_observed, Y, np.nan)


def solve_literal_model(Y, lam, customize=lambda M: (0, [])):
    M = cp.Variable(Y.shape)
    term, constraints = customize(M)
    loss = cp.sum_squares(cp.multiply(~np.isnan(Y), np.nan_to_num(Y) - M)) / 2
    problem = cp.Problem(cp.Minimize(loss + lam * cp.normNuc(M) + term), constraints)
    return problem.solve(solver="CLARABEL")


def compute_dense_bounds(Y, M, lam):
    """The objective at M and a lower bound on the optimum, from dense decompositions."""
    R = np.nan_to_num(Y - M)
    dual = R * lam / max(np.linalg.norm(R, 2), lam, 1e-300)
    lower = np.sum(dual * np.nan_to_num(Y)) - np.sum(dual**2) / 2
    return np.sum(R**2) / 2 + lam * np.linalg.norm(M, "nuc"), lower


@pytest.mark.parametrize("solver", ["native", "scs"])
def test_matches_the_reference_solution(reference, solver):
    case = reference("matrix_completion__votes_missing")
    fit = build_problem(case["Y"], case["lam"]).solve(solver, tol=1e-10)
    assert fit.objective == pytest.approx(case["objective"], rel=2e-9)
    np.testing.assert_allclose(fit.coef, case["coef"], atol=1e-3)


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_agrees_with_the_literal_model_in_any_units(solver, scale):
    Y = simulate_matrix()
    fit = build_problem(Y * scale, 1.5 * scale).solve(solver)
    assert fit.certified and fit.solver == solver
    assert fit.objective / scale**2 == pytest.approx(solve_literal_model(Y, 1.5), rel=1e-6)
    assert fit.rank == np.linalg.matrix_rank(fit.coef) < min(Y.shape)


@given(
    st.integers(1, 25),
    st.integers(1, 25),
    st.sampled_from([0.1, 0.5, 1.0]),
    st.sampled_from([1e-3, 0.1, 0.6, 0.9999]),
    st.integers(0, 999),
)
def test_the_answer_is_optimal_by_a_dense_check(m, n, fraction_observed, fraction, seed):
    Y = simulate_matrix(m, n, fraction_observed=fraction_observed, seed=seed)
    problem = build_problem(Y)
    lam = fraction * problem.lam_max
    fit = problem.with_lam(lam).solve("native", tol=1e-9)
    upper, lower = compute_dense_bounds(Y, fit.coef, lam)
    assert fit.objective == pytest.approx(upper, rel=1e-12)
    assert upper - lower <= 2e-9 * upper


@pytest.mark.parametrize("fraction", [0.6, 0.15])
@pytest.mark.parametrize("shape", [(260, 200), (12, 4000), (4000, 12)])
def test_the_lanczos_gap_is_no_smaller_than_the_dense_one(shape, fraction):
    Y = simulate_matrix(*shape, rank=4, fraction_observed=0.3, noise=1)
    problem = build_problem(Y)
    assert problem.lam_max == pytest.approx(np.linalg.norm(np.nan_to_num(Y), 2), rel=1e-12)
    lam = fraction * problem.lam_max
    fit = problem.with_lam(lam).solve("native")
    for point in (
        fit.low_rank,
        fit.low_rank.select_components(slice(-1)),
        fit.low_rank.shrink(0.01),
    ):
        upper, lower = compute_dense_bounds(Y, np.asarray(point), lam)
        assert certify_completion(fit.problem, point).gap >= upper - lower - 1e-12 * upper


@given(st.integers(0, 999), st.integers(0, 6), st.sampled_from([0.0, 1e-7, 1e-2]))
def test_the_norm_bound_holds_for_clusters_and_any_guess(seed, guessed, spread):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(210, 30)))[0] for _ in range(2))
    values = np.concatenate([1 - spread * np.arange(5), rng.uniform(0, 0.99, 25)])
    matrix = Entries.from_mask((left * values) @ right.T, np.ones((210, 210), bool))
    guess = np.linalg.qr(right[:, 1 : 1 + guessed] + 1e-4 * rng.normal(size=(210, guessed)))[0]
    assert 1 - 1e-13 <= bound_operator_norm(matrix, guess, 1.0) <= 1.01
    assert compute_operator_norm(matrix) == pytest.approx(1, rel=1e-9)


def test_a_full_matrix_has_its_singular_values_shrunk():
    Y = simulate_matrix(30, 20, fraction_observed=1)
    left, values, right = np.linalg.svd(Y, full_matrices=False)
    fit = build_problem(Y, 2).solve(tol=1e-10)
    np.testing.assert_allclose(fit.coef, (left * np.maximum(values - 2, 0)) @ right, atol=1e-7)
    U, s, Vt = fit.factors
    np.testing.assert_allclose((U * s) @ Vt, fit.coef, atol=1e-12)


@pytest.mark.parametrize("solver", ["native", "clarabel", "scs"])
def test_path_endpoints(solver):
    Y = simulate_matrix()
    problem = build_problem(Y)
    near = problem.with_lam(0.9999 * problem.lam_max).solve(solver)
    assert near.rank == 1
    assert not problem.with_lam(problem.lam_max).solve(solver, warm_start=near).coef.any()
    assert problem.with_lam(0).solve(solver).objective == 0
    for blank in (np.full((3, 4), np.nan), np.zeros((3, 4))):
        assert not build_problem(blank, 1).solve(solver).coef.any()


def test_rows_and_columns_with_nothing_observed_are_zero():
    Y = simulate_matrix()
    Y[3] = np.nan
    Y[:, 5] = np.nan
    coef = build_problem(Y, 1).solve().coef
    assert np.abs(coef[3]).max() < 1e-12 and np.abs(coef[:, 5]).max() < 1e-12


def test_sparse_masked_and_dense_inputs_agree_and_stored_zeros_count():
    Y = simulate_matrix()
    Y[0, :4] = 0
    rows, columns = np.nonzero(~np.isnan(Y))
    halves = np.tile(Y[rows, columns] / 2, 2), (np.tile(rows, 2), np.tile(columns, 2))
    doubled = sp.coo_array(halves, shape=Y.shape)
    expected = build_problem(Y, 1).solve().coef
    for same in (doubled, sp.csr_matrix(doubled), doubled.tocsc(), np.ma.masked_invalid(Y)):
        np.testing.assert_allclose(build_problem(same, 1).solve().coef, expected, atol=1e-9)
    assert doubled.nnz == 2 * rows.size


def test_a_sparse_matrix_is_never_made_dense():
    rng = np.random.default_rng(0)
    rows, columns = rng.integers(0, 20_000, (2, 400_000))
    Y = sp.coo_array((3 + rng.normal(size=rows.size), (rows, columns)), shape=(20_000, 20_000))
    tracemalloc.start()
    problem = build_problem(Y)
    fit = problem.with_lam(0.7 * problem.lam_max).solve()
    predicted = fit.predict(rows, columns)
    assert "rank" in repr(fit) and problem.with_lam(fit.lam).objective(fit.factors) > 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.rank == 1 and predicted.min() > 0 and peak < 100e6
    with pytest.raises(MemoryError, match="predict"):
        _ = fit.coef


def test_paths_meet_the_tolerance_and_pickle():
    Y = simulate_matrix(30, 20)
    path = pickle.loads(pickle.dumps(build_problem(Y).path()))
    assert path[0].rank == 0 < path[-1].rank
    for fit in path:
        upper, lower = compute_dense_bounds(Y, fit.coef, fit.lam)
        assert upper - lower <= 1.01e-6 * upper


def test_time_limit_gives_a_valid_gap():
    problem = build_problem(simulate_matrix(), 0.5)
    with pytest.warns(hd.ConvergenceWarning):
        early = problem.solve(time_limit=0)
    assert 0 < early.objective - problem.solve().objective <= early.gap


@pytest.mark.parametrize("solver", ["auto", "clarabel", "scs"])
@pytest.mark.parametrize(
    "customize",
    [
        lambda M: (0, [M >= -1, M <= 1]),
        lambda M: (0, [cp.sum(M, axis=0) == 0]),
        lambda M: (0.3 * cp.sum_squares(M), []),
    ],
)
def test_customized_fit_matches_the_literal_model(solver, customize):
    Y = simulate_matrix()
    problem = build_problem(Y, 1.5)
    term, constraints = customize(problem.variable)
    fit = problem.plus(term).subject_to(constraints).solve(solver)
    assert fit.objective == pytest.approx(solve_literal_model(Y, 1.5, customize), rel=2e-6)
    assert fit.rank < min(Y.shape)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_affine_constraints_are_certified_at_every_stage(scale):
    def customize(M, unit=1):
        return 0, [-unit <= M, cp.sum(M[0]) == unit, cp.sum(M[:, 1]) >= 5 * unit]

    Y = simulate_matrix()
    best = solve_literal_model(Y, 1.5, customize) * scale**2
    problem = build_problem(Y * scale, 1.5 * scale)
    problem = problem.subject_to(customize(problem.variable, scale)[1])
    fit = problem.solve("native")
    assert fit.certified and fit.objective == pytest.approx(best, rel=1e-6)
    other = problem.with_lam(3 * scale).solve().point
    for coef, duals in ((other.coef, fit.point), (other.coef, other), (fit.point.coef, other)):
        mixed = certify(problem, replace(duals, coef=coef))
        assert mixed.gap > 0 and mixed.objective - mixed.gap <= best * (1 + 1e-7)


def test_constraints_that_conflict_are_refused():
    problem = build_problem(simulate_matrix(), 1.5)
    M = problem.variable
    with pytest.raises(hd.InfeasibleError):
        problem.subject_to(M >= 0, cp.sum(M) == -1).solve()


def test_cross_validation_scores_are_errors_on_held_out_entries():
    Y = simulate_matrix(20, 15)
    seen = np.flatnonzero(~np.isnan(Y))
    train, test = np.split(np.random.default_rng(0).permutation(seen.size), [140])
    tuned = build_problem(Y).cross_validate([(train, test)] * 2, lams=[1.0])
    hidden = Y.copy()
    hidden.flat[seen[test]] = np.nan
    errors = (build_problem(hidden, 1).solve().coef - Y).flat[seen[test]]
    assert tuned.scores[0] == pytest.approx(np.mean(errors**2), rel=1e-4)
    assert build_problem(simulate_matrix(30, 20)).select("bic").best.rank == 2


def test_verify_names_common_mistakes():
    Y = simulate_matrix()
    problem = build_problem(Y, 1.5)
    fit = problem.solve(tol=1e-10)
    candidates = {
        "factors": fit.factors,
        "zeros": build_problem(np.nan_to_num(Y), 1.5).solve(tol=1e-10).coef,
        "imputed": np.where(np.isnan(Y), fit.coef, Y),
        "other": problem.with_lam(2.1).solve().coef,
    }
    report = hd.verify(problem, candidates)
    assert [report[name].ok for name in candidates] == [True, False, False, False]
    assert "observed zeros" in report["zeros"].diagnosis
    assert "back over" in report["imputed"].diagnosis
    assert report["other"].implied_lam == pytest.approx(2.1, rel=1e-4)


def test_the_cvxpy_export_has_the_same_value():
    problem = build_problem(simulate_matrix(), 1.5)
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(problem.solve().objective, 1e-6)


def test_labels_and_plots():
    table = pd.DataFrame(simulate_matrix(), index=list("abcdefghijkl"), columns=range(2001, 2010))
    fit = build_problem(table.astype("Float64"), 1).solve()
    assert fit.to_frame().loc["c", 2004] == fit.coef[2, 3]
    np.testing.assert_allclose(fit.predict(["c", "a"], [2004, 2001]), fit.coef[[2, 0], [3, 0]])
    with pytest.raises(ValueError, match="columns holds"):
        fit.predict(["c"], [3])
    assert fit.plot().get_yticklabels()[0].get_text() == "a"
    assert len(fit.plot(kind="spectrum").patches) == fit.rank


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="Y has an infinite"):
        build_problem([[1, np.inf]], 1)
    fit = build_problem(simulate_matrix(), 1).solve()
    with pytest.raises(ValueError, match="rows must hold whole numbers below 12"):
        fit.predict([12], [0])
    with pytest.raises(hd.SolverError, match="constraints"):
        fit.problem.subject_to(cp.ExpCone(*fit.problem.variable[0, :3])).solve("native")


@pytest.mark.parametrize(
    ("shape", "rank"), [((7, 5), 0), ((7, 5), 2), ((7, 5), 9), ((300, 280), 3)]
)
def test_low_rank_leaves_the_tail_of_the_spectrum(shape, rank):
    Y = simulate_matrix(*shape, fraction_observed=1)
    tail = np.linalg.svd(Y, compute_uv=False)[rank:]
    for given_as in (Y, sp.csr_array(Y)):
        best = hd.low_rank(given_as, rank)
        assert np.sum((Y - best) ** 2) == pytest.approx(tail @ tail, rel=1e-12)
        assert LowRank.from_matrix(best).rank <= rank
    with pytest.raises(ValueError, match="matrix_completion"):
        hd.low_rank(simulate_matrix(), 1)


def test_thresholds():
    y = np.array([-3, -1, 0, 0.5, 1, 2, np.nan])
    np.testing.assert_array_equal(hd.soft_threshold(y, 1), [-2, 0, 0, 0, 0, 1, np.nan])
    np.testing.assert_array_equal(hd.hard_threshold(y, 1), [-3, 0, 0, 0, 0, 2, np.nan])
    np.testing.assert_array_equal(hd.soft_threshold([2, 2], [0.5, np.inf]), [1.5, 0])
    assert hd.soft_threshold(3, 1) == 2
    for t in (-1, np.nan, [1, 2]):
        with pytest.raises(ValueError, match=r"^t "):
            hd.hard_threshold(y, t)
