"""Conic solvers on composed problems: certificates, exact structure, options and logs."""

import pickle
import time
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest

import hdcvx as hd
from hdcvx.solvers import composite_model
from hdcvx.solvers.composite import monitor
from hdcvx.solvers.conic.program import Program
from hdcvx.symbolic import backend, isolation

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 12))
Y = X @ np.repeat([1.0, 0.0, -1.0], 4) + 0.3 * RNG.normal(size=60)
SOLVERS = ["clarabel", "scs"]


def to_matrix(b):
    return cp.reshape(b, (3, 4), order="C")


STRUCTURES = {
    "fusions": (lambda b: 0.3 * cp.norm1(cp.diff(b)), np.diff),
    "groups": (
        lambda b: 0.4 * cp.sum(cp.norm(to_matrix(b), 2, axis=1)),
        lambda coef: np.linalg.norm(coef.reshape(3, 4), axis=1),
    ),
    "rank": (
        lambda b: 0.5 * cp.normNuc(to_matrix(b)),
        lambda coef: np.linalg.svd(coef.reshape(3, 4), compute_uv=False),
    ),
}


def make_problem(structure="fusions"):
    problem = hd.lasso(X, Y, 0.0 if structure == "rank" else 0.02)
    return problem.plus(STRUCTURES[structure][0](problem.variable))


def record_calls(monkeypatch, module, name):
    calls = []
    function = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_one_conic_solve_gives_a_certificate_and_exact_structure(structure, solver, monkeypatch):
    term, get_sizes = STRUCTURES[structure]
    problem = make_problem(structure)
    b = cp.Variable(12)
    loss = cp.sum_squares(Y - X @ b - cp.Variable()) / 120
    literal = cp.Problem(cp.Minimize(loss + problem.lam * cp.norm1(b) + term(b)))
    optimum = literal.solve("CLARABEL", tol_gap_abs=1e-10, tol_gap_rel=1e-10)
    expected_zeros = np.abs(get_sizes(b.value)) < 1e-5
    calls = record_calls(monkeypatch, backend, "solve_problem")
    fit = problem.solve(solver)
    assert (fit.status, fit.certified, fit.solver, len(calls)) == ("optimal", True, solver, 1)
    assert fit.objective - fit.gap - 1e-9 <= optimum <= fit.objective + 1e-9
    assert expected_zeros.any()
    np.testing.assert_array_equal(np.abs(get_sizes(fit.coef)) < 1e-14, expected_zeros)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_wrong_conic_answer_is_inaccurate(structure, monkeypatch):
    read_result = Program.read_result

    def read_wrong_result(program, raw_result):
        result = read_result(program, raw_result)
        return replace(result, point=replace(result.point, coef=1.05 * result.point.coef))

    optimum = make_problem(structure).solve().objective
    monkeypatch.setattr(Program, "read_result", read_wrong_result)
    with pytest.warns(hd.ConvergenceWarning):
        fit = make_problem(structure).solve("clarabel")
    assert fit.gap >= 0.99 * (fit.objective - optimum) > 1e-4


def test_the_reference_solve_gets_the_deadline(monkeypatch):
    calls = record_calls(monkeypatch, composite_model, "solve_composite")
    make_problem().solve("clarabel", time_limit=500)
    assert [call[2] <= time.perf_counter() + 500 for call in calls] == [True]


def test_an_interrupted_reference_is_not_reused():
    problem = make_problem()
    with pytest.warns(hd.ConvergenceWarning, match="time_limit"):
        problem.solve("scs", time_limit=0)
    fit = problem.solve("scs")
    assert fit.status == "optimal" and fit.certified


@pytest.mark.parametrize("solver", ["auto", "native"])
def test_a_first_order_method_stops_early_if_there_is_no_solution(solver, monkeypatch):
    problem = hd.lasso(X[:5], Y[:5], 0.01)
    b = problem.variable
    infeasible = problem.subject_to(cp.normNuc(to_matrix(b)) <= 1, b[0] + b[5] >= 2)
    unbounded = problem.plus(0.01 * cp.normNuc(to_matrix(b)) + cp.sum(b))
    for case, error in [(infeasible, hd.InfeasibleError), (unbounded, hd.UnboundedError)]:
        calls = record_calls(monkeypatch, monitor, "report_progress")
        with pytest.raises(error):
            case.solve(solver)
        assert len(calls) < 30


