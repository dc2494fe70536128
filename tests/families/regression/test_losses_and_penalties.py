import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import mean_pinball_loss

import hdcvx as hd
from hdcvx.core.dispatch import certify
from hdcvx.examples import Sample
from tests.families.regression.literal import HUBER_DELTA, QUANTILE, literal_optimum, make_data

LOSSES = ["squared", "logistic", "poisson", "huber", "quantile", "sqrt"]
OBJECTS = {"huber": hd.losses.Huber(HUBER_DELTA), "quantile": hd.losses.Quantile(QUANTILE)}


def make_groups(p):
    return np.array([f"g{j % (p // 3)}" for j in range(p)])


def sum_group_norms(b):
    labels = make_groups(b.size)
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    return sum(np.sqrt(len(each)) * cp.norm2(b[each]) for each in members)


PENALTIES = {
    "lasso": (hd.lasso, cp.norm1),
    "elastic net": (
        lambda X, y, **k: hd.elastic_net(X, y, l1_ratio=0.3, **k),
        lambda b: 0.3 * cp.norm1(b) + 0.35 * cp.sum_squares(b),
    ),
    "group": (
        lambda X, y, **k: hd.group_lasso(X, y, None, make_groups(X.shape[1]), **k),
        sum_group_norms,
    ),
    "sparse group": (
        lambda X, y, **k: hd.group_lasso(X, y, None, make_groups(X.shape[1]), l1_ratio=0.4, **k),
        lambda b: 0.4 * cp.norm1(b) + 0.6 * sum_group_norms(b),
    ),
}


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_solver_agrees_with_the_literal_model(loss, penalty):
    X, y = make_data(0, 41, 14, loss)
    factory, literal = PENALTIES[penalty]
    problem = factory(X, y, loss=OBJECTS.get(loss, loss))
    lam = problem.lam_max / 5
    best, coef = literal_optimum(X, y, lambda b: lam * literal(b), loss)
    for solver in ("native", "clarabel", "scs"):
        fit = problem.with_lam(lam).solve(solver)
        assert fit.certified and fit.objective == pytest.approx(best, rel=1e-6)
        assert not fit.coef[abs(coef) < 1e-8].any()
    for noise in (1e-4, 0.1):
        point = hd.Point(fit.coef + noise * np.cos(np.arange(14)), fit.point.dual)
        certificate = certify(fit.problem, point)
        assert 0 < certificate.objective - best <= certificate.gap


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_wide_sparse_path_starts_null_and_ends_optimal(loss, penalty):
    X, y = make_data(1, 35, 240, loss)
    X = np.where(abs(X) > 1, X, 0)
    factory, literal = PENALTIES[penalty]
    problem = factory(sp.csr_array(X), y, loss=OBJECTS.get(loss, loss))
    path = problem.path(problem.lam_max * np.array([1, 0.99, 0.8, 0.6, 0.45, 0.3]), solver="native")
    assert not path.coefs[0].any() and path.coefs[1].any()
    best, _ = literal_optimum(X, y, lambda b: path.lams[-1] * literal(b), loss)
    assert path[-1].objective == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
def test_integer_sample_weights_repeat_rows(loss):
    X, y = make_data(2, loss=loss)
    counts = (np.arange(30) + 1) % 3
    weighted = hd.lasso(X, y, 0.03, loss=loss, sample_weight=counts).solve()
    repeated = hd.lasso(np.repeat(X, counts, axis=0), np.repeat(y, counts), 0.03, loss=loss).solve()
    assert weighted.objective == pytest.approx(repeated.objective, rel=1e-6)


def test_ridge_has_its_closed_form():
    X, y = make_data(3, 20, 150)
    centred = X - X.mean(axis=0)
    expected = np.linalg.solve(centred.T @ centred / 20 + 0.5 * np.eye(150), centred.T @ y / 20)
    problem = hd.elastic_net(X, y, 0.5, l1_ratio=0)
    np.testing.assert_allclose(problem.solve(tol=1e-10).coef, expected, atol=1e-7)
    assert problem.lam_max == np.inf and problem.path().status == "optimal"


def test_square_root_lasso_interpolates_at_a_small_lam():
    X, y = make_data(4, 15, 60)
    fit = hd.lasso(X, y, 1e-3, loss="sqrt").solve("native")
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-7)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_square_root_loss_fits_two_rows_exactly():
    sample = Sample.draw(0, 2, 7)
    fit = hd.lasso(sample.X, sample.y, 0.0, loss="sqrt").solve("native")
    np.testing.assert_allclose(fit.predict(sample.X), sample.y, atol=1e-9)


def test_any_two_labels():
    X, y = make_data(5, loss="logistic")
    words = np.where(y, "yes", "no")
    fit, plain = (hd.lasso(X, each, 0.02, loss="logistic").solve() for each in (words, 2 * y - 1))
    np.testing.assert_allclose(fit.coef, plain.coef)
    np.testing.assert_allclose(fit.predict(X), 1 / (1 + np.exp(-fit.intercept - X @ fit.coef)))
    assert np.array_equal(fit.predict_class(X) == "yes", fit.predict(X) > 0.5)
    with pytest.raises(ValueError, match="exactly two classes"):
        hd.lasso(X, np.arange(30) % 3, 0.1, loss="logistic")


@pytest.mark.parametrize("solver", ["auto", "native", "clarabel", "scs"])
def test_no_minimizer_is_reported(solver):
    X = np.array([[-2.0, 1], [-1, -1], [1, 1], [2, -1], [0, 1], [0, 1]])
    separable = hd.lasso(X, [0, 0, 1, 1, 0, 1], 0.0, loss="logistic")
    free_column = hd.lasso(X, [0, 0, 1, 1, 0, 1], 0.1, loss="logistic", weights=[0, 1])
    empty_cell = hd.lasso([[1], [1], [0], [0]], [0, 0, 2, 3], 0.0, loss="poisson")
    for problem in (separable, free_column, empty_cell):
        with pytest.raises(hd.UnboundedError, match="no minimiser"):
            problem.solve(solver)
    assert separable.subject_to(separable.variable <= 3).solve(solver).coef[0] == pytest.approx(3)


@pytest.mark.parametrize("shape", [(200, 12), (40, 700), (150, 200)])
def test_quantile_path_on_tied_data(shape):
    X, y = make_data(6, *shape)
    X, y = 1.0 * (X > 0), np.maximum(y.round(), 1)
    problem = hd.lasso(X, y, loss=OBJECTS["quantile"])
    path = problem.path(problem.lam_max * np.array([1, 0.99, 0.3, 0.01]), solver="native")
    assert not path.coefs[0].any() and path.coefs[1].any()
    for fit in path.fits[1:]:
        peer = QuantileRegressor(quantile=QUANTILE, alpha=fit.lam).fit(X, y)
        loss = mean_pinball_loss(y, peer.predict(X), alpha=QUANTILE)
        assert fit.objective == pytest.approx(loss + fit.lam * abs(peer.coef_).sum(), rel=1e-9)
