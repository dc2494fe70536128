"""The adaptive lasso, whose weights come from a pilot fit to the same rows."""

import copy
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import ByColumn
from hdcvx.core.dispatch import make_request
from hdcvx.core.family import make_log_grid
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.model import Model
from hdcvx.core.path import solve_default_grid
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.families.regression.family import RegressionFamily
from hdcvx.families.regression.multi.family import MultiFamily
from hdcvx.families.regression.sufficient_statistics import summarize_for_path
from hdcvx.families.regression.tuning import GRID_LENGTH, RegressionTuning
from hdcvx.losses.base import DataFit
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared, SquareRoot
from hdcvx.penalties.l1 import L1
from hdcvx.penalties.row_sparsity import RowSparsity

PILOT_DECADES = 6
PILOT_LAMS_PER_DECADE = 20
PILOT_TOL = 1e-9


def _iter_pilot_path(model: Model) -> Iterator[Solution]:
    """Fits below `lam_max`, solved a quarter of a decade at a time since the caller stops early."""
    count = PILOT_DECADES * PILOT_LAMS_PER_DECADE
    grid = make_log_grid(get_lam_max(model) or 1.0, 10.0**-PILOT_DECADES, count + 1)[1:]
    request = make_request(model, PILOT_TOL)
    for lams in np.split(grid, 4 * PILOT_DECADES):
        for fit in solve_default_grid(model, lams, "auto", request):
            yield fit
        request = replace(request, start=fit.point)


def fit_pilot(data: Regression | MultiRegression, weights: ByColumn | None) -> Array:
    """The standardised lasso that minimises the corrected AIC (Hurvich and Tsai, 1989).

    It is not the null fit, and selects fewer than n/2 columns unless the first fit has more.
    """
    model: Model = Model(data, L1(weights, standardize=True), name="pilot lasso")
    tuning = get_family(model).tuning
    base = data.base if isinstance(data, MultiRegression) else data
    n = base.weight_total if base.has_integer_weights else np.count_nonzero(data.weights)
    if isinstance(data, MultiRegression) and not data.is_multinomial:
        n *= data.shape[1]
    best_score = math.inf
    best_index = 0
    pilot = None
    for index, fit in enumerate(_iter_pilot_path(model)):
        information = tuning.get_information(fit)
        df = information.df
        if pilot is not None and (2 * df > n or index > best_index + 2 * PILOT_LAMS_PER_DECADE):
            break
        row_count = n if isinstance(data, CoxRegression) else information.samples  # Not events.
        mean_deviance = information.deviance / row_count
        if information.dispersion is not None:
            mean_deviance = math.log(max(mean_deviance, np.finfo(float).tiny))
        score = mean_deviance + 2 * df / max(n - df - 1, 1)
        if pilot is None or score < best_score:
            best_score = score
            best_index = index
            pilot = fit.coef
    assert pilot is not None
    return pilot


class AdaptiveL1(L1):
    """Σ w_j s_j|b_j| / (s_j|pilot_j|)^power, where s_j is the column's standard deviation.

    Pairing it with other data, as folds and resamples do, fits `pilot` to those data.
    """

    pilot: Array
    _pilot_data: DataFit | None = None

    def __init__(self, weights: ByColumn | None = None, power: float = 1.0) -> None:
        super().__init__(weights, standardize=True)
        self.given_weights = weights
        self.power = as_number(power, "power", open_ends=True)

    def formula(self, symbol: str) -> str:
        return f"λ‖w∘{symbol}‖₁, with w from a pilot lasso"

    def make_grid(self, lam_max: float) -> Array:
        """A column enters at a λ of the order of its coefficient to the power 1 + `power`."""
        return make_log_grid(lam_max, 1e-2 ** (1 + self.power), GRID_LENGTH)

    def _has_pilot_for(self, data: Regression) -> bool:
        source = self._pilot_data
        if not isinstance(source, Regression) or data is source:
            return data is source
        # A solver may replace the rows by their sufficient statistics, which are p + 2 rows.
        is_summary_size = len(data.y) == data.shape[0] + 2
        return is_summary_size and data is summarize_for_path(source, GRID_LENGTH)

    def fitted_to(self, data: DataFit) -> Self:
        assert isinstance(data, Regression)
        fitted = copy.copy(self)
        if not self._has_pilot_for(data):
            fitted._pilot_data = data
            fitted.pilot = fit_pilot(data, self.given_weights)
            given = L1(self.given_weights).fitted_to(data)
            sizes = (np.abs(fitted.pilot) * data.get_column_stds()) ** self.power
            weights = np.divide(given.l1, sizes, out=np.full(len(sizes), np.inf), where=sizes > 0)
            # Without an intercept, the pilot leaves a constant column unpenalised.
            weights[(fitted.pilot != 0) & (sizes == 0)] = 0.0
            weights[given.unpenalized_indices] = 0.0
            fitted.weights = weights
        return L1.fitted_to(fitted, data)

    def _adjust_flat(self, flat: Self, data: DataFit) -> None:
        assert isinstance(data, MultiRegression)
        if data is not self._pilot_data:
            self._pilot_data = data
            self.pilot = fit_pilot(data, self.given_weights)
        sizes = (np.abs(self.pilot) * data.base.get_column_stds()[:, None]).ravel() ** self.power
        is_omitted = (sizes == 0) & (flat.l1 > 0)
        flat.fixed_zero_indices = np.union1d(flat.fixed_zero_indices, np.flatnonzero(is_omitted))
        flat._set_factors(data, flat.l1, 1 / np.where(sizes > 0, sizes, 1.0))


class AdaptiveTuning(RegressionTuning[Regression, AdaptiveL1]):
    """The pilot counts rows, so a fold is not reduced to its sufficient statistics."""

    def make_training_model(self, model: Model[Regression, AdaptiveL1], train: Array) -> Model:
        return model.replace(data=model.data.take_rows(train))


class AdaptiveFamily(RegressionFamily[Regression, AdaptiveL1]):
    """The losses that have sufficient statistics. The others keep the lasso's families."""

    tuning = AdaptiveTuning()

    def matches(self, model: Model) -> bool:
        data = model.data
        is_adaptive = isinstance(model.penalty, AdaptiveL1)
        return is_adaptive and type(data) is Regression and type(data.loss) in (Squared, SquareRoot)

    def get_default_lams(self, model: Model[Regression, AdaptiveL1], lam_max: float) -> Array:
        return model.penalty.make_grid(lam_max)


class MultiAdaptiveFamily(MultiFamily):
    """Several responses or classes, where each entry of B has its own weight."""

    def matches(self, model: Model) -> bool:
        penalty = model.penalty
        return isinstance(penalty, RowSparsity) and isinstance(penalty.by_column, AdaptiveL1)

    def get_default_lams(self, model: Model[MultiRegression, Any], lam_max: float) -> Array:
        return model.penalty.by_column.make_grid(lam_max)
