"""A user's cvxpy model as a data term and a penalty of all its variables' entries."""

import functools

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.core.model import Cache
from hdcvx.families.from_cvxpy.source import Source
from hdcvx.losses.base import DataFit
from hdcvx.solvers.composite.problem import CompositeProblem
from hdcvx.solvers.parser.lowering import LoweredModel, ParsingCollector, WholeModelPenalty
from hdcvx.solvers.parser.parser import Parser
from hdcvx.symbolic.expressions import CVXPY_LOCK


def _add_terms(terms: list[Expression]) -> Expression:
    import cvxpy as cp

    return cp.sum(terms[0]) if terms else cp.Constant(0.0)


class CvxpyLoss(DataFit):
    """The part of the objective without λ."""

    exclusive_pair = "cvxpy"
    symbol = "x"

    def __init__(self, source: Source) -> None:
        self.source = source
        self.shape = source.layout.shape

    @property
    def size(self) -> int:
        return self.source.entry_count

    def cvxpy(self, coef: Expression) -> Expression:
        return _add_terms(self.source.substitute(self.source.loss_terms, None, coef))

    def value(self, coef: Array) -> float:
        source = self.source
        return source.get_evaluators(1.0).loss.get_total(source.get_values(coef, None))


class CvxpyPenalty(WholeModelPenalty):
    """The part of the objective with λ, and every constraint."""

    exclusive_pair = "cvxpy"

    def __init__(self, source: Source) -> None:
        self.source = source
        self.given_constraints = source.statement.constraints

    def cvxpy(self, coef: Expression) -> Expression:
        return self.cvxpy_total(coef, 1.0)

    def value(self, coef: Array) -> float:
        return self.total(coef, 1.0)

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        return _add_terms(self.source.substitute(self.source.penalty_terms, lam, coef))

    def total(self, coef: Array, lam: float) -> float:
        source = self.source
        if not source.penalty_terms:
            return 0.0
        return source.get_evaluators(lam).penalty.get_total(source.get_values(coef, lam))

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        source = self.source
        return source.substitute([*source.constraints, *source.attribute_constraints], lam, coef)

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        evaluator = self.source.get_evaluators(lam).constraints
        if not evaluator.constraints:
            return 0.0, True
        return evaluator.measure_violation(self.source.get_values(coef, lam))[:2]

    def lower(self, lam: float, cache: Cache) -> LoweredModel:
        source = self.source
        if source.lam is None and "lowered" in cache:
            return cache["lowered"][1]
        constraints = source.constraints
        with CVXPY_LOCK:
            if source.has_parametrized_settings:
                constraints = source.substitute(constraints, lam)
                terms = source.substitute(source.loss_terms + source.penalty_terms, lam)
                collector = self._parse_with_variables(terms, constraints, lam)
            else:
                collector = self._parse_in_stages(lam, cache)
        return LoweredModel(
            CompositeProblem.from_collector(collector),
            self._get_coef_indices(collector.parsers[0]),
            [],
            collector.parsers,
            constraints[: len(self.given_constraints)],
        )

    @functools.cached_property
    def lam_constraint_mask(self) -> list[bool]:
        """Whether each of the source's constraints depends on λ."""
        return [self.source.depends_on_lam(each) for each in self.source.constraints]

    def _select_constraints(self, with_lam: bool) -> list[Constraint]:
        pairs = zip(self.source.constraints, self.lam_constraint_mask, strict=True)
        return [constraint for constraint, has_lam in pairs if has_lam == with_lam]

    def _parse_with_variables(
        self, terms: list[Expression], constraints: list[Constraint], lam: float
    ) -> ParsingCollector:
        collector = ParsingCollector()
        constants = self.source.get_constants(lam)
        collector.add_expressions(terms, constraints, [], self.source.layout.variables, constants)
        return collector

    def _parse_in_stages(self, lam: float, cache: Cache) -> ParsingCollector:
        """A path parses what does not depend on λ only once."""
        source = self.source
        if "unpenalized" not in cache:
            constraints = self._select_constraints(with_lam=False)
            cache["unpenalized"] = self._parse_with_variables(source.loss_terms, constraints, lam)
        base = cache["unpenalized"]
        if source.lam is None:
            return base
        if not (lam and source.is_lam_a_factor):
            return self._parse_penalty(base, lam)
        if "unit_penalty" not in cache:
            cache["unit_penalty"] = self._parse_penalty(base, 1.0)
        unit = cache["unit_penalty"]
        collector = base.fork()
        collector.size = unit.size
        collector.parsers = unit.parsers
        with collector.scale_additions(lam):
            collector.terms += unit.terms[len(base.terms) :]
            collector.gradients += unit.gradients[len(base.gradients) :]
            collector.constant = unit.constant
        return collector

    def _parse_penalty(self, base: ParsingCollector, lam: float) -> ParsingCollector:
        source = self.source
        collector = base.fork()
        known = collector.parsers[0].variables
        collector.add_expressions(
            source.penalty_terms,
            self._select_constraints(with_lam=True),
            [known[id(variable)] for variable in source.layout.variables],
            [],
            source.get_constants(lam),
        )
        return collector

    def _get_coef_indices(self, parser: Parser) -> Array:
        layout = self.source.layout
        coef_indices = np.empty(layout.size + 1, dtype=int)
        for variable, indices in zip(layout.variables, layout.indices, strict=True):
            coef_indices[indices] = parser.variables[id(variable)][1]
        return coef_indices[:-1].reshape(layout.shape)