def test_a_path_starts_each_solve_from_the_last_iterate(monkeypatch):
    calls = record_calls(monkeypatch, composite_model, "solve_composite")
    problem = make_problem("groups")
    path = problem.subject_to(cp.norm2(problem.variable) <= 1).path([0.1, 0.05, 0.02])
    assert len(calls) == 3
    for fit, (*_, x, duals) in zip(path.fits, calls[1:], strict=False):
        assert x is fit.point.iterate.x and duals is fit.point.iterate.duals


@pytest.mark.parametrize("problem", [hd.lasso(X, Y, 0.1), make_problem()], ids=["lasso", "fused"])
@pytest.mark.parametrize("name, option", [("scs", "max_iters"), ("clarabel", "max_iter")])
def test_the_users_iteration_limit_wins(problem, name, option, monkeypatch):
    calls = record_calls(monkeypatch, backend, "solve_problem")
    with pytest.warns(hd.ConvergenceWarning):
        fit = problem.solve(hd.ConicSolver(name, **{option: 3}))
    assert (fit.solver, fit.status, len(calls)) == (name, "inaccurate", 1)
    assert fit.objective - fit.gap <= problem.solve().objective
    assert problem.solve(hd.ConicSolver(name, **{option: 5000})).status == "optimal"


@pytest.mark.parametrize(
    "name, options",
    [("scs", {"max_iter": 5}), ("scs", {"max_iters": -1}), ("clarabel", {"max_iter": "many"})],
)
def test_a_bad_option_is_named(name, options):
    with pytest.raises(ValueError, match=f"rejects the option {next(iter(options))}="):
        hd.ConicSolver(name, **options)


def test_an_unknown_conic_solver_lists_the_installed_ones():
    with pytest.raises(hd.SolverError, match=r"choose from .*scs"):
        hd.ConicSolver("native")


def test_a_conic_solver_goes_wherever_a_name_does():
    solver = pickle.loads(pickle.dumps(hd.ConicSolver("SCS", acceleration_lookback=0)))
    problem = hd.lasso(X, Y, 0.1)
    lams = [0.3, 0.1]
    np.testing.assert_allclose(
        problem.path(lams, solver=solver).coefs, problem.path(lams).coefs, atol=1e-5
    )
    assert problem.cross_validate(2, lams, solver=solver).best.solver == "scs"
    assert hd.verify(problem, [solver, "native"])["ConicSolver('scs', acceleration_lookback=0)"].ok


@pytest.mark.parametrize(
    "problem, solver, expected",
    [
        (hd.lasso(X, Y, 0.1), "auto", "working set"),
        (hd.potts(Y, 1.0), "auto", "native"),
        (make_problem("rank"), "native", "estimated gap"),
        (make_problem(), "scs", "Splitting Conic Solver"),
        (make_problem(), "clarabel", "Clarabel.rs"),
    ],
    ids=["lasso", "potts", "generic", "scs", "clarabel"],
)
def test_verbose_prints_a_log_and_the_default_prints_nothing(problem, solver, expected, capfd):
    problem.solve(solver)
    assert capfd.readouterr().out == ""
    fit = problem.solve(solver, verbose=True)
    log = capfd.readouterr().out
    assert expected in log and f"optimal, certified: objective {fit.objective:.9g}" in log


def test_verbose_prints_the_log_of_a_child_process(monkeypatch, capfd):
    monkeypatch.setattr(isolation, "SAFE_ENTRIES", 0)
    make_problem().solve("scs", verbose=True)
    assert "Splitting Conic Solver" in capfd.readouterr().out


def test_explain_names_the_generic_method():
    assert "proximal gradient" in make_problem("rank").with_lam(0.1).explain().split("\n")[1]


def test_verify_compares_the_fusions_of_a_composed_problem():
    problem = make_problem()
    coef = problem.solve().coef
    index = np.flatnonzero((np.diff(coef) == 0) & (coef[1:] != 0))[0]
    split = coef + 1e-3 * (np.arange(12) > index) * (coef == coef[index])
    report = hd.verify(problem, {"scs": "scs", "split": split})
    assert report.certified and report["scs"].ok and not report["split"].ok
    assert (report["scs"].extra, report["scs"].missing) == (0, 0)
    assert (report["split"].extra, report["split"].missing) == (1, 0)
