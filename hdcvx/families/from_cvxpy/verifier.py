"""Reading the values that a user supplies for the variables of a cvxpy model."""

from collections.abc import Mapping

import numpy as np

from hdcvx._utils.inputs import Array, as_array
from hdcvx._utils.types import Expression
from hdcvx.core.model import Model
from hdcvx.core.verifier import Candidate, Verifier
from hdcvx.families.from_cvxpy.layout import Layout
from hdcvx.families.from_cvxpy.terms import CvxpyLoss, CvxpyPenalty
from hdcvx.symbolic.evaluation import minimize_over_auxiliaries
from hdcvx.symbolic.expressions import CVXPY_LOCK, to_dense

STRUCTURE_RTOL = 1e-6
"""How far a value may be from the symmetry or sparsity that its variable declares."""


class CvxpyVerifier(Verifier[CvxpyLoss, CvxpyPenalty]):
    """A candidate is a dict from variables to values, or an array like a fit's `coef`."""

    def read(
        self,
        model: Model[CvxpyLoss, CvxpyPenalty],
        candidate: Candidate,
        name: str = "the candidate",
    ) -> Array:
        source = model.data.source
        layout = source.layout
        if isinstance(candidate, Mapping):
            given = _read_mapping(layout, candidate, name)
        else:
            given = _read_array(layout, getattr(candidate, "coef_", candidate), name)
        values: Mapping[int, Array] | None = given
        if len(given) < len(layout.variables):
            with CVXPY_LOCK:
                terms = source.substitute(source.loss_terms + source.penalty_terms, model.lam)
                constraints = source.substitute(source.constraints, model.lam)
            values = minimize_over_auxiliaries(terms, constraints, given)
        if values is None:
            raise ValueError(f"{name} is infeasible for all values of the variables that it omits")
        coef = layout.pack({id(v): values.get(id(v), np.zeros(v.shape)) for v in layout.variables})
        packed = layout.unpack(coef)
        for variable in layout.variables:
            if (value := given.get(id(variable))) is None:
                continue
            if np.abs(packed[id(variable)] - value).max() > STRUCTURE_RTOL * np.abs(value).max():
                raise ValueError(
                    f"{name} lacks the symmetry or sparsity that {variable.name()} declares"
                )
        return coef


def _read_value(variable: Expression, value: Candidate, name: str) -> Array:
    if value is None:
        raise ValueError(f"{name} has None for {variable.name()}; pass its value")
    value = to_dense(value) if hasattr(value, "toarray") else value
    if variable.is_complex():
        array = np.asarray(value, dtype=complex)
    else:
        array = as_array(np.atleast_1d(value), name)
    if array.squeeze().shape != tuple(side for side in variable.shape if side != 1):
        raise ValueError(
            f"{name} has shape {array.shape}, but {variable.name()} needs {variable.shape}"
        )
    return array.reshape(variable.shape)


def _read_mapping(
    layout: Layout, candidate: Mapping[object, Candidate], name: str
) -> dict[int, Array]:
    values = {}
    for key, value in candidate.items():
        matches = [
            variable
            for variable in layout.variables
            if variable is key or (isinstance(key, str) and variable.name() == key)
        ]
        if len(matches) != 1:
            raise ValueError(f"{name} has the key {key}, which is not one variable of the problem")
        values[id(matches[0])] = _read_value(matches[0], value, name)
    if not values:
        raise ValueError(f"{name} is empty; pass a dict from variables to values")
    return values


def _read_array(layout: Layout, candidate: Candidate, name: str) -> dict[int, Array]:
    variables = layout.visible
    if len(variables) == 1:
        return {id(variables[0]): _read_value(variables[0], candidate, name)}
    array = np.asarray(candidate)
    ends = np.cumsum([variable.size for variable in variables])
    if array.shape == (ends[-1],):
        pairs = zip(variables, np.split(array, ends[:-1]), strict=True)
        return {
            id(v): _read_value(v, _to_field(v, part.reshape(v.shape)), name) for v, part in pairs
        }
    matches = [variable for variable in variables if variable.shape == array.shape]
    if len(matches) != 1:
        raise ValueError(
            f"{name} has shape {array.shape}, which fits neither one variable nor all "
            f"{ends[-1]} entries; pass a dict from variables to values"
        )
    return {id(matches[0]): _read_value(matches[0], array, name)}


def _to_field(variable: Expression, value: Array) -> Array:
    """Concatenation with a complex variable makes a real one's entries complex."""
    return value if variable.is_complex() else np.real_if_close(value)
