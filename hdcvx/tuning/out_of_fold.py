"""Predicting each row from the folds that did not train on it."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Table
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Rows
from hdcvx.tuning.folds import Fold
from hdcvx.tuning.options import Options, find_worst_unconverged
from hdcvx.tuning.relaxation import relax_fit


def predict_out_of_fold(
    model: Model, folds: Sequence[Fold], grid: Array, lam: float, options: Options
) -> Table:
    """The mean prediction at `lam` of the folds that test each row, or NaN if none does."""
    tuning = get_family(model).tuning
    # A local minimum depends on the warm starts that led to it.
    earlier_lams = grid[:0] if model.penalty.convex else -np.sort(-grid[grid > lam])
    lams = np.append(earlier_lams, lam)
    counts = np.zeros(tuning.get_sample_count(model))
    totals: Array | None = None
    unconverged: list[Solution] = []
    for train, test in folds:
        rows = tuning.get_rows(model, test)
        training = tuning.make_training_model(model, train)
        fits = options.solve_path(training, lams * tuning.get_lam_factor(model, train))
        (fit,) = deque(fits, maxlen=1)
        if options.relax:
            fit = relax_fit(fit, options)
        unconverged = find_worst_unconverged([*unconverged, fit])
        predictions = fit.predict(rows.X, **rows.prediction_options)
        if totals is None:
            totals = np.zeros((len(counts), *predictions.shape[1:]))
        np.add.at(totals, test, predictions)
        np.add.at(counts, test, 1)
    assert totals is not None
    options.warn_if_incomplete(unconverged, "")
    if (empty_mask := getattr(model.data, "empty_rows", None)) is not None:
        counts[empty_mask] = 0
    return _add_labels((totals.T / np.where(counts, counts, np.nan)).T, model, rows)


def _add_labels(predictions: Array, model: Model, rows: Rows) -> Table:
    if model.data.index is None:
        return predictions
    import pandas as pd

    if predictions.ndim == 1:
        return pd.Series(predictions, model.data.index, name="prediction")
    columns = model.data.get_axis_labels()[1] if rows.classes is None else rows.classes
    return pd.DataFrame(predictions, model.data.index, None if columns is None else list(columns))
