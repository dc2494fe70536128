import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, model_selection

import hdcvx as hd
from hdcvx.families.regression.sufficient_statistics import summarize_rows
from hdcvx.tuning.folds import as_folds

LAMS = [0.05, 0.6, 0.2]


def regression(n=47, p=9, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) * rng.uniform(0.5, 3, p) + rng.normal(size=p)
    return X, 3 + X[:, 0] - X[:, -1] + noise * rng.normal(size=n)


def by_hand(build, X, y, folds, lams, weights=None):
    """The squared error of a fresh problem on each training part."""
    weights = np.ones(len(y)) if weights is None else weights
    return np.array(
        [
            [
                np.average(
                    (y[test] - build(train).with_lam(lam).solve(tol=1e-8).predict(X[test])) ** 2,
                    weights=weights[test],
                )
                for lam in lams
            ]
            for train, test in folds
        ]
    )


@pytest.mark.parametrize("shape", [(50, 9), (30, 60), (1500, 20)])
def test_agrees_with_scikit_learn(shape):
    X, y = regression(*shape)
    splitter, lams = model_selection.KFold(5), np.geomspace(1, 0.02, 12)
    theirs = linear_model.LassoCV(alphas=lams, cv=splitter, tol=1e-13, max_iter=10**6).fit(X, y)
    ours = hd.lasso(X, y).cross_validate(splitter, lams)
    np.testing.assert_allclose(ours.fold_scores, theirs.mse_path_.T, rtol=1e-6)
    np.testing.assert_allclose(ours.best.coef, theirs.coef_, atol=1e-7)
    assert ours.lam == theirs.alpha_
    means, errors = theirs.mse_path_.mean(axis=1), theirs.mse_path_.std(axis=1, ddof=1) / 5**0.5
    np.testing.assert_allclose(ours.std_errors, errors, rtol=1e-5)
    assert ours.best_1se.lam == lams[means <= means.min() + errors[means.argmin()]].max()


@pytest.mark.parametrize("n", [47, 2500])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("loss", ["squared", "sqrt"])
def test_each_fold_has_its_own_centre_scales_and_weights(n, intercept, loss):
    X, y = regression(n)
    X[0] *= 30
    weights = np.random.default_rng(1).integers(0, 4, n).astype(float)

    def build(rows):
        options = {"standardize": True, "intercept": intercept, "loss": loss}
        return hd.lasso(X[rows], y[rows], sample_weight=weights[rows], **options)

    folds = list(model_selection.KFold(4).split(X))
    result = build(slice(None)).cross_validate(folds, LAMS, tol=1e-8)
    expected = by_hand(build, X, y, folds, LAMS, weights)
    np.testing.assert_allclose(result.fold_scores, expected, rtol=1e-4)
    shares = [weights[test].sum() for _, test in folds]
    np.testing.assert_allclose(result.scores, np.average(expected, 0, shares), rtol=1e-4)
    assert result.lams.tolist() == LAMS


@given(st.integers(0, 10**6), st.sampled_from([1e-8, 1.0, 1e8]), st.sampled_from([0.0, 1e6]))
def test_sufficient_statistics_have_the_loss_of_the_fold(seed, unit, offset):
    X, y = regression(2500, seed=seed)
    data, train = hd.losses.Regression(unit * (X + offset), y + offset), np.arange(300, 2500)
    summary, coef = summarize_rows(data, train), np.random.default_rng(seed).normal(size=9) / unit
    assert len(summary.y) == 11
    assert summary.value(coef) == pytest.approx(data.take_rows(train).value(coef), rel=1e-8)


@pytest.mark.parametrize("flaw", ["held-out outlier", "duplicate", "constant", "no noise"])
def test_sufficient_statistics_decline_when_rounding_is_significant(flaw):
    X, y = regression(2500, noise=flaw != "no noise")
    X[5, 1] = 1e9 if flaw == "held-out outlier" else X[5, 1]
    X[:, 2] = {"duplicate": X[:, 3], "constant": 7.0}.get(flaw, X[:, 2])
    assert summarize_rows(hd.losses.Regression(X, y), np.arange(300, 2500)) is None


