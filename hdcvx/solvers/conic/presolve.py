"""Clarabel on a model with most of its coefficients fixed at zero."""

import copy
import time
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import CvxpyProblem, Expression, SparseArray
from hdcvx.symbolic import backend

if TYPE_CHECKING:
    from cvxpy.reductions.dcp2cone.cone_matrix_stuffing import ConeDims


def _get_row_representatives(rows: SparseArray, rhs: Array, dims: ConeDims) -> Array:
    """For each row, the row that represents it in the reduced model, or −1 if it is redundant."""
    counts = np.diff(rows.indptr)
    representative = np.arange(len(rhs))
    linear_count = dims.zero + dims.nonneg
    is_inequality = (representative >= dims.zero) & (representative < linear_count)
    in_cone = (representative >= linear_count) & (representative < linear_count + sum(dims.soc))
    in_cone[linear_count + np.cumsum([0, *dims.soc[:-1]])[: len(dims.soc)].astype(int)] = False
    is_redundant = np.where(
        is_inequality, rhs >= 0, (rhs == 0) & (in_cone | (representative < dims.zero))
    )
    representative[(counts == 0) & is_redundant] = -1
    # A maximum over coefficients leaves the same bound on its one variable for each fixed one.
    singleton_rows = np.flatnonzero(is_inequality & (counts == 1))
    entries = rows.indptr[singleton_rows]
    keys = np.stack([rhs[singleton_rows], rows.data[entries], rows.indices[entries]])
    order = np.lexsort(keys)
    is_first = np.append(True, (np.diff(keys[:, order]) != 0).any(axis=0))[: len(order)]
    representative[singleton_rows[order]] = singleton_rows[order[is_first]][np.cumsum(is_first) - 1]
    return representative


def solve_with_fixed_zeros(
    problem: CvxpyProblem,
    variable: Expression,
    fixed_mask: Array,
    accuracy: float,
    seconds: float,
    options: backend.SolverOptions | None = None,
) -> tuple[backend.BackendResult, Array]:
    """Solve with `variable[fixed_mask]` at zero; also return the Lagrangian's gradient in it."""
    deadline = time.perf_counter() + seconds
    data, chain, inverse = backend.compile_problem(problem, "CLARABEL")
    matrix = data["A"].tocsc()
    rhs = data["b"]
    dims = data["dims"]
    first_column = data["param_prob"].var_id_to_col[variable.id]
    retained_columns = np.ones(matrix.shape[1], dtype=bool)
    retained_columns[first_column + np.flatnonzero(fixed_mask)] = False
    rows = matrix[:, retained_columns].tocsr()
    rows.eliminate_zeros()
    representative = _get_row_representatives(rows, rhs, dims)
    retained_rows = representative == np.arange(len(rhs))

    reduced_dims = copy.copy(dims)
    edges = np.cumsum([0, dims.zero, dims.nonneg, *dims.soc])
    reduced_dims.zero, reduced_dims.nonneg, *reduced_dims.soc = np.diff(
        np.append(0, np.cumsum(retained_rows))[edges]
    ).tolist()
    reduced = {
        "A": rows[retained_rows].tocsc(),
        "b": rhs[retained_rows],
        "c": data["c"][retained_columns],
        "dims": reduced_dims,
    }
    if "P" in data:
        reduced["P"] = data["P"].tocsc()[:, retained_columns][retained_columns]
    raw_result = backend.call_solver(
        reduced, chain, accuracy, deadline - time.perf_counter(), options
    )

    primal = np.zeros(len(retained_columns))
    primal[retained_columns] = raw_result.x
    dual = np.zeros(len(rhs))
    dual[retained_rows] = raw_result.z
    representatives = representative[representative >= 0]
    dual[representative >= 0] = (
        dual[representatives] / np.bincount(representatives)[representatives]
    )
    full_result = SimpleNamespace(**vars(raw_result) | {"x": primal, "z": dual})
    gradient = data["c"] + matrix.T @ dual + (data["P"] @ primal if "P" in data else 0.0)
    return backend.read_result(full_result, chain, inverse), gradient[
        first_column : first_column + variable.size
    ]
