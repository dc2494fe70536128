"""Whether a likelihood has a minimiser: separable classes, zero counts, or ordered events."""

import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx._utils.types import Expression
from hdcvx.core.model import Model
from hdcvx.families.regression.models import RegressionModel
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.losses.regression import Regression
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.solvers.conic.cones import Cones
from hdcvx.solvers.conic.feasibility import find_feasible_point
from hdcvx.solvers.conic.form import PenaltyForm, Scaling
from hdcvx.solvers.conic.rays import is_recession_direction
from hdcvx.solvers.conic.recession import has_descent_direction
from hdcvx.symbolic.expressions import CVXPY_LOCK

MIN_MONOTONE_RANGE = 8.0
MAX_MONOTONE_CURVATURE = 1e-4


class RecessionSystem(NamedTuple):
    """Along a direction in which a loss never rises, each row has its sign in `signs`, or is 0.

    The rows are `predictor_rows` times the predictor, plus `auxiliary_rows` times free variables.
    """

    predictor_rows: sparse.csr_array
    auxiliary_rows: sparse.csr_array
    signs: Array


def _make_recession_system(data: Regression) -> RecessionSystem | None:
    """None if the loss has no such direction in which it falls."""
    row_count = len(data.y)
    if isinstance(data, CoxRegression):
        rows, signs = data.cox.risk_sets.make_recession_system()
        return RecessionSystem(rows[:, :row_count], rows[:, row_count:], signs)
    loss_signs = data.loss.get_recession_signs(data.y)
    weighted = np.flatnonzero(data.weights)
    if loss_signs is None or not loss_signs[weighted].any():
        return None
    intercept_column = sparse.csr_array(np.full((len(weighted), 1), float(data.intercept)))
    rows = sparse.eye_array(row_count, format="csr")[weighted]
    return RecessionSystem(rows, intercept_column, loss_signs[weighted])


def _may_be_monotone(data: CoxRegression, coef: Array, free: Array) -> bool:
    """Whether the `free` columns have moved far, to where the partial likelihood is flat."""
    free_coef = np.zeros_like(coef)
    free_coef[free] = coef[free]
    if np.ptp(data.design.apply(free_coef)) < MIN_MONOTONE_RANGE:
        return False
    free = free[data.design.norms[free] > 0]
    if len(free) >= len(data.y):
        return True
    columns = data.design.get_columns(free).T / data.design.norms[free]
    factor = data.cox.compute_hessian_factor(data.add_offset(data.design.apply(coef)), columns)
    return bool(np.linalg.eigvalsh(factor.T @ factor)[0] < MAX_MONOTONE_CURVATURE)


def check_separation(model: RegressionModel, coef: Array) -> None:
    """`require_minimizer`, which is slow, once `coef` fits some row with near certainty."""
    data = model.data
    free = get_free_columns(model)
    if free.size and isinstance(data, CoxRegression) and _may_be_monotone(data, coef, free):
        require_minimizer(model)
    signs = data.loss.get_recession_signs(data.y) if free.size else None
    if signs is None:
        return
    negative_gradients = np.abs(data.loss.gradient(data.get_predictors(coef[None])[0][0], data.y))
    if negative_gradients[signs != 0].min(initial=1.0) <= 1e-4:
        require_minimizer(model)


def require_minimizer(model: RegressionModel, deadline: float = math.inf) -> None:
    """Raise if the loss decreases without bound along a feasible, unpenalised direction."""
    data = model.data
    free = get_free_columns(model)
    if not free.size or (system := _make_recession_system(data)) is None:
        return
    norms = data.design.norms
    scales = 1 / np.where(norms > 0, norms, 1.0)
    scaling = Scaling(scales)
    selects_columns = isinstance(model.penalty, Sparsity)
    if selects_columns and not _has_linear_direction(model, system, free, scales, deadline):
        return
    if not selects_columns and free.size < len(data.y):
        # This necessary condition does not depend on λ, so a path solves for it once.
        if "has_linear_direction" not in model.cache:
            exists = _has_linear_direction(model, system, free, scales, deadline)
            if is_past(deadline):
                return
            model.cache["has_linear_direction"] = exists
        if not model.cache["has_linear_direction"]:
            return
    if model.has_general_terms or not selects_columns:
        if not has_separating_direction(model, [(data, model.variable)], scaling, deadline):
            return
    elif model.affine is not None:
        find_feasible_point(model, scaling, deadline - time.perf_counter())
    cause = "the classes are separable" if data.loss.binary else "some rows have only zero counts"
    if isinstance(data, CoxRegression):
        cause = "the partial likelihood is monotone"
    raise UnboundedError(
        f"there is no minimiser: {cause} along unpenalised columns, whose coefficients grow "
        "without limit; raise lam above 0, and give those columns a positive weight"
    )


