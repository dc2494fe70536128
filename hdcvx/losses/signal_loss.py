"""The data fit of a signal under any loss, with weights, repeated positions or several columns."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, Index
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.losses.huber import Huber
from hdcvx.losses.loss import Loss
from hdcvx.losses.named import as_loss
from hdcvx.losses.pilot import HUBER_CONSTANT, MAD_TO_SD
from hdcvx.losses.signal import Signal
from hdcvx.losses.squared import Squared, SquareRoot
from hdcvx.losses.user_loss import UserLoss
from hdcvx.operators.affine import AffineMap


class Samples(NamedTuple):
    """The observations with a positive weight, and the flat index in θ of each."""

    indices: Array
    y: Array
    weights: Array


def as_summed_loss(loss: str | Loss) -> Loss:
    """A loss that is a sum over observations."""
    resolved = as_loss(loss)
    if isinstance(resolved, SquareRoot):
        raise ValueError("loss is 'sqrt', which is not a sum over observations; pass 'squared'")
    return resolved


class SignalLoss(DataFit):
    """Σ_i w_i loss(θ[nodes_i], y_i) over the observed entries of y.

    A node is a position of θ. If `multivariate`, it holds one entry for each column.

    Args:
        signal: y and its labels.
        loss: A loss that is a sum over observations.
        weights: Non-negative weights in the shape of y.
        nodes: The node of each row of y; None if each row has its own.
        multivariate: Whether the last axis of y lists columns.

    Raises:
        ValueError: If no observation has a positive weight, or y is invalid for `loss`.
    """

    symbol = "θ"
    x: Index = None
    """The numbers or dates at which the nodes lie, if they were given."""

    def __init__(
        self,
        signal: Signal,
        loss: Loss,
        weights: Array,
        nodes: Array | None = None,
        multivariate: bool = False,
    ) -> None:
        self.y = signal.y
        self.index = signal.index
        self.columns = signal.columns
        self.nodes = nodes
        self.multivariate = multivariate
        self.shape = signal.shape if nodes is None else (int(nodes.max()) + 1, *signal.shape[1:])
        self.column_count = self.shape[-1] if multivariate else 1
        self.node_shape = self.shape[:-1] if multivariate else self.shape
        self.given_loss = loss
        self.weights = np.where(np.isnan(self.y), 0.0, weights)
        self.samples = self.select_samples(self.weights)
        self._set_loss(loss)

    def _set_loss(self, loss: Loss) -> None:
        _, y, weights = self.samples
        if not y.size:
            raise ValueError("sample_weight is 0 wherever y is observed; pass a positive weight")
        if isinstance(loss, Huber) and np.isnan(loss.delta):
            loss = Huber(HUBER_CONSTANT * self.estimate_noise_scale())
        self.loss = loss.fitted_to(y, weights / weights.sum())
        self.carries_response_offset = loss.residual_based

    def expand(self, coef: Array) -> Array:
        """θ at each entry of y."""
        return coef if self.nodes is None else coef[self.nodes]

    def select_samples(self, weights: Array) -> Samples:
        """The observations at which `weights`, in the shape of y, are positive."""
        mask = weights > 0
        indices = self.expand(np.arange(math.prod(self.shape)).reshape(self.shape))
        return Samples(indices[mask], self.y[mask], weights[mask])

    def with_weights(self, weights: Array) -> Self:
        """The same observations and loss under other weights, which are 0 where y is missing."""
        other = copy.copy(self)
        vars(other).pop("node_means", None)
        other.weights = weights
        other.samples = self.select_samples(weights)
        other._set_loss(self.loss)
        return other

    @functools.cached_property
    def node_means(self) -> Array:
        """The weighted mean of y at each entry of θ; NaN where there is no observation."""
        indices, y, weights = self.samples
        size = math.prod(self.shape)
        with np.errstate(invalid="ignore"):
            means = np.bincount(indices, weights * y, size) / np.bincount(indices, weights, size)
        return means.reshape(self.shape)

    @property
    def observed(self) -> Array:
        """Whether each node has an observation, in C order."""
        return ~np.isnan(self.node_means).reshape(-1, self.column_count).all(axis=1)

    def estimate_noise_scale(self) -> float:
        """A robust standard deviation from second differences, which remove a local trend."""
        indices, y, _ = self.samples
        ordered = y[np.lexsort((indices, indices % self.column_count))]
        magnitudes = np.abs(np.diff(ordered, 2)) / math.sqrt(6)
        magnitudes[magnitudes < 1e-14 * np.abs(y).max()] = 0.0
        if not magnitudes.any():
            return float(np.ptp(y)) or 1.0
        return float(MAD_TO_SD * np.median(magnitudes) or magnitudes.mean())

    @property
    def formula(self) -> str:  # type: ignore[override]
        weight = "" if (self.samples.weights == 1).all() else "w·"
        return f"Σ {weight}{type(self.loss).__name__}(θ, y)"

    def get_axis_labels(self) -> tuple[Index, Index]:
        return (self.index if self.nodes is None else self.x), self.columns

    def get_settings(self) -> dict[str, object]:
        return {"loss": self.given_loss}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        other = copy.copy(self)
        other.given_loss = as_summed_loss(settings["loss"])
        if other.given_loss.binary != self.given_loss.binary:
            raise ValueError("loss cannot change between a binary and a numeric response")
        other._set_loss(other.given_loss)
        return other

    def capture_parameters(self) -> Self:
        if not isinstance(self.loss, UserLoss):
            return self
        if (loss := self.loss.capture_parameters()) is self.loss:
            return self
        captured = copy.copy(self)
        captured.loss = loss
        return captured

    def value(self, coef: Array) -> float:
        indices, y, weights = self.samples
        return float(self.loss.total(np.ravel(coef)[indices], y, weights))

    def cvxpy(self, coef: Expression) -> Expression:
        import cvxpy as cp

        indices, y, weights = self.samples
        return self.loss.cvxpy_total(cp.vec(coef, order="C")[indices], y, weights)

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        indices, y, weights = self.samples
        if type(self.loss) is Squared and self.nodes is not None:
            # Repeats reduce to their means, which the exact solvers take if the totals are equal.
            means = self.node_means.ravel()
            collector.constant += float((y - means[indices]) ** 2 @ weights) / 2
            totals = np.bincount(indices, weights)
            indices = np.flatnonzero(totals)
            y = means[indices]
            weights = totals[indices]
        self.loss.decompose(collector, coef.take_rows(indices), y, weights)
