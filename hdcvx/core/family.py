"""The base class that links a pair of terms to its solvers, certificate and hooks."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.certificate import Certificate, Coefficients, Point
from hdcvx.core.model import Model
from hdcvx.core.recognition import Recognition
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request, Solver
from hdcvx.core.tuning import Tuning
from hdcvx.core.verifier import Verifier
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty

if TYPE_CHECKING:
    from hdcvx.solvers.patterns import SortedTerms


class _NoConicForm(Solver):
    method = "a conic solver"

    def __init__(self, name: str) -> None:
        self.name = name

    def declines(self, model: Model) -> str:
        return f"{model.name} is not convex, so it has no conic form"


class Family[D: DataFit = DataFit, P: Penalty = Penalty]:
    """A faster route for one pattern of terms. `hdcvx.families.FAMILIES` lists every one."""

    solvers: Sequence[Solver[D, P]] = ()
    """Tried in order by `auto`, before the generic solvers."""
    solution_type: type[Solution] = Solution
    verifier: Verifier[D, P] = Verifier()
    tuning: Tuning[D, P] = Tuning()
    default_time_limit = math.inf
    """The seconds that a solve or a path gets when the user gives no `time_limit`."""

    def matches(self, model: Model) -> bool:
        """Whether the model's terms are this family's."""
        return False

    def recognize(self, terms: SortedTerms) -> Recognition | None:
        """A composite problem as a model of this family, if it is one and `solvers` are faster."""
        return None

    def iter_generic_solvers(self) -> Iterator[Solver[D, P]]:
        """What `auto` tries after `solvers`."""
        return map(self.make_conic_solver, ("clarabel", "scs"))

    def make_conic_solver(self, name: str) -> Solver[D, P]:
        """The route through one of cvxpy's solvers."""
        return _NoConicForm(name)

    def apply_defaults(self, model: Model[D, P], deadline: float = math.inf) -> Model:
        """The model that `solve` works on: λ set, by `deadline`, if the family has a rule."""
        if model.lam is None:
            raise ValueError(
                "lam is not set; pass it to the factory or to with_lam, "
                "or use path, cross_validate or select"
            )
        return model

    def certify(self, model: Model[D, P], point: Point) -> Certificate | None:
        """The gap at a point, or None to use the generic certificate.

        It is not called when the user has added more than affine constraints, and it need not
        check that those hold.
        """
        return None

    def certify_path(
        self, model: Model[D, P], lams: Array, points: Sequence[Point]
    ) -> Sequence[Certificate | None]:
        """`certify` for several values of λ, for families that are faster in a batch."""
        pairs = zip(lams.tolist(), points, strict=True)
        return [self.certify(model.replace(lam=lam), point) for lam, point in pairs]

    def certify_generically(
        self, model: Model[D, P], point: Point, limits: Request
    ) -> Certificate | None:
        """The gap of the whole problem, added terms included, where `certify` gives nothing.

        `limits` has the `tol` and the deadline of any solve that the bound needs.
        """
        return None

    def can_retry(self, fit: Solution[D, P]) -> bool:
        """Whether another solver could reach `tol`, which it cannot if rounding is the cause."""
        return True

    def get_gap_scale(self, model: Model[D, P], objective: float) -> float:
        """What `tol` is relative to where `certify` gives nothing."""
        return abs(objective)

    def lam_max(self, model: Model[D, P]) -> float | None:
        """The smallest λ with the null fit, without customisation; None to have it searched for."""
        return None

    def get_selected_size(self, model: Model[D, P], coef: Coefficients) -> float:
        """The part of the penalty that a large λ drives to its least value."""
        return model.penalty.value(coef)

    def get_default_lams(self, model: Model[D, P], lam_max: float) -> Array:
        """The decreasing grid of a path."""
        if lam_max == np.inf:
            raise ValueError("no λ gives the null fit with this penalty; pass lams yourself")
        return make_log_grid(lam_max, 1e-3, 50)

    def make_start(self, model: Model[D, P], warm_start: MatrixLike) -> Point:
        """A user's warm start that is not a solution, as a point."""
        return Point(np.array(self.verifier.read(model, warm_start, "the value"), order="C"))


def make_log_grid(max_lam: float, ratio: float, count: int) -> Array:
    """`count` values from `max_lam` down to `ratio` times it, evenly spaced on a log scale."""
    return max_lam * ratio ** (np.arange(count) / (count - 1))
