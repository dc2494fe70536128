"""The native regression solver: solve on few columns, check them all, and repeat."""

import itertools
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request, Solver
from hdcvx.core.stacks import Points
from hdcvx.families.regression.certificate import can_certify
from hdcvx.families.regression.models import RegressionModel, SparsityModel, has_sparsity
from hdcvx.families.regression.solvers.search import WorkingSetSearch, is_quadratic_model
from hdcvx.families.regression.sufficient_statistics import summarize_for_path
from hdcvx.losses.regression import Regression
from hdcvx.penalties.groups import GroupNorms

MAX_GROUP_SIZE = 1000
"""Block descent holds a dense Gram matrix for each group."""


class WorkingSet(Solver[Regression]):
    """Newton steps on a growing set of columns."""

    method = "active-set Newton on a working set of columns"
    refines = True

    def declines(self, model: RegressionModel) -> str | None:
        if model.has_general_terms:
            return "it takes bounds and affine constraints, but no other constraint or added term"
        if not has_sparsity(model):
            return f"{type(model.penalty).__name__} is not a penalty that selects columns"
        penalty = model.penalty
        if isinstance(penalty, GroupNorms) and np.bincount(penalty.codes).max() > MAX_GROUP_SIZE:
            return f"a group has more than {MAX_GROUP_SIZE} columns"
        if not can_certify(model):
            return (
                f"the loss {type(model.data.loss).__name__} lacks conjugate, and gradient or prox"
            )
        return None

    def solve(self, model: RegressionModel, request: Request) -> Point:
        (points,) = self.solve_runs(model, np.array([model.lam]), request)
        return _get_single_point(points)

    def solve_path(self, model: RegressionModel, lams: Array, request: Request) -> Iterator[Point]:
        return itertools.chain.from_iterable(self.solve_runs(model, lams, request))

    def solve_runs(self, model: RegressionModel, lams: Array, request: Request) -> Iterator[Points]:
        if is_quadratic_model(model) and (summary := summarize_for_path(model.data, len(lams))):
            model = model.replace(data=summary)
        assert has_sparsity(model)
        return WorkingSetSearch(model, request, len(lams)).solve_path(np.array(lams))


def solve_on(model: SparsityModel, request: Request, columns: Array) -> Point:
    """Solve with every coefficient outside `columns` at zero, unless a bound forbids that."""
    search = WorkingSetSearch(model, request, 1, columns)
    return _get_single_point(
        search.make_points(search.subproblem.solve(np.array([model.lam]), search.rtol), 1)
    )


def _get_single_point(points: Points) -> Point:
    point = points[0]
    point.cached_products.extend(points.cached_products)
    return point
