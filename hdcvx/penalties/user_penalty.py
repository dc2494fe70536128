"""A user's penalty."""

import copy

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.functions.callbacks import CallbackFunction, Callbacks
from hdcvx.functions.collector import Collector, UnknownTermError
from hdcvx.losses.adapter import Adapter, is_builtin, make_probes
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.penalties.base import Penalty
from hdcvx.symbolic.evaluation import find_auxiliary_variables, measure_violation, minimize_term
from hdcvx.symbolic.expressions import CVXPY_LOCK, get_domain


class UserPenalty(Adapter, Penalty):
    """The least value of the cvxpy form over its auxiliary variables, within its constraints."""

    protocol = Penalty
    cvxpy_methods = ("cvxpy", "cvxpy_total")
    value_methods = ("value", "total")

    def __init__(self, source: Penalty) -> None:
        super().__init__(source)
        self.convex = source.convex
        self.exclusive_pair = source.exclusive_pair
        self._has_constraints = False
        self._checked_shape: tuple[int, ...] | None = None

    def fitted_to(self, data: DataFit) -> Penalty:
        fitted = copy.copy(self)
        fitted.source = self.source.fitted_to(data)
        if type(fitted.source) is not type(self.source):
            fitted = UserPenalty(fitted.source)
        if fitted.convex:
            fitted._inspect_source(data)
        return fitted

    def _inspect_source(self, data: DataFit) -> None:
        import cvxpy as cp

        with CVXPY_LOCK:
            coef = cp.Variable(data.shape, symmetric=data.symmetric)
            builders = {
                "cvxpy": lambda: self.cvxpy(coef),
                "cvxpy_total": lambda: self.cvxpy_total(coef, 1.0),
                "constraints": lambda: self.constraints(coef, 1.0),
            }
            self._inspect_forms(builders, coef)
            is_overridden = not is_builtin(self._find_owner("constraints"))
            self._has_constraints = is_overridden or bool(self.constraints(coef, 1.0))
        self._check_agreement(
            lambda probe: self._compute_source_total(probe, 0.7),
            lambda probe: self._minimize_total(probe, 0.7),
            make_probes(data.shape, data.symmetric),
        )
        if self._checked_shape != data.shape:
            probes = make_probes(data.shape, data.symmetric)
            self._check_methods(self._make_callbacks(data.shape), probes)
            self._checked_shape = data.shape

    def _make_callbacks(self, shape: tuple[int, ...]) -> Callbacks:
        methods = {
            name: getattr(self, name) for name in ("prox", "conjugate") if self.provides(name)
        }
        return Callbacks(shape, self.value, **methods)

    def decompose(
        self, collector: Collector, coef: AffineMap, shape: tuple[int, ...], lam: float
    ) -> None:
        """Add the cvxpy form if it is recognised, and otherwise the source's prox."""
        try:
            super().decompose(collector, coef, shape, lam)
        except UnknownTermError:
            if not self.provides("prox"):
                raise
            if lam:
                collector.add(CallbackFunction(self._make_callbacks(shape), lam), coef)

    def formula(self, symbol: str) -> str:
        is_redefined = self._find_mro_index(*self.cvxpy_methods) < self._find_mro_index("formula")
        owner = Penalty if is_redefined else type(self.source)
        return owner.formula(self.source, symbol)

    def provides(self, method: str) -> bool:
        # `prox` and `conjugate` describe λ times the penalty, with nothing else in the term.
        is_standalone = not self._has_constraints and self._is_multiple_of_lam
        return is_standalone and self._can_delegate(method) and self.source.provides(method)

    @property
    def _is_multiple_of_lam(self) -> bool:
        return self._find_owner("cvxpy_total") is Penalty and is_builtin(self._find_owner("total"))

    def cvxpy(self, coef: Expression) -> Expression:
        return self._build_form("cvxpy", coef)[0]

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        owner = self._find_owner("cvxpy_total")
        ignores_cvxpy = is_builtin(owner) and "cvxpy" not in vars(owner)
        if ignores_cvxpy and self._find_mro_index("cvxpy") < self._find_mro_index("cvxpy_total"):
            owner = Penalty
        return self._build_form("cvxpy_total", coef, lam, owner=owner)[0]

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        return self._build_form("constraints", coef, lam)

    def value(self, coef: Array) -> float:
        if self._can_delegate("value"):
            return self.source.value(coef)
        import cvxpy as cp

        with CVXPY_LOCK:
            variable = cp.Variable(np.shape(coef))
            try:
                term = self.cvxpy(variable)
            except NotImplementedError:
                term = self.cvxpy_total(variable, 1.0) - self.cvxpy_total(variable, 0.0)
            constraints = self.constraints(variable, 1.0)
        # Only the constraints that define auxiliary variables are part of the function's value.
        defining = [
            each for each in constraints if find_auxiliary_variables([each], [id(variable)])
        ]
        return float(minimize_term(term, {id(variable): np.asarray(coef)}, defining).sum())

    def total(self, coef: Array, lam: float) -> float:
        has_value = any(map(self._can_delegate, self.value_methods))
        is_simple = has_value and self._is_explicit and not self._has_constraints
        if is_simple or not (self.convex and self._has_form):
            return self._compute_source_total(coef, lam)
        return self._minimize_total(coef, lam)

    def _compute_source_total(self, coef: Array, lam: float) -> float:
        if self._can_delegate("total") or not self.convex:
            return self.source.total(coef, lam)
        if self._is_multiple_of_lam:
            return Penalty.total(self, coef, lam)
        return self._minimize_total(coef, lam)

    def _build_total(
        self, coef: Array, lam: float
    ) -> tuple[Expression, Expression, list[Constraint]]:
        """A new variable of the shape of `coef`, with the whole term and its constraints."""
        import cvxpy as cp

        with CVXPY_LOCK:
            variable = cp.Variable(np.shape(coef))
            return variable, self.cvxpy_total(variable, lam), self.constraints(variable, lam)

    def _minimize_total(self, coef: Array, lam: float) -> float:
        variable, term, constraints = self._build_total(coef, lam)
        return float(minimize_term(term, {id(variable): np.asarray(coef)}, constraints).sum())

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        if not self._has_form or (self._is_explicit and not self._has_constraints):
            return 0.0, True
        variable, term, constraints = self._build_total(coef, lam)
        values = {id(variable): np.asarray(coef)}
        required = [*constraints, *get_domain([term, *constraints])]
        direct = [each for each in required if not find_auxiliary_variables([each], values)]
        return measure_violation(direct, values)[:2]

    def prox(self, coef: Array, step: float) -> Array:
        return self.source.prox(coef, step) if self.provides("prox") else super().prox(coef, step)

    def conjugate(self, dual: Array) -> float:
        if self.provides("conjugate"):
            return self.source.conjugate(dual)
        return super().conjugate(dual)

    def count_degrees_of_freedom(self, coef: Array) -> float:
        owner = self._find_owner("count_degrees_of_freedom")
        ignores_constraints = self._has_constraints and is_builtin(owner)
        if self._is_consistent("count_degrees_of_freedom") and not ignores_constraints:
            return self.source.count_degrees_of_freedom(coef)
        return super().count_degrees_of_freedom(coef)
