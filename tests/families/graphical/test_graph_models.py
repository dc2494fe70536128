import itertools
import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import hdcvx as hd
from hdcvx.core.certificate import Point
from hdcvx.core.dispatch import certify

FACTORIES = {
    "group": lambda Xs, **options: hd.joint_graphical_lasso(Xs, **options),
    "fused": lambda Xs, **options: hd.joint_graphical_lasso(Xs, coupling="fused", **options),
    "latent": lambda Xs, **options: hd.latent_graphical_lasso(Xs[0], **options),
    "clime": lambda Xs, **options: hd.clime(Xs[0], **options),
}
every_factory = pytest.mark.parametrize("name", FACTORIES)


def draw_groups(count=3, n=60, p=5):
    rng = np.random.default_rng(0)
    return [rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) for _ in range(count)]


def compute_covariance(X):
    return np.cov(X, rowvar=False, bias=True)


def solve_literally(objective, constraints=()):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve("CLARABEL")


@pytest.mark.parametrize("coupling", ["group", "fused"])
@pytest.mark.parametrize(("n", "lam", "diagonal"), [(60, 0.1, True), (4, 0.02, False)])
def test_joint_matches_a_literal_model(coupling, n, lam, diagonal):
    Xs = draw_groups(4, n)
    thetas = [cp.Variable((5, 5), symmetric=True) for _ in Xs]
    weights = 1 - (not diagonal) * np.eye(5)
    objective = sum(
        cp.trace(compute_covariance(X) @ theta)
        - cp.log_det(theta)
        + lam * cp.sum(cp.abs(cp.multiply(weights, theta)))
        for X, theta in zip(Xs, thetas, strict=True)
    )
    for i, j in itertools.permutations(range(5), 2):
        entries = [theta[i, j] for theta in thetas]
        if coupling == "group":
            objective += 0.03 * cp.norm(cp.hstack(entries))
        else:
            objective += 0.03 * sum(cp.abs(a - b) for a, b in itertools.combinations(entries, 2))
    fit = hd.joint_graphical_lasso(
        Xs, lam, coupling=coupling, coupling_lam=0.03, penalize_diagonal=diagonal
    ).solve()
    assert fit.status == "optimal" and fit.certified
    assert fit.objective == pytest.approx(solve_literally(objective), abs=1e-5)
    if coupling == "fused":
        spread = np.ptp([theta.value for theta in thetas], axis=0)
        assert fit.differing_edges.tolist() == np.argwhere(np.triu(spread > 1e-4, 1)).tolist()


@pytest.mark.parametrize(("n", "lam", "rank_lam"), [(60, 0.1, 0.2), (4, 0.01, 0.02)])
def test_latent_matches_a_literal_model(n, lam, rank_lam):
    (X,) = draw_groups(1, n, 7)
    theta = cp.Variable((7, 7), symmetric=True)
    L = cp.Variable((7, 7), PSD=True)
    likelihood = cp.trace(compute_covariance(X) @ (theta - L)) - cp.log_det(theta - L)
    expected = solve_literally(likelihood + lam * cp.sum(cp.abs(theta)) + rank_lam * cp.trace(L))
    fit = hd.latent_graphical_lasso(X, lam, rank_lam=rank_lam).solve()
    assert fit.status == "optimal" and fit.objective == pytest.approx(expected, abs=1e-5)
    assert fit.rank == np.linalg.matrix_rank(L.value, 1e-3) == np.linalg.matrix_rank(fit.low_rank)


def test_clime_matches_a_literal_model():
    X = draw_groups()[0] * [1, 3, 0.2, 1, 5]
    omega = cp.Variable((5, 5))
    constraint = cp.abs(compute_covariance(X) @ omega - np.eye(5)) <= 0.1
    fit = hd.clime(X, 0.1).solve()
    assert fit.objective == pytest.approx(solve_literally(cp.sum(cp.abs(omega)), [constraint]))
    assert np.array_equal(np.abs(fit.precision), np.minimum(np.abs(fit.coef), np.abs(fit.coef.T)))


def test_clime_reports_an_infeasible_lam_and_ends_its_path():
    problem = hd.clime(draw_groups(1, 4, 8)[0], standardize=True)
    with pytest.raises(hd.InfeasibleError, match="needs lam ≥"):
        problem.with_lam(0.01).solve()
    assert all(fit.converged for fit in problem.path())


