import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import hdcvx as hd
from hdcvx.core.dispatch import certify
from hdcvx.families.regression.solvers.unpenalized import Unpenalized
from tests.families.regression.literal import literal_optimum, make_data

SOLVERS = ["native", "clarabel", "scs"]
REFERENCE_CASES = ["longley_offsets", "tecator_collinear", "riboflavin_wide"]
X4, Y4 = np.array([[1.0, 0], [1, 1], [0, 1], [2, 1]]), np.array([1.0, 3, 2, 5])


def compute_kkt_error(X, y, fit):
    """The largest violation of the lasso's optimality conditions, relative to λ."""
    slopes = X.T @ (y - fit.intercept - X @ fit.coef) / (len(y) * fit.lam)
    return np.where(fit.coef != 0, abs(slopes - np.sign(fit.coef)), abs(slopes) - 1).max()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_reference(reference, name, solver):
    case = reference(f"lasso__{name}")
    tol = 1e-10 if solver == "native" else 1e-6
    fit = hd.lasso(case["X"], case["y"], case["lam"]).solve(solver, tol)
    assert (fit.status, fit.certified, fit.solver) == ("optimal", True, solver)
    assert fit.gap <= tol * fit.objective
    assert fit.objective == pytest.approx(case["objective"], rel=1e-9)
    assert np.array_equal(fit.coef != 0, case["coef"] != 0)
    assert fit.intercept == pytest.approx(case["intercept"], rel=1e-5)


