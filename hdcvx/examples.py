"""One small problem from every factory, for the self-check and the property tests."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

import hdcvx as hd
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import SparseArray

type AnyProblem = hd.Problem[Any, Any, Any]


@dataclass(frozen=True)
class Sample:
    """A design, a response to it, and a second response with a column for each of three outputs."""

    X: Array
    y: Array
    Y: Array

    @classmethod
    def draw(cls, seed: int = 0, n: int = 40, p: int = 6) -> Sample:
        """Correlated Gaussian columns, of which the first and last matter."""
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
        y = X[:, 0] - X[:, -1] / 2 + 2.0 * (np.arange(n) > n // 2) + rng.normal(size=n) / 2
        return cls(X, y, np.outer(y, [1.0, 0.5, -1.0]) + rng.normal(size=(n, 3)))

    def split_rows(self) -> list[Array]:
        """The rows of X whose y is above its median, and the others."""
        is_high = self.y > np.median(self.y)
        return [self.X[is_high], self.X[~is_high]]


def _make_group_lasso(s: Sample) -> AnyProblem:
    return hd.group_lasso(s.X, s.y, None, np.arange(s.X.shape[1]) // 2, l1_ratio=0.2)


def _mask_entries(Y: Array) -> Array:
    return np.where(np.arange(Y.size).reshape(Y.shape) % 7 == 3, np.nan, Y)[:8]


def _make_cycle(n: int) -> SparseArray:
    return hd.operators.incidence(np.column_stack([np.arange(n), (np.arange(n) + 1) % n]))


def _make_counts(y: Array) -> Array:
    """Counts that rise with y, from its ranks, so that its units and offset have no effect."""
    return np.argsort(np.argsort(y)) // 4


EXAMPLES: dict[str, Callable[[Sample], AnyProblem]] = {
    "lasso": lambda s: hd.lasso(s.X, s.y),
    "lasso, sparse": lambda s: hd.lasso(sp.csc_array(s.X), s.y),
    "lasso, logistic": lambda s: hd.lasso(s.X, s.y > np.median(s.y), loss="logistic"),
    "lasso, Poisson": lambda s: hd.lasso(s.X, _make_counts(s.y), loss="poisson"),
    "lasso, gamma with an offset": lambda s: hd.lasso(
        s.X, 0.5 + _make_counts(s.y), loss="gamma", offset=np.log1p(_make_counts(s.Y[:, 1]))
    ),
    "lasso, Tweedie": lambda s: hd.lasso(s.X, 0.7 * _make_counts(s.y), loss="tweedie"),
    "lasso, negative binomial": lambda s: hd.lasso(
        s.X, _make_counts(s.y) ** 2, loss="negative_binomial"
    ),
    "lasso, hinge": lambda s: hd.lasso(s.X, s.y > np.median(s.y), loss="hinge"),
    "lasso, Cox": lambda s: hd.lasso(s.X, np.column_stack([s.y, s.y < s.y.max()]), loss="cox"),
    "lasso, Huber": lambda s: hd.lasso(s.X, s.y, loss="huber"),
    "lasso, quantile": lambda s: hd.lasso(s.X, s.y, loss="quantile"),
    "lasso, square-root": lambda s: hd.lasso(s.X, s.y, loss="sqrt"),
    "elastic net": lambda s: hd.elastic_net(s.X, s.y),
    "group lasso": _make_group_lasso,
    "group lasso, three responses": lambda s: hd.group_lasso(s.X, s.Y),
    "lasso, multinomial": lambda s: hd.lasso(s.X, s.Y.argmax(axis=1), loss="multinomial"),
    "ridge": lambda s: hd.ridge(s.X, s.y, 0.5),
    "SLOPE": lambda s: hd.slope(s.X, s.y),
    "SLOPE, three responses": lambda s: hd.slope(s.X, s.Y),
    "adaptive lasso": lambda s: hd.adaptive_lasso(s.X, s.y),
    "adaptive lasso, three responses": lambda s: hd.adaptive_lasso(s.X, s.Y),
    "least squares": lambda s: hd.least_squares(s.X, s.y),
    "Dantzig selector": lambda s: hd.dantzig_selector(s.X, s.y),
    "basis pursuit": lambda s: hd.basis_pursuit(s.X[:3], s.y[:3]),
    "best subset": lambda s: hd.best_subset(s.X, s.y),
    "graphical lasso": lambda s: hd.graphical_lasso(s.X),
    "joint graphical lasso": lambda s: hd.joint_graphical_lasso(s.split_rows()),
    "latent graphical lasso": lambda s: hd.latent_graphical_lasso(s.X),
    "neighbourhood selection": lambda s: hd.neighborhood_selection(s.X),
    "Ising": lambda s: hd.ising(np.median(s.X, axis=0) < s.X),
    "fused lasso, chain": lambda s: hd.fused_lasso(s.y),
    "fused lasso, image": lambda s: hd.fused_lasso(s.Y),
    "fused lasso, graph": lambda s: hd.fused_lasso(s.y, D=_make_cycle(len(s.y))),
    "fused lasso, design": lambda s: hd.fused_lasso(s.y, X=s.X),
    "trend filter": lambda s: hd.trend_filter(s.y),
    "trend filter, Poisson": lambda s: hd.trend_filter(1 + _make_counts(s.y), loss="poisson"),
    "Potts": lambda s: hd.potts(s.y),
    "Potts, three columns": lambda s: hd.potts(s.Y),
    "change points": lambda s: hd.change_points(s.Y, cost="linear"),
    "regression change points": lambda s: hd.regression_change_points(s.X, s.y),
    "functional regression": lambda s: hd.functional_regression(s.Y, s.X[:, :3], s.X[:, 3:]),
    "matrix completion": lambda s: hd.matrix_completion(_mask_entries(s.Y)),
}


def with_moderate_lam(problem: AnyProblem, fraction: float = 0.3) -> AnyProblem:
    """The problem at a fraction of `lam_max`, unless it has a λ already."""
    return problem if problem.lam is not None else problem.with_lam(fraction * problem.lam_max)
