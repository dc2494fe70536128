"""Random composed problems, each beside the literal cvxpy model that it should equal."""

from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

import hdcvx as hd
from hdcvx.solvers.composite.problem import CompositeProblem

LOSSES = {
    "squared": lambda eta, y: cp.sum_squares(y - eta) / (2 * len(y)),
    "logistic": lambda eta, y: cp.mean(cp.logistic(eta) - cp.multiply(y, eta)),
    "poisson": lambda eta, y: cp.mean(cp.exp(eta) - cp.multiply(y, eta)),
    "huber": lambda eta, y: cp.mean(cp.huber(y - eta, 0.7)) / 2,
    "quantile": lambda eta, y: cp.mean(0.8 * cp.pos(y - eta) + 0.2 * cp.pos(eta - y)),
    "sqrt": lambda eta, y: cp.norm(y - eta) / np.sqrt(len(y)),
}
LOSS_OBJECTS = {"huber": hd.losses.Huber(0.7), "quantile": hd.losses.Quantile(0.8)}
NORMS = {
    "l1": cp.norm1,
    "l2": cp.norm2,
    "linf": cp.norm_inf,
    "top_k": lambda z: cp.sum_largest(cp.abs(z), 3),
    "sorted": lambda z: cp.dotsort(cp.abs(z), np.linspace(1, 0.2, z.size)),
    "groups": lambda z: sum(cp.norm(z[k : k + 3]) for k in range(0, z.size, 3)),
    "overlapping": lambda z: sum(cp.norm(z[k : k + 4]) for k in range(0, z.size - 1, 2)),
    "squares": cp.sum_squares,
    "hinge": lambda z: cp.sum(cp.pos(z)),
    "huber": lambda z: cp.sum(cp.huber(z, 0.2)),
    "nuclear": lambda z: cp.normNuc(cp.reshape(z[:6], (2, 3), order="C")),
}
CONSTRAINTS = {
    "nonnegative": lambda b: [b >= 0],
    "box": lambda b: [b >= -0.3, b <= 0.4],
    "sum": lambda b: [cp.sum(b) == 0.5],
    "ball": lambda b: [cp.norm(b) <= 0.8],
    "l1_ball": lambda b: [cp.norm1(b - 0.02) <= 1.5],
    "ordered": lambda b: [cp.diff(b[:5]) >= 0],
    "cone": lambda b: [cp.norm(b[1:4]) <= b[0] + 0.1],
}


def draw_operator(rng, size):
    kind = rng.choice(["identity", "identity", "weights", "chain", "trend", "dense", "sparse"])
    if kind in ("chain", "trend"):
        return kind, hd.operators.difference(size, 1 + (kind == "trend"))
    if kind == "dense":
        return kind, rng.normal(size=(7, size)) / np.sqrt(size)
    if kind == "sparse":
        return kind, sparse.random_array((size, size), density=2 / size, rng=rng, format="csr")
    weights = rng.uniform(0.3, 3, size) if kind == "weights" else np.ones(size)
    return kind, sparse.diags_array(weights).tocsr()


class Case(NamedTuple):
    description: str
    problem: hd.Problem
    literal: cp.Problem


def draw_case(seed, shapes=((30, 8), (14, 20), (12, 12))):
    rng = np.random.default_rng(seed)
    n, p = shapes[rng.integers(len(shapes))]
    loss = str(rng.choice(list(LOSSES)))
    X = np.eye(n) if n == p else rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + rng.normal()
    eta = X[:, :4] @ rng.normal(size=4) / 2 + rng.normal(size=n) / 2
    eta -= eta.mean()
    y = {"logistic": 1.0 * (eta > 0), "poisson": 1.0 + rng.poisson(np.exp(eta))}.get(loss, eta)
    intercept = bool(rng.integers(2))
    lam = 10 ** rng.uniform(-2.5, -0.5)
    design = sparse.csr_array(X) if rng.random() < 0.25 else X
    problem = hd.lasso(design, y, lam, loss=LOSS_OBJECTS.get(loss, loss), intercept=intercept)
    b = cp.Variable(p)
    objective = LOSSES[loss](X @ b + intercept * cp.Variable(), y)
    # Without the ℓ1 term a likelihood may have no minimiser.
    if loss != "logistic" and rng.random() < 0.4:
        problem, lam = problem.with_lam(0.0), 0.0
    objective += lam * cp.norm1(b)
    words = [f"{loss} {n}×{p} lam={lam:.2g}"]
    for name in rng.choice(list(NORMS), rng.integers(1, 4)):
        kind, operator = draw_operator(rng, p)
        weight = 10 ** rng.uniform(-2.5, 0)
        offset = rng.normal(size=operator.shape[0]) * 0.1 * (rng.random() < 0.2)
        problem = problem.plus(weight * NORMS[name](operator @ problem.variable + offset))
        objective += weight * NORMS[name](operator @ b + offset)
        words.append(f"{name}∘{kind}")
    names = rng.choice(list(CONSTRAINTS), rng.integers(3), replace=False).tolist()
    if p > 50 and "l1_ball" in names:
        names = ["l1_ball"]
    problem = problem.subject_to([c for k in names for c in CONSTRAINTS[k](problem.variable)])
    constraints = [c for k in names for c in CONSTRAINTS[k](b)]
    return Case(" ".join(words + names), problem, cp.Problem(cp.Minimize(objective), constraints))


def rescale(problem, variable_scales, objective_scale):
    """The composite problem in y, for x = variable_scales * y, times `objective_scale`."""
    basis = sparse.diags_array(variable_scales * np.ones(problem.size)).tocsr()
    terms = [
        replace(term, argument=term.argument.substitute(basis)).scale(objective_scale)
        for term in problem.terms
    ]
    linear = objective_scale * variable_scales * problem.linear
    return CompositeProblem(terms, linear, objective_scale * problem.constant)