def test_riboflavin_path_is_confirmed_by_both_conic_solvers(reference):
    case = reference("lasso__riboflavin_wide")
    path = hd.lasso(case["X"], case["y"]).path()
    assert len(path) == 100 and path.certified and {fit.solver for fit in path} == {"native"}
    assert (path.gaps <= 1e-6 * path.objectives).all()
    assert max(compute_kkt_error(case["X"], case["y"], fit) for fit in path) < 1e-7
    assert hd.verify(path[9::45], ["clarabel", "scs"]).ok


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-8, 1e-6, 1.0, 1e8])
@pytest.mark.parametrize(("lam", "expected"), [(2.8, [7 / 15, 0]), (0.5, [4 / 3, 4 / 3])])
def test_units(solver, scale, lam, expected):
    fit = hd.lasso(X4, scale * Y4, lam * scale, intercept=False).solve(solver)
    np.testing.assert_allclose(fit.coef, scale * np.array(expected), rtol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_column_response_intercept_and_exact_zeros(solver):
    fit = hd.lasso(X4, Y4[:, None], 0.5, intercept=False).solve(solver)
    np.testing.assert_allclose(fit.coef, [4 / 3, 4 / 3])
    assert hd.lasso([[-1], [0], [1]], [8, 10, 12], 1).solve(solver).intercept == pytest.approx(10)
    problem = hd.lasso(*make_data(0))
    for factor in (1, 3):
        assert not problem.with_lam(factor * problem.lam_max).solve(solver).coef.any()
    assert problem.with_lam(0.999 * problem.lam_max).solve(solver).coef.any()


@pytest.mark.parametrize("solver", [*SOLVERS, "osqp"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("intercept", [False, True])
def test_weights_and_standardizing_match_the_literal_model(solver, sparse, intercept):
    X, y = make_data(1)
    X = np.where(abs(X) > 0.6, X, 0) * np.arange(1, 9)
    weights, counts = np.array([0, np.inf, 1, 2, 1, 1, 0.5, 1]), np.arange(30) % 4
    factors = np.nan_to_num(weights, posinf=0) * np.repeat(X, counts, axis=0).std(axis=0)
    value, coef = literal_optimum(
        X,
        y,
        lambda b: 0.1 * factors @ cp.abs(b),
        "squared",
        lambda b: [b[1] == 0],
        intercept,
        counts,
    )
    settings = {"weights": weights, "sample_weight": counts, "intercept": intercept}
    problem = hd.lasso(sp.csr_matrix(X) if sparse else X, y, 0.1, standardize=True, **settings)
    fit = problem.solve(solver)
    assert fit.objective == pytest.approx(value, rel=1e-8) and fit.coef[1] == 0
    np.testing.assert_allclose(fit.coef, coef, atol=1e-5)
    assert problem.to_cvxpy().is_dpp()
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(value, rel=1e-6)


@given(
    seed=st.integers(0, 10**6), noise=st.floats(-9, 1), factor=st.floats(0, 2), free=st.booleans()
)
def test_gap_bounds_the_error_of_any_point(seed, noise, factor, free):
    X, y = make_data(seed, 20, 30)
    weights = np.append(0.0 if free else 1.0, np.ones(29))
    best, coef = literal_optimum(X, y, lambda b: 0.2 * weights @ cp.abs(b))
    problem = hd.lasso(X, y, 0.2, weights=weights)
    perturbed = coef + 10**noise * np.random.default_rng(seed).normal(size=30)
    for point in (perturbed, factor * coef, np.zeros(30)):
        certificate = certify(problem, hd.Point(point))
        assert certificate.objective == pytest.approx(problem.objective(point))
        assert certificate.objective - best <= certificate.gap + 1e-9


@pytest.mark.parametrize("solver", SOLVERS)
def test_time_limit_gives_a_valid_gap(solver):
    X, y = make_data(2, 100, 400)
    problem = hd.lasso(X, y, 1e-3)
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        stopped = problem.solve(solver, time_limit=0)
    assert stopped.status == "inaccurate"
    assert 0 < stopped.objective - problem.solve().objective <= stopped.gap


@pytest.mark.parametrize("sparse", [False, True])
def test_duplicate_and_constant_columns_at_a_tiny_lam(sparse):
    X, y = make_data(3, 60, 700)
    X = np.hstack([X, X[:, :50], -X[:, :5], np.full((60, 2), 0.1), np.zeros((60, 1))])
    problem = hd.lasso(sp.csc_array(X) if sparse else X, y)
    fit = problem.with_lam(problem.lam_max / 1e4).solve("native")
    assert compute_kkt_error(X, y, fit) < 1e-6 and not fit.coef[-3:].any()


def test_support_of_thousands():
    rng = np.random.default_rng(4)
    X = sp.random_array((4000, 6000), density=0.004, rng=rng, data_sampler=rng.standard_normal)
    y = rng.normal(size=4000)
    problem = hd.lasso(X, y)
    fit = problem.with_lam(problem.lam_max / 30).solve("native")
    assert len(fit.support) > 2000 and compute_kkt_error(X, y, fit) < 1e-6


def test_path_keeps_the_callers_order_and_warm_starts_change_nothing():
    X, y = make_data(5, 50, 2000)
    problem, lams = hd.lasso(X, y), [0.05, 1.0, 0.01, 0.3, 0.3]
    path = problem.path(lams)
    assert path.lams.tolist() == lams and path.coefs.shape == (5, 2000)
    for fit, lam in zip(path, lams, strict=True):
        assert compute_kkt_error(X, y, fit) < 1e-7
        for start in (path[1], np.ones(2000)):
            again = problem.with_lam(lam).solve(warm_start=start)
            np.testing.assert_allclose(again.coef, fit.coef, atol=1e-6)


def test_input_forms_give_the_same_fit_and_are_not_changed():
    X, y = make_data(6)
    X, y = np.round(4 * X), np.round(y)
    clean = hd.lasso(X, y, 0.3).solve().coef
    locked = X.copy()
    locked.flags.writeable = False
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    forms = [X.tolist(), X.astype(int), X.astype("f4"), np.asfortranarray(X), locked, strided]
    for form in [*forms, X + 1e9, np.ma.masked_array(X), sp.coo_array(X), sp.csc_array(X + 1e9)]:
        before = form.toarray() if sp.issparse(form) else np.array(form)
        np.testing.assert_allclose(hd.lasso(form, y + 1e9, 0.3).solve().coef, clean, atol=1e-7)
        assert np.array_equal(form.toarray() if sp.issparse(form) else form, before)


def test_problem_is_immutable_and_keeps_its_own_data():
    X, y = make_data(7)
    problem = hd.lasso(X, y, 0.1)
    before = problem.solve().coef
    X[:], y[:] = 0, 0
    assert np.array_equal(problem.solve().coef, before)
    with pytest.raises(AttributeError, match="immutable"):
        problem.lam = 1.0
    assert "(1/2n)‖y − b0 − Xb‖² + λ‖b‖₁" in str(problem)
    assert all(word in str(problem.solve()) for word in ("support", "gap", "native", "time"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X4 * [1, np.nan]}, "X has a missing value"),
        ({"X": X4 + np.array([np.inf, 0])}, "X has an infinite"),
        ({"X": sp.csr_array(X4 * [1, np.nan])}, "X has NaN"),
        ({"X": np.empty((0, 2))}, "X is empty"),
        ({"X": X4 * 1j}, "X holds complex"),
        ({"X": X4.astype(str)}, "X holds text"),
        ({"X": Y4}, r"X\[:, None\]"),
        ({"y": Y4[:3]}, "y has 3 entries but needs 4"),
        ({"y": [1, 2, None, 4]}, "y has a missing value"),
        ({"y": X4[:, :, None]}, "y has shape"),
        ({"lam": -1}, "lam is -1"),
        ({"lam": np.nan}, "lam is nan"),
        ({"weights": [1, -1]}, "weights has a negative"),
        ({"weights": [1]}, "weights has 1 entries"),
        ({"sample_weight": [0, 0, 0, 0]}, "sample_weight is zero"),
        ({"loss": "cubic"}, "loss is 'cubic'"),
    ],
)
def test_bad_input_names_the_argument(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hd.lasso(**{"X": X4, "y": Y4, "lam": 1.0} | change)


def test_bad_settings_name_the_argument():
    for settings, message in [
        ({"solver": "fastest"}, "solver 'fastest' is unknown"),
        ({"tol": 0}, "tol is 0"),
        ({"time_limit": -1}, "time_limit is -1"),
        ({"warm_start": [1, 2, 3]}, "warm_start"),
    ]:
        with pytest.raises(ValueError, match=message):
            hd.lasso(X4, Y4, 1.0).solve(**settings)
    with pytest.raises(ValueError, match="lam is not set"):
        hd.lasso(X4, Y4).solve()


def test_no_penalty_on_a_badly_conditioned_design():
    rng = np.random.default_rng(8)
    left, _, right = np.linalg.svd(rng.normal(size=(24, 6)), full_matrices=False)
    y = rng.normal(size=24)
    fit = hd.lasso(left * np.logspace(0, -9, 6) @ right, y, 0, intercept=False).solve()
    assert fit.objective == pytest.approx(np.mean((y - left @ (left.T @ y)) ** 2) / 2, rel=1e-6)


def test_a_large_tall_design_gives_one_fit_in_either_memory_order():
    rng = np.random.default_rng(0)
    X, weights = 1e6 + rng.normal(size=(20_011, 53)), rng.integers(0, 3, 20_011)
    y = X[:, 0] - X[:, 52] + rng.normal(size=len(X))
    by_row, align_columns = (
        hd.lasso(form, y, 0.01, sample_weight=weights).solve() for form in (X, np.asfortranarray(X))
    )
    np.testing.assert_allclose(by_row.coef, align_columns.coef, atol=1e-10)
    np.testing.assert_allclose(by_row.predict(), X @ by_row.coef + by_row.intercept, atol=1e-7)
    X[-1, 7] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        hd.lasso(X, y, 0.01)


def test_decomposition_declines_coefficients_fixed_at_zero():
    X = np.random.default_rng(0).normal(size=(20, 3))
    y = X.sum(axis=1)
    assert Unpenalized().declines(hd.lasso(X, y, 0.0)) is None
    assert Unpenalized().declines(hd.lasso(X, y, 0.0, weights=[1, np.inf, 1])) is not None
