"""`lam_max`, degrees of freedom and refits of composed problems, against independent answers."""

import pickle

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd
from hdcvx.core import lam_max

P = hd.penalties
RNG = np.random.default_rng(0)
X = RNG.normal(size=(14, 8))
Y = X @ [2, 2, 2, 0, 0, 0, -1, -1] + RNG.normal(size=14)
D = np.diff(np.eye(8), axis=0)
D2 = np.diff(np.eye(8), 2, axis=0)
DENSE = RNG.normal(size=(5, 8))
MATRIX = np.outer([1, 2, 3, 4, 5], [1, -1, 2, 0.5]) + RNG.normal(size=(5, 4))


class CvxpyPenalty(P.Penalty):
    def __init__(self, form):
        self.form = form

    def cvxpy(self, coef):
        return self.form(coef)


FORMS = {
    "sparse_fused": lambda b: cp.norm1(b) + 2 * cp.norm1(D @ b),
    "trend": lambda b: cp.norm1(D2 @ b),
    "dense_operator": lambda b: cp.norm1(DENSE @ b),
    "overlapping_groups": lambda b: cp.norm2(b[:4]) + cp.norm2(b[3:6]) + cp.norm2(b[5:]),
    "fused_ridge": lambda b: cp.norm1(D @ b) + cp.sum_squares(b),
    "max_norm": lambda b: 6 * cp.norm_inf(b),
}


def make_problem(name, y=Y, loss="squared"):
    return hd.Problem(hd.losses.Regression(X, y, loss), CvxpyPenalty(FORMS[name]))


def compute_divergence(fit_values, y, step=1e-3):
    shifts = step * np.eye(len(y))
    pairs = enumerate(shifts)
    return sum(fit_values(y + shift)[i] - fit_values(y - shift)[i] for i, shift in pairs) / 2 / step


def make_literal_smoother(add_terms):
    b, b0, y = cp.Variable(8), cp.Variable(), cp.Parameter(14)
    penalty, constraints = add_terms(b)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(y - b0 - X @ b) / 28 + penalty), constraints)

    def fit_values(values):
        y.value = values
        problem.solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11, tol_feas=1e-10)
        return b0.value + X @ b.value

    return fit_values


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", FORMS)
def test_degrees_of_freedom_are_the_divergence(name):
    smoother = make_literal_smoother(lambda b: (0.15 * FORMS[name](b), []))
    (df,) = make_problem(name).select("bic", [0.15]).df
    assert df == pytest.approx(compute_divergence(smoother, Y), abs=0.02)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
def test_degrees_of_freedom_count_added_terms_and_constraints():
    def add_terms(b):
        return 0.1 * cp.sum_squares(D @ b), [cp.norm2(b) <= 2, cp.sum(b) == 1]

    problem = hd.lasso(X, Y)
    term, constraints = add_terms(problem.variable)
    (df,) = problem.plus(term).subject_to(constraints).select("bic", [0.2]).df
    smoother = make_literal_smoother(
        lambda b: (0.2 * cp.norm1(b) + add_terms(b)[0], add_terms(b)[1])
    )
    assert df == pytest.approx(compute_divergence(smoother, Y), abs=0.02)


def test_rank_has_the_usual_count_and_refits_by_truncation():
    left, values, right = np.linalg.svd(MATRIX, full_matrices=False)
    problem = hd.Problem(hd.losses.Signal(MATRIX), P.NuclearNorm())
    selection = problem.select("bic", [values[1:3].mean()])
    assert selection.df == pytest.approx([2 * (5 + 4 - 2)])
    expected = (left[:, :2] * values[:2]) @ right[:2]
    np.testing.assert_allclose(selection.best.refit(tol=1e-9).coef, expected, atol=1e-4)
    assert problem.lam_max == pytest.approx(values[0], rel=1e-4)


@pytest.mark.parametrize("name", [name for name in FORMS if name != "fused_ridge"])
@pytest.mark.parametrize("is_nonnegative", [False, True])
def test_lam_max_is_the_dual_norm_in_a_few_solves(name, is_nonnegative, monkeypatch):
    b, b0 = cp.Variable(8), cp.Variable()
    problem = make_problem(name)
    if is_nonnegative and name in ("trend", "dense_operator"):
        problem = problem.plus(cp.sum_squares(problem.variable))
        added = cp.sum_squares(b)
    else:
        problem = problem.subject_to([problem.variable >= 0] if is_nonnegative else [])
        added = cp.Constant(0)
    bounds = [b >= 0] if problem.affine is not None else []
    # The multiplier of penalty ≤ radius tends to lam_max as the radius tends to 0.
    budget = FORMS[name](b) <= 1e-4
    objective = cp.sum_squares(Y - b0 - X @ b) / 28 + added
    cp.Problem(cp.Minimize(objective), [budget, *bounds]).solve(
        "CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11
    )
    solves = []
    solve = lam_max.find_best_solution
    monkeypatch.setattr(lam_max, "find_best_solution", lambda *a: solves.append(a) or solve(*a))
    assert problem.lam_max == pytest.approx(float(budget.dual_value), rel=2e-3)
    assert len(solves) <= 8


def test_a_smooth_penalty_has_a_grid_from_strong_to_weak_shrinkage():
    problem = hd.Problem(hd.losses.Regression(X, Y), CvxpyPenalty(lambda b: cp.sum_squares(D @ b)))
    assert problem.lam_max == np.inf
    df = problem.select("aic").df
    assert df[0] < 2.5
    assert df[-1] > 8.5


