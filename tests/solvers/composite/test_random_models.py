import contextlib
import os
import warnings

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hdcvx.core.certificate import Iterate
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.methods import solve_composite
from hdcvx.solvers.parser.lowering import lower_model
from tests.solvers.composite.random_models import draw_case, rescale

EXAMPLE_COUNT = int(os.environ.get("HDCVX_EXAMPLES", 40))
SEEDS = st.integers(0, 2**31).map(lambda key: [int(os.environ.get("HDCVX_SEED", 0)), key])


def solve_literal(case):
    tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-10)
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(cp.SolverError):
        case.literal.solve("CLARABEL", **tolerances)
    if case.literal.status != "optimal":
        case.literal.solve("SCS", eps=1e-9)
    optimum = case.literal.value
    return optimum, 1e-7 * (abs(optimum) + 0.1)


@settings(max_examples=EXAMPLE_COUNT)
@given(SEEDS)
def test_a_composed_fit_is_certified_and_equals_the_literal_model(seed):
    case = draw_case(seed)
    fit = case.problem.solve("native")
    optimum, atol = solve_literal(case)
    assert (fit.status, fit.certified) == ("optimal", True), case.description
    assert optimum - 10 * atol <= fit.objective <= optimum + fit.gap + atol, case.description


@settings(max_examples=EXAMPLE_COUNT)
@given(SEEDS, st.sampled_from([1e-6, 1e-3, 0.3]))
def test_any_duals_give_a_valid_lower_bound(seed, error):
    case = draw_case(seed)
    problem = lower_model(case.problem).problem
    iterate = case.problem.solve("native", tol=1e-3).point.iterate
    if iterate is None:
        return
    rng = np.random.default_rng(seed)

    def perturb(values):
        return values + error * np.abs(values).max() * rng.normal(size=len(values))

    certificate = Certifier(problem).certify(
        Iterate(perturb(iterate.x), [perturb(dual) for dual in iterate.duals])
    )
    optimum, atol = solve_literal(case)
    assert certificate.objective - certificate.gap <= optimum + 10 * atol, case.description


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_fit_on_a_working_set_equals_the_literal_model(seed):
    case = draw_case(seed, shapes=[(40, 240)])
    fit = case.problem.solve("native")
    optimum, atol = solve_literal(case)
    assert (fit.status, fit.certified) == ("optimal", True), case.description
    assert optimum - 10 * atol <= fit.objective <= optimum + fit.gap + atol, case.description


@settings(max_examples=EXAMPLE_COUNT)
@given(SEEDS, st.sampled_from([1e-7, 1e5]), st.sampled_from([1e-8, 1.0, 1e9]))
def test_the_answer_does_not_depend_on_units(seed, variable_scale, objective_scale):
    case = draw_case(seed)
    problem = lower_model(case.problem).problem
    expected = Certifier(problem).certify(solve_composite(problem, 1e-6))
    rescaled = rescale(problem, variable_scale, objective_scale)
    actual = Certifier(rescaled).certify(solve_composite(rescaled, 1e-6))
    assert actual.meets(1e-6), case.description
    atol = 2e-6 * expected.scale
    assert actual.objective / objective_scale == pytest.approx(expected.objective, abs=atol)
