import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hdcvx as hd
from tests.families.regression.literal import literal_optimum, make_data

SOLVERS = ["auto", "clarabel", "scs"]
AFFINE = {
    "non-negative": lambda b, s=1: [b >= 0],
    "box": lambda b, s=1: [b >= -0.2 * s, b <= 0.4 * s],
    "sum to zero": lambda b, s=1: [cp.sum(b) == 0],
    "simplex": lambda b, s=1: [b >= 0, cp.sum(b) == s],
    "ordered": lambda b, s=1: [cp.diff(b) <= 0],
    "rising from zero": lambda b, s=1: [b[1:] >= b[:-1], b[2] >= 0],
    "ordered in a box": lambda b, s=1: [cp.diff(b) <= 0, b <= 0.3 * s],
    "redundant": lambda b, s=1: [b[0] + b[1] == s, 2 * b[0] + 2 * b[1] == 2 * s, b[4] == 0.1 * s],
}
CONES = {
    "ball": lambda b, s=1: [cp.norm2(b) <= 0.8 * s],
    # With "redundant", a limit of 0.5 leaves one feasible point: see the test of that case.
    "squares": lambda b, s=1: [cp.sum_squares(b[:4]) <= 0.6 * s**2],
    "own variable": lambda b, s=1: [cp.abs(b) <= (t := cp.Variable()), t + b[0] <= s],
}
TERMS = {
    "none": lambda b: 0,
    "largest": lambda b: 0.2 * cp.norm_inf(b),
    "variation": lambda b: 0.1 * cp.tv(b),
    "linear": lambda b: 0.05 * cp.sum(b) + 1,
    "own variable": lambda b: 0.1 * cp.norm1(b - cp.Variable()),
}


@pytest.mark.parametrize("shape", [(40, 10), (25, 150)])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("name", AFFINE)
def test_affine_constraints_are_native_and_certified(name, loss, shape):
    X, y = make_data(0, *shape, loss)
    problem = hd.lasso(X, y, 0.03, loss=loss)
    fit = problem.subject_to(AFFINE[name](problem.variable)).solve()
    best, _ = literal_optimum(X, y, lambda b: 0.03 * cp.norm1(b), loss, AFFINE[name])
    assert (fit.solver, fit.certified) == ("native", True)
    assert fit.objective == pytest.approx(best, rel=1e-6)
    assert max(np.max(c.violation()) for c in AFFINE[name](cp.Constant(fit.coef))) < 1e-8


@settings(max_examples=40)
@given(
    seed=st.integers(0, 10**6),
    p=st.sampled_from([8, 90]),
    names=st.sets(st.sampled_from([*AFFINE, *CONES]), max_size=2),
    term=st.sampled_from(list(TERMS)),
    solver=st.sampled_from(["auto", "auto", "clarabel", "scs"]),
)
def test_random_combinations_match_the_literal_model(seed, p, names, term, solver):
    def constraints(b):
        return [each for name in sorted(names) for each in (AFFINE | CONES)[name](b)]

    X, y = make_data(seed, 30, p)
    best, _ = literal_optimum(
        X, y, lambda b: 0.15 * cp.norm1(b) + TERMS[term](b), "squared", constraints
    )
    problem = hd.lasso(X, y, 0.15)
    b = problem.variable
    custom = problem.subject_to(*constraints(b))
    custom = custom if term == "none" else custom.plus(TERMS[term](b))
    if best == np.inf:
        with pytest.raises(hd.InfeasibleError):
            custom.solve(solver)
        return
    fit = custom.solve(solver)
    assert fit.objective == pytest.approx(best, rel=2e-6)
    assert fit.objective - fit.gap <= best + 1e-8
    assert custom.objective(fit.coef) == pytest.approx(fit.objective, rel=1e-6)
    assert fit.certified
    assert b.value is None


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["simplex", "box", *CONES])
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_customised_fits_follow_the_units(name, scale, solver):
    X, y = make_data(1, 30, 70)
    fits = []
    for s in (1, scale):
        problem = hd.lasso(X, s * y, 0.1 * s)
        fits.append(problem.subject_to((AFFINE | CONES)[name](problem.variable, s)).solve(solver))
    assert fits[1].objective / scale**2 == pytest.approx(fits[0].objective, rel=2e-6)
    assert np.array_equal(fits[0].support, fits[1].support)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_a_constraint_far_from_the_scale_of_the_data_is_not_infeasible(solver, scale):
    X, y = make_data(2)
    problem = hd.lasso(X, scale * y, 0.1 * scale)
    b = problem.variable
    for extra in ([], [cp.norm2(b) <= 2]):
        fit = problem.subject_to(cp.sum(b) == 1, b >= 0, extra).solve(solver)
        assert fit.coef.sum() == pytest.approx(1, abs=1e-8) and fit.coef.min() >= 0


@pytest.mark.parametrize("solver", SOLVERS)
def test_sum_is_zero_in_the_users_units_when_standardised(solver):
    X, y = make_data(3)
    problem = hd.lasso(X * np.logspace(-2, 2, 8), y, 0.05, standardize=True)
    coef = problem.subject_to(cp.sum(problem.variable) == 0).solve(solver).coef
    assert coef.any() and abs(coef.sum()) < 1e-8


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_infeasible_and_unbounded(solver, scale):
    X, y = make_data(4, 10, 70)
    problem = hd.lasso(X, scale * y, 0.1 * scale)
    b = problem.variable
    for constraints in ([b >= 1, b <= 0], [b >= 0, cp.sum(b) == -1], [b[0] == 2, cp.norm2(b) <= 1]):
        with pytest.raises(hd.InfeasibleError):
            problem.subject_to(constraints).solve(solver)
    with pytest.raises(hd.UnboundedError):
        problem.plus(scale * cp.sum(b[::2])).solve(solver)