@pytest.mark.parametrize("kind", ["affine", "cone", "term"])
def test_customised_folds_match_literal_cvxpy(kind):
    X, y = regression()
    folds = list(model_selection.KFold(3).split(X))

    def auxiliary_values(b):
        constraints = {"affine": [cp.sum(b) == 1], "cone": [cp.norm(b) <= 0.7]}.get(kind, [])
        return constraints, (kind == "term") * cp.norm_inf(b)

    def literal(train, test, lam):
        b, b0 = cp.Variable(9), cp.Variable()
        constraints, term = auxiliary_values(b)
        loss = cp.sum_squares(y[train] - b0 - X[train] @ b) / (2 * len(train))
        cp.Problem(cp.Minimize(loss + lam * cp.norm1(b) + term), constraints).solve("CLARABEL")
        return np.mean((y[test] - b0.value - X[test] @ b.value) ** 2)

    problem = hd.lasso(X, y)
    constraints, term = auxiliary_values(problem.variable)
    problem = problem.plus(term) if kind == "term" else problem.subject_to(constraints)
    expected = [[literal(*fold, lam) for lam in LAMS] for fold in folds]
    np.testing.assert_allclose(problem.cross_validate(folds, LAMS).fold_scores, expected, rtol=1e-3)


def test_sparse_and_dense_agree():
    X, y = regression()
    X[X < 1] = 0
    dense, sparse = (hd.lasso(each, y).cross_validate(lams=LAMS) for each in (X, sp.csr_array(X)))
    np.testing.assert_allclose(sparse.scores, dense.scores, rtol=1e-5)


def test_logistic_folds_are_stratified_and_scored_by_log_loss():
    X, _ = regression(60)
    y = np.array(["rare"] * 5 + ["usual"] * 55)
    problem = hd.lasso(X, y, loss="logistic")
    folds, losses = as_folds(problem, 5), []
    for train, test in folds:
        assert np.count_nonzero(y[test] == "rare") == 1
        usual = hd.lasso(X[train], y[train], 0.03, loss="logistic").solve().predict(X[test])
        losses.append(-np.log(np.where(y[test] == "usual", usual, 1 - usual)).mean())
    assert problem.cross_validate(lams=[0.03]).scores[0] == pytest.approx(np.mean(losses), 1e-5)
    splitter = model_selection.StratifiedKFold(5)
    assert all((y[test] == "rare").sum() == 1 for _, test in as_folds(problem, splitter))


def test_default_folds_are_shuffled_and_repeatable():
    problem = hd.lasso(*regression())
    first, second = ([test.tolist() for _, test in as_folds(problem, 5)] for _ in range(2))
    assert first == second
    assert sorted(np.concatenate(first)) == list(range(47))
    assert all(max(np.diff(test)) > 1 for test in first)


@pytest.mark.parametrize("cv", [4, model_selection.GroupKFold(4)])
def test_groups_stay_together(cv):
    groups = np.array(list("abcdefghij" * 5))[:47]
    folds = as_folds(hd.lasso(*regression()), cv, groups)
    assert len(folds) == 4
    assert all(not set(groups[train]) & set(groups[test]) for train, test in folds)


def test_time_series_split_trains_on_the_past_alone():
    X, y = regression()
    splitter = model_selection.TimeSeriesSplit(3)
    expected = by_hand(lambda rows: hd.lasso(X[rows], y[rows]), X, y, splitter.split(X), LAMS)
    result = hd.lasso(X, y).cross_validate(splitter, LAMS)
    np.testing.assert_allclose(result.fold_scores, expected, rtol=1e-6)


def test_default_grid_extends_past_a_minimum_on_its_edge():
    problem = hd.lasso(*regression(60, 100, noise=1e-3))
    result = problem.cross_validate()
    assert result.lams.min() < result.lam < problem.path().lams.min()


def test_extension_ends_at_the_unpenalised_fit():
    X, y = regression(noise=0.0)
    result = hd.lasso(X, y).cross_validate()
    np.testing.assert_allclose(result.best.predict(X), y, atol=1e-4)


