"""The penalty of node-wise regressions."""

import copy

import numpy as np

from hdcvx._utils.inputs import Array, as_flag
from hdcvx.losses.base import DataFit
from hdcvx.losses.nodewise import Nodewise
from hdcvx.penalties.entrywise_l1 import EntrywiseL1


class NeighbourL1(EntrywiseL1):
    """The lasso penalties of all node-wise regressions; a node's own coefficient is fixed at 0.

    Args:
        standardize: Whether to multiply entry (j, k) by the scales of columns j and k.
        allowed: A p × p mask of the entries that may be non-zero; None for all.
    """

    scales: Array
    factor: float

    def __init__(self, *, standardize: bool | None = None, allowed: Array | None = None) -> None:
        self.standardize = None if standardize is None else as_flag(standardize, "standardize")
        self.allowed = allowed

    def fitted_to(self, data: DataFit) -> NeighbourL1:
        if not isinstance(data, Nodewise):
            raise TypeError("NeighbourL1 penalises node-wise regressions; pair it with those")
        fitted = copy.copy(self)
        fitted.scales = data.table.scales if self.standardize else np.ones(data.table.p)
        fitted.factor = data.factor
        return fitted

    def get_node_weights(self, node: int) -> Array:
        """The weights on one node's regression coefficients."""
        weights = self.scales[node] * self.scales
        if self.allowed is not None:
            weights[~self.allowed[node]] = np.inf
        weights[node] = np.inf
        return weights

    @property
    def matrix(self) -> Array:
        weights = np.empty((len(self.scales),) * 2)
        for node in range(len(weights)):
            weights[node] = self.factor * self.get_node_weights(node)
        return weights

    def value(self, coef: Array) -> float:
        nonzero_mask = coef != 0
        return float(self.matrix[nonzero_mask] @ np.abs(coef[nonzero_mask]))

    def formula(self, symbol: str) -> str:
        weight = "s_j s_k" if self.standardize else ""
        return f"λ Σ_j≠k {weight}|{'' if self.factor == 1 else f'{self.factor:g}'}{symbol}_jk|"
