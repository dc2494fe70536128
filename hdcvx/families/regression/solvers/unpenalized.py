"""Least squares at λ = 0 by a decomposition of X, for an ill-conditioned Gram matrix."""

import numpy as np

from hdcvx._utils.threads import wait_for
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request, Solver
from hdcvx.families.regression.models import RegressionModel, has_sparsity
from hdcvx.losses.least_squares import ColumnSpace
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared


class Unpenalized(Solver[Regression]):
    """The minimiser of least norm."""

    method = "a singular value decomposition"

    def declines(self, model: RegressionModel) -> str | None:
        # Other penalties can hold constraints, or terms that λ does not multiply.
        vanishes_at_zero = has_sparsity(model) and not model.penalty.fixed_zero_indices.size
        is_unconstrained = model.custom is None and vanishes_at_zero
        if model.lam == 0 and is_unconstrained and type(model.data.loss) is Squared:
            return "it needs a dense X" if model.data.design.sparse else None
        return "it is for unconstrained least squares at λ = 0"

    def solve(self, model: RegressionModel, request: Request) -> Point:
        try:
            space = wait_for(lambda: ColumnSpace(model.data), request.seconds_left)
        except TimeoutError:
            return Point(np.zeros(model.data.shape))
        return Point(space.fit_minimum_norm())
