"""Solving a cvxpy problem through the parser and the composite solver alone."""

import time
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from hdcvx.core.certificate import Certificate, Iterate
from hdcvx.solvers.composite.certificate import Certifier
from hdcvx.solvers.composite.methods import solve_composite
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.composite.reduction.reduced import Reduced
from hdcvx.solvers.parser.check import get_variable_values
from hdcvx.solvers.parser.lowering import ParsingCollector
from hdcvx.solvers.parser.parser import Parser

TIMEOUT = 10


class Result(NamedTuple):
    parser: Parser
    iterate: Iterate
    certificate: Certificate

    def get_value(self, variable):
        return get_variable_values(self.parser, self.iterate.x)[id(variable)]

    def get_dual(self, constraint):
        (parsed,) = (each for each in self.parser.constraints if each.constraint is constraint)
        return parsed.read_dual(self.parser.get_parts(parsed, self.iterate.duals))


def parse_model(objective, constraints=()):
    collector = ParsingCollector()
    parser = collector.add_expressions([objective], constraints, [])
    return parser, CompositeProblem.from_collector(collector)


def describe_terms(objective, constraints=()):
    """The function and the number of dense products of each term, after the reductions."""
    problem = Reduced(parse_model(objective, constraints)[1]).problem
    return sorted(f"{term.function}{'*' * len(term.argument.products)}" for term in problem.terms)


def solve_model(objective, constraints=(), tol=1e-7):
    parser, problem = parse_model(objective, constraints)
    deadline = time.perf_counter() + TIMEOUT
    iterate = solve_composite(problem, tol, deadline)
    return Result(parser, iterate, Certifier(problem).certify(iterate))


def assert_matches_cvxpy(objective, constraints=(), with_unique_duals=()):
    """The solution is certified, and feasible and optimal in the literal cvxpy model."""
    result = solve_model(objective, constraints, 1e-8 if with_unique_duals else 1e-7)
    assert result.certificate.feasible
    assert result.certificate.relative_gap <= 1e-6
    problem = cp.Problem(cp.Minimize(objective), list(constraints))
    options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-9)
    expected = problem.solve("CLARABEL", **options)
    np.testing.assert_allclose(result.certificate.objective, expected, rtol=2e-6, atol=1e-7)
    for constraint in with_unique_duals:
        dual = result.get_dual(constraint)
        np.testing.assert_allclose(dual, constraint.dual_value, rtol=2e-3, atol=2e-3)
    for variable in problem.variables():
        variable.save_value(result.get_value(variable))
    np.testing.assert_allclose(objective.value, expected, rtol=2e-6, atol=1e-7)
    for constraint in constraints:
        assert np.max(constraint.violation()) <= 1e-6
    for variable in problem.variables():
        variable.save_value(None)  # Tests share variables, and cvxpy compiles with their values.
