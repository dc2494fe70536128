"""Users' subclasses, constraints, domains, auxiliary variables and parameters."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import hdcvx as hd
from hdcvx import losses, penalties

RNG = np.random.default_rng(3)
X = RNG.normal(size=(40, 6)) + 0.3
Y = 2 + X @ [1.5, -1.0, 0.0, 0.0, 0.5, -2.0] + RNG.normal(size=40)
DATA = losses.Regression(X, Y)


def solve_literal(penalty, loss=lambda residual: cp.square(residual) / 2, constrain=lambda b: []):
    coef, intercept = cp.Variable(6), cp.Variable()
    objective = cp.mean(loss(Y - X @ coef - intercept)) + penalty(coef)
    value = cp.Problem(cp.Minimize(objective), constrain(coef)).solve("CLARABEL")
    return value, intercept.value


def assert_solves_to(problem, expected, intercept=None):
    fit = problem.solve()
    assert fit.status == "optimal"
    assert fit.objective == pytest.approx(expected, rel=1e-5)
    assert problem.objective(fit.coef) == pytest.approx(expected, rel=1e-5)
    if intercept is not None:
        assert fit.intercept == pytest.approx(intercept, abs=2e-3)
    return fit


def penalise_l1(coef):
    return 0.1 * cp.norm1(coef)


@pytest.mark.parametrize(
    ("make_data", "parent"),
    [
        (lambda: DATA, penalties.ElasticNet),
        (lambda: losses.Signal(Y[:8]), penalties.Fused),
        (lambda: losses.GaussianLikelihood(X[:, :3]), penalties.EdgeL1),
        (lambda: losses.NodewiseLeastSquares(X[:, :3]), penalties.NeighbourL1),
        (lambda: losses.Observed(X[:4, :3]), penalties.NuclearNorm),
    ],
)
def test_penalty_subclass_is_solved_as_written(make_data, parent):
    class Tripled(parent):
        def cvxpy(self, coef):
            return 3 * super().cvxpy(coef)

    expected = hd.Problem(make_data(), parent(), 0.15).solve().objective
    assert_solves_to(hd.Problem(make_data(), Tripled(), 0.05), expected)


@pytest.mark.parametrize(
    ("parent", "arguments", "penalty"),
    [
        (losses.Regression, (X, Y), penalties.L1(standardize=True)),
        (losses.Regression, (sp.csr_array(X), Y, "quantile"), penalties.L1()),
        (losses.Signal, (Y[:8],), penalties.Fused()),
        (losses.GaussianLikelihood, (X[:, :3],), penalties.EdgeL1()),
    ],
)
def test_data_subclass_is_solved_as_written(parent, arguments, penalty):
    class Doubled(parent):
        def cvxpy(self, coef):
            return 2 * super().cvxpy(coef)

    plain = hd.Problem(parent(*arguments), penalty, 0.05).solve()
    fit = assert_solves_to(hd.Problem(Doubled(*arguments), penalty, 0.1), 2 * plain.objective)
    if parent is losses.Regression:
        assert fit.predict(X) == pytest.approx(plain.predict(X), abs=2e-3)


@pytest.mark.parametrize(
    "parent", [losses.Squared, losses.Huber, losses.Quantile, losses.SquareRoot]
)
def test_loss_subclass_is_solved_as_written(parent):
    def compute_loss(residual):
        return cp.square(cp.pos(residual)) + 0.2 * cp.square(cp.neg(residual))

    class Asymmetric(parent):
        def cvxpy(self, eta, y):
            return compute_loss(y - eta)

    assert_solves_to(
        hd.lasso(X, Y, 0.1, loss=Asymmetric()), *solve_literal(penalise_l1, compute_loss)
    )


def test_response_is_not_centred_for_a_subclass_that_depends_on_its_offset():
    class Relative(losses.Squared):
        def cvxpy(self, eta, y):
            return cp.square(cp.multiply(1 / (1 + y**2), y - eta))

    expected = solve_literal(penalise_l1, lambda r: cp.square(cp.multiply(1 / (1 + Y**2), r)))
    assert_solves_to(hd.lasso(X, Y, 0.1, loss=Relative()), *expected)


def test_subclass_of_the_same_function_keeps_its_certificate():
    class Preset(penalties.ElasticNet):
        def __init__(self):
            super().__init__(0.3)

    class AbsoluteScore(losses.Huber):
        def score(self, eta, y, weights):
            return np.abs(y - eta) @ weights

    fit = hd.Problem(losses.Regression(X, Y, AbsoluteScore()), Preset(), 0.1).solve()
    plain = hd.Problem(losses.Regression(X, Y, "huber"), penalties.ElasticNet(0.3), 0.1).solve()
    assert fit.certified and fit.objective == pytest.approx(plain.objective, rel=1e-6)


class FastL1(penalties.Penalty):
    def __init__(self, weight=1.0):
        self.weight = cp.Expression.cast_to_const(weight)

    def cvxpy(self, coef):
        return self.weight * cp.norm1(coef)

    def prox(self, coef, step):
        return hd.soft_threshold(coef, step * float(self.weight.value))

    def conjugate(self, slope):
        return 0.0 if np.abs(slope).max() <= self.weight.value else np.inf


def test_prox_of_a_users_parent_class_is_not_inherited():
    class Euclidean(FastL1):
        def cvxpy(self, coef):
            return cp.norm2(coef)

    assert_solves_to(
        hd.Problem(DATA, Euclidean(), 0.1), *solve_literal(lambda b: 0.1 * cp.norm2(b))
    )


def test_value_that_contradicts_the_cvxpy_form_is_refused():
    class Doubled(penalties.L1):
        def value(self, coef):
            return 2 * super().value(coef)

    with pytest.raises(TypeError, match="define value and cvxpy"):
        hd.Problem(DATA, Doubled())


def test_loss_value_that_contradicts_the_cvxpy_form_is_refused():
    class Doubled(losses.Squared):
        def value(self, eta, y):
            return (y - eta) ** 2

    with pytest.raises(TypeError, match="define value and cvxpy"):
        hd.lasso(X, Y, loss=Doubled())


def test_penalty_constraints_count_everywhere():
    class Boxed(FastL1):
        def constraints(self, coef, lam):
            return [cp.abs(coef) <= 1]

    problem = hd.Problem(DATA, Boxed(), 0.1)
    fit = assert_solves_to(
        problem, *solve_literal(penalise_l1, constrain=lambda b: [cp.abs(b) <= 1])
    )
    assert np.abs(fit.refit().coef).max() == pytest.approx(1.0)
    outside = hd.lasso(X, Y, 0.1).solve().coef
    report = hd.verify(problem, {"inside": fit.coef, "outside": outside})
    assert problem.objective(outside) == np.inf
    assert report["inside"].ok and not report["outside"].ok
    assert report["outside"].constraint_violation == pytest.approx(np.abs(outside).max() - 1)


def test_auxiliary_variables_shared_with_constraints():
    class Latent(penalties.Penalty):
        parts = cp.Variable((2, 6))

        def cvxpy(self, coef):
            return cp.norm1(self.parts[0]) + 2 * cp.norm2(self.parts[1])

        def constraints(self, coef, lam):
            return [coef == self.parts[0] + self.parts[1]]

    part = cp.Variable(6)
    expected = solve_literal(lambda b: 0.3 * (cp.norm1(b - part) + 2 * cp.norm2(part)))
    problem = hd.Problem(DATA, Latent(), 0.3)
    fit = assert_solves_to(problem, *expected)
    report = hd.verify(problem, {"right": fit.coef, "shrunk": 0.9 * fit.coef})
    assert report["right"].ok and not report["shrunk"].ok


def test_auxiliary_variables_in_a_loss():
    class LatentHuber(losses.Loss):
        def cvxpy(self, eta, y):
            outliers = cp.Variable(len(y))
            return cp.square(y - eta - outliers) / 2 + cp.abs(outliers)

    expected = solve_literal(penalise_l1, lambda residual: cp.huber(residual, 1.0) / 2)
    assert_solves_to(hd.lasso(X, Y, 0.1, loss=LatentHuber()), *expected)


@pytest.mark.parametrize("atom", [cp.inv_pos, lambda x: cp.power(x, 3), lambda x: -cp.entr(x)])
def test_atom_domains_count_in_terms_and_penalties(atom):
    class Restricted(penalties.Penalty):
        def cvxpy(self, coef):
            return cp.norm1(coef) + atom(coef[1])

    lasso = hd.lasso(X, Y, 0.1)
    outside = lasso.solve().coef
    expected = solve_literal(lambda b: penalise_l1(b) + 0.1 * atom(b[1]))
    for problem in (lasso.plus(0.1 * atom(lasso.variable[1])), hd.Problem(DATA, Restricted(), 0.1)):
        assert_solves_to(problem, *expected)
        assert problem.objective(outside) == np.inf
        assert not hd.verify(problem, outside).ok
    assert not hd.verify(lasso.subject_to(atom(lasso.variable[1]) <= 5), outside).ok


class ParameterHuber(losses.Loss):
    def __init__(self, threshold):
        self.threshold = threshold

    def cvxpy(self, eta, y):
        return cp.huber(y - eta, self.threshold)


def build_problem(kind, weight):
    lasso = hd.lasso(X, Y, 0.1)
    match kind:
        case "constraint":
            return lasso.subject_to(lasso.variable <= weight)
        case "term":
            return lasso.plus(weight * cp.norm2(lasso.variable))
        case "penalty":
            return hd.Problem(DATA, FastL1(weight), 0.1)
    return hd.lasso(X, Y, 0.1, loss=ParameterHuber(weight))


@pytest.mark.parametrize("kind", ["constraint", "term", "penalty", "loss"])
def test_parameters_are_captured_at_each_solve(kind):
    parameter = cp.Parameter(nonneg=True, value=0.3)
    problem = build_problem(kind, parameter)
    before, after = (build_problem(kind, value).solve() for value in (0.3, 1.2))
    fit, path = problem.solve(), problem.path([0.2, 0.1])
    parameter.value = 1.2
    assert problem.solve().objective == pytest.approx(after.objective, rel=1e-5)
    for kept in (fit.problem, path[1].problem, pickle.loads(pickle.dumps(fit)).problem):
        assert kept.solve().objective == pytest.approx(before.objective, rel=1e-5)
    assert problem.refit(fit).objective == pytest.approx(before.refit().objective, rel=1e-5)


def test_tuning_results_and_lam_max_follow_their_own_parameter_values():
    weight = cp.Parameter(nonneg=True, value=1.0)
    problem, lasso, lams = hd.Problem(DATA, FastL1(weight)), hd.lasso(X, Y), [0.4, 0.2, 0.1, 0.01]
    result = problem.cross_validate(lams=lams)
    assert result.best.certified and result.lam_1se > result.lam
    assert problem.lam_max == pytest.approx(lasso.lam_max, rel=1e-3)
    weight.value = 4.0
    assert problem.lam_max == pytest.approx(lasso.lam_max / 4, rel=1e-3)
    assert result.best_1se.coef == pytest.approx(
        lasso.with_lam(result.lam_1se).solve().coef, abs=1e-3
    )


def test_parameter_in_the_bounds_of_a_variable():
    upper = cp.Parameter(value=0.5)
    cap, problem = cp.Variable(bounds=[0, upper]), hd.lasso(X, Y, 0.1)
    problem = problem.subject_to(problem.variable <= cap)
    first = problem.solve()
    upper.value = 1.0
    assert problem.solve().value_of(cap) == pytest.approx(1.0)
    assert first.problem.solve().value_of(cap) == pytest.approx(0.5)


def test_sparse_parameter_changed_in_place():
    rows, matrix = cp.Parameter((1, 6)), sp.csr_array(np.ones((1, 6)))
    problem = hd.lasso(X, Y, 0.1)
    problem = problem.subject_to(rows @ problem.variable == 1)
    rows.value = matrix
    first = problem.solve()
    matrix.data[:] = 4.0
    rows.value = matrix
    assert problem.solve().coef.sum() == pytest.approx(0.25)
    assert first.refit().coef.sum() == pytest.approx(1.0)


def test_perspective_and_complex_variables_are_refused():
    problem = hd.lasso(X, Y, 0.1)
    coef = problem.variable
    with pytest.raises(ValueError, match="perspective"):
        problem.plus(cp.perspective(cp.sum_squares(coef), cp.Variable(nonneg=True)))
    with pytest.raises(ValueError, match="complex"):
        problem.plus(cp.abs(cp.Variable(complex=True) - 1j - coef[0]))


def test_complex_constants_keep_their_imaginary_part():
    problem, fourier = hd.lasso(X, Y, 0.1), np.fft.fft(np.eye(6))
    expected = solve_literal(lambda b: penalise_l1(b) + 0.05 * cp.norm1(fourier @ b))
    assert_solves_to(problem.plus(0.05 * cp.norm1(fourier @ problem.variable)), *expected)


def test_lam_max_of_a_fused_poisson_fit():
    counts = np.random.default_rng(0).poisson(np.repeat([2.0, 8.0], 15))
    data = losses.Regression(np.eye(30), counts, "poisson", intercept=False)
    problem = hd.Problem(data, penalties.Fused())
    with pytest.warns(hd.ConvergenceWarning):
        assert problem.path(time_limit=1e-9).lams[0] == 1.0  # The search's initial guess.
    expected = np.abs(np.cumsum(counts - counts.mean())).max() / 30
    assert problem.lam_max == pytest.approx(expected, rel=1e-3)
