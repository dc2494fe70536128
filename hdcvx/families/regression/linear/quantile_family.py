"""The lasso under the quantile loss, which is a linear program."""

from hdcvx.core.model import Model
from hdcvx.families.regression.family import RegressionFamily
from hdcvx.families.regression.linear.quantile_solver import QuantileProgram, QuantileSimplex
from hdcvx.losses import Quantile
from hdcvx.losses.regression import Regression
from hdcvx.penalties.l1 import L1


class QuantileFamily(RegressionFamily[Regression, L1]):
    solvers = (QuantileSimplex(), *RegressionFamily().solvers)

    def matches(self, model: Model) -> bool:
        return type(getattr(model.data, "loss", None)) is Quantile and type(model.penalty) is L1

    def lam_max(self, model: Model[Regression, L1]) -> float | None:
        if QuantileSimplex().declines(model.replace(custom=None)):
            return super().lam_max(model)
        return QuantileProgram(model).compute_lam_max()
