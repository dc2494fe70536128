"""A customised lasso against the same model in plain cvxpy."""

import cvxpy as cp
import numpy as np

import hdcvx as hd
from problems.bench.conic_peers import create_conic_peers, evaluate_model
from problems.bench.data import draw_design, draw_response, draw_scale, format_shape
from problems.bench.harness import Benchmark, Case


def create_benchmark(name, goal_ratio, get_constraints=None, get_term=None):
    """`get_constraints(b, lasso_coef)` and `get_term(b, lam)` give the customisation."""

    def build(rng):
        X = draw_design(rng, 300, 5_000)
        y = draw_response(rng, X)
        lam = hd.lasso(X, y).lam_max * draw_scale(rng, 0.1)
        lasso_coef = hd.lasso(X, y, lam).solve().coef

        def solve():
            problem = hd.lasso(X, y, lam)
            if get_term:
                return problem.plus(get_term(problem.variable, lam)).solve()
            return problem.subject_to(get_constraints(problem.variable, lasso_coef)).solve()

        def build_model():
            b = cp.Variable(X.shape[1])
            objective = cp.sum_squares(y - cp.Variable() - X @ b) / (2 * len(y)) + lam * cp.norm1(b)
            if get_term:
                return cp.Problem(cp.Minimize(objective + get_term(b, lam)))
            return cp.Problem(cp.Minimize(objective), get_constraints(b, lasso_coef))

        peers = create_conic_peers(build_model, ["SCS", "Clarabel"])
        return Case(f"{format_shape(X)}, λ = {lam:.3g}", solve, peers, evaluate_model)

    return Benchmark(f"Lasso, 300 × 5,000, {name}", build, goal_ratio)


def get_bound_and_cone(b, lasso_coef):
    """Return a lower bound and a Euclidean ball, both of which exclude `lasso_coef`."""
    return [b >= 0.5 * lasso_coef.min(), cp.norm2(b) <= 0.7 * np.linalg.norm(lasso_coef)]


BENCHMARKS = [
    create_benchmark("a bound and a cone", 30, get_bound_and_cone),
    create_benchmark("added ‖b‖∞", 50, get_term=lambda b, lam: 3 * lam * cp.norm_inf(b)),
    create_benchmark("sum to zero", 300, lambda b, _: [cp.sum(b) == 0]),
]
