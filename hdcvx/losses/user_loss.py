"""A user's regression loss."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.callbacks import Callbacks
from hdcvx.functions.collector import Collector, UnknownTermError
from hdcvx.losses.adapter import Adapter, make_probes
from hdcvx.losses.compiled import CompiledLoss
from hdcvx.losses.loss import Loss, drop_unweighted_rows
from hdcvx.losses.loss_function import LossFunction
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.design import Design
from hdcvx.symbolic.evaluation import minimize_over_auxiliaries, minimize_term
from hdcvx.symbolic.expressions import CVXPY_LOCK


class UserLoss(Adapter, Loss):
    """Each method is the source's if that can be delegated, and otherwise the default of `Loss`."""

    protocol = Loss
    cvxpy_methods = ("cvxpy", "cvxpy_total")
    value_methods = ("value", "total")

    def __init__(self, source: Loss) -> None:
        super().__init__(source)
        self.binary = source.binary
        self.accepts_proportions = source.accepts_proportions
        self.residual_based = source.residual_based

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        return self._wrap_fitted(self.source.fitted_to(y, weights), y, weights)

    def resolve_delta(
        self, design: Design, y: Array, weights: Array, intercept: bool, offset: Array | float = 0.0
    ) -> Loss:
        resolved = self.source.resolve_delta(design, y, weights, intercept, offset)
        return self if resolved is self.source else self._wrap_fitted(resolved, y, weights)

    def _wrap_fitted(self, source: Loss, y: Array, weights: Array) -> Loss:
        fitted = copy.copy(self) if type(source) is type(self.source) else UserLoss(source)
        fitted.source = source
        if not (isinstance(source, CompiledLoss) and np.isnan(source.parameter)):
            fitted._inspect_source(y, weights)
        return fitted

    def copy_with_source(self, other: Loss) -> Loss:
        """This adapter, with its captured parameter values, around the source of `other`."""
        result = copy.copy(self)
        result.source = other.source if isinstance(other, UserLoss) else self.source
        return result

    def _inspect_source(self, y: Array, weights: Array) -> None:
        import cvxpy as cp

        with CVXPY_LOCK:
            eta = cp.Variable(len(y))
            builders = {
                "cvxpy": lambda: self.cvxpy(eta, y),
                "cvxpy_total": lambda: self.cvxpy_total(eta, y, weights),
            }
            self._inspect_forms(builders, eta)
        perturbation = make_probes(y.shape)[0]
        near_response = y + y.std() * perturbation
        self._check_agreement(
            lambda probe: self.total(probe, y, weights),
            lambda probe: self._minimize_form(self.cvxpy_total, probe, y, weights)[0],
            [perturbation, near_response],
        )
        if not self.provides("total_gradient"):
            self._check_methods(self._make_callbacks(y), [perturbation, near_response])
        if self.residual_based and "residual_based" not in self._delegable_methods:
            self.residual_based = self._is_shift_invariant(near_response, y, weights)

    def _make_callbacks(self, y: Array) -> Callbacks:
        """The methods of the sum of the losses."""
        mean_weights = np.full(len(y), 1 / len(y))
        methods: dict[str, Any] = {
            "prox": lambda eta, step: self.prox(eta, y, step),
            "gradient": lambda eta: self.gradient(eta, y),
            "conjugate": lambda dual: self.conjugate(dual, y).sum(),
        }
        provided = {name: method for name, method in methods.items() if self.provides(name)}
        return Callbacks(
            y.shape, lambda eta: len(y) * float(self.total(eta, y, mean_weights)), **provided
        )

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        """Add the cvxpy form if it is recognised, and otherwise the source's gradient or prox."""
        try:
            super().decompose(collector, eta, y, weights)
        except UnknownTermError:
            is_separable = not self.provides("total_gradient")
            if not (is_separable and (self.provides("gradient") or self.provides("prox"))):
                raise
            eta, y, weights = drop_unweighted_rows(eta, y, weights)
            collector.add(LossFunction(self, y, weights), eta)

    def _is_shift_invariant(self, eta: Array, y: Array, weights: Array) -> bool:
        shifts = 0.0, -float(y @ weights), float(y.std())
        try:
            totals = [self.total(eta + shift, y + shift, weights) for shift in shifts]
        except ValueError:  # A parameter has no value yet, or the shifted y is invalid.
            return False
        return bool(np.isfinite(totals).all() and np.allclose(totals, totals[0], 1e-8, 0.0))

    def provides(self, method: str) -> bool:
        # A loss that overrides `provides` defines totals in place of per-row methods.
        is_delegable = (
            method == "mean" or self._can_delegate(method) or self._can_delegate("provides")
        )
        return is_delegable and self.source.provides(method)

    def formula(self, predictor: str) -> str:
        owner = type(self.source) if "formula" in self._delegable_methods else Loss
        return owner.formula(self.source, predictor)

    def mean(self, eta: Array) -> Array:
        return self.source.mean(eta)

    def cvxpy(self, eta: Expression, y: Array) -> Expression:
        return self._build_form("cvxpy", eta, y)[0]

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        is_stale = self._find_mro_index("cvxpy") < self._find_mro_index("cvxpy_total")
        return self._build_form("cvxpy_total", eta, y, weights, owner=Loss if is_stale else None)[0]

    def _minimize_form(
        self, build: Callable[..., Expression], eta: Array, y: Array, *arguments: Array
    ) -> Array:
        import cvxpy as cp

        with CVXPY_LOCK:
            variable = cp.Variable(len(y))
            term = build(variable, y, *arguments)
        scale = float(np.abs(y - eta).max())
        return np.array(
            [minimize_term(term, {id(variable): row}, (), scale) for row in np.atleast_2d(eta)]
        )

    def value(self, eta: Array, y: Array) -> Array:
        if self._can_delegate("value"):
            return self.source.value(eta, y)
        return self._minimize_form(self.cvxpy, eta, y).reshape(eta.shape)

    def total(self, eta: Array, y: Array, weights: Array) -> Array:
        if self._can_delegate("total") and self._find_mro_index("total") <= self._find_mro_index(
            "value"
        ):
            return self.source.total(eta, y, weights)
        if self._can_delegate("value"):
            return self.value(eta, y) @ weights
        return self._minimize_form(self.cvxpy_total, eta, y, weights).reshape(eta.shape[:-1])

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        if self._can_delegate("best_intercept"):
            return self.source.best_intercept(eta, y, weights)
        if self._is_explicit:
            return super().best_intercept(eta, y, weights)
        import cvxpy as cp

        # A scalar search cannot start outside the domain, and would repeat the inner solve.
        with CVXPY_LOCK:
            variable = cp.Variable(len(y))
            intercept = cp.Variable()
            term = self.cvxpy_total(variable + intercept, y, weights)
        scale = float(np.abs(y - eta).max())
        solutions = [
            minimize_over_auxiliaries([term], (), {id(variable): row}, scale) for row in eta
        ]
        return np.array([0.0 if values is None else values[id(intercept)] for values in solutions])


def _make_delegate(name: str) -> Callable[..., Any]:
    def delegate(self: UserLoss, *arguments: Any, **keywords: Any) -> Any:
        if self._can_delegate(name):
            return getattr(self.source, name)(*arguments, **keywords)
        return getattr(Loss, name)(self, *arguments, **keywords)

    return delegate


for _name, _ in inspect.getmembers(Loss, inspect.isfunction):
    if _name not in vars(UserLoss) and not _name.startswith("_"):
        setattr(UserLoss, _name, _make_delegate(_name))
