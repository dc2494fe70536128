"""Rewrite cvxpy expressions so that everything a conic solver sees is of order one.

cvxpy gives each atom variables of its own, as large as the atom's argument, and the solvers'
tolerances are absolute. So f(x) becomes sᵏ·f(x/s) for an atom of degree k, where s is the size
of x at a typical point.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.symbolic.expressions import get_parameter_value, to_dense

SAMPLE_COUNT = 5
_ENTRYWISE_DEGREE_ONE = {"abs", "maximum", "minimum"}
_DEGREE_ONE = {
    *("Pnorm", "PnormApprox", "norm1", "norm_inf", "max", "min", "sum_largest", "dotsort"),
    *("normNuc", "sigma_max", "lambda_max", "lambda_sum_largest", "GeoMean", "GeoMeanApprox"),
}


def get_typical_size(*values: ArrayLike) -> float:
    """The largest finite entry in absolute value, or 1 if there is none above zero."""
    entries = np.abs(np.concatenate([to_dense(value).ravel() for value in values]))
    return float(entries[np.isfinite(entries)].max(initial=0.0)) or 1.0


def draw_unit_samples(shape: tuple[int, ...], symmetric: bool) -> list[Array]:
    """Points with entries of about size one: the first all alike, and the rest at random."""
    draws = np.random.default_rng(0).uniform(-1.0, 1.0, (SAMPLE_COUNT - 1, *shape))
    if symmetric:
        draws = np.triu(draws) + np.triu(draws, 1).swapaxes(1, 2)
    return [np.ones(shape), *draws]


def get_entry_sizes(samples: list[Array], shape: tuple[int, ...]) -> Array:
    """The typical size of each entry, which is never zero."""
    sizes = np.zeros(shape)
    for value in samples:
        sizes = np.fmax(sizes, np.abs(np.nan_to_num(to_dense(value), posinf=0, neginf=0)))
    return np.where(sizes > 0, sizes, get_typical_size(sizes))


class _Rewritten(NamedTuple):
    expression: Expression
    samples: list[Array]
    original: Expression
    """Referenced so that its id is not reused."""


class Balancer:
    """Rewrites expressions, swapping their variables for scaled ones as it goes.

    Each node is evaluated at several typical points, so that a chance cancellation is not
    mistaken for a small scale.
    """

    def __init__(self) -> None:
        self._cache: dict[int, _Rewritten] = {}

    def assign(self, leaf: Expression, expression: Expression, samples: list[Array]) -> None:
        """Substitute `expression`, whose typical values are `samples`, for `leaf`."""
        self._cache[id(leaf)] = _Rewritten(expression, samples, leaf)

    def rescale_variable(self, variable: Expression, scale: float) -> Expression:
        """Make a private variable that represents `variable` / `scale`."""
        import cvxpy as cp

        attributes = {key: value for key, value in variable.attributes.items() if value}
        if "bounds" in attributes:
            attributes["bounds"] = [None if e is None else e / scale for e in attributes["bounds"]]
        private = cp.Variable(variable.shape, **attributes)
        samples = draw_unit_samples(variable.shape, variable.ndim == 2 and variable.is_symmetric())
        self.assign(variable, scale * private, [scale * each for each in samples])
        return private

    def get_size(self, node: Expression) -> float:
        """The typical size of an expression."""
        return get_typical_size(*self._visit(node).samples)

    def get_samples(self, node: Expression) -> list[Array]:
        """The typical values of an expression."""
        return self._visit(node).samples

    def rewrite_expression(self, node: Expression) -> Expression:
        """An equal expression whose atoms have arguments of order one."""
        return self._visit(node).expression

    def rewrite_constraint(self, constraint: Constraint) -> Constraint:
        """An equivalent constraint between quantities of order one."""
        from cvxpy.lin_ops.lin_utils import get_id

        visited = [self._visit(arg) for arg in constraint.args]
        samples = [sample for arg in visited for sample in arg.samples]
        # Where the constraint is active, the other side has the value of a constant side.
        constants = [to_dense(arg.samples[0]) for arg in visited if arg.expression.is_constant()]
        constants = [value for value in constants if np.any(value[np.isfinite(value)])]
        size = get_typical_size(*(constants or samples))
        copy = constraint.copy([arg.expression / size for arg in visited])
        copy.constr_id = get_id()
        return copy

    def _visit(self, node: Expression) -> _Rewritten:
        if id(node) not in self._cache:
            self._cache[id(node)] = _Rewritten(*self._rewrite(node), node)
        return self._cache[id(node)]

    def _rewrite(self, node: Expression) -> tuple[Expression, list[Array]]:
        import cvxpy as cp

        if isinstance(node, cp.Parameter):
            node = cp.Constant(get_parameter_value(node))
        if isinstance(node, cp.Constant):
            return node, [node.value] * SAMPLE_COUNT
        if not node.args or not hasattr(node, "numeric"):
            # A term's own variable, or an expression such as an indicator that is not an atom.
            replacements = {
                key: entry.expression
                for key, entry in self._cache.items()
                if not entry.original.args
            }
            if type(node).__name__ == "indicator":  # Older cvxpy cannot copy one.
                copy = type(node)(
                    [each.tree_copy(replacements) for each in node.args], node.err_tol
                )
                return copy, [np.ones(())] * SAMPLE_COUNT
            return node.tree_copy(replacements), [np.ones(node.shape)] * SAMPLE_COUNT
        args, samples, _ = zip(*map(self._visit, node.args), strict=True)
        values = [_evaluate_atom(node, [each[k] for each in samples]) for k in range(SAMPLE_COUNT)]
        if all(arg.is_constant() for arg in args):
            return node.copy(list(args)), values
        return _rescale_atom(node, list(args), list(samples)), values


def _evaluate_atom(atom: Expression, values: list[Array]) -> Array:
    try:
        with np.errstate(all="ignore"):
            return atom.numeric(values)
    except ValueError, np.linalg.LinAlgError:  # The typical point is outside its domain.
        return np.ones(atom.shape)


def _rescale_atom(
    atom: Expression, args: list[Expression], samples: list[list[Array]]
) -> Expression:
    import cvxpy as cp

    kind = type(atom).__name__
    if kind in _ENTRYWISE_DEGREE_ONE:
        sizes = get_entry_sizes([value for each in samples for value in each], atom.shape)
        return cp.multiply(sizes, atom.copy([cp.multiply(1 / sizes, arg) for arg in args]))
    if atom.is_atom_affine():
        return atom.copy(args)

    size = get_typical_size(*samples[0])
    if kind in _DEGREE_ONE:
        return size * atom.copy([args[0] / size, *args[1:]])
    if kind == "QuadForm":
        return size**2 * atom.copy([args[0] / size, args[1]])
    if kind in ("Power", "PowerApprox", "power"):
        return size ** float(atom.p.value) * atom.copy([args[0] / size])
    if kind == "quad_over_lin":
        denominator_size = get_typical_size(*samples[1])
        if args[1].is_constant():
            size = max(float(np.linalg.norm(to_dense(each))) for each in samples[0]) or 1.0
        return size**2 / denominator_size * atom.copy([args[0] / size, args[1] / denominator_size])
    if kind in ("HuberAtom", "huber"):
        size = float(atom.M.value) or 1.0
        return size**2 * cp.huber(args[0] / size, atom.M.value / size)
    if kind == "log":
        return atom.copy([args[0] / size]) + np.log(size)
    if kind == "log_det":
        roots = np.sqrt(np.diag(get_entry_sizes(samples[0], args[0].shape)))
        unit_diagonal = cp.multiply(1 / np.outer(roots, roots), args[0])
        return atom.copy([unit_diagonal]) + 2 * np.log(roots).sum()
    return atom.copy(args)
