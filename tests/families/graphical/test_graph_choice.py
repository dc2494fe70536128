"""Choosing λ for a graph, and checking other packages' graphs."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.covariance import GraphicalLasso
from sklearn.linear_model import LassoLars
from sklearn.metrics import log_loss

import hdcvx as hd
from hdcvx.families.graphical.precision_tuning import PrecisionTuning
from hdcvx.families.graphical.solvers.covariance_block import BlockAscent
from problems._graphs import simulate_autoregressive

X = simulate_autoregressive(np.random.default_rng(0), 40, 6, 0.6) * np.linspace(0.7, 2, 6) + 3
S = np.cov(X, rowvar=False, bias=True)
TRAIN = np.arange(30)
TEST = np.arange(30, 40)


def solve_precision(lam=0.2, **settings):
    return hd.graphical_lasso(lam=lam, **{"cov": S, **settings}).solve().coef


def get_first_score(problem, lam):
    return problem.cross_validate(cv=[(TRAIN, TEST)] * 2, lams=[lam]).scores[0]


def test_held_out_likelihood_uses_only_the_training_rows():
    fit = hd.graphical_lasso(X[TRAIN], 0.2, standardize=True).solve()
    covariance = fit.covariance / 1.2  # The diagonal's penalty multiplies each variance by 1 + λ.
    assert_allclose(covariance.diagonal(), X[TRAIN].var(axis=0))
    density = multivariate_normal(X[TRAIN].mean(axis=0), covariance).logpdf(X[TEST])
    expected = -2 * density.mean() - 6 * np.log(2 * np.pi)
    assert get_first_score(hd.graphical_lasso(X, standardize=True), 0.2) == pytest.approx(expected)


def test_held_out_loss_of_the_nodes():
    errors = []
    for j in range(6):
        rest = np.delete(X, j, 1)
        errors.append(X[TEST, j] - LassoLars(0.2).fit(rest[TRAIN], X[TRAIN, j]).predict(rest[TEST]))
    assert get_first_score(hd.neighborhood_selection(X), 0.2) == pytest.approx(
        np.mean(np.square(errors).T / X.var(axis=0))
    )
    spins = X > 3
    probabilities = hd.ising(spins[TRAIN], 0.05).solve().predict(spins[TEST])
    expected = log_loss(spins[TEST].ravel(), probabilities.ravel())
    assert get_first_score(hd.ising(spins), 0.05) == pytest.approx(expected)


def test_empty_rows_do_not_change_cross_validation():
    table = pd.DataFrame(X, index=np.arange(40) * 2)
    expected, padded = (
        hd.graphical_lasso(t).cross_validate() for t in (table, table.reindex(range(80)))
    )
    assert_allclose(padded.scores, expected.scores)


def test_ebic_is_that_of_foygel_and_drton():
    lams = [0.6, 0.3, 0.1]
    scores = hd.graphical_lasso(cov=S, n_samples=40).select("ebic", lams=lams, gamma=0.5).scores
    for lam, score in zip(lams, scores, strict=True):
        support = solve_precision(lam) != 0
        theta = cp.Variable((6, 6), symmetric=True)
        objective = cp.Minimize(cp.trace(S @ theta) - cp.log_det(theta))
        deviance = 40 * cp.Problem(objective, [cp.multiply(~support, theta) == 0]).solve("CLARABEL")
        edges = np.count_nonzero(np.triu(support, 1))
        assert score == pytest.approx(deviance + edges * (np.log(40) + 4 * 0.5 * np.log(6)))
    with pytest.raises(ValueError, match="n_samples"):
        hd.graphical_lasso(cov=S).select("ebic")
    with pytest.raises(ValueError, match="observations X"):
        hd.graphical_lasso(cov=S).cross_validate()


@pytest.mark.parametrize("factory", [hd.graphical_lasso, hd.neighborhood_selection, hd.ising])
def test_ebic_finds_a_chain_and_the_refit_keeps_it(factory):
    data = simulate_autoregressive(np.random.default_rng(1), 500, 8, 0.5)
    fit = factory(data > 0 if factory is hd.ising else data).select("ebic").best
    top_edges = fit.to_frame().head(7)
    assert (top_edges.target - top_edges.source == 1).all() and len(fit.edges) < 20
    refit = fit.refit()
    assert_array_equal(refit.adjacency, fit.adjacency)
    assert (np.diag(refit.edge_weights, 1) > np.diag(fit.edge_weights, 1)).all()


def test_criteria_pass_time_limit_to_their_refits(monkeypatch):
    deadlines = []
    run = BlockAscent.run

    def record_deadline(block, node_tol, deadline):
        deadlines.append(deadline)
        run(block, node_tol, deadline)

    monkeypatch.setattr(BlockAscent, "run", record_deadline)
    hd.graphical_lasso(X).select(lams=[0.6, 0.3], time_limit=1e6)
    assert len(deadlines) >= 4 and np.isfinite(deadlines).all()


def test_an_interrupted_refit_bounds_the_deviance_from_above():
    fit = hd.graphical_lasso(X, 0.3).solve()
    converged = PrecisionTuning().get_information(fit)
    interrupted = PrecisionTuning().compute_information(fit, deadline=-np.inf)
    assert interrupted.timed_out and not converged.timed_out
    assert converged.deviance < interrupted.deviance < np.inf


def test_criteria_stop_before_the_nodes_interpolate():
    wide = simulate_autoregressive(np.random.default_rng(0), 20, 40, 0.6)
    assert np.count_nonzero(hd.neighborhood_selection(wide).select("aic").best.coef) <= 40 * 10


def test_refit_matches_the_covariance_on_the_graph():
    fit = hd.graphical_lasso(X, 0.4).solve()
    assert_allclose(fit.refit().covariance[fit.coef != 0], S[fit.coef != 0], rtol=1e-6)


@pytest.mark.parametrize("given", [{"X": X}, {"cov": S}])
def test_verify_names_each_convention(given):
    candidates = {
        "diagonal is not penalised": GraphicalLasso(0.2, tol=1e-10, enet_tol=1e-10).fit(X),
        "n − 1": solve_precision(cov=np.cov(X, rowvar=False)),
        "in place of the covariance": solve_precision(cov=np.corrcoef(X, rowvar=False)),
        "scales back": solve_precision(standardize=True),
        "pass its inverse": np.linalg.inv(solve_precision()),
        "factor of 2": solve_precision(0.4),
        "also, the diagonal": solve_precision(cov=np.cov(X, rowvar=False), penalize_diagonal=False),
        "not symmetric": np.triu(solve_precision()),
    }
    report = hd.verify(hd.graphical_lasso(lam=0.2, **given), candidates)
    for diagnosis in candidates:
        assert not report[diagnosis].ok and diagnosis in report[diagnosis].diagnosis
    assert report["factor of 2"].implied_lam == pytest.approx(0.4, rel=1e-4)


def test_verify_accepts_only_correct_candidates():
    problem = hd.graphical_lasso(X, 0.2, penalize_diagonal=False)
    sklearn_fit = GraphicalLasso(0.2, tol=1e-10, enet_tol=1e-10).fit(X)
    assert hd.verify(problem).ok and hd.verify(problem, {"sklearn": sklearn_fit}).ok
    report = hd.verify(problem, {"glasso": solve_precision(), "negative": -sklearn_fit.precision_})
    assert "R's glasso" in report["glasso"].diagnosis and not report["negative"].ok


def test_verify_recognizes_the_ising_scale_and_layout():
    problem = hd.ising(X > 3, 0.05)
    theta = problem.solve().coef
    report = hd.verify(problem, {"right": theta, "halve": 2 * theta, "transpose": theta.T})
    assert report["right"].ok
    assert all(word in report[word].diagnosis for word in ("halve", "transpose"))
