"""A checked solution of a problem."""

import copy
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypedDict, Unpack, cast

import numpy as np

from hdcvx._utils.display import Columns, Tabulated, make_frame
from hdcvx._utils.inputs import Array
from hdcvx._utils.plots.coefficients import plot_coefficients
from hdcvx._utils.types import Axes, Constraint, DataFrame, Expression, Index, MatrixLike
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.stacks import Certificates, Points
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.symbolic.numeric import evaluate_expression

if TYPE_CHECKING:
    from hdcvx.core.solver import Solver
    from hdcvx.problem import Problem

type Status = Literal["optimal", "stationary", "inaccurate", "refined"]
type Dual = Array | list[Array]
type WarmStart = Solution | MatrixLike | None


class SolveOptions(TypedDict, total=False):
    """The arguments of `Problem.solve`."""

    solver: str | Solver
    tol: float
    warm_start: WarmStart
    time_limit: float | None
    verbose: bool


class _Stack(NamedTuple):
    """What the solutions of one batch of a path share."""

    model: Model
    points: Points
    certificates: Certificates


class Solution[D: DataFit = DataFit, P: Penalty = Penalty](Tabulated):
    """The coefficients, and how far their objective can be from the optimum.

    Attributes:
        objective: The objective at `coef`.
        gap: An absolute upper bound on `objective` minus the optimum; inf for MCP and SCAD.
        certified: Whether hdcvx checked that bound itself, rather than a conic solver.
        status: "optimal" if the gap meets the tolerance, "stationary" if the first-order
            conditions of a non-convex problem do, and otherwise "inaccurate".
        solver: The name of the solver.
        time: Seconds spent solving and checking.
    """

    status: Status
    objective_sign = 1.0
    """`objective` over the minimised objective of `certificate`: −1 for a maximisation."""
    _stack: _Stack
    _row: int

    def __init__(
        self,
        problem: Model,
        point: Point,
        certificate: Certificate,
        tol: float,
        solver: str,
        time: float,
    ) -> None:
        self.__dict__["problem"] = problem
        self.point = point
        self.certificate = certificate
        self.tol = tol
        self.solver = solver
        self.time = time
        self.lam: float = problem.lam
        self.objective = float(certificate.objective)
        self.gap = float(certificate.gap)
        self.intercept = float(certificate.intercept)
        self.certified = bool(certificate.certified)
        self.status = "inaccurate"
        if certificate.meets(tol):
            self.status = "optimal" if certificate.stationarity is None else "stationary"

    @classmethod
    def from_stack(
        cls,
        problem: Model,
        lams: Array,
        points: Points,
        certificates: Certificates,
        tol: float,
        solver: str,
        time: float,
    ) -> Sequence[Self]:
        """One for each λ, which makes its problem, point and certificate only on first use."""
        stack = _Stack(problem, points, certificates)
        fits = []
        columns = lams, certificates.objectives, certificates.gaps, certificates.intercepts
        rows = np.column_stack(columns).tolist(), points.coefs, certificates.check_all(tol)
        for row, (numbers, coef, optimal) in enumerate(zip(*rows, strict=True)):
            fit = object.__new__(cls)
            fit._stack = stack
            fit._row = row
            fit.coef = coef
            fit.certified = True
            fit.lam, fit.objective, fit.gap, fit.intercept = numbers
            fit.tol = tol
            fit.solver = solver
            fit.time = time
            fit.status = "optimal" if optimal else "inaccurate"
            fits.append(fit)
        return fits

    if TYPE_CHECKING:  # Read-only for the type checker, which makes D and P covariant.

        @property
        def problem(self) -> Problem[Solution, D, P]:
            """The problem that was solved, at this λ."""

    else:

        @functools.cached_property
        def problem(self):
            return self._stack.model.replace(lam=self.lam)

    @functools.cached_property
    def point(self) -> Point:
        """What the solver returned."""
        return self._stack.points[self._row]

    @functools.cached_property
    def certificate(self) -> Certificate:
        """The result of the check."""
        return self._stack.certificates[self._row]

    @functools.cached_property
    def coef(self) -> Array:
        """The coefficients, in the variable's shape."""
        return np.asarray(self.point.coef)

    @property
    def converged(self) -> bool:
        """Whether the fit meets `tol`: its status is "optimal" or "stationary"."""
        return self.status in ("optimal", "stationary")

    def describe_divergence(self) -> str | None:
        """Why the coefficients grow without limit as `tol` decreases, or None if they do not."""
        return None

    def describe_accuracy(self) -> tuple[str, str]:
        """A heading and a value: the gap, or the first-order residual of a non-convex fit."""
        stationarity = self.certificate.stationarity
        if stationarity is None:
            return "gap", f"{self.gap:.1e}"
        return "residual / λ", f"{stationarity:.1e}"

    def describe_bound(self) -> str:
        """The source of the bound on the optimum."""
        if self.certificate.stationarity is not None:
            return "not convex, so not certified"
        return "certified" if self.certified else "by the conic solver"

    @property
    def support(self) -> Array:
        """The flat indices of the non-zero coefficients."""
        return np.flatnonzero(self.coef)

    def get_leaf_values(self) -> dict[int, Array]:
        """The value of each cvxpy variable, and each parameter at the solve, keyed by `id`."""
        values = {id(self.problem.variable): self.coef}
        if (custom := self.problem.custom) is not None:
            keys = map(id, custom.given_auxiliary_variables)
            values.update(zip(keys, self.point.auxiliary_values, strict=True))
            values.update((id(parameter), value) for parameter, value in custom.parameter_values)
        return values

    def value_of(self, expression: Expression) -> Array:
        """The value of a cvxpy variable or expression at this solution.

        Args:
            expression: An expression in the problem's variables. The problem's parameters have
                the values that they had when it was solved.

        Returns:
            An array of the expression's shape.

        Raises:
            TypeError: If `expression` is not a cvxpy expression.
            ValueError: If it has a variable that is not part of the problem.
        """
        return evaluate_expression(expression, self.get_leaf_values())

    def get_dual(self, constraint: Constraint) -> Dual:
        """The dual value of a constraint, with the sign and shape of cvxpy's `dual_value`.

        Args:
            constraint: An object that was passed to `subject_to`, or one of the constraints of
                the problem that was passed to `from_cvxpy`.

        Returns:
            An array, or a list with an array for each argument of a cone.

        Raises:
            ValueError: If `constraint` is not part of the problem.
            SolverError: If no solver finds dual values.
        """
        for index, candidate in enumerate(self.problem.get_constraints()):
            if candidate is constraint:
                return copy.deepcopy(self._duals[index])
        raise ValueError(
            "constraint is not part of this problem; pass the same object that the problem got"
        )

    @functools.cached_property
    def _duals(self) -> Sequence[Dual]:
        return self.problem.compute_duals(self)

    def describe_structure(self) -> tuple[str, str]:
        """A heading and a summary of what the penalty selected."""
        return "support", f"{np.count_nonzero(self.coef)} of {self.coef.size}"

    def get_path_values(self) -> tuple[Array, Index, str]:
        """What a path tabulates and draws of this fit: values, their labels, and their meaning."""
        labels = self.problem.data.labels if self.coef.ndim == 1 else None
        return self.coef.ravel(), labels, "coefficient"

    def predict(self, *args: Any, **kwargs: Any) -> Array:
        """The fitted values."""
        return self.coef.copy()

    def refit(self, **options: Unpack[SolveOptions]) -> Self:
        """The unpenalised fit on what this one selected; `options` are those of `solve`."""
        return cast("Self", self.problem.refit(self, **options))

    def to_frame(self) -> DataFrame:
        """The coefficients as a labelled pandas data frame."""
        if self.coef.ndim == 1:
            return make_frame({"coef": self.coef}, self.problem.data.labels)
        return make_frame(dict(enumerate(self.coef.reshape(len(self.coef), -1).T)))

    @property
    def title(self) -> str:
        """The problem's name and λ."""
        return f"{self.problem.name}, λ = {self.lam:.3g}"

    def compute_plot_scales(self) -> Array | None:
        """Factors in `coef`'s shape that standardise it, to rank it in plots; None if raw."""
        return None

    def plot(self, ax: Axes = None) -> Axes:
        """Draw the fit, and return the matplotlib axes."""
        values, labels, _ = self.get_path_values()
        return plot_coefficients(values, labels, self.title, ax, self.compute_plot_scales())

    def _summary(self) -> dict[str, list[str]]:
        criterion, accuracy = self.describe_accuracy()
        heading, summary = self.describe_structure()
        return {
            "status": [self.status],
            heading: [summary],
            "objective": [f"{self.objective:.10g}"],
            criterion: [f"{accuracy} ({self.describe_bound()})"],
            "solver": [self.solver],
            "time": [f"{self.time * 1e3:.3g} ms" if self.time < 1 else f"{self.time:.1f} s"],
        }

    def _get_table(self) -> tuple[str, Columns]:
        return self.title, self._summary()
