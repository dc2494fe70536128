"""The default node-wise lassos of a Cox model.

A row's weight in the Hessian is its cumulative hazard, which is most of its residual too. Lassos
with those weights fit the noise, and inflate large effects by a fifth at n = 300 and p = 400. So
the lassos are unweighted, and the Hessian determines only their unpenalised coefficients.
"""

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx.families.regression.hessian import RANK_RTOL, Hessian
from hdcvx.losses.cox_regression import CoxRegression


class WithinStrataHessian(Hessian):
    """That of least squares with an intercept for each stratum, on the rows that are at risk."""

    def __init__(self, data: CoxRegression, hessian: Hessian) -> None:
        self.data = data
        self.is_constant = False
        self.curvatures = 1.0 * (hessian.curvatures > 0)
        self.scales = self.compute_scales()
        self.strata = data.survival.strata
        counts = np.maximum(np.bincount(self.strata, self.curvatures), 1.0)
        positions = np.arange(len(self.strata)), self.strata
        self.averages = sparse.csr_array((self.curvatures / counts[self.strata], positions))

    def apply(self, predictors: Array) -> Array:
        centered = predictors - (predictors @ self.averages)[:, self.strata]
        return centered * (self.curvatures * self.data.weights)


def refit_direction(hessian: Hessian, direction: Array, column: int, free: Array) -> float:
    """Make `direction` orthogonal to the columns `free` under `hessian`, in place.

    Returns its product with `column`.
    """
    columns = hessian.get_columns(np.append(free, column))
    products = hessian.apply(columns)
    block = products @ columns.T
    targets = products @ hessian.make_predictors(direction[None])[0]
    change = np.linalg.lstsq(block[:-1, :-1], targets[:-1], rcond=RANK_RTOL)[0]
    direction[free] -= change
    return float(targets[-1] - block[-1, :-1] @ change)
