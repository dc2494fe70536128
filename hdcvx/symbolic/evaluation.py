"""The value of cvxpy terms at a point, given their domains and their auxiliary variables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression, Node
from hdcvx.symbolic.affine import get_feasibility_tolerance
from hdcvx.symbolic.expressions import (
    CVXPY_LOCK,
    get_largest_entry,
    iter_nodes,
    substitute,
    to_dense,
)
from hdcvx.symbolic.numeric import evaluate_tree, find_domain
from hdcvx.symbolic.residuals import get_constraint_residual

type Values = Mapping[int, Array]
"""The value of each variable, and of any parameter that is overridden, keyed by `id`."""

DOMAIN_TOLERANCE = 1e-6
"""A term is finite at a point whose relative distance from its domain is at most this."""


class Violation(NamedTuple):
    """The largest violation of some constraints."""

    largest: float = 0.0
    holds: bool = True
    """Whether all are within the tolerance of an optimal fit."""
    nearly_holds: bool = True
    """Whether all are within `DOMAIN_TOLERANCE`."""


class Evaluator:
    """Evaluates the sum of some terms, and the violation of some constraints, at many points.

    `nodes` are those of the terms and constraints, if the caller has already listed them.
    """

    def __init__(
        self,
        terms: Sequence[Expression],
        constraints: Sequence[Constraint] = (),
        nodes: Iterable[Node] | None = None,
    ) -> None:
        self.terms = terms
        self.constraints = constraints
        self.domain, self.floors = find_domain(nodes or iter_nodes([*terms, *constraints]))

    def evaluate_terms(self, values: Values, required: Sequence[Constraint]) -> list[Array]:
        """The value of each term; inf unless the constraints `required` nearly hold."""
        known = dict(values)
        with np.errstate(all="ignore"):
            if not self._measure(required, values, known).nearly_holds:
                return [np.full(term.shape, np.inf) for term in self.terms]
            results = [to_dense(evaluate_tree(term, known, self.floors)) for term in self.terms]
        return [np.where(np.isnan(each), np.inf, each) for each in results]

    def get_total(self, values: Values) -> float:
        """The sum of all entries of the terms; inf outside their domain."""
        return sum(float(each.sum().real) for each in self.evaluate_terms(values, self.domain))

    def measure_violation(self, values: Values) -> Violation:
        """How far `values` are from satisfying the constraints and the domain."""
        with np.errstate(all="ignore"):
            return self._measure([*self.constraints, *self.domain], values, dict(values))

    def _measure(
        self, constraints: Sequence[Constraint], values: Values, known: dict[int, Array]
    ) -> Violation:
        largest = 0.0
        holds = nearly_holds = True
        nearby: dict[int, Array] = {}
        for constraint in constraints:
            arguments = [to_dense(evaluate_tree(a, known, self.floors)) for a in constraint.args]
            if not (residual := get_constraint_residual(constraint, arguments)):
                continue
            largest = max(largest, residual)
            size = max(map(get_largest_entry, arguments))
            if residual > get_feasibility_tolerance(size):
                # Terms can cancel at the solution, so their size is measured at a second point.
                nearby = nearby or _make_uniform_values(constraints, values)
                sizes = (get_largest_entry(evaluate_tree(arg, nearby)) for arg in constraint.args)
                size = max(size, *sizes)
                holds &= bool(residual <= get_feasibility_tolerance(size))
                nearly_holds &= residual <= DOMAIN_TOLERANCE * size
        return Violation(largest, holds, nearly_holds)


def _make_uniform_values(constraints: Sequence[Constraint], values: Values) -> dict[int, Array]:
    """`values`, with each variable's entries replaced by the largest in absolute value."""
    keys = {id(variable) for each in constraints for variable in each.variables()}
    return {
        key: np.full(np.shape(value), np.abs(value).max()) if key in keys else value
        for key, value in values.items()
    }


def measure_violation(constraints: Sequence[Constraint], values: Values) -> Violation:
    """How far `values` are from satisfying `constraints`."""
    return Evaluator((), constraints).measure_violation(values)


def evaluate_term(
    term: Expression, values: Values, constraints: Sequence[Constraint] = ()
) -> Array:
    """The value of `term`; inf outside its domain, or where `constraints` fail."""
    evaluator = Evaluator([term], constraints)
    return evaluator.evaluate_terms(values, [*constraints, *evaluator.domain])[0]


def find_auxiliary_variables(
    roots: Sequence[Node], known_ids: Sequence[int] | Values
) -> list[Expression]:
    """The variables in `roots` whose `id` is not among `known_ids`."""
    import cvxpy as cp

    return [v for v in iter_nodes(roots) if isinstance(v, cp.Variable) and id(v) not in known_ids]


def minimize_over_auxiliaries(
    terms: Sequence[Expression],
    constraints: Sequence[Constraint],
    values: Values,
    scale: float = 0.0,
) -> Values | None:
    """`values`, with the other variables at a minimiser of the terms; None if infeasible.

    `scale` is the typical size of those variables, by default that of `values`.
    """
    auxiliary_variables = find_auxiliary_variables([*terms, *constraints], values)
    if not auxiliary_variables:
        return values
    import cvxpy as cp

    from hdcvx.symbolic import backend
    from hdcvx.symbolic.balance import Balancer

    largest = max(float(np.abs(value).max()) for value in values.values())
    scale = scale or largest or 1.0
    terms = [each for each in terms if find_auxiliary_variables([each], values)]
    constraints = [each for each in constraints if find_auxiliary_variables([each], values)]
    # A solver's point can be just outside the feasible set, so the second attempt may move it.
    for slack in (0.0, 1e-8 * largest):
        with CVXPY_LOCK:
            perturbations = {
                key: cp.Variable(np.shape(v), bounds=[-1, 1]) for key, v in values.items()
            }
            fixed = {
                key: value + slack * perturbations[key] if slack else cp.Constant(value)
                for key, value in values.items()
            }
            balancer = Balancer()
            privates = [
                balancer.rescale_variable(auxiliary, scale) for auxiliary in auxiliary_variables
            ]
            fixed_terms = [cp.sum(substitute(term, fixed)) for term in terms]
            objective = sum(
                map(balancer.rewrite_expression, fixed_terms), sum(0 * cp.sum(v) for v in privates)
            )
            problem = cp.Problem(
                cp.Minimize(objective / max(map(balancer.get_size, fixed_terms), default=1.0)),
                [balancer.rewrite_constraint(substitute(each, fixed)) for each in constraints],
            )
        result = backend.solve_problem(problem, "CLARABEL", 1e-11, math.inf)
        if result.values:
            return dict(values) | {
                id(auxiliary): scale
                * np.reshape(to_dense(result.values[private.id]), private.shape)
                for auxiliary, private in zip(auxiliary_variables, privates, strict=True)
            }
    return None


def minimize_term(
    term: Expression, values: Values, constraints: Sequence[Constraint] = (), scale: float = 0.0
) -> Array:
    """`evaluate_term` where the term's auxiliary variables minimise the sum of its entries."""
    completed = minimize_over_auxiliaries([term], constraints, values, scale)
    if completed is None:
        return np.full(term.shape, np.inf)
    return evaluate_term(term, completed, constraints)
