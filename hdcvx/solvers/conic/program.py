"""A problem as a rescaled cvxpy program on private variables."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression, SparseArray
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Scaling
from hdcvx.symbolic.affine import AffineConstraints
from hdcvx.symbolic.backend import BackendResult
from hdcvx.symbolic.balance import Balancer, draw_unit_samples, get_entry_sizes
from hdcvx.symbolic.expressions import CVXPY_LOCK, to_dense


class _ScaledConstraint(NamedTuple):
    constraint: Constraint
    dual_scale: Array
    """Converts the solver's dual to the user's units."""

    def read_dual(self, result: BackendResult) -> Array:
        shape = self.constraint.shape
        dual = np.nan_to_num(to_dense(result.duals.get(self.constraint.id, np.zeros(shape))))
        return self.dual_scale * np.reshape(dual, shape, order="F")


class Program[D: DataFit, P: Penalty]:
    """`problem` is the solver's input, and `read_result` converts its output to the user's units.

    With no `form` there is no objective: only the constraints remain. `constraints` are added to
    the model's.
    """

    def __init__(
        self,
        model: Model[D, P],
        form: ConicForm[D, P] | None,
        scaling: Scaling,
        basis: SparseArray | None = None,
        constraints: Sequence[Constraint] = (),
    ) -> None:
        import cvxpy as cp

        self.model = model
        self.scaling = scaling
        self.scale = np.broadcast_to(scaling.scale, model.data.shape)
        self.offset = np.broadcast_to(scaling.offset, model.data.shape)
        self._balancer = Balancer()
        self._constraints: list[Constraint] = []
        self._captured: dict[str, _ScaledConstraint] = {}
        self._bounds: list[tuple[Array, _ScaledConstraint]] = []
        self._rows: list[tuple[Array, _ScaledConstraint]] = []
        self._basis: SparseArray | None = None
        with CVXPY_LOCK:
            coef = self._scale_coefficients(basis)
            self._auxiliaries = self._scale_auxiliaries()
            terms = (
                []
                if form is None
                else [form.make_objective(model, model.variable, self._capture_dual)]
            )
            general = [*model.penalty.constraints(model.variable, model.lam), *constraints]
            if model.custom is not None:
                terms += model.custom.terms if form else []
                general += model.custom.general
            if model.affine is not None:
                self._add_affine(model.affine, cp.vec(coef, order="C"))
            self._constraints += map(self._balancer.rewrite_constraint, general)
            objective = sum(
                map(self._balancer.rewrite_expression, terms), 0 * cp.sum(self.variable)
            )
            self.problem = cp.Problem(cp.Minimize(objective / scaling.size), self._constraints)

    def _scale_coefficients(self, basis: SparseArray | None) -> Expression:
        import cvxpy as cp

        data = self.model.data
        if basis is None:
            self.variable = cp.Variable(data.shape, symmetric=data.symmetric)
            coef = cp.multiply(self.scale, self.variable)
        else:
            magnitudes = abs(basis)
            scales = (self.scale.ravel() @ magnitudes) / np.maximum(
                magnitudes.power(2).sum(axis=0), 1e-300
            )
            self.variable = cp.Variable(basis.shape[1])
            self._basis = (basis * scales).tocsr()
            coef = cp.reshape(self._basis @ self.variable, data.shape, order="C")
        if self.offset.any():
            coef = coef + self.offset
        samples = [
            self.offset + self.scale * s for s in draw_unit_samples(data.shape, data.symmetric)
        ]
        self._balancer.assign(self.model.variable, coef, samples)
        return coef

    def _scale_auxiliaries(self) -> list[tuple[Expression, float]]:
        variables = [] if self.model.custom is None else self.model.custom.auxiliary_variables
        scales = self.scaling.auxiliary_scales or [float(np.median(self.scale))] * len(variables)
        return [
            (self._balancer.rescale_variable(variable, scale), scale)
            for variable, scale in zip(variables, scales, strict=True)
        ]

    def _add_constraint(self, constraint: Constraint, divisor: Array) -> _ScaledConstraint:
        self._constraints.append(constraint)
        return _ScaledConstraint(constraint, self.scaling.size / divisor)

    def _capture_dual(self, name: str, expression: Expression) -> Expression:
        import cvxpy as cp

        samples = self._balancer.get_samples(expression)
        sizes = get_entry_sizes(samples, expression.shape)
        sizes = np.maximum(sizes, 0.1 * np.median(sizes))
        private = cp.Variable(expression.shape)
        placeholder = cp.Variable(expression.shape)
        scaled = cp.multiply(1 / sizes, self._balancer.rewrite_expression(expression))
        self._captured[name] = self._add_constraint(scaled - private == 0, sizes)
        self._balancer.assign(placeholder, cp.multiply(sizes, private), samples)
        return placeholder

    def _add_affine(self, affine: AffineConstraints, flat_coef: Expression) -> None:
        import cvxpy as cp

        scale = self.scale.ravel()
        for limits, sign in ((affine.upper, 1.0), (affine.lower, -1.0)):
            indices = np.flatnonzero(np.isfinite(limits))
            if indices.size:
                # A distant bound is divided by its distance, to keep the data of order one.
                sizes = np.maximum(scale[indices], np.abs(limits - self.offset.ravel())[indices])
                residual = cp.multiply(sign / sizes, flat_coef[indices] - limits[indices])
                self._bounds.append((indices, self._add_constraint(residual <= 0, sign * sizes)))
        if affine.rhs.size:
            row_norms = np.sqrt(affine.rows.power(2) @ scale**2)
            sizes = np.maximum(row_norms, np.abs(affine.rhs - affine.rows @ self.offset.ravel()))
            blocks = np.split(np.arange(affine.rhs.size), [affine.equality_count])
            for indices, compare in zip(blocks, (operator.eq, operator.le), strict=True):
                if indices.size:
                    residual = affine.rows[indices] @ flat_coef - affine.rhs[indices]
                    residual = cp.multiply(1 / sizes[indices], residual)
                    self._rows.append(
                        (indices, self._add_constraint(compare(residual, 0), sizes[indices]))
                    )

    def read_result(self, result: BackendResult) -> ConicResult | None:
        """The solver's point and dual values, or None if it has none."""
        if self.variable.id not in result.values:
            return None
        scaled = np.reshape(to_dense(result.values[self.variable.id]), self.variable.shape)
        if not np.isfinite(scaled).all():
            return None
        shift = self.scale * scaled if self._basis is None else self._basis @ scaled
        coef = self.offset + shift.reshape(self.offset.shape)
        auxiliary_values = [
            scale * to_dense(result.values.get(each.id, np.zeros(each.shape))).reshape(each.shape)
            for each, scale in self._auxiliaries
        ]
        multipliers = bound_multipliers = None
        if (affine := self.model.affine) is not None:
            coef = affine.clip(coef)
            multipliers = _scatter_duals(self._rows, affine.rhs.size, result)
            bound_multipliers = _scatter_duals(self._bounds, coef.size, result)
        duals = {name: each.read_dual(result) for name, each in self._captured.items()}
        bound = -math.inf if self._basis is not None else result.bound * self.scaling.size
        point = Point(coef, multipliers=multipliers, bound=bound, auxiliary_values=auxiliary_values)
        return ConicResult(point, self.scaling, duals, bound_multipliers, result.iteration_count)


def _scatter_duals(
    blocks: list[tuple[Array, _ScaledConstraint]], size: int, result: BackendResult
) -> Array:
    duals = np.zeros(size)
    for indices, constraint in blocks:
        duals[indices] += constraint.read_dual(result)
    return duals