def test_logistic_refit_keeps_fusions_zeros_and_constraints():
    rng = np.random.default_rng(1)
    design = rng.normal(size=(300, 8))
    labels = design @ [1, 1, 1, 0, 0, 0, -1, -1] + rng.logistic(size=300) > 0
    problem = hd.Problem(hd.losses.Regression(design, labels, "logistic"), P.Fused(sparsity=0.03))
    fit = problem.subject_to(problem.variable >= -0.7).with_lam(0.03).solve()
    levels = np.unique(fit.coef[fit.coef != 0])
    assert len(levels) < np.count_nonzero(fit.coef) < 8
    basis = (fit.coef[:, None] == levels).astype(float)
    c, b0 = cp.Variable(len(levels)), cp.Variable()
    eta = b0 + design @ basis @ c
    cp.Problem(cp.Minimize(cp.sum(cp.logistic(eta)) - labels @ eta), [c >= -0.7]).solve()
    np.testing.assert_allclose(fit.refit(tol=1e-9).coef, basis @ c.value, atol=1e-4)


def test_signal_cross_validation_matches_a_linear_smoother():
    y = np.repeat([0.0, 3.0], 10) + np.random.default_rng(0).normal(size=20)
    smooth = CvxpyPenalty(lambda b: cp.sum_squares(cp.diff(b)))
    result = hd.Problem(hd.losses.Signal(y), smooth).cross_validate(3, [2.0], tol=1e-10)
    differences = np.diff(np.eye(20), axis=0)
    errors = []
    for fold in range(3):
        test = np.arange(1, 19)[fold::3]
        mask = ~np.isin(np.arange(20), test)
        system = np.diag(mask * 1.0) + 4 * mask.mean() * differences.T @ differences
        errors += list((np.linalg.solve(system, mask * y) - y)[test] ** 2)
    assert result.scores == pytest.approx([np.mean(errors)], rel=1e-4)


def test_observed_matrix_cross_validation_matches_matrix_completion():
    Y = np.where(np.arange(20).reshape(5, 4) % 7 == 0, np.nan, MATRIX)
    composed = hd.Problem(hd.losses.Observed(Y), CvxpyPenalty(cp.normNuc))
    expected = hd.Problem(hd.losses.Observed(Y), P.NuclearNorm()).cross_validate(4, [6.0], tol=1e-9)
    assert composed.cross_validate(4, [6.0], tol=1e-9).scores == pytest.approx(
        expected.scores, 1e-3
    )


def test_gaussian_workflows_match_the_graphical_lasso():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(80, 4))
    data[:, 1] += data[:, 0]
    off_diagonal = CvxpyPenalty(lambda T: cp.sum(cp.abs(cp.multiply(1 - np.eye(4), T))))
    composed = hd.Problem(hd.losses.GaussianLikelihood(data), off_diagonal)
    builtin = hd.graphical_lasso(data, penalize_diagonal=False, standardize=False)
    assert composed.lam_max == pytest.approx(builtin.lam_max, rel=1e-3)
    results = [problem.cross_validate(3, [0.3]) for problem in (composed, builtin)]
    assert results[0].scores == pytest.approx(results[1].scores, rel=1e-3)
    np.testing.assert_allclose(*(result.best.refit().coef for result in results), atol=5e-3)
    assert composed.select("bic", [0.3]).df == pytest.approx([1])
    assert composed.stability_selection([0.5], n_resamples=4).selected == [(0, 1)]


def test_a_composed_problem_prints_and_pickles_whole():
    penalty = P.L1() + 2 * P.L1().compose(D)
    problem = hd.Problem(hd.losses.Regression(X, Y), penalty, 0.15)
    assert str(problem).count("‖₁") == 2
    fit = pickle.loads(pickle.dumps(problem.solve()))
    assert fit.refit().coef == pytest.approx(problem.solve().refit().coef, abs=1e-5)


def test_degrees_of_freedom_on_a_large_face():
    y = np.random.default_rng(0).normal(size=1500)
    signal = hd.losses.Signal(y)
    shrunk = hd.Problem(signal, CvxpyPenalty(lambda b: cp.norm1(b) + 50 * cp.sum_squares(b)))
    assert shrunk.select("bic", [0.01]).df == pytest.approx([np.sum(np.abs(y) > 0.01) / 2], abs=1)
    trend = hd.Problem(signal, P.L1().compose(hd.operators.difference(1500, 2)))
    expected = hd.trend_filter(y, order=1).select("bic", [20.0]).df
    assert trend.select("bic", [20.0], tol=1e-9).df == pytest.approx(expected, abs=1)


def test_select_names_an_unrecognised_atom():
    penalty = CvxpyPenalty(lambda b: cp.sum(cp.xexp(cp.abs(b))))
    with pytest.raises(ValueError, match=r"does not recognise.*count_degrees_of_freedom"):
        hd.Problem(hd.losses.Regression(X, Y), penalty).select("bic", [0.1])


def test_completion_refit_is_least_squares_on_the_selected_subspaces():
    Y = np.where(np.arange(20).reshape(5, 4) % 7 == 0, np.nan, MATRIX)
    fit = hd.matrix_completion(Y, 6.0, intercept=False).solve(tol=1e-10)
    left, _, right = np.linalg.svd(fit.coef)
    basis = np.kron(left[:, : fit.rank], right[: fit.rank].T)
    observed = ~np.isnan(Y.ravel())
    expected = basis @ np.linalg.lstsq(basis[observed], Y.ravel()[observed])[0]
    np.testing.assert_allclose(fit.refit(tol=1e-9).coef.ravel(), expected, atol=1e-3)
