"""The solution of a model that the user wrote in cvxpy."""

import functools

import numpy as np

from hdcvx._utils.display import make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import DataFrame, Expression, Index
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.families.from_cvxpy.terms import CvxpyLoss, CvxpyPenalty
from hdcvx.symbolic.numeric import evaluate_tree


class CvxpySolution(Solution[CvxpyLoss, CvxpyPenalty]):
    """A solution whose `objective` is the user's own: a maximum for `Maximize`."""

    def __init__(
        self,
        problem: Model,
        point: Point,
        certificate: Certificate,
        tol: float,
        solver: str,
        time: float,
    ) -> None:
        super().__init__(problem, point, certificate, tol, solver, time)
        source = self.problem.data.source
        if source.statement.is_maximization:
            self.objective_sign = -1.0
            self.objective = 0.0 - self.objective
        values = source.get_values(point.coef, self.lam)
        # Clipped now, because a variable shares the arrays of its bounds with the user.
        self._values = [
            _clip_to_attributes(variable, values) if certificate.feasible else values[id(variable)]
            for variable in source.layout.variables
        ]

    def get_leaf_values(self) -> dict[int, Array]:
        source = self.problem.data.source
        values = source.get_constants(self.lam)
        values.update(zip(map(id, source.layout.variables), self._values, strict=True))
        for atom, replacement in source.expansions:
            values[id(atom)] = evaluate_tree(replacement, dict(values))
        return values

    @functools.cached_property
    def coef(self) -> Array:
        """The one variable's value or, for several, their entries concatenated in C order."""
        parts = self._values[: len(self.problem.data.source.layout.visible)]
        return parts[0].copy() if len(parts) == 1 else np.concatenate(parts, axis=None)

    def get_path_values(self) -> tuple[Array, Index, str]:
        labels = [
            variable.name() + (str(list(index)) if index else "")
            for variable in self.problem.data.source.layout.visible
            for index in np.ndindex(variable.shape)
        ]
        return self.coef.ravel(), labels, "value"

    def to_frame(self) -> DataFrame:
        """The entries of the variables as a pandas data frame, labelled by name and index."""
        values, labels, _ = self.get_path_values()
        return make_frame({"coef": values}, labels)

    @property
    def title(self) -> str:
        """The problem's name, and λ if it has one."""
        return self.problem.name if self.problem.data.source.lam is None else super().title


def _clip_to_attributes(variable: Expression, values: dict[int, Array]) -> Array:
    """Remove rounding errors of sign and bounds, as cvxpy does."""
    value = values[id(variable)]
    if variable.is_complex() or not (variable.num_attributes or variable.attributes["bounds"]):
        return value
    lower, upper = (
        evaluate_tree(bound, dict(values)) if hasattr(bound, "args") else bound
        for bound in variable.attributes["bounds"] or (None, None)
    )
    if not variable.attributes["sparsity"] and not variable.attributes["diag"]:
        value = np.clip(value, lower, upper)
    signs = 0.0 if variable.is_nonneg() else None, 0.0 if variable.is_nonpos() else None
    return np.asarray(np.clip(value, *signs))
