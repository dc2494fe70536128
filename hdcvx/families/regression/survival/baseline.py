"""The baseline hazard of a Cox fit, from which survival curves follow."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import cast

import numpy as np

from hdcvx._utils.inputs import Array, as_array
from hdcvx._utils.types import Index, MatrixLike
from hdcvx.losses.cox import MAX_LOG_HAZARD_RATIO
from hdcvx.losses.cox_function import evaluate_risk_sets
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.losses.cox_response import read_stratum_labels


@dataclass(frozen=True, eq=False)
class BaselineHazard:
    """The cumulative hazard at a linear predictor of 0: a step function for each stratum."""

    times: Array
    """The event times, ordered by stratum and increasing within each."""
    log_cumulative_hazard: Array
    """Its logarithm at each of `times`, which stays finite for columns far from 0."""
    strata: Array
    """For each of `times`, its index in `stratum_labels`, or 0 if there are none."""
    stratum_labels: tuple[Hashable, ...] | None = None

    @property
    def cumulative_hazard(self) -> Array:
        """The value at each of `times`."""
        return np.exp(self.log_cumulative_hazard)

    def encode_strata(self, strata: MatrixLike | None, index: Index, row_count: int) -> Array:
        """Each new row's index in `stratum_labels`, from one label or one for each row."""
        if self.stratum_labels is None:
            if strata is not None:
                raise ValueError("strata is given, but the fit has no strata; leave it out")
            return np.zeros(row_count, dtype=np.int64)
        if strata is None:
            raise ValueError("the fit has strata; pass strata, with one label or one for each row")
        codes = {label: code for code, label in enumerate(self.stratum_labels)}
        is_single = np.isscalar(strata) or (isinstance(strata, tuple) and strata in codes)
        if is_single:
            labels = [cast("Hashable", strata)] * row_count
        else:
            labels = read_stratum_labels(strata, index, row_count)
        if unknown := [label for label in dict.fromkeys(labels) if label not in codes]:
            raise ValueError(
                f"strata has the labels {unknown[:5]}, which the fit has no baseline hazard for; "
                f"use those of the training rows, such as {list(codes)[:5]}"
            )
        return np.array([codes[label] for label in labels])

    def compute_cumulative_hazards(
        self, eta: Array, times: MatrixLike | float | None, strata: Array
    ) -> Array:
        """One row for each predictor in `eta` and index in `strata`; one column for each time."""
        times = np.unique(self.times) if times is None else as_array(times, "times").ravel()
        log_hazards = np.empty((len(eta), len(times)))
        for code in np.unique(strata):
            own = slice(*np.searchsorted(self.strata, [code, code + 1]))
            steps = np.append(-np.inf, self.log_cumulative_hazard[own])
            log_hazards[strata == code] = steps[np.searchsorted(self.times[own], times, "right")]
        return np.exp(np.minimum(log_hazards + eta[:, None], MAX_LOG_HAZARD_RATIO))


def estimate_baseline_hazard(data: CoxRegression, eta: Array) -> BaselineHazard:
    """Breslow's estimator, or Efron's, for uncentred predictors that include any offset."""
    risk_sets = data.cox.risk_sets
    log_sums = evaluate_risk_sets(risk_sets, eta).log_sums[risk_sets.term_nodes]
    log_terms = np.log(risk_sets.term_weights * data.cox.weight_scale) - log_sums
    starts = np.searchsorted(risk_sets.term_times, np.arange(len(risk_sets.times)))
    increments = np.logaddexp.reduceat(log_terms, starts)
    parts = np.split(increments, np.flatnonzero(np.diff(risk_sets.time_strata)) + 1)
    return BaselineHazard(
        risk_sets.times.copy(),
        np.concatenate([np.logaddexp.accumulate(part) for part in parts]),
        risk_sets.time_strata.copy(),
        data.survival.stratum_labels,
    )
