"""What the non-convex families share: the lower bound of an exact search replaces a dual point."""

import math
import time
import warnings

from hdcvx._utils.errors import ConvergenceWarning
from hdcvx.core.certificate import Certificate, Point, get_gap_scale
from hdcvx.core.dispatch import certify
from hdcvx.core.family import Family
from hdcvx.core.model import Model
from hdcvx.core.solver import Request
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty

ROUNDING_RTOL = 1e-11
"""A search and the check sum in different orders, and agree within this relative difference."""


class SearchFamily[D: DataFit = DataFit, P: Penalty = Penalty](Family[D, P]):
    """The first of `solvers` is exact, and sets the `bound` and `search_lam` of its point."""

    probe_seconds = math.inf
    """How long each search on the way to `lam_max` may take."""

    def get_null_loss(self, model: Model[D, P]) -> float:
        """The data fit where nothing is selected."""
        raise NotImplementedError

    def get_loss_scale(self, model: Model[D, P]) -> float:
        """The order of the largest decrease in the data fit; override it if that can be < 0."""
        return self.get_null_loss(model)

    def get_item_penalty(self, model: Model[D, P]) -> float:
        """What each item that the penalty counts adds to the objective."""
        return model.lam

    def search(self, model: Model[D, P], seconds: float = math.inf) -> Point:
        """Run the exact search."""
        request = Request(0.0, certify, deadline=time.perf_counter() + seconds)
        return self.solvers[0].solve(model, request)

    def certify(self, model: Model[D, P], point: Point) -> Certificate:
        # Only the family's own search is trusted, so another solver's point is compared with it.
        bound = (point if point.search_lam == model.lam else self.search(model)).bound
        objective = model.get_base_objective(point.coef)
        # Only without an item penalty can the objective be pure rounding error.
        null_loss = 0.0 if self.get_item_penalty(model) else self.get_null_loss(model)
        gap = objective - max(bound, 0.0)
        if gap <= ROUNDING_RTOL * get_gap_scale(bound, null_loss):
            gap = 0.0
        scale = get_gap_scale(objective, null_loss)
        return Certificate(objective, gap, scale, model.data.best_intercept(point.coef))

    def lam_max(self, model: Model[D, P]) -> float:
        """The largest decrease in loss per item counted, by Dinkelbach's iteration."""
        null_loss = self.get_null_loss(model)
        scale = self.get_loss_scale(model)
        lam = scale / 8
        rising = False
        while lam > 1e-16 * scale:
            trial = model.replace(lam=lam)
            point = self.search(trial, self.probe_seconds)
            count = model.penalty.value(point.coef)
            ratio = (null_loss - model.data.value(point.coef)) / count if count else 0.0
            if ratio > lam:
                lam = ratio
                rising = True
            elif rising or count:
                if not self.certify(trial, point).meets(1e-6):
                    message = f"the search could not prove that lam_max is only {lam:.3g}"
                    warnings.warn(message, ConvergenceWarning, stacklevel=4)
                return lam + 1e-13 * scale  # The null fit must win the tie despite rounding.
            else:
                lam /= 8
        return 0.0
