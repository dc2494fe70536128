"""A compiled program, and the auxiliary solves that prove it infeasible or unbounded."""

import copy
import time
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import CvxpyProblem, Expression, SparseArray
from hdcvx.solvers.conic.cones import Cones
from hdcvx.solvers.conic.rays import is_farkas_vector, is_recession_direction
from hdcvx.symbolic import backend
from hdcvx.symbolic.semidefinite import get_semidefinite_side

if TYPE_CHECKING:
    from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims

ACCURACY = 1e-10
MAX_CLARABEL_SIDE = 30


class _ConicConstraints(NamedTuple):
    """b − Ax ∈ K, where `dims` describes K."""

    A: SparseArray
    b: Array
    dims: ConeDims


def choose_solver(problem: CvxpyProblem) -> str:
    """The faster solver for a cvxpy problem's semidefinite cones."""
    side = get_semidefinite_side([problem.objective, *problem.constraints])
    return "SCS" if side > MAX_CLARABEL_SIDE else "CLARABEL"


class CompiledProgram:
    """Minimise xᵀPx/2 + cᵀx subject to b − Ax ∈ K. Methods may raise `SolverTimeoutError`."""

    def __init__(self, problem: CvxpyProblem, solver: str, deadline: float) -> None:
        self.data, self.chain, self.inverse = backend.compile_problem(problem, solver)
        self.solver = solver
        self.deadline = deadline

    def solve_constraints(self) -> tuple[backend.BackendResult, bool]:
        """The result without the objective, and whether a Farkas vector was verified."""
        system = _ConicConstraints(self.data["A"], self.data["b"], self.data["dims"])
        raw_result = self._solve(system)
        result = backend.read_result(raw_result, self.chain, self.inverse)
        return result, result.status != backend.Status.OPTIMAL and self._has_farkas_vector(
            system, raw_result
        )

    def is_never_positive(self, variable: Expression) -> bool:
        """Whether a Farkas vector shows that a scalar variable is ≤ 0 at every feasible point.

        A feasible x with a positive entry has a multiple τx, τ ≥ 1, in which that entry is ≥ 1.
        """
        import scipy.sparse as sp

        homogeneous = sp.hstack([self.data["A"], -self.data["b"][:, None]])
        lower_bounds = np.zeros((2, homogeneous.shape[1]))
        lower_bounds[0, :-1] = -self._get_unit_vector(variable)
        lower_bounds[1, -1] = -1.0
        system = self._add_rows(homogeneous, None, lower_bounds, np.full(2, -1.0))
        return self._has_farkas_vector(system, self._solve(system))

    def has_recession_direction(self, increasing: Expression | None = None) -> bool:
        """Whether a verified direction is in the recession cone of the feasible set.

        Along it the objective falls linearly; or, with a scalar variable as `increasing`, that
        variable grows and the objective does not.
        """
        cost = self.data["c"] / (np.abs(self.data["c"]).max() or 1.0)
        inequalities = np.zeros((0, cost.size))
        if increasing is not None:
            inequalities = cost[None]
            cost = -self._get_unit_vector(increasing)
        matrices = self.data["A"], self.data.get("P")
        limits = np.append(np.zeros(len(inequalities)), -1.0)
        raw_result = self._solve(self._add_rows(*matrices, np.vstack([inequalities, cost]), limits))
        A, _, dims = self._add_rows(*matrices, inequalities, limits[:-1])
        candidate = raw_result["x"] if self.solver == "SCS" else raw_result.x
        return is_recession_direction(A, cost, Cones.from_dims(dims, self.solver), candidate)

    def _get_unit_vector(self, variable: Expression) -> Array:
        vector = np.zeros(self.data["c"].size)
        vector[self.data["param_prob"].var_id_to_col[variable.id]] = 1.0
        return vector

    def _add_rows(
        self, A: SparseArray, equalities: SparseArray | None, inequalities: Array, limits: Array
    ) -> _ConicConstraints:
        """The constraints −Ax ∈ K, `equalities` @ x = 0 and `inequalities` @ x ≤ `limits`."""
        import scipy.sparse as sp

        A = sp.csr_array(A)
        equalities = A[:0] if equalities is None else sp.csr_array(equalities)
        equalities = equalities[np.flatnonzero(np.diff(equalities.indptr))]
        dims = copy.copy(self.data["dims"])
        blocks = [equalities, A[: dims.zero], sp.csr_array(inequalities), A[dims.zero :]]
        stacked = sp.vstack(blocks, format="csc")
        dims.zero += equalities.shape[0]
        dims.nonneg += len(limits)
        b = np.zeros(stacked.shape[0])
        b[dims.zero : dims.zero + len(limits)] = limits
        return _ConicConstraints(stacked, b, dims)

    def _solve(self, system: _ConicConstraints) -> backend.RawResult:
        data = system._asdict() | {"c": np.zeros(system.A.shape[1])}
        return backend.call_solver(data, self.chain, ACCURACY, self.deadline - time.perf_counter())

    def _has_farkas_vector(self, system: _ConicConstraints, raw_result: backend.RawResult) -> bool:
        candidate = raw_result["y"] if self.solver == "SCS" else raw_result.z
        return is_farkas_vector(
            system.A, system.b, Cones.from_dims(system.dims, self.solver), candidate
        )