def get_free_columns(model: RegressionModel) -> Array:
    """The columns that the penalty may leave unbounded."""
    penalty = model.penalty
    if not isinstance(penalty, Sparsity):
        return np.arange(model.data.shape[0])
    if model.lam:
        return penalty.unpenalized_indices
    return np.setdiff1d(np.arange(model.data.shape[0]), penalty.fixed_zero_indices)


def _has_linear_direction(
    model: RegressionModel, system: RecessionSystem, free: Array, scales: Array, deadline: float
) -> bool:
    """Albert and Anderson's (1984) linear programme, under the affine constraints alone."""
    from scipy.optimize import linprog

    data = model.data
    affine = model.affine
    predictor_rows, auxiliary_rows, signs = system
    auxiliary_count = auxiliary_rows.shape[1]
    # Dense columns are centred, or an offset would dominate the size of each row's terms.
    columns = data.design.matrix[:, free] if data.design.sparse else data.design.get_columns(free).T
    products = predictor_rows @ (sparse.csr_array(columns) * scales[free])
    rows = sparse.hstack([products, auxiliary_rows], format="csr")
    margins = rows[np.flatnonzero(signs)] * signs[signs != 0, None]
    inequalities = [-margins]
    equalities = [rows[np.flatnonzero(signs == 0)]]
    if affine is not None:
        limits = affine.rows[:, free] * scales[free]
        limits = sparse.hstack(
            [limits, sparse.csr_array((affine.rhs.size, auxiliary_count))], format="csr"
        )
        limits = sparse.csr_array(limits / np.maximum(abs(limits).sum(axis=1), 1e-300)[:, None])
        identity = sparse.eye_array(free.size, free.size + auxiliary_count, format="csr")
        equalities.append(limits[: affine.equality_count])
        inequalities.append(limits[affine.equality_count :])
        inequalities.append(identity[np.flatnonzero(np.isfinite(affine.upper[free]))])
        inequalities.append(-identity[np.flatnonzero(np.isfinite(affine.lower[free]))])
    upper = sparse.vstack(inequalities)
    equal = sparse.vstack(equalities)
    cost = -margins.sum(axis=0)
    lp_result = linprog(
        cost,
        upper,
        np.zeros(upper.shape[0]),
        equal,
        np.zeros(equal.shape[0]),
        (-1.0, 1.0),
        options={"time_limit": max(deadline - time.perf_counter(), 0.0)},
    )
    if not lp_result.success or (margins @ lp_result.x).max() <= 1e-7:
        return False
    cones = Cones(equal.shape[0], upper.shape[0])
    return is_recession_direction(
        sparse.vstack([equal, upper], format="csr"), cost, cones, lp_result.x
    )


def has_separating_direction(
    model: Model,
    regressions: Sequence[tuple[Regression, Expression]],
    scaling: Scaling,
    deadline: float,
) -> bool:
    """The same search under any penalty, constraints and added terms.

    The model's data term is the sum of `regressions`, each paired with its cvxpy coefficients.
    """
    import cvxpy as cp

    constraints = []
    progress = 0.0
    with CVXPY_LOCK:
        for data, coef in regressions:
            system = _make_recession_system(data)
            assert system is not None
            moving = np.flatnonzero(system.signs)
            fixed = np.flatnonzero(system.signs == 0)
            rows = system.predictor_rows @ data.make_cvxpy_predictor(coef)
            if isinstance(data, CoxRegression):  # Any other predictor has its intercept already.
                rows = rows + system.auxiliary_rows @ cp.Variable(system.auxiliary_rows.shape[1])
            margins = cp.multiply(system.signs[moving], rows[moving])
            constraints += [margins >= 0, *([rows[fixed] == 0] if fixed.size else [])]
            progress = progress + cp.sum(margins) / moving.size
    return has_descent_direction(model, PenaltyForm(), scaling, deadline, constraints, progress)
