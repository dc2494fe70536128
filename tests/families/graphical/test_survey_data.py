import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.model_selection import KFold, cross_val_score

import hdcvx as hd
from hdcvx.estimators import GraphicalLasso, GraphicalLassoCV
from problems._graphs import simulate_autoregressive

CORRELATIONS = ["pearson", "spearman", "polychoric"]
FACTORIES = [hd.graphical_lasso, hd.neighborhood_selection]
LEVELS = ["never", "rarely", "often", "always"]


def make_answers(n=300, p=5, missing_fraction=0.15, correlation=0.6):
    rng = np.random.default_rng(0)
    answers = 1.0 * np.digitize(simulate_autoregressive(rng, n, p, correlation), [-0.8, 0, 1])
    answers[:, 2:][rng.random((n, p - 2)) < missing_fraction] = np.nan
    return pd.DataFrame(answers, columns=[f"q{j}" for j in range(p)])


def compute_expected_moments(answers, correlation):
    stds = answers.std(ddof=0).to_numpy() if correlation == "pearson" else np.ones(answers.shape[1])
    return answers.corr(correlation).to_numpy() * np.outer(stds, stds)


@pytest.mark.parametrize("correlation", ["pearson", "spearman"])
def test_moments_match_pandas_at_any_scale_and_offset(correlation):
    answers = make_answers() * [1, 1e-6, 1e6, 1, 1] + [0, 0, 0, 1e9, 0]
    answers["q4"] += np.random.default_rng(1).normal(size=len(answers))
    S = hd.graphical_lasso(answers, correlation=correlation, missing="pairwise").data.S
    answers["q3"] -= 1e9
    assert_allclose(S, compute_expected_moments(answers, correlation), rtol=1e-9)


@pytest.mark.parametrize("factory", FACTORIES)
@pytest.mark.parametrize("method", ["select", "cross_validate"])
def test_pairwise_on_complete_data_equals_the_default(factory, method):
    answers = make_answers(missing_fraction=0)
    expected = getattr(factory(answers), method)()
    result = getattr(factory(answers, missing="pairwise"), method)()
    assert_allclose(result.scores, expected.scores, rtol=1e-5)
    assert_allclose(result.best.coef, expected.best.coef, atol=1e-5)


def test_nodewise_without_intercept_uses_uncentered_moments():
    answers = make_answers(missing_fraction=0)
    expected = hd.neighborhood_selection(answers, 0.1, intercept=False).solve()
    fit = hd.neighborhood_selection(answers, 0.1, intercept=False, missing="pairwise").solve()
    assert_allclose(fit.coef, expected.coef, atol=1e-8)


@pytest.mark.parametrize("solver", ["native", "clarabel"])
def test_nodewise_fit_matches_a_literal_model(solver):
    answers = make_answers()
    S = compute_expected_moments(answers, "spearman")
    B = cp.Variable((5, 5))
    loss = cp.sum_squares((np.eye(5) - B) @ np.linalg.cholesky(S)) / 2
    expected = cp.Problem(cp.Minimize(loss + 0.1 * cp.sum(cp.abs(B))), [cp.diag(B) == 0]).solve()
    problem = hd.neighborhood_selection(answers, 0.1, correlation="spearman", missing="pairwise")
    fit = problem.solve(solver)
    assert fit.status == "optimal"
    assert_allclose(fit.objective, expected, rtol=1e-5)


@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_indefinite_matrix_is_repaired(correlation):
    answers = make_answers(n=60, p=12, missing_fraction=0.5, correlation=0.85)
    problem = hd.graphical_lasso(answers, 0.0, correlation=correlation, missing="pairwise")
    raw = problem.data.table.raw_covariance
    assert np.linalg.eigvalsh(raw)[0] < 0 < np.linalg.eigvalsh(problem.data.S)[0]
    assert_allclose(problem.data.S.diagonal(), raw.diagonal())
    assert problem.solve().status == "optimal"


def test_ebic_uses_the_mean_pair_count():
    answers = make_answers(missing_fraction=0.5)
    observed = answers.notna().to_numpy(int)
    n = round((observed.T @ observed)[np.triu_indices(5, 1)].mean())
    S = compute_expected_moments(answers, "spearman")
    expected = hd.graphical_lasso(cov=S, n_samples=n).select("ebic")
    result = hd.graphical_lasso(answers, correlation="spearman", missing="pairwise").select("ebic")
    assert_allclose(result.scores, expected.scores, rtol=1e-6)


def test_cross_validation_recomputes_correlations_in_each_fold():
    answers = make_answers()
    losses = []
    for train, test in KFold(3).split(answers):
        S = compute_expected_moments(answers.iloc[train], "spearman")
        theta = hd.graphical_lasso(cov=S, lam=0.1, penalize_diagonal=False).solve(tol=1e-12).coef
        held_out = compute_expected_moments(answers.iloc[test], "spearman")
        losses.append(np.vdot(held_out, theta) - np.linalg.slogdet(theta)[1])
    options = {"correlation": "spearman", "missing": "pairwise", "penalize_diagonal": False}
    result = hd.graphical_lasso(answers, **options).cross_validate(KFold(3), [0.1], tol=1e-12)
    assert_allclose(result.scores, np.mean(losses), rtol=1e-5)
    scores = cross_val_score(GraphicalLasso(0.1, tol=1e-12, **options), answers, cv=KFold(3))
    assert_allclose(scores, -(np.array(losses) + 5 * np.log(2 * np.pi)) / 2, rtol=1e-5)