def test_uncoupled_groups_are_graphical_lassos():
    Xs = draw_groups(2, 100, 70)
    fit = hd.joint_graphical_lasso(Xs, 0.2, coupling_lam=0, standardize=True).solve(tol=1e-9)
    for X, theta in zip(Xs, fit.coef, strict=True):
        expected = hd.graphical_lasso(X, 0.2, standardize=True).solve().coef
        np.testing.assert_allclose(theta, expected, atol=1e-4)


@every_factory
def test_units_only_rescale_a_standardized_fit(name):
    units = np.logspace(-6, 6, 5)
    fit = FACTORIES[name](draw_groups(), lam=0.1, standardize=True).solve()
    scaled = [X * units for X in draw_groups()]
    other = FACTORIES[name](scaled, lam=0.1, standardize=True).solve()
    np.testing.assert_allclose(other.coef * np.outer(units, units), fit.coef, atol=1e-4)
    with pytest.raises(ValueError, match="standardize=True"):
        FACTORIES[name](scaled).select()


@every_factory
def test_tuning_paths_and_verification(name):
    problem = FACTORIES[name](draw_groups())
    path = problem.path()
    assert all(fit.converged for fit in path) and not path[0].edges.size and path[-1].edges.size
    assert problem.cross_validate(3).best.lam < path[0].lam
    fit = pickle.loads(pickle.dumps(problem.with_lam(0.1).solve()))
    assert hd.verify(fit.problem).ok and hd.verify(fit.problem, fit.coef).ok
    assert not hd.verify(fit.problem, problem.with_lam(0.07).solve().coef).ok
    assert fit.plot().figure and len(fit.to_frame()) == len(fit.edges)


@pytest.mark.parametrize("name", ["group", "fused", "latent"])
def test_a_wrong_dual_still_bounds_the_error(name):
    problem = FACTORIES[name](draw_groups(), lam=0.1)
    fit = problem.solve()
    other = problem.with_lam(0.2).solve()
    certificate = certify(problem, Point(other.coef, 1.5 * other.point.dual))
    assert certificate.gap >= certificate.objective - fit.objective > 1e-3
    null = problem.with_lam(problem.lam_max).solve()
    below = problem.with_lam(0.99 * problem.lam_max).solve()
    assert not np.triu(null.coef, 1).any() and np.triu(below.coef, 1).any()


def test_constraints_apply_to_both_triangles():
    problem = hd.joint_graphical_lasso(draw_groups(), 0.1)
    fit = problem.subject_to(problem.variable[0, 0, 1] == 0.05).solve()
    assert fit.certified and fit.coef[0, 1, 0] == pytest.approx(0.05)


def test_a_grid_tunes_the_second_penalty():
    joint = hd.joint_graphical_lasso(draw_groups(), coupling="fused")
    assert joint.select(grid={"coupling_lam": [0.0, 0.5]}).best.coupling_lam == 0.5
    latent = hd.latent_graphical_lasso(draw_groups(1, 200, 8)[0])
    best = latent.select(grid={"rank_lam": [0.6, 100.0]}).best
    assert (best.rank_lam, best.rank) == (0.6, 1)


def test_columns_are_matched_by_name():
    first, second = (pd.DataFrame(X, columns=list("abcde")) for X in draw_groups(2))
    expected = hd.joint_graphical_lasso([first, second], 0.1).solve().coef
    shuffled = second[list("dbeca")]
    for groups in ({"Xs": [first, shuffled]}, {"cov": [first.cov(ddof=0), shuffled.cov(ddof=0)]}):
        fit = hd.joint_graphical_lasso(lam=0.1, **groups).solve()
        np.testing.assert_allclose(fit.coef, expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"only 'x' has \['e'\], and only 'y' has \['z'\]"):
        hd.joint_graphical_lasso({"x": first, "y": second.rename(columns={"e": "z"})})


@pytest.mark.parametrize("name", ["group", "fused", "latent"])
def test_a_singular_covariance_needs_a_penalty(name):
    with pytest.raises(hd.UnboundedError):
        FACTORIES[name](draw_groups(2, 3), lam=0).solve()
