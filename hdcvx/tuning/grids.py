"""Extending a default grid of λ whose last value scores best."""

import math
import os
import warnings

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
LOWEST_RATIO = 1e-9
"""Below this fraction of the first λ, the penalty is lost in the rounding of the data fit."""
LOWEST_EXTENSION_RATIO = 1e-5
"""A default grid that spans many decades may still be extended to this fraction of its last λ."""
STEPS_PER_EXTENSION = 10
STABLE_SIZE_CHANGE = 1e-2
"""A fit whose size changes by more than this fraction over a decade of λ has not converged."""
EXACT_FIT_RATIO = 1e-10
"""A score below this fraction of the first one may be shrinkage bias alone."""
QUADRATIC_RTOL = 1e-5
"""A column that has yet to enter moves the score further than this from a multiple of λ²."""


def get_selected_size(fit: Solution) -> float:
    """The size of a fit, as its penalty measures it."""
    return get_family(fit.problem).get_selected_size(fit.problem, fit.point.coef)


def is_last_best(scores: Array) -> bool:
    """Whether the last score is the unique minimum."""
    return len(scores) > 1 and int(np.argmin(scores)) == len(scores) - 1


class Extension:
    """Decides how far a default grid continues while its last λ scores best."""

    def __init__(self, model: Model, default_lams: Array) -> None:
        self.model = model
        self.default_length = len(default_lams)
        self.min_lam = min(
            LOWEST_RATIO * default_lams[0], LOWEST_EXTENSION_RATIO * default_lams[-1]
        )
        self.converged = False
        self.growing = False
        self.size_is_stable = False

    def get_next_lams(self, lams: Array, scores: Array) -> Array:
        """The next decade below the decreasing `lams`; empty if the grid is complete."""
        if self.converged or self._is_at_minimum(lams) or not is_last_best(scores):
            return lams[:0]
        return make_log_grid(lams[-1], 0.1, STEPS_PER_EXTENSION + 1)[1:]

    def record_decade(self, old_size: float, size: float, scores: Array, tolerance: float) -> None:
        """Record whether the last decade changed the fit, and lowered the score by `tolerance`."""
        gain = scores[-1 - STEPS_PER_EXTENSION] - scores[-1]
        self.size_is_stable = math.isclose(old_size, size, rel_tol=STABLE_SIZE_CHANGE)
        self.growing = size > old_size and not self.size_is_stable
        # One large coefficient can hide the entry of others, so a stable size ends the grid
        # only where the solvers slow down as λ nears 0.
        is_exact = get_family(self.model).tuning.is_exact_at_small_lam
        self.converged = gain < tolerance or (
            self.size_is_stable and (not is_exact or self._tends_to_zero(scores))
        )

    def is_separable(self, scores: Array) -> bool:
        """Whether a classifier's score still falls while its coefficients diverge."""
        is_classifier = get_family(self.model).tuning.is_classifier(self.model)
        return is_classifier and self.growing and is_last_best(scores)

    def count_useful_lams(self, lams: Array, scores: Array) -> int:
        """How much of the extended grid to keep, with a warning if the score has no minimum.

        For separable classes the grid ends where all but 1e-4 of the score's decrease is done.
        """
        if self.is_separable(scores):
            is_close = scores - scores[-1] <= 1e-4 * (scores[0] - scores[-1])
            count = max(int(is_close.argmax()) + 1, self.default_length)
            reason = "smaller ones only inflate the coefficients; the data may be separable"
            warn_at_edge(lams[count - 1], reason)
            return count
        if (
            is_last_best(scores)
            and self._is_at_minimum(lams)
            and self.growing
            and not self.converged
        ):
            warn_at_edge(lams[-1], "smaller penalties are lost to rounding")
        return len(lams)

    def _tends_to_zero(self, scores: Array) -> bool:
        """Whether the whole extension lowered the score like λ², to a negligible value.

        The data are then noiseless and no column is left to enter, so only rounding in the
        solver would end the grid.
        """
        decades = scores[self.default_length - 1 :: STEPS_PER_EXTENSION]
        is_quadratic = np.allclose(decades[:-1], 100 * decades[1:], rtol=QUADRATIC_RTOL, atol=0)
        return is_quadratic and bool(0 <= scores[-1] <= EXACT_FIT_RATIO * scores[0])

    def _is_at_minimum(self, lams: Array) -> bool:
        return bool(lams[-1] <= self.min_lam * (1 + 1e-9))


def warn_at_edge(lam: float, reason: str) -> None:
    """Warn that a smaller λ might have scored better."""
    message = f"the best lam, {lam:.3g}, is the smallest tried, because {reason}"
    warnings.warn(message, UserWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))
