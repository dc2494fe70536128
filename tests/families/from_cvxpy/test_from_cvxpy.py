"""`from_cvxpy` against cvxpy's own answers."""

import pickle

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse as sp

import hdcvx as hd
from hdcvx.solvers.composite.admm import Admm

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 6))
Y = X[:, 0] - X[:, 1] + 0.3 * RNG.normal(size=30) + 1
S = np.cov(X[:, :3].T)
TIGHT = {"solver": "CLARABEL", "tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}


def make_lasso(value=0.1):
    b = cp.Variable(6, name="b")
    lam = cp.Parameter(nonneg=True, value=value, name="weight")
    objective = cp.sum_squares(X @ b - Y) / 60 + lam * cp.norm1(b)
    return cp.Problem(cp.Minimize(objective)), b, lam


def make_several_variables():
    b = cp.Variable(6, nonneg=True)
    c = cp.Variable(bounds=[-1, 0.5])
    objective = cp.sum_squares(X @ b + c - Y) + cp.norm1(b)
    return cp.Problem(cp.Minimize(objective), [cp.sum(b) == 0.7, b[:2] <= 0.4])


def make_maximization():
    w = cp.Variable(3)
    objective = np.array([0.3, 0.1, -0.2]) @ w - cp.quad_form(w, S)
    return cp.Problem(cp.Maximize(objective), [cp.sum(w) == 1, w >= 0.25, cp.norm(w) <= 0.6])


def make_semidefinite():
    T = cp.Variable((3, 3), PSD=True)
    t = cp.Variable()
    objective = cp.sum_squares(T - S + 0.9 * np.eye(3)) + cp.square(t)
    return cp.Problem(cp.Minimize(objective), [cp.trace(T) + t == 1, T << 0.4 * np.eye(3)])


def make_diagonal():
    D = cp.Variable((3, 3), diag=True)
    return cp.Problem(cp.Minimize(cp.sum_squares(D - S)), [cp.trace(D) <= 1])


def make_matrix_constraints():
    B = cp.Variable((2, 3))
    objective = cp.sum_squares(B - X[:2, :3])
    return cp.Problem(cp.Minimize(objective), [B <= 0.2, cp.sum(B, axis=0) == -0.3])


def make_second_order_cone():
    x = cp.Variable(3)
    t = cp.Variable()
    return cp.Problem(cp.Minimize(cp.sum_squares(x - Y[:3]) + t), [cp.SOC(t, x + 1)])


def make_unrecognized():
    x = cp.Variable((2, 2), symmetric=True)
    u = cp.Variable(2, nonneg=True)
    objective = -cp.von_neumann_entr(x) + cp.sum_squares(x - 1) + 50 * cp.sum_squares(u - [1, -1])
    constraints = [cp.trace(x) + cp.sum(u) <= 3, x[0, 1] == 0.2, x >> 0.1 * np.eye(2)]
    return cp.Problem(cp.Minimize(objective), constraints)


def make_exponential_cone():
    x = cp.Variable(3)
    objective = cp.sum_squares(x - [1, 1, 1])
    return cp.Problem(cp.Minimize(objective), [cp.ExpCone(x[0], x[1], x[2])])


def make_complex():
    z = cp.Variable(3, complex=True)
    objective = cp.sum_squares((X[:8, :3] + 1j * X[:8, 3:]) @ z - Y[:8]) + cp.norm1(z)
    return cp.Problem(cp.Minimize(objective), [cp.sum(z) == 1 + 1j])


def make_hermitian():
    H = cp.Variable((2, 2), hermitian=True)
    target = np.array([[1, 2 + 1j], [2 - 1j, -1]])
    return cp.Problem(cp.Minimize(cp.sum_squares(H - target)), [cp.real(cp.trace(H)) == 1])


def make_perspective():
    x = cp.Variable(2)
    s = cp.Variable(nonneg=True)
    objective = cp.perspective(cp.sum_squares(x - 1) + 1, s) + cp.sum_squares(x - [3, 1])
    return cp.Problem(cp.Minimize(objective), [s >= 0.5, s <= 1])


def make_partial_problem():
    from cvxpy.transforms.partial_optimize import partial_optimize

    x = cp.Variable(2)
    u = cp.Variable(2)
    inner = cp.Problem(cp.Minimize(cp.norm1(u) + 2 * cp.norm(x - u)), [u >= -0.1])
    objective = partial_optimize(inner, [u]) + cp.sum(cp.exp(x)) - x @ [9, 0.1]
    return cp.Problem(cp.Minimize(objective), [x[0] <= 2])


def make_support_function():
    x = cp.Variable(2)
    u = cp.Variable(2)
    objective = cp.suppfunc(u, [cp.norm1(u) <= 1])(x) + cp.sum_squares(x - [3, -1])
    return cp.Problem(cp.Minimize(objective), [x[0] <= 2])


def make_parametrized_settings():
    threshold = cp.Parameter(nonneg=True, value=0.3)
    b = cp.Variable(6, bounds=[-threshold, threshold])
    return cp.Problem(cp.Minimize(cp.sum(cp.huber(X @ b - Y, threshold))), [cp.sum(b) == 0.1])


NATIVE_MODELS = [
    make_several_variables,
    make_maximization,
    make_semidefinite,
    make_diagonal,
    make_matrix_constraints,
    make_second_order_cone,
    make_parametrized_settings,
]
OTHER_MODELS = [
    make_unrecognized,
    make_exponential_cone,
    make_complex,
    make_hermitian,
    make_perspective,
    make_partial_problem,
    make_support_function,
]


def to_array(value):
    return value.toarray() if sp.issparse(value) else np.asarray(value)


def assert_same_dual(actual, expected):
    assert isinstance(actual, list) == isinstance(expected, list)
    pairs = (
        zip(actual, expected, strict=True) if isinstance(expected, list) else [(actual, expected)]
    )
    for first, second in pairs:
        assert np.shape(first) == np.shape(second)
        np.testing.assert_allclose(first, second, rtol=1e-3, atol=3e-4)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("make_problem", NATIVE_MODELS + OTHER_MODELS)
def test_value_variables_and_duals_match_cvxpy(make_problem, solver):
    problem = make_problem()
    fit = hd.from_cvxpy(problem).solve(solver)
    duals = [fit.get_dual(constraint) for constraint in problem.constraints]
    assert all(variable.value is None for variable in problem.variables())
    assert all(each.dual_variables[0].value is None for each in problem.constraints)
    assert fit.status == "optimal"
    assert fit.certified or make_problem in OTHER_MODELS
    assert fit.objective == pytest.approx(problem.solve(**TIGHT), rel=2e-6)
    assert fit.value_of(problem.objective.expr) == pytest.approx(fit.objective, rel=1e-6)
    for variable in problem.variables():
        np.testing.assert_allclose(fit.value_of(variable), to_array(variable.value), atol=3e-3)
    for dual, constraint in zip(duals, problem.constraints, strict=True):
        assert_same_dual(dual, constraint.dual_value)


@pytest.mark.parametrize("make_problem", NATIVE_MODELS + OTHER_MODELS)
def test_method_fills_in_what_cvxpy_does(make_problem):
    hd.register_cvxpy_method()
    problem = make_problem()
    expected = make_problem()
    value = problem.solve(method="hdcvx", solver="ECOS", warm_start=True, max_iters=10)
    assert value == problem.value == pytest.approx(expected.solve(**TIGHT), rel=2e-6)
    assert problem.status == cp.OPTIMAL
    assert problem.solver_stats.solver_name == "HDCVX"
    for variable, other in zip(problem.variables(), expected.variables(), strict=True):
        assert sp.issparse(variable.value) == sp.issparse(other.value)
        np.testing.assert_allclose(to_array(variable.value), to_array(other.value), atol=3e-3)
    for constraint, other in zip(problem.constraints, expected.constraints, strict=True):
        assert_same_dual(constraint.dual_value, other.dual_value)


@pytest.mark.parametrize("sense", [cp.Minimize, cp.Maximize])
@pytest.mark.parametrize("status", [cp.INFEASIBLE, cp.UNBOUNDED])
def test_method_reports_failures_as_cvxpy_does(sense, status):
    hd.register_cvxpy_method()
    x = cp.Variable(2)
    constraints = [x[0] >= 1, cp.norm(x) <= 0.5] if status == cp.INFEASIBLE else [x[0] >= 1]
    problem = cp.Problem(sense(x[1]), constraints)
    expected = problem.solve()
    x.value = np.ones(2)
    assert problem.solve(method="hdcvx") == expected
    assert problem.status == status
    assert x.value is None


@pytest.mark.filterwarnings("ignore::hdcvx.ConvergenceWarning")
def test_method_reports_a_finite_infimum_for_separable_classes(monkeypatch):
    monkeypatch.setattr(Admm, "run", lambda *_: pytest.fail("ADMM ran on a vanishing objective"))
    hd.register_cvxpy_method()
    b = cp.Variable(6)
    problem = cp.Problem(cp.Minimize(cp.sum(cp.logistic(-cp.multiply(np.sign(X[:, 0]), X @ b)))))
    assert problem.solve(method="hdcvx") == pytest.approx(0, abs=1e-5)
    assert (np.sign(X @ b.value) == np.sign(X[:, 0])).all()


def test_method_follows_a_parameter_between_solves():
    hd.register_cvxpy_method()
    problem, _, lam = make_lasso()
    for lam.value in (0.5, 0.05, 0.05):
        assert problem.solve(method="hdcvx") == pytest.approx(problem.solve(**TIGHT), rel=1e-6)


def test_invalid_models_are_refused_with_the_reason():
    hd.register_cvxpy_method()
    x = cp.Variable(2, name="x")
    non_convex = cp.Problem(cp.Minimize(cp.norm1(x) + cp.sqrt(cp.norm(x))))
    with pytest.raises(ValueError, match=r"not convex.*curvature of"):
        hd.from_cvxpy(non_convex)
    with pytest.raises(cp.DCPError):
        non_convex.solve(method="hdcvx")
    with pytest.raises(ValueError, match=r"constraint .* is not convex"):
        hd.from_cvxpy(cp.Problem(cp.Minimize(0), [cp.norm(x) >= 1]))
    with pytest.raises(ValueError, match="k is integer"):
        hd.from_cvxpy(cp.Problem(cp.Minimize(cp.square(cp.Variable(integer=True, name="k")))))
    with pytest.raises(ValueError, match="not in the problem"):
        hd.from_cvxpy(make_lasso()[0], lam=cp.Parameter())
    with pytest.raises(TypeError, match="lam is a float"):
        hd.from_cvxpy(make_lasso()[0], lam=0.1)
    with pytest.raises(ValueError, match="has no λ"):
        hd.from_cvxpy(make_lasso()[0]).path()


def test_explain_names_the_unrecognized_atom():
    assert "von_neumann_entr" in hd.from_cvxpy(make_unrecognized()).explain()


def test_fit_is_independent_of_later_changes():
    data = sp.csr_array(X)
    response = cp.Parameter(30, value=Y.copy())
    upper = np.full(6, 9.0)
    b = cp.Variable(6, bounds=[-9, upper])
    limit = cp.sum(b) <= -1
    loss = cp.sum_squares(data @ b - response)
    original = cp.Problem(cp.Minimize(loss), [limit])
    problem = hd.from_cvxpy(original)
    fit = problem.solve()
    expected = original.solve(**TIGHT), limit.dual_value
    response.value[:] *= 2
    assert problem.solve().objective == pytest.approx(original.solve(**TIGHT), rel=1e-6)
    data.data[:] = 0
    upper[:] = -5
    assert fit.value_of(loss) == pytest.approx(expected[0], rel=1e-6)
    assert fit.get_dual(limit) == pytest.approx(expected[1], rel=1e-4)
    assert fit.problem.solve().objective == pytest.approx(expected[0], rel=1e-6)


def test_path_and_lam_max_match_the_catalog():
    original, b, lam = make_lasso()
    problem = hd.from_cvxpy(original, lam=lam)
    expected = hd.lasso(X, Y, intercept=False, standardize=False)
    assert problem.lam_max == pytest.approx(np.abs(X.T @ Y).max() / 30, rel=1e-4)
    lams = [0.5, 0.1, 0.0]
    np.testing.assert_allclose(problem.path(lams).objectives, expected.path(lams).objectives, 1e-6)
    lam.value = 0.3
    assert problem.solve().lam == 0.3
    assert problem.with_lam(0.2).solve().coef.shape == b.shape
    assert "λ (weight) = 0.3" in str(problem)


@pytest.mark.parametrize(
    "make_penalty",
    [
        lambda b, lam: lam * (cp.norm(cp.pos(b - 0.1)) + cp.sum(b) + 1) / 2,
        lambda b, lam: sum(lam * 2 * cp.norm(b[k : k + 2]) for k in (0, 2, 4)),
        lambda b, lam: lam * cp.norm1(b) + lam**2 * cp.sum_squares(b),
        lambda b, lam: cp.sum(cp.huber(b, lam)),
        lambda b, lam: cp.norm1(b - lam),
    ],
)
def test_path_with_lam_in_any_position(make_penalty):
    b = cp.Variable(6)
    lam = cp.Parameter(nonneg=True, value=1.0)
    objective = (cp.sum_squares(X @ b - Y) + 3 * make_penalty(b, lam)) / 30
    original = cp.Problem(cp.Minimize(objective))
    for fit in hd.from_cvxpy(original, lam=lam).path([2.0, 0.3]):
        lam.value = fit.lam
        expected = cp.Problem(original.objective).solve(ignore_dpp=True, **TIGHT)
        assert fit.objective == pytest.approx(expected, rel=2e-6)


def test_lam_as_a_radius():
    b = cp.Variable(6)
    radius = cp.Parameter(nonneg=True)
    original = cp.Problem(cp.Minimize(cp.sum_squares(X @ b - Y)), [cp.norm1(b) <= radius])
    problem = hd.from_cvxpy(original, lam=radius)
    assert problem.lam_max == pytest.approx(np.abs(np.linalg.lstsq(X, Y)[0]).sum(), rel=1e-3)
    for fit in problem.path([1.5, 0.5]):
        radius.value = fit.lam
        assert fit.objective == pytest.approx(original.solve(**TIGHT), rel=1e-6)
        constraint = original.constraints[0]
        assert fit.get_dual(constraint) == pytest.approx(constraint.dual_value, rel=1e-3)


def test_default_radii_stay_feasible():
    b = cp.Variable(6)
    radius = cp.Parameter(nonneg=True)
    original = cp.Problem(cp.Minimize(cp.norm1(b)), [cp.norm(X @ b - Y) <= radius])
    lams = hd.from_cvxpy(original, lam=radius).path().lams
    smallest = np.sqrt(np.linalg.lstsq(X, Y)[1][0])
    assert len(lams) == 50
    assert lams[0] == pytest.approx(np.linalg.norm(Y), rel=1e-4)
    assert smallest < lams[-1] < 1.01 * smallest


def test_added_terms_and_constraints_use_the_users_variables():
    original, b, lam = make_lasso()
    cap = cp.Variable()
    constraints = [cp.abs(b) <= cap, cp.sum(b) == 0]
    problem = hd.from_cvxpy(original, lam=lam).subject_to(constraints).plus(0.2 * cap)
    fit = problem.solve()
    expected = cp.Problem(cp.Minimize(original.objective.expr + 0.2 * cap), constraints)
    assert fit.objective == pytest.approx(expected.solve(**TIGHT), rel=1e-6)
    assert fit.coef.shape == (6,)
    assert fit.get_dual(constraints[1]) == pytest.approx(constraints[1].dual_value, abs=1e-4)
    assert problem.objective(fit.coef) == pytest.approx(fit.objective, rel=1e-6)


def test_pickled_problem_and_fit():
    original, b, lam = make_lasso()
    problem = hd.from_cvxpy(original, lam=lam).subject_to(b <= 0.5)
    fit = problem.solve()
    original.solve()
    copy, fit_copy = pickle.loads(pickle.dumps((problem, fit)))
    assert copy.solve("clarabel").objective == pytest.approx(fit.objective, rel=1e-6)
    np.testing.assert_array_equal(fit_copy.value_of(copy.variables[0]), fit.coef)


@pytest.mark.parametrize("make_problem", [make_several_variables, make_maximization])
def test_verify_takes_dicts_and_arrays(make_problem):
    original = make_problem()
    problem = hd.from_cvxpy(original)
    original.solve(**TIGHT)
    values = {variable: variable.value for variable in original.variables()}
    first = original.variables()[0]
    assert hd.verify(problem, values).ok
    assert hd.verify(problem, first.value).ok
    assert hd.verify(problem, problem.solve(tol=1e-8).coef).ok
    assert not hd.verify(problem, values | {first: np.roll(first.value, 1)}).ok
    assert problem.objective(values) == pytest.approx(original.value)


@pytest.mark.parametrize("solver", ["auto", "clarabel"])
@pytest.mark.parametrize("is_recognized", [True, False])
def test_catalog_duals_and_values(solver, is_recognized):
    problem = hd.lasso(X, Y, lam=0.05)
    b = problem.variable
    limit = cp.Parameter(value=0.4)
    constraints = [b <= limit, cp.sum(b) == 0.5]
    if not is_recognized:
        constraints.append(cp.von_neumann_entr(cp.diag(b[:2] + 1)) >= 0.1)
    problem = problem.subject_to(constraints)
    fit = problem.solve(solver)
    problem.to_cvxpy().solve(**TIGHT)
    limit.value = 9.0
    for constraint in constraints:
        assert_same_dual(fit.get_dual(constraint), constraint.dual_value)
    np.testing.assert_allclose(fit.value_of(limit - 2 * b), 0.4 - 2 * fit.coef)
    with pytest.raises(ValueError, match="not part of this problem"):
        fit.get_dual(b >= 0)
    with pytest.raises(ValueError, match="not part of this problem"):
        fit.value_of(b + cp.Variable())


def test_exported_model_can_be_imported():
    problem = hd.lasso(X, Y, 0.1)
    imported = hd.from_cvxpy(problem.to_cvxpy()).solve()
    assert imported.certified
    assert imported.objective == pytest.approx(problem.solve().objective, rel=1e-6)


def test_added_term_refuses_another_problems_variable():
    imported = hd.from_cvxpy(hd.lasso(X, Y, 0.1).to_cvxpy())
    other = hd.lasso(X, Y, 0.2).variable
    with pytest.raises(ValueError, match="another problem's variable"):
        imported.plus(cp.norm1(other))
