"""From a model to a composite problem, with each cvxpy form parsed and then checked."""

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.core.model import Cache, Model
from hdcvx.functions.collector import Collector, CvxpyForm, UnknownTermError
from hdcvx.operators.affine import AffineMap
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.parser.check import draw_point, find_mismatch
from hdcvx.solvers.parser.parser import Parser
from hdcvx.symbolic.expressions import CVXPY_LOCK


class ParsingCollector(Collector):
    """A collector that takes cvxpy expressions too."""

    def __init__(self) -> None:
        super().__init__()
        self.parsers: list[Parser] = []

    def fork(self) -> Self:
        """A copy that can receive more terms without changing this one."""
        other = copy.copy(self)
        other.terms = list(self.terms)
        other.gradients = list(self.gradients)
        other.parsers = list(self.parsers)
        return other

    def add_cvxpy(self, form: CvxpyForm, argument: AffineMap, shape: tuple[int, ...]) -> None:
        import cvxpy as cp

        with CVXPY_LOCK:
            variable = cp.Variable(shape)
            try:
                term, constraints = form(variable)
            except NotImplementedError as error:
                raise UnknownTermError(str(error)) from error
            self.add_expressions(
                [cp.Expression.cast_to_const(term)], constraints, [(variable, argument)]
            )

    def add_expressions(
        self,
        objectives: Sequence[Expression],
        constraints: Sequence[Constraint],
        bindings: Sequence[tuple[Expression, AffineMap | Array]],
        variables: Sequence[Expression] | None = None,
        constants: Mapping[int, Array] | None = None,
    ) -> Parser:
        """Add expressions in variables bound to maps or to indices of x, and in new `variables`.

        By default the new ones are searched for. `constants` overrides parameters, by `id`.
        """
        before = self.fork()
        parser = Parser(self)
        parser.reader.constants.update(constants or {})
        if variables is None:
            variables = [v for root in [*objectives, *constraints] for v in root.variables()]
        try:
            for variable, argument in bindings:
                if isinstance(argument, AffineMap):
                    parser.bind_map(variable, argument)
                else:
                    parser.bind(variable, argument)
            parser.add_variables(variables)
            for objective in objectives:
                parser.add_objective(objective)
            for constraint in constraints:
                parser.add_constraint(constraint)
            parser.finish()
            self._check(parser, objectives, before)
        except UnknownTermError:
            vars(self).update(vars(before))
            raise
        self.parsers.append(parser)
        return parser

    def _check(self, parser: Parser, objectives: Sequence[Expression], before: Collector) -> None:
        """Compare what was added since `before` with the expressions, at random points."""
        added = self.fork()
        del added.terms[: len(before.terms)], added.gradients[: len(before.gradients)]
        added.constant -= before.constant
        problem, rng = CompositeProblem.from_collector(added), np.random.default_rng(0)
        for is_positive in (False, True):
            x = draw_point(parser, self.size, rng, is_positive)
            if mismatch := find_mismatch(parser, problem, len(before.terms), objectives, x):
                raise UnknownTermError(f"an expression whose rewrite failed its check ({mismatch})")


class LoweredModel(NamedTuple):
    """A composite problem, and where in its x the model's variables are."""

    problem: CompositeProblem
    coef_indices: Array
    auxiliary_indices: Sequence[Array]
    """For each of the user's own variables; −1 marks an entry that is 0."""
    parsers: Sequence[Parser]
    constraints: Sequence[Constraint] = ()
    """The user's constraints, in order, as the objects that the parsers received."""


class WholeModelPenalty(Penalty):
    """A penalty that holds the user's constraints and variables, so it lowers its whole model."""

    given_constraints: Sequence[Constraint]
    """The user's own objects. `constraints` returns their copies first, in the same order."""

    def lower(self, lam: float, cache: Cache) -> LoweredModel:
        """The model at `lam`; `cache` is shared by every λ. Raises `UnknownTermError`."""
        raise NotImplementedError


def _lower_unpenalized(model: Model) -> tuple[ParsingCollector, Array, list[Array]]:
    collector = ParsingCollector()
    indices = collector.add_variable(model.data.shape, model.data.symmetric)
    model.data.decompose(collector, collector.select(indices))
    if (custom := model.custom) is None:
        return collector, indices, []
    with CVXPY_LOCK:
        bindings = [(custom.variable, collector.select(indices))]
        parser = collector.add_expressions(custom.terms, custom.constraints, bindings)
    return collector, indices, [parser.variables[id(v)][1] for v in custom.auxiliary_variables]


def lower_model(model: Model) -> LoweredModel:
    """The model at its λ, or at 1 if it has none. Raises `UnknownTermError`."""
    lam = 1.0 if model.lam is None else model.lam
    cache = model.cache
    if (last := cache.get("lowered")) is not None and last[0] == lam:
        return last[1]
    if isinstance(model.penalty, WholeModelPenalty):
        lowered = model.penalty.lower(lam, cache)
    else:
        lowered = _lower_terms(model, lam)
    cache["lowered"] = lam, lowered
    return lowered


def _lower_terms(model: Model, lam: float) -> LoweredModel:
    cache = model.cache
    if "unpenalized" not in cache:
        cache["unpenalized"] = _lower_unpenalized(model)
    base, indices, auxiliary_indices = cache["unpenalized"]
    collector = base.fork()
    model.penalty.decompose(collector, collector.select(indices), model.data.shape, lam)
    problem = CompositeProblem.from_collector(collector)
    constraints = () if model.custom is None else model.custom.constraints
    return LoweredModel(problem, indices, auxiliary_indices, collector.parsers, constraints)