def test_a_given_grid_is_kept():
    assert hd.lasso(*regression(noise=0.0)).cross_validate(lams=[1, 2]).lams.tolist() == [1, 2]


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_units_and_offsets_do_not_change_the_choice(unit):
    X, y = regression()
    plain, moved = hd.lasso(X, y).cross_validate(), hd.lasso(X + 1e6, y * unit).cross_validate()
    assert moved.lam == pytest.approx(plain.lam * unit)
    assert moved.lam_1se == pytest.approx(plain.lam_1se * unit)


def test_constant_response_and_single_fold():
    X, y = regression()
    assert not hd.lasso(X, np.ones(47)).cross_validate().best.coef.any()
    mask = np.arange(47) < 30
    result = hd.lasso(X, y).cross_validate([(mask, ~mask)])
    assert result.lam_1se == result.lam


def test_completion_holds_out_entries():
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(12, 2)) @ rng.normal(size=(2, 9))
    Y[rng.random(Y.shape) < 0.2] = np.nan
    seen = np.flatnonzero(~np.isnan(Y))
    test = np.arange(0, len(seen), 5)
    hidden = Y.copy()
    hidden.flat[seen[test]] = np.nan
    errors = (hd.matrix_completion(hidden, 0.5).solve().coef - Y).flat[seen[test]]
    folds = [(np.setdiff1d(np.arange(len(seen)), test), test)]
    score = hd.matrix_completion(Y).cross_validate(folds, [0.5]).scores[0]
    assert score == pytest.approx(np.mean(errors**2), rel=0.3)


def test_functional_regression_tunes_three_penalties():
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(30, 6)), rng.normal(size=(30, 2))
    Y = np.outer(Z[:, 0] + X.mean(axis=1), np.linspace(1, 2, 7)) + rng.normal(size=(30, 7))
    grid = [(a, b) for a in (1e-3, 10.0) for b in (0.1, 1e4)]
    each = [
        hd.functional_regression(Y, X, Z, operator_ridge=a, curve_ridge=b).cross_validate(3, LAMS)
        for a, b in grid
    ]
    lowest = [result.scores.min() for result in each]
    problem = hd.functional_regression(Y, X, Z, operator_ridge=1e5, curve_ridge=1e5)
    listed = problem.cross_validate(3, LAMS, operator_ridge=[1e-3, 10], curve_ridge=[0.1, 1e4])
    assert tuple(listed.settings.values()) == grid[np.argmin(lowest)]
    np.testing.assert_allclose(listed.best.coef, each[np.argmin(lowest)].best.coef)
    assert problem.cross_validate(3).scores.min() < 1.01 * min(lowest)


@pytest.mark.parametrize("lams", [None, LAMS])
@pytest.mark.parametrize("method", ["cross_validate", "select", "stability_selection"])
def test_timeout_gives_a_partial_result_and_one_warning(method, lams):
    with pytest.warns(hd.ConvergenceWarning, match=r"rests on 1 of \d+ .*time_limit") as caught:
        result = getattr(hd.lasso(*regression()), method)(lams=lams, time_limit=0)
    assert len(caught) == 1
    assert len(result.to_frame()) == (9 if method == "stability_selection" else 1)


def test_an_unconverged_fold_warns_once():
    class RightOnAllRowsOnly(hd.Solver):
        name = "partial"

        def solve(self, model, request):
            return model.solve().coef * (len(model.data.y) == 47)

    with pytest.warns(hd.ConvergenceWarning, match="relative gap") as caught:
        result = hd.lasso(*regression()).cross_validate(lams=LAMS, solver=RightOnAllRowsOnly())
    assert len(caught) == 1 and result.best.status == "optimal"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "cv is 1"),
        ({"cv": 48}, "fewer folds"),
        ({"cv": "five"}, "cv is 'five'"),
        ({"cv": np.arange(47) % 5}, "PredefinedSplit"),
        ({"cv": []}, "holds out no observation"),
        ({"cv": [([0, 1], [47])]}, "positions from 0 to 46"),
        ({"cv": [([], [1])]}, "nothing to train on"),
        ({"groups": [1, 2]}, "groups has shape"),
        ({"groups": np.arange(47) % 2}, "number of groups"),
        ({"lams": [-1]}, "lams has a negative"),
        ({"n_jobs": 0}, "n_jobs is 0"),
        ({"folds": 3}, "no argument 'folds'"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hd.lasso(*regression()).cross_validate(**arguments)
