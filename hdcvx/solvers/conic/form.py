"""A family's hooks for conic solvers: scaling, objective and polishing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, SparseArray
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solver import Request
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty

if TYPE_CHECKING:
    from hdcvx.solvers.convex_family import ConvexFamily

type DualCapture = Callable[[str, Expression], Expression]
"""`capture_dual(name, x)` represents the affine expression x, and records in
`ConicResult.captured_duals[name]` the gradient of the objective with respect to x."""


@dataclass(frozen=True)
class Scaling:
    """The solver's variable is (coef − offset) / scale, and its objective is objective / size."""

    scale: float | Array = 1.0
    size: float = 1.0
    offset: float | Array = 0.0
    auxiliary_scales: Sequence[float] | None = None


@dataclass(frozen=True)
class ConicResult:
    """A conic solver's output, in the user's units."""

    point: Point
    scaling: Scaling
    captured_duals: dict[str, Array] = field(default_factory=dict)
    bound_multipliers: Array | None = None
    """The multipliers of the upper bounds less those of the lower bounds, flattened."""
    iteration_count: int | None = None


type Resolve = Callable[[SparseArray], ConicResult | None]
"""`resolve(basis)` solves again over coef = offset + basis @ z, flattened in C order, for a SciPy
sparse basis. It gives None on failure. The result keeps the bound of the unrestricted solve."""


class ConicForm[D: DataFit = DataFit, P: Penalty = Penalty]:
    """The defaults suit any problem whose structure is zeros in the coefficients."""

    def get_scaling(self, model: Model[D, P]) -> Scaling:
        """Typical sizes of the coefficients and the objective."""
        return Scaling()

    def is_feasible(self, model: Model[D, P]) -> bool:
        """Whether a feasible point is known to exist, whatever a solver reports."""
        return False

    def require_minimizer(self, model: Model[D, P], request: Request) -> None:
        """Raise `UnboundedError` if the objective decreases without bound, but sublinearly.

        A conic solver finds no ray then, and may report a distant point as optimal.
        """

    def make_objective(
        self, model: Model[D, P], coef: Expression, capture_dual: DualCapture
    ) -> Expression:
        """The objective without the user's added terms."""
        return model.data.cvxpy(coef) + model.penalty.cvxpy_total(coef, model.lam)

    def get_raw_point(self, model: Model[D, P], result: ConicResult) -> Point:
        """The unpolished point, with its dual in the form that the certificate reads."""
        return result.point

    def iter_polished_points(
        self, model: Model[D, P], result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        """Points with exact structure, most likely first; the first to meet `tol` is kept.

        It is not called where the generic certificate applies, whose duals give the structure.
        """
        import scipy.sparse as sp

        point = self.get_raw_point(model, result)
        sizes = np.abs(point.coef / result.scaling.scale)
        # At the λ where a coefficient enters, a solver leaves it at about √accuracy.
        thresholded = replace(
            point, coef=np.where(sizes > 1e-4 * max(sizes.max(), 1.0), point.coef, 0.0)
        )
        raw_objective = request.certify(model, point).objective
        if request.certify(model, thresholded).objective <= raw_objective + 1e-12 * abs(
            raw_objective
        ):
            yield thresholded
        support_size = -1
        for threshold in (1e-6, 1e-8):
            support_mask = sizes > threshold * max(sizes.max(), 1e-2)
            if support_mask.sum() == support_size:
                continue
            support_size = int(support_mask.sum())
            yield replace(point, coef=np.where(support_mask, point.coef, 0.0))
            if 0 < support_size < support_mask.size:
                restricted = resolve(
                    sp.eye_array(support_mask.size, format="csc")[:, np.flatnonzero(support_mask)]
                )
                if restricted is not None:
                    yield replace(
                        point,
                        coef=restricted.point.coef,
                        auxiliary_values=restricted.point.auxiliary_values,
                    )


def get_conic_form[D: DataFit, P: Penalty](model: Model[D, P]) -> ConicForm[D, P]:
    """The hooks of a convex model's family."""
    return cast("ConvexFamily[D, P]", get_family(model)).conic


class PenaltyForm[D: DataFit = DataFit, P: Penalty = Penalty](ConicForm[D, P]):
    """The objective without the data term."""

    def make_objective(
        self, model: Model[D, P], coef: Expression, capture_dual: DualCapture
    ) -> Expression:
        import cvxpy as cp

        return cp.Constant(0.0) + model.penalty.cvxpy_total(coef, model.lam)
