"""The objective and the constraint violation at arbitrary coefficients."""

import math

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.symbolic.evaluation import minimize_over_auxiliaries


def evaluate_objective(model: Model, coef: Array) -> tuple[float, float]:
    """The objective, at the best intercept and auxiliary values, and the largest violation."""
    objective = model.get_base_objective(coef)
    violation, _ = model.penalty.measure_violation(coef, model.lam)
    custom = model.custom
    if custom is None:
        return objective, violation
    values = minimize_over_auxiliaries(custom.terms, custom.general, {id(model.variable): coef})
    if values is None:
        return math.inf, math.inf
    auxiliary_values = [values[id(variable)] for variable in custom.auxiliary_variables]
    violation = max(violation, custom.get_violation(coef, auxiliary_values)[0])
    return objective + custom.get_added_value(coef, auxiliary_values), violation
