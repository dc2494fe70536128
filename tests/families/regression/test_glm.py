"""Offsets, proportions, and the gamma, Tweedie, negative binomial and hinge losses."""

import pickle
from typing import NamedTuple

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from sklearn import metrics

import hdcvx as hd
from hdcvx.losses import NegativeBinomial, Tweedie

DISPERSION = 0.6
POWER = 1.3
LITERAL_LOSSES = {
    "squared": lambda eta, y: cp.square(y - eta) / 2,
    "quantile": lambda eta, y: cp.abs(y - eta) / 2,
    "hinge": lambda eta, y: cp.pos(1 - cp.multiply(2 * y - 1, eta)),
    "logistic": lambda eta, y: cp.logistic(eta) - cp.multiply(y, eta),
    "poisson": lambda eta, y: cp.exp(eta) - cp.multiply(y, eta),
    "gamma": lambda eta, y: cp.multiply(y, cp.exp(-eta)) + eta,
    "tweedie": lambda eta, y: (
        cp.multiply(y, cp.exp((1 - POWER) * eta)) / (POWER - 1)
        + cp.exp((2 - POWER) * eta) / (2 - POWER)
    ),
    "negative_binomial": lambda eta, y: (
        cp.multiply(y + 1 / DISPERSION, cp.logistic(eta + np.log(DISPERSION))) - cp.multiply(y, eta)
    ),
}
FAMILIES = {
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=POWER),
    "negative_binomial": sm.families.NegativeBinomial(alpha=DISPERSION),
}


class Sample(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    name: str

    def make_problem(self, lam=None, factory=hd.lasso, **options):
        losses = {"tweedie": Tweedie(POWER), "negative_binomial": NegativeBinomial(DISPERSION)}
        loss = losses.get(self.name, self.name)
        defaults = {"loss": loss, "offset": self.offset, "sample_weight": self.weights}
        return factory(self.X, self.y, lam, **defaults | options)

    def take_rows(self, rows):
        return Sample(*(values[rows] for values in self[:4]), self.name)

    def solve_literal(self, make_penalty, make_constraints=lambda b: []):
        b = cp.Variable(self.X.shape[1])
        losses = LITERAL_LOSSES[self.name](self.X @ b + cp.Variable() + self.offset, self.y)
        objective = self.weights @ losses / self.weights.sum() + make_penalty(b)
        return cp.Problem(cp.Minimize(objective), make_constraints(b)).solve("CLARABEL")


def draw_sample(name, row_count=60, column_count=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, column_count)) + 0.3
    offset = rng.normal(size=row_count) / 2 + 1
    weights = rng.integers(1, 6, row_count)
    eta = 0.6 * X[:, 0] - 0.5 * X[:, 1] + offset - 0.7
    means = np.exp(eta)
    noise = rng.logistic(size=row_count)
    y = {
        "squared": eta + noise,
        "quantile": eta + noise,
        "hinge": 1.0 * (eta > noise),
        "logistic": rng.binomial(weights, means / (1 + means)) / weights,
        "poisson": rng.poisson(means),
        "gamma": rng.gamma(2.0, means / 2),
        "tweedie": rng.gamma(rng.poisson(means), 1.0),
        "negative_binomial": rng.poisson(rng.gamma(1 / DISPERSION, DISPERSION * means)),
    }[name]
    return Sample(X, y, offset, weights, name)


@pytest.mark.parametrize("name", LITERAL_LOSSES)
def test_every_solver_matches_the_literal_model(name):
    sample = draw_sample(name)
    expected = sample.solve_literal(lambda b: 0.05 * cp.norm1(b))
    problem = sample.make_problem(0.05)
    for solver in ("native", "clarabel", "scs"):
        fit = problem.solve(solver)
        assert (fit.status, fit.certified) == ("optimal", True)
        assert fit.objective == pytest.approx(expected, rel=2e-6)
    assert problem.to_cvxpy().solve("CLARABEL") == pytest.approx(expected, rel=2e-6)
    sparse_fit = sample._replace(X=sp.csc_array(sample.X)).make_problem(0.05).solve()
    assert sparse_fit.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("name", LITERAL_LOSSES)
