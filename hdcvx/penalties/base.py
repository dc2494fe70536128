"""What every penalty provides."""

from typing import Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.settings import Configurable
from hdcvx._utils.types import Constraint, Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.functions.piecewise import L1Norm, PiecewiseLinear
from hdcvx.losses.arithmetic import Arithmetic, Multiplier
from hdcvx.losses.base import DataFit
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.block import Block
from hdcvx.operators.linear_map import LinearMap
from hdcvx.symbolic.expressions import evaluate_constant

FEASIBILITY_RTOL = 1e-6
"""An indicator is 0 at a point that violates its constraint by at most this fraction."""


def add_weighted_l1(collector: Collector, argument: AffineMap, weights: Array) -> None:
    """Add Σ weights·|argument|, where an infinite weight fixes its row at zero."""
    for mask in (np.isinf(weights), np.isfinite(weights) & (weights > 0)):
        if (rows := np.flatnonzero(mask)).size:
            bounds = weights[rows]
            is_fixed = np.isinf(bounds[0])
            function = (
                PiecewiseLinear(len(rows), -bounds, bounds)
                if is_fixed
                else L1Norm(len(rows), bounds)
            )
            collector.add(function, argument if mask.all() else argument.take_rows(rows))


class Penalty(Configurable, Arithmetic["Penalty"]):
    """The function that λ multiplies.

    A subclass needs `cvxpy`, or both `value` and `prox`; `conjugate` gives the latter a
    certificate. Convex penalties combine with `+`, with `*` by a non-negative number, and with
    `compose`.
    """

    convex = True
    is_indicator = False
    """Whether it is 0 on a set and inf elsewhere, at every λ."""
    exclusive_pair: str | None = None
    """A key shared with the one data term that this penalty is defined with, if there is one."""
    keeps_data_form = False
    """Whether its solvers take the data term without `to_standard_form`."""

    def cvxpy(self, coef: Expression) -> Expression:
        """The penalty as a convex cvxpy expression.

        Args:
            coef: The coefficients.

        Returns:
            A scalar expression.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError(f"{type(self).__name__} has no cvxpy form")

    def value(self, coef: Array) -> float:
        """The penalty at `coef`.

        Args:
            coef: The coefficients.

        Returns:
            The value, without the factor λ.
        """
        import cvxpy as cp

        return float(evaluate_constant(self.cvxpy(cp.Constant(coef))))

    def prox(self, coef: Array, step: float) -> Array:
        """The u that minimises penalty(u) + ‖u − coef‖² / (2 step).

        Args:
            coef: The coefficients.
            step: The positive step size.

        Returns:
            An array of the shape of `coef`.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError

    def conjugate(self, dual: Array) -> float:
        """The largest value of ⟨dual, u⟩ − penalty(u); for a norm, 0 or inf.

        Args:
            dual: The dual point.

        Returns:
            The value, which may be inf.

        Raises:
            NotImplementedError: If the subclass does not define it.
        """
        raise NotImplementedError

    def compose(
        self,
        A: MatrixLike | Block,
        offset: MatrixLike | None = None,
        *,
        shape: tuple[int, ...] | None = None,
    ) -> Penalty:
        """The penalty at Ab + offset, as a function of the coefficients b.

        Args:
            A: An array, sparse matrix, data frame, SciPy `LinearOperator` or block. It has one
                column for each coefficient, flattened in C order, or for each row of a matrix of
                them. A data frame's columns are matched by name.
            offset: A number, or an array of the shape of Ab.
            shape: A shape to give Ab, such as a matrix's for `NuclearNorm`.

        Returns:
            A new penalty. Its shapes are checked when a problem is built.

        Raises:
            TypeError: If the penalty is not convex, or an operator has no transpose.
            ValueError: If `A` is not a matrix, or an entry is not finite.
        """
        return self._compose(LinearMap.from_arguments(A, offset, shape, self._get_name()))

    def _compose(self, linear_map: LinearMap) -> Penalty:
        from hdcvx.penalties.algebra import ComposedPenalty

        return ComposedPenalty(self, linear_map)

    def __add__(self, other: Penalty) -> Penalty:
        from hdcvx.penalties.algebra import PenaltySum

        return PenaltySum([self, other]) if isinstance(other, Penalty) else NotImplemented

    def _scale(self, multiplier: Multiplier) -> Penalty:
        from hdcvx.penalties.algebra import ScaledPenalty

        return ScaledPenalty(self, multiplier)

    def provides(self, method: str) -> bool:
        """Whether the subclass defines an optional method.

        Args:
            method: The method's name.

        Returns:
            True if it overrides `method`.
        """
        return getattr(type(self), method) is not getattr(Penalty, method)

    def formula(self, symbol: str) -> str:
        """The whole penalty term as a mathematical formula.

        Args:
            symbol: The text that stands for the coefficients.

        Returns:
            The text that a problem prints.
        """
        return f"λ {type(self).__name__}({symbol})"

    def fitted_to(self, data: DataFit) -> Penalty:
        """Check it against `data`, and set what depends on them, such as column scales.

        Args:
            data: The data term.

        Returns:
            This penalty or a copy, ready for use with `data`.

        Raises:
            ValueError: If the penalty does not match the shape of `data`.
        """
        return self

    def capture_parameters(self) -> Self:
        """The term with its cvxpy parameters fixed at their values; itself if it has none."""
        return self

    def total(self, coef: Array, lam: float) -> float:
        """The whole term. Override it, with `cvxpy_total`, where λ multiplies only a part.

        Args:
            coef: The coefficients.
            lam: The value of λ.

        Returns:
            The value, which may be inf.
        """
        return lam * self.value(coef) if lam else 0.0

    def cvxpy_total(self, coef: Expression, lam: Expression | float) -> Expression:
        """`total` as a cvxpy expression; `lam` is a number or a non-negative parameter.

        Args:
            coef: The coefficients.
            lam: The value of λ.

        Returns:
            A scalar expression.
        """
        return lam * self.cvxpy(coef)

    def constraints(self, coef: Expression, lam: Expression | float) -> list[Constraint]:
        """cvxpy constraints that belong to the penalty, such as entries fixed at zero.

        Args:
            coef: The coefficients.
            lam: The value of λ.

        Returns:
            A list, which is empty by default.
        """
        return []

    def decompose(
        self, collector: Collector, coef: AffineMap, shape: tuple[int, ...], lam: float
    ) -> None:
        """Add the whole term to a composite problem, by default through its cvxpy form."""
        collector.add_cvxpy(
            lambda variable: (self.cvxpy_total(variable, lam), self.constraints(variable, lam)),
            coef,
            shape,
        )

    def count_degrees_of_freedom(self, coef: Array) -> float:
        """The degrees of freedom of a regression's fit at `coef`, without the intercept.

        Args:
            coef: The coefficients.

        Returns:
            The count, or an estimate of it.

        Raises:
            ValueError: If the subclass does not define it.
        """
        raise ValueError(
            f"the degrees of freedom under the penalty {self.formula('b')} are unknown; define "
            "its count_degrees_of_freedom(coef), or choose lam with cross_validate"
        )

    def measure_violation(self, coef: Array, lam: float) -> tuple[float, bool]:
        """The largest violation of any `constraints` that `total` tolerates, and if they hold."""
        return 0.0, True

    def fenchel_gaps(
        self, coefs: Array, duals: Array, lams: Array, scales: Array
    ) -> tuple[Array, Array, Array]:
        """For one fit in each row: a factor, the whole term, and its Fenchel–Young gap.

        The factor, at most `scales`, brings `duals` into the domain of the conjugate.
        """
        results = []
        for coef, dual, lam, scale in zip(coefs, duals, lams, scales, strict=True):
            value = self.total(coef, lam)
            scale = (
                self._find_feasible_scale(dual / lam, scale) if lam else scale * (not dual.any())
            )
            conjugate = lam * self.conjugate(scale * (dual / lam)) if lam else 0.0
            results.append((scale, value, max(value + conjugate - scale * dual @ coef, 0.0)))
        factors, values, gaps = np.array(results).T
        return factors, values, gaps

    def _find_feasible_scale(self, dual: Array, high: float) -> float:
        low = 0.0
        if np.isfinite(self.conjugate(high * dual)):
            return high
        for _ in range(50):
            middle = (low + high) / 2
            if np.isfinite(self.conjugate(middle * dual)):
                low = middle
            else:
                high = middle
        return low
