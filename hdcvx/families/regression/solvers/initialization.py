"""The starting point and the inner tolerance of a working-set search."""

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.families.regression.models import SparsityModel
from hdcvx.losses.squared import Squared
from hdcvx.penalties.l1 import L1

FIRST_COLUMNS = 100
SMALL_SIZE = 10_000
"""On fewer entries than this, a few more digits have negligible cost."""


def make_start(model: SparsityModel, warm_start: Point | None, trim: bool) -> Array:
    """Coefficients within the bounds; with `trim`, a dense warm start keeps its largest ones."""
    n, p = model.data.design.shape
    affine = model.affine
    start = np.zeros(p) if warm_start is None else np.array(warm_start.coef)
    if trim and warm_start is not None and np.count_nonzero(start) > 2 * n + FIRST_COLUMNS:
        sizes = np.abs(start) * model.data.design.norms
        start[np.argsort(sizes)[:-n]] = 0.0
    if warm_start is not None and any(
        map(model.data.loss.provides, ("get_recession_signs", "mean"))
    ):
        # Far from the null fit, a likelihood has no curvature left to guide a Newton step.
        data = model.data
        if not data.value(start) <= data.null_value + abs(data.null_value):
            start[:] = 0.0
    start = start if affine is None else affine.clip(start)
    start[model.penalty.fixed_zero_indices] = 0.0
    return start


def choose_rtol(model: SparsityModel, tol: float, count: int) -> float:
    """The tolerance on the KKT conditions that gives a gap of `tol` at `count` values of λ."""
    data = model.data
    # Newton steps make accuracy cheap, except for a changing Hessian all along a path.
    margin = 0.45
    if isinstance(model.penalty, L1) and not data.design.sparse and type(data.loss) is Squared:
        margin = 1e-2
    elif count == 1 and data.loss.provides("gradient") and data.size < SMALL_SIZE:
        margin = 1e-4
    return min(tol, 1e-6) * margin
