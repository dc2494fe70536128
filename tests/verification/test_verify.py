import cvxpy as cp
import numpy as np
import pytest
from sklearn.linear_model import Lasso, lasso_path

import hdcvx as hd
from tests.families.regression.literal import make_data

N, LAM = 60, 0.25
X, Y = make_data(0, N, 25)
X = X * np.linspace(0.5, 3, 25) + 1
PROBLEM, SPREADS = hd.lasso(X, Y + 4, LAM), X.std(axis=0)


def sklearn_fit(alpha=LAM, design=X, **settings):
    return Lasso(alpha, **{"tol": 1e-12, "max_iter": 10**6} | settings).fit(design, Y + 4)


def test_a_converged_fit_and_every_solver_pass():
    report = hd.verify(
        PROBLEM, {"model": sklearn_fit(), "f": lambda p: p.solve().coef, "scs": "scs"}
    )
    assert report.ok and report["model"].implied_lam == pytest.approx(LAM)
    assert (report["model"].extra, report["model"].missing) == (0, 0)
    assert list(hd.verify(PROBLEM)) == ["native", "clarabel", "scs"]


@pytest.mark.filterwarnings("ignore:Objective did not converge")
@pytest.mark.parametrize(
    ("make", "words", "implied"),
    [
        (lambda: sklearn_fit(LAM / N), "too small by a factor of n = 60", LAM / N),
        (lambda: sklearn_fit(LAM / 2 / N), "factor of 2n", LAM / 2 / N),
        (lambda: sklearn_fit(LAM / 2).coef_, "too small by a factor of 2", LAM / 2),
        (lambda: sklearn_fit(LAM * 2), "too large by a factor of 2", LAM * 2),
        (lambda: sklearn_fit(LAM * N), "too large by a factor of n = 60", None),
        (lambda: sklearn_fit(LAM * 1.4), "another λ", LAM * 1.4),
        (lambda: sklearn_fit(fit_intercept=False).coef_, "intercept is omitted", LAM),
        (
            lambda: sklearn_fit(design=np.c_[X, np.ones(N)], fit_intercept=False).coef_[:-1],
            "intercept is penalised",
            LAM,
        ),
        (lambda: sklearn_fit(design=X / SPREADS).coef_ / SPREADS, "standardised", LAM),
        (lambda: sklearn_fit(design=X / SPREADS), "not scaled back", LAM),
        (lambda: sklearn_fit(max_iter=2), "stopped early", None),
        (lambda: sklearn_fit(max_iter=2).coef_, "stopped early", None),
        (lambda: np.cos(np.arange(25)), "unexplained", None),
        (lambda: sklearn_fit().coef_[::-1], "unexplained", None),
    ],
)
def test_planted_mistakes_are_named(make, words, implied):
    verdict = hd.verify(PROBLEM, {"it": make()})["it"]
    assert not verdict.ok and verdict.excess > 1e-6 and words in verdict.diagnosis
    if implied is not None:
        assert verdict.implied_lam == pytest.approx(implied, rel=1e-4)


def test_an_estimators_own_intercept_counts():
    model = sklearn_fit()
    model.intercept_ -= 1
    assert "intercept" in hd.verify(PROBLEM, model)["candidate"].diagnosis


def test_broken_candidates_become_failed_rows():
    broken = {"raises": lambda p: 1 / 0, "nan": np.full(25, np.nan), "short": [1.0], "name": "nope"}
    report = hd.verify(PROBLEM, {**broken, "unfitted": Lasso(), "<b>good</b>": "native"})
    assert [verdict.ok for verdict in report.values()] == [False] * 5 + [True]
    assert "ZeroDivisionError" in str(report) and "<b>" not in report._repr_html_()
    assert len(report.to_frame()) == len(report.plot().patches) == 6


def test_another_optimal_solution_passes():
    problem = hd.lasso(np.c_[X, X], Y, LAM)
    single = hd.lasso(X, Y, LAM).solve().coef
    hd.testing.assert_optimal(problem, np.r_[0.3 * single, 0.7 * single])
    with pytest.raises(AssertionError, match="not optimal"):
        hd.testing.assert_optimal(problem, np.r_[single, single])


def test_an_infeasible_candidate_fails_though_its_objective_is_lower():
    custom = PROBLEM.subject_to(cp.sum(PROBLEM.variable) == 0)
    report = hd.verify(custom, {"plain": sklearn_fit(), "right": custom.solve("scs").coef})
    assert report["right"].ok and not report["plain"].ok
    assert report["plain"].constraint_violation == pytest.approx(abs(sklearn_fit().coef_.sum()))
    assert "ignored" in report["plain"].diagnosis


def test_paths():
    lams = np.geomspace(1, 0.05, 6)
    columns = lasso_path(X - X.mean(axis=0), Y - Y.mean(), alphas=lams, tol=1e-12, max_iter=10**5)[
        1
    ]
    halved = [sklearn_fit(lam / 2) for lam in lams]
    report = hd.verify(
        PROBLEM, {"columns": columns, "halved": halved, "few": halved[:2]}, lams=lams
    )
    assert report["columns"].ok and len(report["columns"].points) == 6
    assert "factor of 2" in report["halved"].diagnosis and not report["few"].ok
    assert hd.verify(PROBLEM.path(lams), lambda p: sklearn_fit(p.lam)).ok
