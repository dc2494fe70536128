"""The types of the models that this family takes."""

from typing import TypeGuard

from hdcvx.core.model import Model
from hdcvx.losses.regression import Regression
from hdcvx.penalties.sparsity import Sparsity

type RegressionModel = Model[Regression]
type SparsityModel = Model[Regression, Sparsity]


def has_sparsity(model: RegressionModel) -> TypeGuard[SparsityModel]:
    """Whether the penalty is one that selects columns."""
    return isinstance(model.penalty, Sparsity)
