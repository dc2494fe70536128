"""Finding where λ is in an objective."""

from collections.abc import Callable, Sequence

from hdcvx._utils.types import Expression, Node
from hdcvx.symbolic.expressions import get_parametrized_settings


def make_finder(parameter: Expression | None) -> Callable[[Node], bool]:
    """A test of whether a tree holds `parameter`, which visits each node once over all calls."""
    results = {id(parameter): True}

    def has_parameter(node: Node) -> bool:
        if id(node) not in results:
            children = [*node.args, *get_parametrized_settings(node)]
            results[id(node)] = any(map(has_parameter, children))
        return results[id(node)]

    return has_parameter if parameter is not None else lambda node: False


def _add_parts(candidates: Sequence[Expression | None]) -> Expression | None:
    """The sum as one node, which Python's `sum` builds in quadratic time; None if empty."""
    from cvxpy.atoms.affine.add_expr import AddExpression

    parts = [each for each in candidates if each is not None]
    return AddExpression(parts) if len(parts) > 1 else next(iter(parts), None)


def split_objective(
    node: Expression, has_lam: Callable[[Node], bool]
) -> tuple[Expression | None, Expression | None]:
    """Two expressions that sum to `node`: one without λ and one with it; None stands for 0."""
    if not has_lam(node):
        return node, None
    kind = type(node).__name__
    if kind == "AddExpression":
        losses, penalties = zip(*(split_objective(arg, has_lam) for arg in node.args), strict=True)
        loss = _add_parts(losses)
        return loss, node if loss is None else _add_parts(penalties)
    if kind in ("NegExpression", "multiply", "DivExpression") and node.size == 1:
        variable_indices = [k for k, arg in enumerate(node.args) if not arg.is_constant()]
        factors = [arg for arg in node.args if arg.is_constant()]
        if len(variable_indices) == 1 and not any(map(has_lam, factors)):
            (index,) = variable_indices
            parts = split_objective(node.args[index], has_lam)
            if parts[0] is not None:
                loss, penalty = (
                    node.copy([*node.args[:index], part, *node.args[index + 1 :]]) for part in parts
                )
                return loss, penalty
    return None, node


def is_proportional(node: Expression, has_lam: Callable[[Node], bool]) -> bool:
    """Whether the structure of an expression shows it to be λ times one without λ."""
    kind = type(node).__name__
    if kind == "Parameter":
        return has_lam(node)
    if kind in ("AddExpression", "NegExpression", "Promote", "Sum"):
        return all(is_proportional(arg, has_lam) for arg in node.args)
    if kind in ("multiply", "MulExpression", "DivExpression"):
        left, right = node.args
        if not has_lam(right):
            return is_proportional(left, has_lam)
        return kind != "DivExpression" and not has_lam(left) and is_proportional(right, has_lam)
    return False
