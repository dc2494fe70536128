"""Whether unpenalised coefficients separate the classes, so that there is no minimiser."""

import math
import time

import numpy as np
from scipy import sparse

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.solvers.selection.kinks import ZeroPenalty

MARGIN_ATOL = 1e-6
"""With unit columns and coefficients in [−1, 1], a smaller margin is the solver's tolerance."""


def require_minimizer(model: Model[MultiRegression], deadline: float) -> None:
    """Raise `UnboundedError` if the penalty alone leaves a separating direction unpenalised."""
    data = model.data
    penalty = model.penalty
    if not data.is_multinomial or model.custom is not None:
        return
    is_free = np.full(data.shape, model.lam == 0)
    if isinstance(penalty, RowSparsity):
        is_free.flat[penalty.flat.unpenalized_indices] = True
        is_free.flat[penalty.flat.fixed_zero_indices] = False
    elif not isinstance(penalty, ZeroPenalty):
        return
    key = f"has_minimizer_{model.lam == 0}"
    if key not in model.cache:
        require_overlap(data, is_free, deadline)
        model.cache[key] = True


def require_overlap(data: MultiRegression, is_free: Array, deadline: float = math.inf) -> None:
    """Raise if the entries of B in `is_free` can raise a margin without lowering any other."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    columns = np.flatnonzero(is_free.any(axis=1) & (data.design.norms > 0))
    if not columns.size:
        return
    count = data.shape[1]
    matrix = sparse.csr_array(data.design.matrix[:, columns]) / data.design.norms[columns]
    is_free = is_free[columns]
    if data.intercept:
        matrix = sparse.hstack([matrix, np.ones((len(data.weights), 1))])
        is_free = np.vstack([is_free, np.ones(count, dtype=bool)])
    predictors = sparse.kron(matrix, sparse.eye_array(count), format="csr")[:, is_free.ravel()]
    # One margin for each observed (row, class) and each other class.
    rows, observed = np.nonzero((data.y * data.weights).T)
    others = (observed[:, None] + np.arange(1, count)) % count
    margins = (
        predictors[np.repeat(count * rows + observed, count - 1)]
        - predictors[(count * rows[:, None] + others).ravel()]
    )
    result = milp(
        -margins.sum(axis=0),
        constraints=LinearConstraint(margins, 0.0),
        bounds=Bounds(-1.0, 1.0),
        options={"time_limit": max(deadline - time.perf_counter(), 0.0)},
    )
    if result.success and (values := margins @ result.x).max() > MARGIN_ATOL:
        assert data.classes is not None
        index = values.argmax()
        first, second = data.classes[[observed[index // (count - 1)], others.flat[index]]].tolist()
        raise UnboundedError(
            f"the unpenalised columns separate class {first!r} from class {second!r}, so the "
            "multinomial loss has no minimiser; penalise them, with lam > 0 and positive weights"
        )
