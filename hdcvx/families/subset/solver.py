"""The exact solver for best subset selection."""

import contextlib
import math
import time
import weakref
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import wait_for
from hdcvx.core.certificate import Point
from hdcvx.core.model import Model
from hdcvx.core.solver import Request, Solver
from hdcvx.families.subset.design import SubsetDesign
from hdcvx.families.subset.search import SubsetSearch
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared
from hdcvx.penalties import L0

MAX_DENSE_ENTRIES = 50_000_000
MIN_THREADED_ENTRIES = 1_000_000
"""With a larger X, one factorisation can outlast the time limit, so the search gets a thread."""
GRACE_SECONDS = 0.2

_DESIGN_CACHE: weakref.WeakKeyDictionary[Regression, SubsetDesign] = weakref.WeakKeyDictionary()


def _get_design(data: Regression) -> SubsetDesign:
    """The prepared design, which every λ on the same data shares."""
    if data not in _DESIGN_CACHE:
        sqrt_weights = np.sqrt(data.weights)
        X = data.design.centred()
        X *= sqrt_weights[:, None]
        _DESIGN_CACHE[data] = SubsetDesign(X, data.y * sqrt_weights)
    return _DESIGN_CACHE[data]


class BranchAndBound(Solver[Regression, L0]):
    """A local search for a good subset, then branch and bound to prove or improve it."""

    method = "branch and bound"

    def declines(self, model: Model[Regression, L0]) -> str | None:
        if type(model.data.loss) is not Squared:
            return "branch and bound needs the squared loss"
        if math.prod(model.data.design.shape) > MAX_DENSE_ENTRIES:
            return (
                f"X has more than {MAX_DENSE_ENTRIES:,} entries; "
                "screen its columns with a lasso first"
            )
        return None

    def solve(self, model: Model[Regression, L0], request: Request) -> Point:
        searches: list[SubsetSearch] = []

        def run_search() -> None:
            design = _get_design(model.data)
            search = SubsetSearch(design, model.lam / design.y_norm**2, lambda: request.expired)
            searches.append(search)
            if request.start is not None:
                search.set_warm_start(np.flatnonzero(request.start.coef[design.columns]))
            search.run()

        if math.prod(model.data.design.shape) < MIN_THREADED_ENTRIES:
            run_search()
        else:
            with contextlib.suppress(TimeoutError):
                wait_for(run_search, max(request.seconds_left, 0.0) + GRACE_SECONDS)
        coef = np.zeros(model.data.shape)
        if not searches:
            return Point(coef, bound=0.0, search_lam=model.lam)
        # The bound is read first: a timed-out search may still find a better subset.
        lower_bound = searches[0].lower_bound
        best = searches[0].best
        design = searches[0].design
        coef[design.columns[best]] = design.fit_subset(best)[0] * design.y_norm / design.norms[best]
        return Point(coef, bound=lower_bound * design.y_norm**2, search_lam=model.lam)

    def solve_path(
        self, model: Model[Regression, L0], lams: Array, request: Request
    ) -> Iterator[Point]:
        point = request.start
        for completed_count, lam in enumerate(lams.tolist()):
            # One hard λ must not consume the time budget of the remaining values.
            seconds = request.seconds_left / min(len(lams) - completed_count, 10)
            step_request = replace(request, start=point, deadline=time.perf_counter() + seconds)
            point = self.solve(model.replace(lam=lam), step_request)
            yield point