def test_penalties_and_constraints_match_the_literal_model(name):
    sample = draw_sample(name, seed=1)
    grouped = sample.make_problem(0.03, hd.group_lasso, groups=np.arange(6) // 3)
    lasso = sample.make_problem(0.03)
    cases = [
        (grouped, lambda b: 0.03 * 3**0.5 * (cp.norm2(b[:3]) + cp.norm2(b[3:])), lambda b: []),
        (lasso, lambda b: 0.03 * cp.norm1(b), lambda b: [cp.sum(b) == 1]),
        (lasso, lambda b: 0.03 * cp.norm1(b), lambda b: [cp.diff(b) >= 0]),
        (lasso, lambda b: 0.03 * cp.norm1(b), lambda b: [cp.norm2(b) <= 0.3]),
    ]
    for problem, make_penalty, make_constraints in cases:
        fit = problem.subject_to(make_constraints(problem.variable)).solve()
        assert (fit.status, fit.certified, fit.solver) == ("optimal", True, "native")
        expected = sample.solve_literal(make_penalty, make_constraints)
        assert fit.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("name", FAMILIES)
def test_unpenalized_fit_and_refit_match_statsmodels(name):
    sample = draw_sample(name)
    for fit in sample.make_problem(0.0).solve(tol=1e-10), sample.make_problem(0.1).solve().refit():
        design = sm.add_constant(sample.X[:, fit.support])
        expected = sm.GLM(
            sample.y, design, FAMILIES[name], offset=sample.offset, var_weights=sample.weights
        ).fit(tol=1e-13)
        assert [fit.intercept, *fit.coef[fit.support]] == pytest.approx(expected.params, abs=1e-5)
        assert fit.predict() == pytest.approx(expected.mu, rel=1e-4)
        assert fit.predict(sample.X, offset=sample.offset) == pytest.approx(fit.predict())


@pytest.mark.parametrize("name", FAMILIES)
def test_wide_paths_are_certified(name):
    sample = draw_sample(name, 40, 120)
    for problem in sample.make_problem(), sample.make_problem(factory=hd.elastic_net, l1_ratio=0):
        path = problem.path()
        assert {fit.status for fit in path} == {"optimal"}
    assert not sample.make_problem().path().coefs[0].any()


@pytest.mark.parametrize("name", LITERAL_LOSSES)
def test_verify_bounds_the_suboptimality_and_finds_an_ignored_offset(name):
    sample = draw_sample(name)
    problem = sample.make_problem(0.05)
    assert hd.verify(problem, problem.solve().coef).ok
    report = hd.verify(problem, sample.make_problem(0.05, offset=None).solve(tol=1e-9).coef)
    assert not report.ok
    assert "offset is ignored" in str(report)


@pytest.mark.parametrize("name", [*FAMILIES, "squared", "hinge"])
def test_cross_validation_scores_held_out_rows_with_their_offsets(name):
    sample = draw_sample(name)
    train, test = np.arange(30), np.arange(30, 60)
    expected = 0.0
    for fit_rows, score_rows in (train, test), (test, train):
        X, y, offset, weights, _ = sample.take_rows(score_rows)
        means = sample.take_rows(fit_rows).make_problem(0.05).solve().predict(X, offset=offset)
        if name in FAMILIES:
            expected += FAMILIES[name].deviance(y, means, var_weights=weights) / 2
        else:
            metric = metrics.hinge_loss if name == "hinge" else metrics.mean_squared_error
            expected += metric(y, means, sample_weight=weights) * weights.sum()
    result = sample.make_problem().cross_validate([(train, test), (test, train)], [0.05])
    assert result.scores[0] == pytest.approx(expected / sample.weights.sum(), rel=1e-3)


@pytest.mark.parametrize("name", [*FAMILIES, "hinge"])
def test_tuning_finds_the_active_columns(name):
    problem = draw_sample(name, 300, 10).make_problem()
    lams = problem.lam_max * np.geomspace(1, 0.01, 8)
    for fit in problem.select("bic", lams).best, problem.cross_validate(3, lams).best:
        assert fit.coef[0] > 0.2 and fit.coef[1] < -0.2
        assert np.abs(fit.coef[2:]).max() < 0.3


@pytest.mark.parametrize("name", ["gamma", "tweedie"])
@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_selection_does_not_depend_on_the_units_of_y(name, unit):
    sample = draw_sample(name, 200, 10)
    expected = sample.make_problem().select("bic").best
    scaled = sample._replace(y=sample.y * unit, offset=sample.offset + 500)
    fit = scaled.make_problem().select("bic").best
    assert fit.status == "optimal"
    assert fit.coef == pytest.approx(expected.coef, abs=2e-3)
    assert fit.intercept == pytest.approx(expected.intercept + np.log(unit) - 500, abs=2e-3)


def test_proportions_equal_their_expanded_trials():
    X, y, offset, trials, _ = sample = draw_sample("logistic")
    rows = np.repeat(np.arange(len(y)), trials)
    successes = np.concatenate(
        [np.arange(count) < round(count * share) for count, share in zip(trials, y, strict=True)]
    )
    expected = hd.lasso(X[rows], successes, 0.02, loss="logistic", offset=offset[rows]).solve()
    fit = sample.make_problem(0.02).solve()
    assert fit.classes is None
    assert fit.objective == pytest.approx(expected.objective)
    assert fit.coef == pytest.approx(expected.coef, abs=1e-4)


def test_hinge_predicts_labels():
    sample = draw_sample("hinge")
    labels = np.where(sample.y, "yes", "no")
    fit = sample._replace(y=labels).make_problem(0.01).solve()
    margins = sample.X @ fit.coef + fit.intercept + sample.offset
    assert fit.predict() == pytest.approx(margins)
    predicted = fit.predict_class(sample.X, offset=sample.offset)
    assert predicted.tolist() == np.where(margins > 0, "yes", "no").tolist()


@pytest.mark.parametrize(
    "make_problem",
    [
        hd.least_squares,
        lambda X, y, **options: hd.dantzig_selector(X, y, 0.1, **options),
        lambda X, y, **options: hd.best_subset(X, y, 0.02, **options),
        lambda X, y, **options: hd.lasso(X, y, 0.1, loss="huber", **options),
        lambda X, y, **options: hd.basis_pursuit(np.eye(len(y)), y, intercept=False, **options),
    ],
)
def test_a_residual_loss_subtracts_the_offset(make_problem):
    X, y, offset, *_ = draw_sample("squared")
    fit = make_problem(X, y, offset=offset).solve()
    expected = make_problem(X, y - offset).solve()
    assert fit.coef == pytest.approx(expected.coef)
    assert fit.predict() == pytest.approx(expected.predict() + offset)


def test_a_user_loss_and_a_scaled_term_keep_the_offset():
    class ExponentialLoss(hd.losses.Loss):
        def cvxpy(self, eta, y):
            return cp.exp(eta) - cp.multiply(y, eta)

    sample = draw_sample("poisson")
    problem = sample.make_problem(0.05)
    expected = problem.solve()
    user_fit = sample.make_problem(0.05, loss=ExponentialLoss()).solve()
    scaled_fit = hd.Problem(2.0 * problem.data, hd.penalties.L1(), 0.1).solve()
    for fit in user_fit, scaled_fit:
        assert fit.linear_predictor() == pytest.approx(expected.linear_predictor(), abs=1e-3)


def test_offsets_align_by_label_and_are_required_for_new_rows():
    sample = draw_sample("poisson")
    index = [f"policy {i}" for i in range(60)]
    frame = pd.DataFrame(sample.X, index)
    reversed_offset = pd.Series(sample.offset, index)[::-1]
    fit = sample._replace(X=frame, offset=reversed_offset).make_problem(0.05).solve()
    fit = pickle.loads(pickle.dumps(fit))
    expected = sample.make_problem(0.05).solve().predict()
    assert fit.predict(frame, offset=reversed_offset) == pytest.approx(expected)
    assert fit.predict(offset=0) == pytest.approx(expected / np.exp(sample.offset))
    assert fit.predict(sample.X[3], offset=sample.offset[3]) == pytest.approx(expected[3])
    with pytest.raises(ValueError, match="the fit has an offset"):
        fit.predict(frame)


@pytest.mark.parametrize(
    ("name", "field", "value", "fault"),
    [
        ("poisson", "y", -1, "y is negative"),
        ("tweedie", "y", -1, "y is negative"),
        ("negative_binomial", "y", -1, "y is negative"),
        ("gamma", "y", 0, "y is not positive"),
        ("logistic", "y", 1.2, r"y is outside \[0, 1\]"),
        ("poisson", "offset", -np.inf, "offset is not finite"),
        ("squared", "offset", np.nan, "offset is not finite"),
    ],
)
def test_invalid_rows_are_named(name, field, value, fault):
    sample = draw_sample(name)
    getattr(sample, field)[[3, 7]] = value
    with pytest.raises(ValueError, match=f"{fault} in rows 3, 7;"):
        sample.make_problem()
    with pytest.raises(ValueError, match=f"{fault} in rows 103, 107;"):
        sample._replace(X=pd.DataFrame(sample.X, np.arange(100, 160))).make_problem()


def test_gamma_ignores_a_zero_response_of_weight_zero():
    sample = draw_sample("gamma")
    sample.y[:5] = 0
    sample.weights[:5] = 0
    expected = sample.take_rows(slice(5, None)).make_problem(0.05).solve()
    for solver in ("native", "clarabel"):
        fit = sample.make_problem(0.05).solve(solver)
        assert fit.objective == pytest.approx(expected.objective)
    assert np.isfinite(sample.make_problem().cross_validate().scores).all()


def estimate_dispersion(sample, **options):
    return sample.make_problem(loss="negative_binomial", **options).data.loss.dispersion


def test_default_dispersion_matches_maximum_likelihood_on_tall_data():
    sample = draw_sample("negative_binomial", 2000)
    model = sm.NegativeBinomial(sample.y, sm.add_constant(sample.X), offset=sample.offset)
    expected = model.fit(disp=False, maxiter=200).params[-1]
    for X in sample.X, sp.csc_array(sample.X * 1e4):
        estimate = estimate_dispersion(sample._replace(X=X), sample_weight=None)
        assert estimate == pytest.approx(expected, rel=0.02)


def test_default_dispersion_on_wide_data_and_in_folds():
    sample = draw_sample("negative_binomial", 300, 1000)
    assert estimate_dispersion(sample, sample_weight=None) == pytest.approx(DISPERSION, rel=0.3)
    data = sample.make_problem(loss="negative_binomial").data
    fold_dispersion = data.take_rows(np.arange(200)).loss.dispersion
    assert fold_dispersion == estimate_dispersion(sample.take_rows(np.arange(200)))
    assert fold_dispersion != data.loss.dispersion
    assert estimate_dispersion(draw_sample("poisson", 1000)) < 0.03
    one_event = draw_sample("poisson", 100)._replace(y=np.arange(100) == 3)
    assert estimate_dispersion(one_event, sample_weight=None) < 10


@pytest.mark.parametrize("name", FAMILIES)
def test_compiled_gap_bounds_the_fenchel_young_gap(name):
    data = draw_sample(name).make_problem().data
    loss, y, weights = data.loss, data.y, data.weights
    eta, direction = np.random.default_rng(0).normal(size=(2, 1, len(y)))
    for distance, tolerance in (2.0, 3.0), (1e-2, 1e-3):
        other = eta + distance * direction
        duals = loss.gradient(other, y)
        conjugates = duals * other - loss.value(other, y)
        assert loss.conjugate(duals, y) == pytest.approx(conjugates)
        expected = (loss.value(eta, y) + conjugates - duals * eta) @ weights
        ratio = loss.fenchel_gap(eta, duals, y, weights) / expected
        assert 1 - 1e-8 <= ratio <= 1 + tolerance


def test_a_grid_compares_losses_of_one_link_only():
    problem = draw_sample("tweedie").make_problem()
    result = problem.cross_validate(lams=[0.1], grid={"loss": [Tweedie(1.2), "poisson"]})
    assert np.isfinite(result.scores).all()
    with pytest.raises(ValueError, match="identity link"):
        problem.cross_validate(lams=[0.1], grid={"loss": ["tweedie", "squared"]})
