"""The values of cvxpy trees at a point, in one walk that copies no node and writes no `.value`."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression, Node
from hdcvx.symbolic.expressions import (
    CVXPY_LOCK,
    get_node_domain,
    get_parameter_value,
    get_parametrized_settings,
    substitute,
    to_dense,
)

type Floors = Mapping[int, Sequence[tuple[int, Expression]]]
"""For atoms by `id`, the index of an argument and the lower bound of its domain."""


def evaluate_tree(
    node: Expression, values: dict[int, Array], floors: Floors | None = None
) -> Array:
    """The value of an expression. `values` holds those of nodes by `id`, and receives more.

    With `floors`, atoms clip their arguments, because cvxpy evaluates an atom outside its domain
    too: `inv_pos(-1e-12)` is -1e12.
    """
    if (value := values.get(key := id(node))) is None:
        if not node.args:
            value = node.value if type(node).__name__ == "Constant" else get_parameter_value(node)
        elif type(node).__name__ == "indicator":
            value = np.zeros(())
        else:
            arguments = [evaluate_tree(arg, values, floors) for arg in node.args]
            for index, floor in floors.get(key, ()) if floors else ():
                arguments[index] = np.maximum(arguments[index], evaluate_tree(floor, values))
            value = node.numeric(arguments)
        if not hasattr(value, "toarray"):
            value = np.asarray(value).reshape(node.shape)
        values[key] = value
    return value


def find_domain(nodes: Iterable[Node]) -> tuple[list[Constraint], Floors]:
    """The constraints under which some nodes are finite, and the lower bounds among them."""
    domain: list[Constraint] = []
    floors: dict[int, list[tuple[int, Expression]]] = {}
    for node in nodes:
        for constraint in get_node_domain(node):
            if constraint.is_dcp():
                domain.append(constraint)
            if type(constraint).__name__ == "Inequality":
                floors.setdefault(id(node), []).extend(
                    (index, constraint.args[0])
                    for index, arg in enumerate(node.args)
                    if constraint.args[1] is arg
                )
    return domain, floors


def evaluate_expression(expression: Expression, values: Mapping[int, Array]) -> Array:
    """A new array with the value of a user's expression, given those of some nodes by `id`."""
    import cvxpy as cp

    if isinstance(expression, (cp.Minimize, cp.Maximize)):
        expression = expression.expr
    if not isinstance(expression, cp.Expression):
        raise TypeError(
            f"expression is a {type(expression).__name__}; pass a cvxpy variable or expression"
        )
    known = dict(values)
    stack = [expression]
    visited_ids = set(known)
    while stack:
        if id(node := stack.pop()) in visited_ids:
            continue
        visited_ids.add(id(node))
        if isinstance(node, cp.Variable):
            raise ValueError(
                f"the variable {node.name()} is not part of this problem; "
                "pass one that its terms use"
            )
        if get_parametrized_settings(node) and node.args:
            with CVXPY_LOCK:
                fixed = substitute(node, {key: cp.Constant(v) for key, v in values.items()})
            known[id(node)] = evaluate_tree(fixed, {})
        stack += node.args
    return np.array(to_dense(evaluate_tree(expression, known)))
