"""Several responses and classes, against literal cvxpy models and scikit-learn."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, MultiTaskLasso

import hdcvx as hd
from hdcvx import estimators
from hdcvx.families.regression.multi.tuning import MultiTuning
from hdcvx.solvers.selection.degrees_of_freedom import compute_degrees_of_freedom

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 8)) * (RNG.random((60, 8)) < 0.7)
Y = X[:, :3] @ RNG.normal(size=(3, 3)) + RNG.normal(size=(60, 3))
LABELS = np.array(["a", "b", "c"])[(Y + RNG.gumbel(size=Y.shape)).argmax(axis=1)]
INDICATORS = 1.0 * (LABELS[:, None] == np.unique(LABELS))
RESPONSES = {"squared": Y + 5, "multinomial": LABELS}
SAMPLE_WEIGHT = RNG.integers(0, 4, 60)
OFFSET = RNG.normal(size=Y.shape) / 2
WEIGHTS = np.array([0, 1, 2, 1, 1, 0.5, 1, 1])
GROUPS = np.array([0, 1, 2, 1, 2, 2, 3, 4])
LAM = 0.04
P = hd.penalties
each_loss = pytest.mark.parametrize("loss", list(RESPONSES))


def solve_literal(loss, penalize, *, intercept=True, constrain=lambda B: []):
    B = cp.Variable((8, 3))
    eta = X @ B + OFFSET + intercept * np.ones((60, 1)) @ cp.Variable((1, 3))
    if loss == "squared":
        losses = cp.sum(cp.square(RESPONSES[loss] - eta), axis=1) / 2
    else:
        losses = cp.log_sum_exp(eta, axis=1) - cp.sum(cp.multiply(INDICATORS, eta), axis=1)
    objective = SAMPLE_WEIGHT @ losses / SAMPLE_WEIGHT.sum() + LAM * penalize(B)
    return cp.Problem(cp.Minimize(objective), constrain(B)).solve("CLARABEL")


def make_data(loss, design=X, **options):
    return hd.losses.Regression(
        design, RESPONSES[loss], loss, sample_weight=SAMPLE_WEIGHT, offset=OFFSET, **options
    )


def penalize_groups(B):
    scaled = np.diag(WEIGHTS) @ B
    members = [np.flatnonzero(group == GROUPS) for group in range(5)]
    norms = sum(len(rows) ** 0.5 * cp.norm(scaled[rows], "fro") for rows in members)
    return 0.3 * cp.sum(cp.abs(scaled)) + 0.7 * norms


def penalize_standardized(B):
    stds = np.sqrt(np.cov(X.T, aweights=SAMPLE_WEIGHT, bias=True).diagonal())
    scaled = np.diag(stds) @ B
    return cp.sum(cp.abs(scaled)) / 2 + cp.sum_squares(scaled) / 4


PENALTIES = {
    "lasso": (P.L1(WEIGHTS), lambda B: cp.sum(WEIGHTS @ cp.abs(B))),
    "elastic net": (P.ElasticNet(0.5, standardize=True), penalize_standardized),
    "rows": (P.GroupNorms(), lambda B: cp.sum(cp.norm(B, axis=1))),
    "sparse groups": (P.GroupNorms(GROUPS, 0.3, WEIGHTS), penalize_groups),
    "sum": (P.NuclearNorm() + P.L1(), lambda B: cp.normNuc(B) + cp.sum(cp.abs(B))),
    "fused": (P.L1().compose(np.diff(np.eye(8), axis=0)), lambda B: cp.sum(cp.abs(cp.diff(B)))),
}


@each_loss
@pytest.mark.parametrize("name", list(PENALTIES))
def test_solvers_match_literal_model(loss, name):
    penalty, penalize = PENALTIES[name]
    expected = solve_literal(loss, penalize)
    for design, solver in [(X, "native"), (sp.csr_array(X), "native"), (X, "clarabel"), (X, "scs")]:
        fit = hd.Problem(make_data(loss, design), penalty, LAM).solve(solver)
        assert (fit.status, fit.certified) == ("optimal", True)
        assert fit.objective == pytest.approx(expected, rel=1e-6)


@each_loss
def test_constraints_without_intercept_match_literal_model(loss):
    penalty, penalize = PENALTIES["rows"]
    problem = hd.Problem(make_data(loss, intercept=False), penalty, LAM)
    fit = problem.solve()
    assert not fit.intercept.any()
    assert fit.objective == pytest.approx(solve_literal(loss, penalize, intercept=False), rel=1e-6)
    expected = solve_literal(loss, penalize, intercept=False, constrain=lambda B: [B >= 0])
    fit = problem.subject_to(problem.variable >= 0).solve()
    assert fit.objective == pytest.approx(expected, rel=1e-6)


@each_loss
@pytest.mark.parametrize("name", ["lasso", "elastic net", "sparse groups"])
def test_gap_bounds_error_of_inexact_points(loss, name):
    problem = hd.Problem(make_data(loss), PENALTIES[name][0], LAM)
    best = problem.solve(tol=1e-11)
    for scale in (1e-4, 1e-2, 1.0):
        start = best.coef + scale * np.random.default_rng(1).normal(size=(8, 3))
        with pytest.warns(hd.ConvergenceWarning):
            fit = problem.solve(warm_start=start, time_limit=0)
        assert 0 < fit.objective - best.objective <= fit.gap < np.inf


@each_loss
def test_path_starts_at_lam_max_in_any_units(loss):
    problem = hd.group_lasso(X, RESPONSES[loss], loss=loss, standardize=True)
    path = problem.path()
    assert path.status == "optimal"
    assert path.intercepts.shape == (100, 3)
    assert not path[0].coef.any()
    assert problem.with_lam(0.999 * problem.lam_max).solve().coef.any()
    scales = np.logspace(-40, 40, 8)
    other = hd.group_lasso((X + 1e3) * scales, RESPONSES[loss], loss=loss, standardize=True).path()
    np.testing.assert_allclose(other.objectives, path.objectives, rtol=2e-6)


def test_verify_reads_estimators():
    lasso = MultiTaskLasso(LAM, tol=1e-12).fit(X[:, :3], Y)
    assert hd.verify(hd.group_lasso(X[:, :3], Y, LAM), lasso)["candidate"].ok
    options = {"solver": "saga", "l1_ratio": 1, "tol": 1e-9, "max_iter": 9999, "random_state": 0}
    logistic = LogisticRegression(alpha=60 * LAM, **options).fit(X, LABELS)
    problem = hd.lasso(X, LABELS, LAM, loss="multinomial")
    assert hd.verify(problem, logistic)["candidate"].ok
    assert "factor of 2" in hd.verify(problem.with_lam(LAM / 2), logistic)["candidate"].diagnosis
    fit = problem.solve(tol=1e-10)
    np.testing.assert_allclose(fit.predict(X), logistic.predict_proba(X), atol=1e-5)
    np.testing.assert_allclose(fit.predict(), fit.predict(X))
    estimator = estimators.LogisticLasso(LAM).fit(X, LABELS)
    np.testing.assert_allclose(estimator.coef_, logistic.coef_, atol=1e-4)
    np.testing.assert_array_equal(estimator.predict(X), logistic.predict(X))
    estimator = estimators.GroupLasso(LAM).fit(X[:, :3], Y)
    np.testing.assert_allclose(estimator.predict(X[:, :3]), lasso.predict(X[:, :3]), atol=1e-4)


@each_loss
def test_cross_validation_matches_manual_fold(loss):
    y = RESPONSES[loss]
    train, test = np.arange(40), np.arange(40, 60)
    result = hd.lasso(X, y, loss=loss, offset=OFFSET).cross_validate([(train, test)], [LAM])
    fit = hd.lasso(X[train], y[train], LAM, loss=loss, offset=OFFSET[train]).solve()
    eta = X[test] @ fit.coef + fit.intercept + OFFSET[test]
    np.testing.assert_allclose(fit.linear_predictor(X[test], offset=OFFSET[test]), eta)
    if loss == "squared":
        losses = (y[test] - eta) ** 2
    else:
        losses = -INDICATORS[test] * np.log(softmax(eta, axis=1))
    assert result.scores[0] == pytest.approx(losses.sum() / 20, rel=1e-5)


@each_loss
def test_selection_finds_informative_column(loss):
    signal = np.outer(X[:, 2], [4, 0, -4]) + np.random.default_rng(3).gumbel(size=(60, 3))
    problem = hd.group_lasso(X, signal if loss == "squared" else signal.argmax(axis=1), loss=loss)
    lams = problem.lam_max * np.logspace(0, -1, 8)
    assert 2 in problem.select("bic", lams).best.support
    assert 2 in problem.cross_validate(3, lams, grid={"l1_ratio": [0, 0.5]}).best.support
    stability = problem.stability_selection(lams[:3], n_resamples=6)
    assert np.flatnonzero(stability.probabilities == 1).tolist() == [2]


def test_refit_is_least_squares_on_each_support():
    fit = hd.lasso(X, Y, 0.2).solve()
    refit = fit.refit()
    for coef, mask, y in zip(refit.coef.T, fit.coef.T != 0, Y.T, strict=True):
        expected = np.linalg.lstsq(np.c_[X[:, mask], np.ones(60)], y)[0][:-1]
        np.testing.assert_allclose(coef[mask], expected, atol=2e-3)
        assert not coef[~mask].any()


@each_loss
def test_degrees_of_freedom_match_generic_count(loss):
    for name in ("lasso", "elastic net", "sparse groups"):
        fit = hd.Problem(make_data(loss), PENALTIES[name][0], LAM).solve(tol=1e-10)
        expected = compute_degrees_of_freedom(fit)
        assert MultiTuning().compute_degrees_of_freedom(fit) == pytest.approx(expected, rel=1e-3)


def test_labels_survive_frames_plots_and_files(tmp_path):
    frame = pd.DataFrame(X, columns=list("stuvwxyz"))
    frame.loc[60] = np.nan
    y = pd.Series([*LABELS, None]).sample(frac=1, random_state=0)
    fit = hd.lasso(frame, y, LAM, loss="multinomial", weights={"z": np.inf}).solve()
    expected = hd.lasso(X[:, :7], LABELS, LAM, loss="multinomial").solve()
    np.testing.assert_allclose(fit.to_frame().loc["s":"y", list("abc")], expected.coef, atol=1e-4)
    assert fit.predict_class(frame).tolist() == [*expected.predict_class(), None]
    assert [each.get_text() for each in fit.plot().get_xticklabels()] == list("abc")
    assert "s: b" in fit.problem.path([0.1, LAM]).to_frame()
    fit.save(tmp_path / "fit")
    for restored in (pickle.loads(pickle.dumps(fit)), hd.load(tmp_path / "fit")):
        np.testing.assert_allclose(restored.predict(frame), fit.predict())


def test_counts_equal_repeated_rows():
    counts = np.random.default_rng(2).integers(0, 3, (60, 3))
    rows, classes = np.divmod(np.repeat(np.arange(180), counts.ravel()), 3)
    expected = hd.lasso(X[rows], classes, 0.01, loss="multinomial").solve()
    fit = hd.lasso(X, counts, 0.01, loss="multinomial").solve()
    assert fit.objective == pytest.approx(expected.objective, rel=1e-6)


def test_invalid_input_is_named():
    problem = hd.lasso(X, ["rare", *LABELS[1:]], LAM, loss="multinomial")
    assert problem.solve().status == "optimal"
    with pytest.raises(ValueError, match="class 'rare'"):
        problem.cross_validate(lams=[LAM])
    with pytest.raises(ValueError, match="row 3"):
        hd.lasso(X, np.where(np.arange(60)[:, None] == 3, np.nan, Y))
    with pytest.raises(ValueError, match="offset has shape"):
        hd.lasso(X, Y, offset=OFFSET[:, :2])
    with pytest.raises(ValueError, match="continuous"):
        hd.lasso(X, Y[:, 0], loss="multinomial")
    separating = np.c_[LABELS == "a", X[:, 1:]]
    for options in ({"lam": 0}, {"lam": LAM, "weights": WEIGHTS}):
        with pytest.raises(hd.UnboundedError, match="'a'"):
            hd.lasso(separating, LABELS, loss="multinomial", **options).solve()
