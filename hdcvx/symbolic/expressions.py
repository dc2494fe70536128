"""Reading cvxpy expressions without touching the `.value` that their variables share."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression, Node, SparseArray

CVXPY_LOCK = threading.RLock()
"""cvxpy keeps global state while it builds and compiles expressions."""

if hasattr(os, "register_at_fork"):
    # A child has none of the other threads, so none of them may hold the lock as it forks.
    os.register_at_fork(
        before=CVXPY_LOCK.acquire,
        after_in_parent=CVXPY_LOCK.release,
        after_in_child=CVXPY_LOCK.release,
    )


def iter_nodes(roots: Iterable[Node], skipped: Iterable[Node] = ()) -> Iterator[Node]:
    """Every node of some expressions or constraints, once each, in a fixed order.

    The subtrees in `skipped` are left out.
    """
    visited_ids = set(map(id, skipped))
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if id(node) not in visited_ids:
            visited_ids.add(id(node))
            yield node
            if type(node).__name__ == "PartialProblem":  # Its argument is a whole problem.
                stack += [*node.args[0].constraints[::-1], node.args[0].objective]
                continue
            stack += get_parametrized_settings(node)[::-1]
            stack += node.args[::-1]


def _get_settings(node: Node) -> list[Expression]:
    """What a node's constructor takes after its arguments, such as the threshold of `huber`."""
    if not node.args:
        return list(getattr(node, "attributes", {}).get("bounds") or [])
    return node.get_data() or []


def _has_parameters(setting: object) -> bool:
    return hasattr(setting, "parameters") and bool(setting.parameters())


def get_parametrized_settings(node: Node) -> list[Expression]:
    """The settings of a node that hold parameters, which cvxpy reads by their `.value`."""
    settings = _get_settings(node)
    return settings and [each for each in settings if _has_parameters(each)]


def renumber_nodes(roots: Sequence[Node]) -> None:
    """Give unpickled nodes new ids, since cvxpy's counter starts again in each process."""
    import cvxpy as cp
    from cvxpy.lin_ops.lin_utils import get_id

    for node in iter_nodes(roots):
        if isinstance(node, cp.Constraint):
            node.constr_id = get_id()
        elif isinstance(node, (cp.Variable, cp.Parameter)):
            node.id = get_id()


def find_parameters(roots: Iterable[Node], skipped: Iterable[Node] = ()) -> list[Expression]:
    """The cvxpy parameters among `iter_nodes(roots, skipped)`."""
    import cvxpy as cp

    return [node for node in iter_nodes(roots, skipped) if isinstance(node, cp.Parameter)]


def get_node_domain(node: Node) -> list[Constraint]:
    """The constraints on variables that one atom needs. cvxpy's `domain` fails on indicators."""
    kind = type(node).__name__
    if kind == "indicator":
        return list(node.args)
    # Building the constraint of a sum of squares, only to discard it, would dominate the walk.
    if not hasattr(node, "_domain") or (kind == "quad_over_lin" and node.args[1].is_constant()):
        return []
    return [each for each in node._domain() if each.variables()]


def get_domain(terms: Iterable[Node]) -> list[Constraint]:
    """The convex constraints under which some terms are finite."""
    return [each for node in iter_nodes(terms) for each in get_node_domain(node) if each.is_dcp()]


def substitute(node: Node, replacements: Mapping[int, Expression]) -> Node:
    """A copy with the leaves in `replacements`, keyed by `id`, swapped and parameters fixed."""
    import cvxpy as cp

    if id(node) in replacements:
        return replacements[id(node)]
    if isinstance(node, cp.Parameter):
        return cp.Constant(get_parameter_value(node))
    if not node.args:
        return node
    args = [substitute(arg, replacements) for arg in node.args]
    if get_parametrized_settings(node):
        return type(node)(*args, *_fix_settings(node, replacements))
    return node.copy(args)


def fix_parameters(roots: Sequence[Node], replacements: Mapping[int, Expression]) -> list[Node]:
    """`substitute` for each root, with a new variable for any whose bounds hold parameters."""
    import cvxpy as cp

    fixed = dict(replacements)
    for node in iter_nodes(roots):
        if isinstance(node, cp.Variable) and get_parametrized_settings(node):
            attributes = {key: value for key, value in node.attributes.items() if value}
            attributes["bounds"] = _fix_settings(node, replacements)
            fixed[id(node)] = cp.Variable(node.shape, name=node.name(), **attributes)
    return [substitute(root, fixed) for root in roots]


def _fix_settings(node: Node, replacements: Mapping[int, Expression]) -> list[object]:
    settings = _get_settings(node)
    return [substitute(s, replacements).value if _has_parameters(s) else s for s in settings]


def get_parameter_value(parameter: Expression) -> Array | SparseArray:
    """A copy of the current value of a user's parameter."""
    value = parameter.value_sparse if parameter.attributes["sparsity"] else parameter.value
    if value is None:
        raise ValueError(f"the cvxpy parameter {parameter.name()} has no value; set its .value")
    return value.copy() if hasattr(value, "toarray") else np.array(value)


def fingerprint_values(parameters: Iterable[Expression]) -> list[bytes]:
    """Bytes that change whenever the value of one of `parameters` does."""
    arrays = []
    for value in map(get_parameter_value, parameters):
        if hasattr(value, "tocoo"):
            entries = value.tocoo()
            arrays += [entries.data, *entries.coords]
        else:
            arrays.append(np.asarray(value))
    return [array.tobytes() for array in arrays]


def get_magnitude(expression: Expression) -> float:
    """The largest finite entry of a constant expression, in absolute value."""
    return get_largest_entry(evaluate_constant(expression))


def get_largest_entry(value: Array | SparseArray) -> float:
    """The largest finite entry in absolute value."""
    entries = np.abs(value.tocoo().data if hasattr(value, "tocoo") else value)
    return float(np.max(entries, where=np.isfinite(entries), initial=0.0))


def to_dense(value: ArrayLike | SparseArray) -> np.ndarray:
    """A cvxpy value as a NumPy array."""
    array = value.toarray() if hasattr(value, "toarray") else np.asarray(value)
    return array if np.iscomplexobj(array) else array.astype(float, copy=False)


def evaluate_constant(expression: Expression) -> Array | SparseArray:
    """The value of a cvxpy expression made of constants; inf outside its domain."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(expression.value, nan=np.inf, posinf=np.inf, neginf=-np.inf)
