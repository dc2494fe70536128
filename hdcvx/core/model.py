"""The mathematical content of a problem, which solvers and certificates read."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hdcvx._utils.inputs import as_number
from hdcvx._utils.types import CvxpyProblem, Expression
from hdcvx.core.certificate import Coefficients, Point
from hdcvx.core.pairing import pair_terms
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.symbolic.affine import AffineConstraints
from hdcvx.symbolic.customization import Customization, LazyVariable


class Cache(dict[str, Any]):
    """What solvers derive from a model. Models that differ only in λ share it; pickles omit it."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Cache, ()


class Model[D: DataFit = DataFit, P: Penalty = Penalty]:
    """Minimise data(b) + λ·penalty(b), plus what the user added. It never changes."""

    if TYPE_CHECKING:  # Read-only for the type checker, and plain attributes for speed.

        @property
        def data(self) -> D:
            """The data term."""

        @property
        def penalty(self) -> P:
            """The penalty, fitted to the data."""

        @property
        def lam(self) -> float:
            """λ. It is None until it is set, which it is on every model that a solver gets."""

    name: str
    custom: Customization | None
    cache: Cache
    _variable: LazyVariable

    def __init__(
        self, data: D, penalty: P, lam: float | None = None, *, name: str = "problem"
    ) -> None:
        if not isinstance(data, DataFit):
            raise TypeError(f"data is a {type(data).__name__}; pass hd.losses.Regression(X, y)")
        if not isinstance(penalty, Penalty):
            raise TypeError(f"penalty is a {type(penalty).__name__}; pass a hd.penalties.Penalty")
        paired_data, fitted_penalty = pair_terms(data, penalty)
        self.__dict__.update(
            data=paired_data,
            penalty=fitted_penalty,
            lam=None if lam is None else as_number(lam, "lam"),
            name=name,
            custom=None,
            cache=Cache(),
            _variable=LazyVariable(data.shape, data.symbol, data.symmetric),
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(
            f"a problem is immutable, so {name} cannot be set; use with_lam, subject_to or plus"
        )

    def replace(self, **changes: object) -> Self:
        """A copy on the same variable with other attributes. New data refit the penalty."""
        other = object.__new__(type(self))
        other.__dict__.update(self.__dict__, **changes)
        if "data" in changes or "penalty" in changes:
            data, penalty = pair_terms(other.data, other.penalty)
            other.__dict__.update(data=data, penalty=penalty)
        if changes.keys() != {"lam"}:
            other.__dict__.pop("_lam_max", None)
            other.__dict__["cache"] = Cache()
        return other

    def capture_parameters(self) -> Self:
        """The problem with each cvxpy parameter fixed at its current value; itself if none."""
        data = self.data.capture_parameters()
        penalty = self.penalty.capture_parameters()
        custom = self.custom and self.custom.capture_parameters()
        if data is self.data and penalty is self.penalty and custom is self.custom:
            return self
        other = self.replace(custom=custom)
        other.__dict__.update(data=data, penalty=penalty)
        return other

    def with_lam(self, lam: float) -> Self:
        """The same problem at another λ.

        Raises:
            ValueError: If `lam` is negative or not finite.
        """
        return self.replace(lam=as_number(lam, "lam"))

    @property
    def variable(self) -> Expression:
        """The coefficients as a cvxpy variable, in the user's units."""
        return self._variable.get()

    @property
    def affine(self) -> AffineConstraints | None:
        """The user's bounds and linear constraints, if there are any."""
        return None if self.custom is None else self.custom.affine

    @property
    def has_general_terms(self) -> bool:
        """Whether the user added anything beyond bounds and linear constraints."""
        return self.custom is not None and not self.custom.is_affine

    def get_base_objective(self, coef: Coefficients) -> float:
        """The objective without the user's added terms."""
        return self.data.value(coef) + self.penalty.total(coef, self.lam)

    def get_objective(self, point: Point) -> float:
        """The objective with the user's added terms."""
        objective = self.get_base_objective(point.coef)
        if self.custom is None:
            return objective
        return objective + self.custom.get_added_value(
            np.asarray(point.coef), point.auxiliary_values
        )

    def to_cvxpy(self) -> CvxpyProblem:
        """A plain `cvxpy.Problem` with the same optimal value; λ is its parameter "lam".

        Raises:
            ValueError: If the problem is not convex.
        """
        import cvxpy as cp

        if not self.penalty.convex:
            raise ValueError(f"{self.name} is not convex, so it has no cvxpy form")
        lam = cp.Parameter(nonneg=True, name="lam", value=self.lam)
        objective = self.data.cvxpy(self.variable) + self.penalty.cvxpy_total(self.variable, lam)
        constraints = self.penalty.constraints(self.variable, lam)
        if self.custom is not None:
            objective = sum(self.custom.terms, objective)
            constraints = [*constraints, *self.custom.constraints]
        return cp.Problem(cp.Minimize(objective), constraints)

    def __repr__(self) -> str:
        symbol = self.data.symbol
        shape = " × ".join(map(str, self.data.shape))
        lam = "λ not set" if self.lam is None else f"λ = {self.lam:.6g}"
        penalty = self.penalty.formula(symbol)
        lines = [
            f"{self.name}: {symbol} has {shape} entries, {lam}",
            f"  minimise    {self.data.formula}" + (f" + {penalty}" if penalty else ""),
        ]
        if self.custom is not None:
            lines += [f"  plus        {_format_line(term)}" for term in self.custom.terms]
            lines += [f"  subject to  {_format_line(each)}" for each in self.custom.constraints]
        return "\n".join(lines)


def _format_line(expression: Expression) -> str:
    text = " ".join(str(expression).split())
    return text if len(text) <= 84 else f"{text[:50]} … {text[-30:]}"
