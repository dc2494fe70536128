"""Comparing the parsed terms with the user's own expressions."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.parser.parser import Parser
from hdcvx.solvers.parser.reader import get_kind
from hdcvx.symbolic.numeric import evaluate_tree

RTOL = 1e-9
PERTURBATION = 1e-13
"""The relative error put into each node, to see how far rounding can move an expression."""
POINT_SCALES = (1.0, 1e-3, 1e-6, 1e-12)


def get_variable_values(parser: Parser, x: Array) -> dict[int, Array]:
    """The value of each variable, by `id`."""
    padded = np.append(x, 0.0)
    values = {key: np.asarray(padded[indices]) for key, (_, indices) in parser.variables.items()}
    for key, (variable, argument) in parser.maps.items():
        values[key] = argument.evaluate(x[: argument.column_count]).reshape(variable.shape)
    return values


def tighten_bounds(parser: Parser, x: Array) -> tuple[Array, dict[int, Array]]:
    """x with each bounding variable at its atom's value, and the values of the nodes so far."""
    values = parser.reader.constants | get_variable_values(parser, x)
    tight = x.copy()
    for source in parser.bounded_atoms:
        tight[source.indices] = np.ravel(evaluate_tree(source.node, values))
    return tight, values


def draw_point(parser: Parser, size: int, rng: np.random.Generator, is_positive: bool) -> Array:
    """A random x; a positive one has positive definite matrices, to lie in the usual domains."""
    x = rng.uniform(0.1 if is_positive else -1.0, 1.0, size)
    for _, indices in parser.variables.values():
        if is_positive and indices.ndim == 2 and indices.shape[0] == indices.shape[1]:
            x[indices.diagonal()] += len(indices) * rng.uniform(1.0, 2.0)
    for variable, argument in parser.maps.values():
        if (
            is_positive
            and argument.selection
            and variable.ndim == 2
            and len(set(variable.shape)) == 1
        ):
            side = variable.shape[0]
            x[argument.selection.columns[:: side + 1]] += side * rng.uniform(1.0, 2.0)
    return x


def estimate_rounding(expression: Expression, values: dict[int, Array]) -> Array:
    """About 1000 times the rounding error of each entry, which grows where offsets cancel."""
    rng = np.random.default_rng(0)

    def perturb(node: Expression, perturbed: dict[int, Array]) -> Array:
        if id(node) not in perturbed:
            value = evaluate_tree(node, values)
            if get_kind(node) != "indicator" and not node.is_constant() and node.args:
                arguments = [perturb(arg, perturbed) for arg in node.args]
                value = node.numeric(arguments)
                value = (value.toarray() if sparse.issparse(value) else np.asarray(value)).reshape(
                    node.shape
                )
            if not node.is_constant():
                value = value * (1 + PERTURBATION * rng.normal(size=node.shape))
            perturbed[id(node)] = value
        return perturbed[id(node)]

    exact = evaluate_tree(expression, values)
    return np.ravel(np.max([np.abs(perturb(expression, {}) - exact) for _ in range(4)], axis=0))


def find_mismatch(
    parser: Parser,
    problem: CompositeProblem,
    first_term: int,
    objectives: Sequence[Expression],
    x: Array,
) -> str | None:
    """What differs at x between the expressions and `problem`, the terms from `first_term` on."""
    with np.errstate(all="ignore"):
        # Outside a domain cvxpy's values mean nothing, and on large data an exponential overflows.
        for scale in POINT_SCALES:
            point, values = tighten_bounds(parser, scale * x)
            if not np.isfinite(point).all():
                continue
            arguments = problem.evaluate_arguments(point)
            summands = problem.get_values(point, arguments)
            if mismatch := _compare_constraints(parser, [x[:0]] * first_term + arguments, values):
                return mismatch
            if math.isfinite(sum(summands)):
                return _compare_objective(objectives, summands, values)
            if any(each.is_smooth and not each.is_finite for each in problem.functions):
                break
    return None


def _compare_objective(
    objectives: Sequence[Expression], summands: Sequence[float], values: dict[int, Array]
) -> str | None:
    given = sum(float(evaluate_tree(each, values).sum()) for each in objectives)
    excess = abs(sum(summands) - given) - RTOL * sum(map(abs, summands))
    if excess <= 0 or excess <= sum(estimate_rounding(each, values).sum() for each in objectives):
        return None
    return f"the objective is {given:.12g}, but its parsed form is {sum(summands):.12g}"


def _compare_constraints(
    parser: Parser, arguments: Sequence[Array], values: dict[int, Array]
) -> str | None:
    for each in parser.constraints:
        if each.read_value is None:
            continue
        expected = np.ravel(evaluate_tree(each.constraint.expr, values))
        actual = each.read_value(parser.get_parts(each, arguments))
        excess = np.where(actual == expected, 0.0, np.abs(actual - expected))
        excess -= RTOL * np.abs(expected).max(where=np.isfinite(expected), initial=0.0)
        if (excess > 0).any() and excess.max() > np.nanmax(
            estimate_rounding(each.constraint.expr, values), initial=0.0
        ):
            return f"the constraint {each.constraint!s:.80} differs from its parsed form"
    return None