@pytest.mark.parametrize("factory", FACTORIES)
@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_resampling_finds_the_chain_despite_a_rare_item(factory, correlation):
    answers = make_answers(n=600)
    answers["rare"] = np.nan
    answers.loc[answers.iloc[:, :5].dropna().index[:4], "rare"] = [0, 0, 0, 1]
    answers.iloc[-1] = np.nan
    problem = factory(answers, correlation=correlation, missing="pairwise")
    result = problem.cross_validate(KFold(3))
    assert np.isfinite(result.scores).all()
    assert result.best.adjacency.diagonal(1)[:4].all()
    assert_array_equal(pickle.loads(pickle.dumps(result.best)).coef, result.best.coef)


@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_stability_selection_finds_the_chain(correlation):
    answers = make_answers(n=1000, p=8)
    problem = hd.graphical_lasso(answers, correlation=correlation, missing="pairwise")
    frequencies = problem.stability_selection().to_frame().iloc[:, 0]
    assert set(frequencies.nlargest(7).index) == {(f"q{j}", f"q{j + 1}") for j in range(7)}


@pytest.mark.parametrize("correlation", CORRELATIONS)
def test_ordered_and_nullable_columns_equal_their_codes(correlation):
    answers = make_answers()
    text = answers["q2"].map(dict(enumerate(LEVELS)))
    typed = answers.astype({"q3": "Int64", "q4": "Float32"})
    typed["q2"] = pd.Categorical(text, LEVELS, ordered=True)
    original = typed.copy()
    enum = pl.Series(
        [cell if isinstance(cell, str) else None for cell in text], dtype=pl.Enum(LEVELS)
    )
    polars_frame = pl.DataFrame(answers.to_dict("list")).with_columns(q2=enum)
    options = {"correlation": correlation, "missing": "pairwise"}
    expected = hd.graphical_lasso(answers.to_numpy(), **options).data.S
    for frame in (typed, polars_frame):
        assert_allclose(hd.graphical_lasso(frame, **options).data.S, expected)
    pd.testing.assert_frame_equal(typed, original)
    assert GraphicalLassoCV(cv=3, **options).fit(typed).status_ == "optimal"


def test_incomplete_rows_use_the_marginal_distribution():
    answers = make_answers()
    fit = hd.graphical_lasso(answers, 0.05, missing="pairwise").solve()
    means = answers.mean().to_numpy()
    row = np.array([0, 3, np.nan, 1, np.nan])
    for j, prediction in enumerate(fit.predict([row])[0]):
        given = [k for k in (0, 1, 3) if k != j]
        coef = np.linalg.solve(fit.covariance[np.ix_(given, given)], fit.covariance[given, j])
        assert_allclose(prediction, means[j] + coef @ (row - means)[given])
    estimator = GraphicalLasso(0.05, missing="pairwise").fit(answers.to_numpy())
    given = [0, 1, 3]
    marginal = multivariate_normal(means[given], fit.covariance[np.ix_(given, given)])
    expected = 2 * (marginal.logpdf(means[given]) - marginal.logpdf(row[given]))
    assert_allclose(estimator.mahalanobis([row]), expected)


@pytest.mark.parametrize("factory", FACTORIES)
def test_bad_input_is_named(factory):
    answers = make_answers()
    is_even = answers.index % 2 == 0
    split = answers.assign(q0=answers.q0.where(is_even), q1=answers.q1.mask(is_even))
    with pytest.raises(ValueError, match=r"'q0' and 'q1'.*never observed together"):
        factory(split, missing="pairwise")
    with pytest.raises(ValueError, match="'q1' of X has only one level"):
        factory(answers.dropna().assign(q1=2), correlation="polychoric")
    with pytest.raises(ValueError, match="'q1' of X has no observed value"):
        factory(answers.assign(q1=np.nan), missing="pairwise")
    with pytest.raises(ValueError, match="infinite"):
        factory(answers.assign(q1=np.inf), missing="pairwise")
    with pytest.raises(TypeError, match="'q0' of X has unordered"):
        factory(answers.astype({"q0": "category"}), missing="pairwise")
    for correlation in CORRELATIONS:
        with pytest.raises(ValueError, match=r"missing value.*missing='pairwise'"):
            factory(answers, correlation=correlation)
    with pytest.raises(ValueError, match="correlation is 'kendall'"):
        factory(answers, correlation="kendall")
    with pytest.raises(ValueError, match="missing is True"):
        factory(answers, missing=True)
    ranked = factory(answers, 0.1, correlation="spearman", missing="pairwise")
    with pytest.raises(ValueError, match="predict needs a fit in the units of X"):
        ranked.solve().predict(answers)
    with pytest.raises(ValueError, match="use fewer folds"):
        ranked.cross_validate(60)


def test_options_are_refused_with_cov():
    with pytest.raises(ValueError, match="go with X"):
        hd.graphical_lasso(cov=np.eye(2), correlation="spearman")