def test_parameters_are_read_at_each_solve_and_own_variables_are_returned():
    problem = hd.lasso(*make_data(5), 0.05)
    b, total, largest = problem.variable, cp.Parameter(), cp.Variable(nonneg=True)
    custom = problem.subject_to(cp.sum(b) == total)
    with pytest.raises(ValueError, match="has no value"):
        custom.solve()
    for total.value in (1.0, -2.0):
        assert custom.solve().coef.sum() == pytest.approx(total.value)
    fit = custom.subject_to(cp.abs(b) <= largest).plus(0.3 * largest).solve()
    assert fit.value_of(largest) == pytest.approx(abs(fit.coef).max(), rel=1e-6)
    assert custom.with_lam(1).variable is b and problem.custom is None


@pytest.mark.filterwarnings("ignore::hdcvx.ConvergenceWarning")
def test_the_lower_bound_holds_where_the_constraints_have_no_interior():
    X, y = make_data(611, 30, 4)
    problem = hd.lasso(X, y, 0.15)
    b = problem.variable
    fit = problem.subject_to(b[0] + b[1] == 1, cp.sum_squares(b) <= 0.5).solve("native")
    optimum = problem.objective([0.5, 0.5, 0, 0])
    assert fit.objective - fit.gap <= optimum
    assert fit.objective == pytest.approx(optimum, rel=1e-4)


def test_refusals_give_the_reason():
    problem, other = hd.lasso(*make_data(6), 0.1), hd.lasso(*make_data(6), 0.1)
    b = problem.variable
    for attempt, message in [
        (lambda: problem.subject_to(cp.norm2(b) >= 1), "not convex"),
        (lambda: problem.plus(-cp.norm1(b)), "not convex"),
        (lambda: problem.plus(b), "scalar"),
        (lambda: problem.subject_to(other.variable >= 0), "another problem's variable"),
        (lambda: problem.subject_to(b <= cp.Variable(boolean=True)), "integer"),
        (
            lambda: problem.plus(cp.lambda_sum_largest(cp.diag(b), 2)).solve("native"),
            "cannot take this problem",
        ),
    ]:
        with pytest.raises(ValueError, match=message):
            attempt()
    assert "does not recognise" in problem.plus(cp.lambda_sum_largest(cp.diag(b), 2)).explain()


@pytest.mark.parametrize("name", ["sum to zero", "non-negative", "ball"])
def test_lam_max_is_where_the_fit_becomes_null(name):
    problem = hd.lasso(*make_data(7))
    custom = problem.subject_to((AFFINE | CONES)[name](problem.variable))
    path = custom.path(custom.lam_max * np.array([1, 0.995]))
    assert not path.coefs[0].any() and path.coefs[1].any()


def test_the_grid_starts_where_the_fit_stops_changing():
    problem = hd.lasso(*make_data(8))
    custom = problem.subject_to(cp.sum(problem.variable) == 1)
    path = custom.path()
    np.testing.assert_allclose(
        path.coefs[0], custom.with_lam(50 * path.lams[0]).solve().coef, atol=1e-6
    )
    assert path.coefs[0].min() >= 0 > path.coefs[1].min()


class SquaredNorm(hd.penalties.Penalty):
    def cvxpy(self, coef):
        return cp.sum_squares(coef) / 2


class FastSquaredNorm(SquaredNorm):
    def prox(self, coef, step):
        return coef / (1 + step)

    def conjugate(self, slope):
        return slope @ slope / 2


class Tube(hd.losses.Loss):
    def cvxpy(self, eta, y):
        return cp.pos(cp.abs(y - eta) - 0.5)


class FastTube(Tube):
    def prox(self, eta, y, step):
        return eta - np.sign(eta - y) * np.clip(abs(eta - y) - 0.5, 0, step)

    def conjugate(self, slope, y):
        return np.where(abs(slope) <= 1, slope * y + 0.5 * abs(slope), np.inf)


def test_a_users_penalty_and_loss():
    X, y = make_data(9)
    ridge, _ = literal_optimum(X, y, lambda b: 0.1 * cp.sum_squares(b))
    b = cp.Variable(8)
    excess = cp.pos(cp.abs(y - cp.Variable() - X @ b) - 0.5)
    tube = cp.Problem(cp.Minimize(cp.mean(excess) + 0.05 * cp.norm1(b))).solve("CLARABEL")
    for problem, best in [
        (hd.Problem(hd.losses.Regression(X, y), SquaredNorm(), 0.2), ridge),
        (hd.Problem(hd.losses.Regression(X, y), FastSquaredNorm(), 0.2), ridge),
        (hd.lasso(X, y, 0.05, loss=Tube()), tube),
        (hd.lasso(X, y, 0.05, loss=FastTube()), tube),
    ]:
        fit = problem.solve()
        assert fit.objective == pytest.approx(best, rel=1e-6)
        assert fit.solver == "native" and fit.certified


def test_a_registered_solver_gets_the_same_check():
    class Lazy(hd.Solver):
        name = "lazy"

        def declines(self, model):
            return None if model.data.shape == (7,) else "it wants seven columns"

        def solve(self, model, request):
            return np.zeros(7)

    hd.register_solver(Lazy())
    problem = hd.lasso(*make_data(10, p=7), 0.1)
    with pytest.warns(hd.ConvergenceWarning):
        assert problem.solve("lazy").status == "inaccurate"
    assert problem.with_lam(100).solve("lazy").status == "optimal"
    hd.core.solver_selection._REGISTERED.pop("lazy")
