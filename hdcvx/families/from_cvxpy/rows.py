"""Finding the terms of an objective that are sums over rows of data, and selecting their rows."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, SparseArray
from hdcvx.symbolic.expressions import iter_nodes, to_dense
from hdcvx.symbolic.numeric import evaluate_tree


class RowSum(NamedTuple):
    """factor · Σ entries is the contribution of `node` to the objective; `axis` counts rows."""

    node: Expression
    factor: float
    entries: Expression
    axis: int

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.entries.shape[self.axis]

    def score_rows(self, values: dict[int, Array]) -> Array:
        """Each row's contribution to the objective, given the values of the leaves by `id`."""
        entries = np.moveaxis(to_dense(evaluate_tree(self.entries, values)), self.axis, 0)
        return self.factor * entries.reshape(self.row_count, -1).sum(axis=1)


def _get_kind(node: Expression) -> str:
    return type(node).__name__.removesuffix("Approx")


def _get_scalar(node: Expression, constants: dict[int, Array]) -> float:
    return float(to_dense(evaluate_tree(node, constants)).item())


def iter_summands(
    node: Expression, constants: dict[int, Array], factor: float = 1.0
) -> Iterator[tuple[Expression, float]]:
    """The non-constant terms of a scalar expression, each with its factor."""
    kind = _get_kind(node)
    if node.is_constant():
        return
    if kind in ("AddExpression", "NegExpression", "Sum") and node.args[0].size == 1:
        for arg in node.args:
            yield from iter_summands(arg, constants, -factor if kind == "NegExpression" else factor)
    elif kind in ("multiply", "DivExpression"):
        term, scale = node.args if node.args[1].is_constant() else node.args[::-1]
        exponent = -1 if kind == "DivExpression" else 1
        yield from iter_summands(
            term, constants, factor * _get_scalar(scale, constants) ** exponent
        )
    else:
        yield node, factor


def read_entries(node: Expression, constants: dict[int, Array]) -> Expression | None:
    """An array expression whose entries sum to a scalar term; None if the term is no such sum."""
    import cvxpy as cp

    kind = _get_kind(node)
    first = node.args[0] if node.args else None
    if first is None or kind == "Sum":
        return first
    if kind == "norm1":
        return cp.abs(first)
    if kind == "quad_over_lin" and node.args[1].is_constant():
        return cp.square(first) / node.args[1]
    if (
        kind == "Power"
        and _get_kind(first) == "Pnorm"
        and _get_scalar(node.p, constants) == first.p
    ):
        return (
            cp.square(first.args[0]) if first.p == 2 else cp.power(cp.abs(first.args[0]), first.p)
        )
    if kind == "MulExpression":
        return cp.multiply(*(cp.vec(arg, order="C") for arg in node.args))
    return None


def find_product(node: Expression) -> Expression | None:
    """The outermost product of a constant matrix and a variable expression, if there is one."""
    for each in iter_nodes([node]):
        is_product = _get_kind(each) == "MulExpression" and not each.is_constant()
        if is_product and any(arg.is_constant() and arg.ndim == 2 for arg in each.args):
            return each
    return None


def find_row_axis(entries: Expression) -> int | None:
    """The axis of `entries` that runs along the rows of its data matrix, or of its one vector."""
    if (product := find_product(entries)) is None:
        return 0 if entries.size == max(entries.shape, default=0) == entries.shape[0] else None
    left, right = product.args
    count = left.shape[0] if left.is_constant() else right.shape[-1]
    axes = [axis for axis, side in enumerate(entries.shape) if side == count]
    return (axes[0] if left.is_constant() else axes[-1]) if axes else None


def select_rows(
    node: Expression, axis: int, rows: Array, constants: Mapping[int, Array]
) -> Expression:
    """`node` at `rows` along `axis`, with the selection applied to the data where that is simple.

    Indexing the result would be equivalent, but would keep every row in the solver's products.
    """
    import cvxpy as cp
    from cvxpy.atoms.elementwise.elementwise import Elementwise

    kind = _get_kind(node)
    key = (slice(None),) * axis + (rows,)
    if node.is_constant():
        if node.parameters():
            return node[key]
        value: SparseArray = evaluate_tree(node, dict(constants))
        is_sparse = hasattr(value, "tocsr")
        return cp.Constant((value.tocsr() if is_sparse else value)[key])
    if kind == "Promote":
        shape = (*node.shape[:axis], len(rows), *node.shape[axis + 1 :])
        return cp.promote(node.args[0], shape)
    is_arithmetic = kind in ("AddExpression", "NegExpression", "multiply", "DivExpression")
    if is_arithmetic or isinstance(node, Elementwise):
        args = []
        for arg in node.args:
            arg_axis = axis - node.ndim + arg.ndim
            has_rows = arg_axis >= 0 and arg.shape[arg_axis] == node.shape[axis]
            args.append(select_rows(arg, arg_axis, rows, constants) if has_rows else arg)
        return node.copy(args)
    if kind == "MulExpression" and axis == 0 and node.args[0].ndim == 2:
        return select_rows(node.args[0], 0, rows, constants) @ node.args[1]
    if kind == "reshape" and node.shape == node.args[0].shape:
        return select_rows(node.args[0], axis, rows, constants)
    if node.ndim == 1 and node.args and getattr(node, "axis", None) in (0, 1):
        first, *others = node.args
        if first.ndim == 2 and not any(each.ndim for each in others):
            return node.copy([select_rows(first, 1 - node.axis, rows, constants), *others])
    return node[key]
