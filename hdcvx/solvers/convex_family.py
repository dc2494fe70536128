"""The family of any convex model, which the specialised convex families extend."""

from collections.abc import Iterator

from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import Family
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.core.tuning import Tuning
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.solvers.composite_certificate import certify_composite
from hdcvx.solvers.composite_solver import CompositeSolver
from hdcvx.solvers.composite_tuning import CompositeTuning
from hdcvx.solvers.conic.form import ConicForm
from hdcvx.solvers.conic.solver import ConicSolver
from hdcvx.solvers.recognition import RecognitionSolver, certify_recognized

AUTO_CLARABEL_SIDE = 24
"""Beyond this side of a semidefinite cone, SCS is much faster than Clarabel."""


class ConvexFamily[D: DataFit = DataFit, P: Penalty = Penalty](Family[D, P]):
    """Adds the solvers that take any convex model."""

    conic: ConicForm[D, P] = ConicForm()
    tuning: Tuning[D, P] = CompositeTuning()

    def matches(self, model: Model) -> bool:
        return True

    def iter_generic_solvers(self) -> Iterator[Solver[D, P]]:
        yield RecognitionSolver()
        yield CompositeSolver()
        yield from self.iter_conic_solvers()

    def iter_conic_solvers(self) -> Iterator[Solver[D, P]]:
        """What `auto` tries last."""
        clarabel: ConicSolver[D, P] = ConicSolver("clarabel")
        clarabel.max_side = AUTO_CLARABEL_SIDE
        yield clarabel
        yield self.make_conic_solver("scs")

    def make_conic_solver(self, name: str) -> Solver[D, P]:
        return ConicSolver(name)

    def certify_generically(
        self, model: Model[D, P], point: Point, limits: Request
    ) -> Certificate | None:
        return certify_recognized(model, point) or certify_composite(
            model, point, limits, self.get_gap_scale(model, 0.0)
        )
