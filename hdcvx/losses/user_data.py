"""A user's data term."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, Index
from hdcvx.functions.callbacks import CallbackFunction, Callbacks
from hdcvx.functions.collector import Collector, UnknownTermError
from hdcvx.losses.adapter import Adapter, make_probes
from hdcvx.losses.base import DataFit
from hdcvx.losses.regression import INTERCEPT_VARIABLE_NAME, Regression
from hdcvx.operators.affine import AffineMap
from hdcvx.symbolic.evaluation import (
    find_auxiliary_variables,
    minimize_over_auxiliaries,
    minimize_term,
)
from hdcvx.symbolic.expressions import CVXPY_LOCK


class UserDataFit(Adapter, DataFit):
    """The least value of the cvxpy form over its auxiliary variables, such as an intercept."""

    protocol = DataFit
    cvxpy_methods = ("cvxpy",)
    value_methods = ("value",)

    def __init__(self, source: DataFit) -> None:
        super().__init__(source)
        self.shape = tuple(source.shape)
        self.symmetric = source.symmetric
        self.labels = source.labels
        self.index = source.index
        self.exclusive_pair = source.exclusive_pair
        self.symbol = source.symbol
        has_formula = "formula" in self._delegable_methods or "formula" in vars(source)
        self.formula = source.formula if has_formula else f"{type(source).__name__}({self.symbol})"
        with CVXPY_LOCK:
            variable = self._make_variable()
            self._inspect_forms({"cvxpy": lambda: self.cvxpy(variable)}, variable)
        self._check_agreement(
            source.value, self._minimize_form, make_probes(self.shape, self.symmetric)
        )
        self._check_methods(self._make_callbacks(), make_probes(self.shape, self.symmetric))

    def _make_callbacks(self) -> Callbacks:
        gradient = self.source.gradient if self._can_delegate("gradient") else None
        return Callbacks(self.shape, self.value, gradient=gradient)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        """Add the cvxpy form if it is recognised, and otherwise the source's gradient."""
        try:
            super().decompose(collector, coef)
        except UnknownTermError:
            if (callbacks := self._make_callbacks()).gradient is None:
                raise
            collector.add(CallbackFunction(callbacks), coef)

    def _make_variable(self) -> Expression:
        import cvxpy as cp

        return cp.Variable(self.shape, symmetric=self.symmetric)

    def _build_term(self) -> tuple[Expression, Expression]:
        """A new variable, and the cvxpy form in it."""
        with CVXPY_LOCK:
            variable = self._make_variable()
            return variable, self.cvxpy(variable)

    @property
    def size(self) -> int:
        return self.source.size

    def get_axis_labels(self) -> tuple[Index, Index]:
        return self.source.get_axis_labels()

    def cvxpy(self, coef: Expression) -> Expression:
        return self._build_form("cvxpy", coef)[0]

    def value(self, coef: Array) -> float:
        return self.source.value(coef) if self._can_delegate("value") else self._minimize_form(coef)

    def _minimize_form(self, coef: Array) -> float:
        variable, term = self._build_term()
        scale = getattr(self.source, "predictor_scale", 0.0)
        return float(minimize_term(term, {id(variable): np.asarray(coef)}, (), scale).sum())

    def best_intercept(self, coef: Array) -> float:
        source = self.source
        if self._can_delegate("best_intercept") or not isinstance(source, Regression):
            return source.best_intercept(coef)
        variable, term = self._build_term()
        centered_intercept = 0.0
        for auxiliary in find_auxiliary_variables([term], [id(variable)]):
            if auxiliary.name() == INTERCEPT_VARIABLE_NAME:
                values = minimize_over_auxiliaries(
                    [term], (), {id(variable): coef}, source.predictor_scale
                )
                centered_intercept = np.nan if values is None else float(values[id(auxiliary)])
                centered_intercept += source.design.sparse * (coef @ source.design.means)
        return float(source.get_intercepts(coef[None], np.array([centered_intercept]))[0])
