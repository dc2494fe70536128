"""The user's objective and constraints, divided by whether they depend on λ."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression, Node, SparseArray
from hdcvx.families.from_cvxpy.expansion import expand_atoms
from hdcvx.families.from_cvxpy.layout import Layout
from hdcvx.families.from_cvxpy.splitting import is_proportional, make_finder, split_objective
from hdcvx.symbolic.evaluation import Evaluator
from hdcvx.symbolic.expressions import (
    get_parameter_value,
    get_parametrized_settings,
    iter_nodes,
    renumber_nodes,
    substitute,
)


class Statement(NamedTuple):
    """Minimise `objective` subject to `constraints`; for `Maximize`, it is the negated one."""

    objective: Expression
    constraints: tuple[Constraint, ...]
    is_maximization: bool
    lam: Expression | None
    variables: tuple[Expression, ...]
    """The variables that make up a fit's `coef`."""


class Source:
    """A statement, with its variables and its parameters other than λ.

    Attributes:
        loss_terms: The part of the objective without λ, as a list of at most one expression.
        penalty_terms: The part with λ, likewise.
        parameter_values: The values of `parameters`, or None until they are captured.
    """

    def __init__(self, statement: Statement) -> None:
        import cvxpy as cp

        self.statement = statement
        self.lam = lam = statement.lam
        roots = [statement.objective, *statement.constraints]
        nodes = list(iter_nodes(roots))
        self.expansions: list[tuple[Expression, Expression]] = []
        """Each atom that was replaced by new variables and constraints, with its replacement."""
        if expanded := expand_atoms(roots, nodes):
            roots, self.expansions = expanded
            nodes = list(iter_nodes(roots))
        objective, *self.constraints = roots
        leaves = [node for node in nodes if not node.args]
        self.parameters = [p for p in leaves if isinstance(p, cp.Parameter) and p is not lam]
        self.parameter_values: list[Array] | None = None if self.parameters else []
        if lam is not None and not any(leaf is lam for leaf in leaves):
            raise ValueError(f"lam ({lam.name()}) is not in the problem; pass one that it uses")
        self.has_parametrized_settings = bool(self.parameters or lam is not None) and any(
            map(get_parametrized_settings, nodes)
        )
        """Whether a parameter is a setting, such as a variable's bound or `huber`'s threshold."""
        visible = {id(variable): variable for variable in statement.variables}
        variables = visible | {id(v): v for v in leaves if isinstance(v, cp.Variable)}
        for variable in variables.values():
            _check_variable(variable)
        self.layout = Layout(list(variables.values()), len(visible))
        self.entry_count = sum(_count_entries(leaf) for leaf in leaves)
        loss, penalty = split_objective(objective, make_finder(lam))
        self.loss_terms = [] if loss is None else [loss]
        self.penalty_terms = [] if penalty is None else [penalty]

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "evaluators"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        roots = [*self.loss_terms, *self.penalty_terms, *self.constraints]
        renumber_nodes([*roots, *self.layout.variables])

    def capture_parameters(self, previous: Self | None) -> Self:
        """A copy with the parameters' current values; `previous` if it has those."""
        if self.parameter_values is not None:
            return self
        values = [get_parameter_value(parameter) for parameter in self.parameters]
        if previous is not None and all(
            map(_is_equal, values, previous.parameter_values or [], strict=True)
        ):
            return previous
        other = object.__new__(type(self))
        vars(other).update(vars(self), parameter_values=values)
        return other

    def with_statement(self, statement: Statement) -> Source:
        """The source of another statement, in which captured parameters keep their values."""
        other = Source(statement)
        if self.parameter_values and other.parameters:
            captured = self.get_constants(None)
            other.parameter_values = [
                captured[id(each)] if id(each) in captured else get_parameter_value(each)
                for each in other.parameters
            ]
        return other

    def require_lam(self) -> None:
        """Raise `ValueError` if the model has no λ."""
        if self.lam is None:
            raise ValueError("the problem has no λ; pass a cvxpy Parameter as from_cvxpy's lam")

    def get_constants(self, lam: float | None) -> dict[int, Array]:
        """The value of each parameter by `id`, and of λ unless `lam` is None."""
        values = self.parameter_values or map(get_parameter_value, self.parameters)
        constants = dict(zip(map(id, self.parameters), values, strict=True))
        if self.lam is not None and lam is not None:
            constants[id(self.lam)] = np.full(self.lam.shape, lam)
        return constants

    def depends_on_lam(self, node: Node) -> bool:
        """Whether λ is in an expression or constraint."""
        return make_finder(self.lam)(node)

    @functools.cached_property
    def attribute_constraints(self) -> list[Constraint]:
        """The signs, bounds and semidefiniteness that the variables declare."""
        return [each for variable in self.layout.variables for each in variable.domain]

    @functools.cached_property
    def is_lam_a_factor(self) -> bool:
        """Whether λ occurs only as a factor of the whole of `penalty_terms`."""
        has_lam = make_finder(self.lam)
        if not self.penalty_terms or any(map(has_lam, self.constraints)):
            return False
        return is_proportional(self.penalty_terms[0], has_lam)

    def substitute(
        self, roots: Sequence[Node], lam: Expression | float | None, coef: Expression = None
    ) -> list[Node]:
        """Copies with constants for the parameters and, if given, `coef` for the variables."""
        import cvxpy as cp

        replacements = {key: cp.Constant(v) for key, v in self.get_constants(None).items()}
        if self.lam is not None and lam is not None:
            value = cp.Expression.cast_to_const(lam)
            replacements[id(self.lam)] = cp.reshape(value, self.lam.shape, order="C")
        if coef is not None:
            replacements |= self.layout.make_replacements(coef)
        return [substitute(root, replacements) for root in roots]

    def get_evaluators(self, lam: float | None) -> Evaluators:
        """The evaluators, which hold for every λ unless a parameter is a setting."""
        if self.has_parametrized_settings:
            return self._make_evaluators(lambda roots: self.substitute(roots, lam))
        return self.evaluators

    @functools.cached_property
    def evaluators(self) -> Evaluators:
        """The evaluators of the user's own trees."""
        return self._make_evaluators(copy.copy)

    def _make_evaluators(self, convert: Converter) -> Evaluators:
        loss = Evaluator(convert(self.loss_terms))
        penalty = Evaluator(convert(self.penalty_terms))
        constraints = convert([*self.constraints, *self.attribute_constraints])
        required = [*constraints, *loss.domain, *penalty.domain]
        return Evaluators(loss, penalty, Evaluator((), required))

    def get_values(self, coef: Array, lam: float | None) -> dict[int, Array]:
        """The value of each variable and parameter, by `id`."""
        return self.layout.unpack(coef) | self.get_constants(lam)


type Converter = Callable[[list[Node]], list[Node]]


class Evaluators(NamedTuple):
    """An evaluator for each part of a model."""

    loss: Evaluator
    penalty: Evaluator
    constraints: Evaluator


def _check_variable(variable: Expression) -> None:
    for kind in ("boolean", "integer"):
        if variable.attributes[kind]:
            raise ValueError(
                f"the variable {variable.name()} is {kind}, so the problem is not convex; use a "
                "continuous one, or solve it with one of cvxpy's mixed-integer solvers"
            )


def _count_entries(leaf: Expression) -> int:
    is_constant = type(leaf).__name__ == "Constant"
    return int(getattr(leaf.value, "nnz", leaf.size) if is_constant else leaf.size)


def _is_equal(first: SparseArray, second: SparseArray) -> bool:
    if hasattr(first, "nnz") or hasattr(second, "nnz"):
        return type(first) is type(second) and not (first.tocsr() != second.tocsr()).nnz
    return np.array_equal(first, second)
