"""The solver, certificate and conventions of the joint and latent models."""

import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, UnconstrainedSolver
from hdcvx.core.verifier import Candidate, Convention, Verifier
from hdcvx.families.graphical.grids import make_graph_grid
from hdcvx.families.graphical.stacked.penalty import StackPenalty, compute_unit_factors
from hdcvx.families.graphical.stacked.solver import minimize
from hdcvx.losses.base import DataFit
from hdcvx.losses.gaussian import as_node_matrix, get_symmetric_part
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Resolve, Scaling
from hdcvx.solvers.convex_family import ConvexFamily

type StackModel = Model[DataFit, StackPenalty]

FULL_TOLERANCE_NODES = 200
"""Smaller problems are solved past `tol`, since the extra iterations are inexpensive."""


class StackSolver(UnconstrainedSolver[DataFit, StackPenalty]):
    """Its point's `dual` is the fitted covariances less S."""

    method = "proximal gradient steps, then ADMM if they are slow"

    def solve(self, model: StackModel, request: Request) -> Point:
        problem = model.penalty.make_scaled_problem(model.lam)
        count, p, _ = problem.S.shape
        start = None
        if request.start is not None:
            start = problem.read_coef(np.asarray(request.start.coef))
            start = np.add(start, start.mT, order="C") / 2
        margin = 0.5 * min(max((p / FULL_TOLERANCE_NODES) ** 2, 1e-3), 1.0)
        best = minimize(problem, start, max(margin * request.tol, 1e-14) * count * p, request)
        return Point(problem.make_coef(best.Z), best.dual * problem.factors)


def certify_stack(model: StackModel, coef: Array, dual: Array) -> Certificate:
    """The objective at `coef`, less the bound from the feasible dual nearest to `dual`."""
    problem = model.penalty.make_scaled_problem(model.lam)
    count, p, _ = problem.S.shape
    violation, is_feasible = model.penalty.measure_violation(coef, model.lam)
    objective = model.get_base_objective(coef)
    scaled = dual / problem.factors
    bound = problem.compute_bound(
        problem.project_dual(np.zeros(scaled.shape), np.add(scaled, scaled.mT, order="C") / 2)
    )
    log_factors = np.log(problem.factors.diagonal(0, 1, 2))
    magnitude = np.abs(problem.read_coef(coef).diagonal(0, 1, 2)).sum() + np.abs(log_factors).sum()
    gap = abs(objective - bound - log_factors.sum()) + 4 * np.finfo(float).eps * magnitude
    return Certificate(objective, float(gap), count * p, violation=violation, feasible=is_feasible)


class StackForm(ConicForm[DataFit, StackPenalty]):
    """Works on the scale of correlations."""

    def get_scaling(self, model: StackModel) -> Scaling:
        penalty = model.penalty
        inflated = penalty.S + model.lam * penalty.matrix * penalty.unit_factors
        scales = 1 / compute_unit_factors(inflated, True)
        return Scaling(np.broadcast_to(scales, model.data.shape).copy())

    def require_minimizer(self, model: StackModel, request: Request) -> None:
        if model.custom is None:
            model.penalty.make_scaled_problem(model.lam)

    def get_raw_point(self, model: StackModel, result: ConicResult) -> Point:
        return replace(result.point, coef=(result.point.coef + result.point.coef.mT) / 2)

    def iter_polished_points(
        self, model: StackModel, result: ConicResult, resolve: Resolve, request: Request
    ) -> Iterator[Point]:
        """One proximal gradient step gives exact zeros, ties and rank."""
        if model.custom is not None:
            yield from super().iter_polished_points(model, result, resolve, request)
            return
        problem = model.penalty.make_scaled_problem(model.lam)
        diagonal = problem.make_diagonal_start()
        if (evaluation := problem.evaluate(diagonal)) is not None:
            moved = problem.prox(diagonal + evaluation.shift, 1.0)
            # A fixed point is the minimiser; near `lam_max` a conic solver cannot resolve it.
            if np.allclose(moved, diagonal, rtol=1e-12, atol=0):
                yield Point(problem.make_coef(diagonal))
        Z = problem.read_coef(self.get_raw_point(model, result).coef)
        if (evaluation := problem.evaluate(Z)) is not None:
            step = float(np.linalg.eigvalsh(Z).min()) ** 2
            polished = problem.prox(Z + step * evaluation.shift, step)
            if problem.evaluate(polished) is not None:
                yield Point(problem.make_coef(polished))


class StackVerifier(Verifier[DataFit, StackPenalty]):
    """Reads a sequence of matrices, and recognises other conventions of the penalty."""

    def read(self, model: StackModel, candidate: Candidate, name: str = "the candidate") -> Array:
        if isinstance(candidate, Mapping):
            raise TypeError(f"{name} is a dict; pass a list of matrices, in the order of fit.coef")
        if isinstance(candidate, (list, tuple)):
            candidate = [as_node_matrix(each, name, model.data.labels) for each in candidate]
        parts = [get_symmetric_part(each) for each in super().read(model, candidate, name)]
        coef = np.array([matrix for matrix, _ in parts])
        if max(asymmetry for _, asymmetry in parts[: len(model.penalty.S)]) > 0.05:
            raise ValueError(f"{name} is not symmetric; pass a stack of symmetric matrices")
        return coef

    def get_support(self, model: StackModel, coef: Array) -> Array:
        return np.triu(coef[: len(model.penalty.S)] != 0, 1)

    def list_conventions(self, model: StackModel, coef: Array) -> Iterator[Convention]:
        for keyword in ("penalize_diagonal", "standardize"):
            penalty = copy.copy(model.penalty)
            value = not getattr(penalty, keyword)
            setattr(penalty, keyword, value)
            diagnosis = f"it solves the problem with {keyword}={value}; pass that to the factory"
            yield Convention(diagnosis, model.replace(penalty=penalty), coef)


class StackFamily(ConvexFamily[DataFit, StackPenalty]):
    """A subclass gives `matches`, `lam_max`, its tuning and its solution."""

    solvers = (StackSolver(),)
    conic = StackForm()
    verifier = StackVerifier()

    def certify(self, model: StackModel, point: Point) -> Certificate | None:
        if model.custom is not None or point.dual is None:
            return None
        return certify_stack(model, np.asarray(point.coef), point.dual)

    def certify_generically(
        self, model: StackModel, point: Point, limits: Request
    ) -> Certificate | None:
        if model.custom is not None:
            return super().certify_generically(model, point, limits)
        request = Request(1e-2 * limits.tol, start=point, deadline=limits.deadline)
        return self.certify(model, Point(point.coef, StackSolver().solve(model, request).dual))

    def get_gap_scale(self, model: StackModel, objective: float) -> float:
        return math.prod(model.penalty.S.shape[:2])

    def get_selected_size(self, model: StackModel, coef: Array) -> float:
        """The penalty without the diagonal, which never stops changing with λ."""
        selected = np.array(coef)
        selected[: len(model.penalty.S)] *= 1 - np.eye(selected.shape[1])
        return model.penalty.value(selected)

    def get_default_lams(self, model: StackModel, lam_max: float) -> Array:
        S = np.abs(model.penalty.S / model.penalty.unit_factors).max(axis=0)
        is_wide = (vars(model.data)["n"] or 0) <= len(S)
        stds = np.sqrt(S.diagonal())
        return make_graph_grid(lam_max, S, np.ones(S.shape), stds, is_wide=is_wide)
