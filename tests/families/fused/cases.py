"""Random fused lasso problems, each beside its literal cvxpy model."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import hdcvx as hd
from hdcvx import operators

STRUCTURES = ["chain", "weighted chain", "grid", "graph", "trend", "uneven trend", "general"]
VARIANTS = ["plain", "missing", "sparsity", "sparse missing", "tall", "wide", "sparse design"]
CONSTRAINTS = {
    "none": lambda theta: [],
    "bounded": lambda theta: [theta >= -0.3, theta <= 0.8],
    "monotone": lambda theta: [cp.diff(theta) >= 0],
    "convex": lambda theta: [cp.diff(theta, 2) >= 0],
    "pinned": lambda theta: [cp.sum(theta) == 1, theta[0] == 0.5, theta[1] >= 0.7],
}


@dataclass
class Case:
    problem: hd.Problem
    y: np.ndarray
    D: np.ndarray
    X: np.ndarray | None
    sparsity: float
    constrain: object

    def objective(self, theta):
        seen = ~np.isnan(self.y)
        residual = self.y[seen] - (theta if self.X is None else self.X @ theta)[seen]
        if self.X is not None:
            residual = residual - cp.mean(residual)
        penalty = self.problem.lam * cp.norm1(self.D @ theta) + self.sparsity * cp.norm1(theta)
        return cp.sum_squares(residual) / 2 + penalty

    def optimum(self):
        theta = cp.Variable(self.D.shape[1])
        literal = cp.Problem(cp.Minimize(self.objective(theta)), self.constrain(theta))
        return literal.solve(cp.CLARABEL, tol_gap_abs=1e-9, tol_gap_rel=1e-9)


def make_operator(rng, structure, side):
    """A dense D on side² entries, and the arguments with which `trend_filter` would build it."""
    size = side * side
    if "trend" in structure:
        order = int(rng.integers(1, 4))
        x = None
        if structure == "uneven trend":
            whole = rng.random() < 0.5
            x = np.cumsum(rng.integers(1, 4, size) if whole else rng.uniform(0.3, 2, size))
        return operators.difference(size, order + 1, x).toarray(), {"order": order, "x": x}
    if structure == "grid":
        return operators.grid((side, side)).toarray(), None
    if structure == "graph":
        edges = rng.integers(0, size, (rng.integers(2, 3 * size), 2))
        weights = rng.choice([0.5, 1.0, 3.0], len(edges))
        return operators.incidence(edges, size, weights=weights).toarray(), None
    if structure == "general":
        shape = (rng.integers(2, 2 * size), size)
        return rng.normal(size=shape) * (rng.random(shape) < 3 / size), None
    weights = rng.choice([0, 0.3, 1, -2], (size - 1, 1)) if structure != "chain" else 1
    return rng.permutation(weights * np.diff(np.eye(size), axis=0)), None


def make_random_case(seed, structure, variant, constraint="none", side=None):
    rng = np.random.default_rng(seed)
    side = side or int(rng.integers(3, 8))
    D, trend = make_operator(rng, structure, side)
    size = side * side
    y = truth = np.repeat(rng.normal(size=side), side)
    X = None
    if variant in ("tall", "wide", "sparse design"):
        X = rng.normal(size=(size // 2 if variant == "wide" else 2 * size, size))
        X *= rng.random(X.shape) < (0.2 if variant == "sparse design" else 1)
        y = 3 + X @ truth
    y = y + 0.5 * rng.normal(size=y.size)
    if rng.random() < 0.25:
        y = np.rint(y)  # Ties make the active set degenerate.
    if "missing" in variant:
        y[rng.permutation(size)[: size // 3]] = np.nan
    sparsity = 0.2 if variant in ("sparsity", "sparse missing", "wide") else 0.0
    lam = 10 ** rng.uniform(-2, 1.5)
    if trend and X is None and not sparsity:
        problem = hd.trend_filter(y, lam, **trend)
    else:
        design = sp.csr_array(X) if variant == "sparse design" else X
        problem = hd.fused_lasso(y, lam, D, X=design, sparsity=sparsity)
    constrain = CONSTRAINTS[constraint]
    if constraint != "none":
        problem = problem.subject_to(constrain(problem.variable))
    return Case(problem, y, D, X, sparsity, constrain)
