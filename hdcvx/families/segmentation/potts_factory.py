"""Changes in the mean of a series."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.inputs import as_flag
from hdcvx._utils.inputs.positions import warn_if_dates_are_unsorted
from hdcvx._utils.types import MatrixLike
from hdcvx.core.family import make_log_grid
from hdcvx.counting_problem import CountingProblem
from hdcvx.families.segmentation.potts_family import estimate_column_scales, get_noise_estimate
from hdcvx.families.segmentation.potts_solution import PottsSolution
from hdcvx.losses.scaled_signal import ScaledSignal
from hdcvx.losses.signal import Signal
from hdcvx.penalties import Changes
from hdcvx.tuning.results import CrossValidation

__all__ = ["potts"]


def potts(
    y: MatrixLike, lam: float | None = None, *, min_size: int = 1, standardize: bool | None = None
) -> PottsProblem:
    """Minimise ½‖y − θ‖² + λ·(number of changes in θ), exactly.

    Args:
        y: A series of shape (n,), or (n, d) for columns that change together. NaN is missing.
        lam: The penalty per change. If omitted, `solve` uses a BIC-type penalty from a noise
            estimate that allows for autocorrelation, ties and counts. Packages whose squared
            error has no ½ need a penalty of 2λ.
        min_size: The fewest observed rows that a segment may have.
        standardize: True divides each column's errors by its noise level, and False keeps the
            units. None keeps them too, but choosing λ then raises `ValueError` if one column's
            noise level is over 100 times another's.

    Returns:
        The problem, whose `solve` returns the segment means and `change_points`.

    Raises:
        ValueError: If `y` is invalid, `lam` is negative, or `min_size` exceeds the observed rows.

    Example:
        >>> potts([0.0, 0.1, 0.0, 5.0, 5.1], lam=0.5).solve().change_points
        array([3])
    """
    data = Signal(y)
    warn_if_dates_are_unsorted(data.index)
    data.stores_coefficients = False
    penalty = Changes(min_size).fitted_to(data)
    if standardize is not None:
        is_scaled = as_flag(standardize, "standardize")
        data = ScaledSignal(data, estimate_column_scales(data) if is_scaled else np.ones(1))
    return PottsProblem(data, penalty, lam, name="potts")


class PottsProblem(CountingProblem[PottsSolution, Signal, Changes]):
    """The problem, with a cross-validation grid that depends on the noise."""

    def cross_validate(
        self, cv: Any = 5, lams: ArrayLike | None = None, *args: Any, **kwargs: Any
    ) -> CrossValidation[PottsSolution]:
        """As `Problem.cross_validate`, but the default `lams` end where a fit would follow noise.

        Autocorrelated noise predicts held-out neighbours, so their loss cannot reject such a fit.
        """
        if lams is None and (min_lam := get_noise_estimate(self).min_lam):
            max_lam = max(self.lam_max, 2 * min_lam)
            lams = make_log_grid(max_lam, min_lam / max_lam, 50)
        return super().cross_validate(cv, lams, *args, **kwargs)
