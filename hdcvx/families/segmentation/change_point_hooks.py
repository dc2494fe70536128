"""The verifier and tuning base classes of the change-point families."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array, as_array
from hdcvx.core.certificate import Coefficients
from hdcvx.core.model import Model
from hdcvx.core.tuning import Tuning
from hdcvx.core.verifier import Convention, Verifier
from hdcvx.losses.base import DataFit
from hdcvx.operators.piecewise import find_change_points
from hdcvx.penalties import Changes


class ChangePointVerifier[D: DataFit, P: Changes](Verifier[D, P]):
    """A candidate is a list of change points, with or without 0 and n, or the coefficients."""

    def fit_segments(self, model: Model[D, P], change_points: Array) -> Coefficients:
        """The coefficients fitted to the segments between `change_points`."""
        raise NotImplementedError

    def read(self, model: Model[D, P], candidate: Any, name: str = "the candidate") -> Coefficients:
        n = model.data.shape[0]
        candidate = getattr(candidate, "change_points", candidate)
        if not np.size(candidate) and candidate is not None:
            return self.fit_segments(model, np.zeros(0, np.int64))
        values = as_array(candidate, name)
        if values.size == np.prod(model.data.shape) and not _is_row_range(model, candidate):
            return super().read(model, values, name)
        indices = np.unique(values)
        if (
            values.squeeze().ndim > 1
            or (indices % 1).any()
            or not 0 <= indices[0] <= indices[-1] <= n
        ):
            raise ValueError(
                f"{name} is neither whole change points from 0 to {n} nor coefficients of "
                f"shape {model.data.shape}; it has shape {values.shape}"
            )
        return self.fit_segments(model, indices[indices % n > 0].astype(np.int64))

    def get_support(self, model: Model[D, P], coef: Array) -> Array:
        changed = np.zeros(model.data.shape[0], dtype=bool)
        changed[find_change_points(coef)] = True
        return changed

    def list_conventions(self, model: Model[D, P], coef: Array) -> Iterable[Convention]:
        change_points = find_change_points(coef)
        rows = model.penalty.rows
        if not change_points.size:
            return
        alternatives = {
            "change points mark each segment's last sample, not the next one's first": change_points
            + 1,
            "change points count from 1, not from 0": change_points - 1,
        }
        if rows is not None and change_points[-1] < len(rows):
            alternatives["change points count only the observed rows, as after dropna"] = rows[
                change_points
            ]
        for diagnosis, shifted in alternatives.items():
            if shifted[0] > 0 and shifted[-1] < model.data.shape[0]:
                yield Convention(diagnosis, model, self.fit_segments(model, shifted))


def _is_row_range(model: Model, candidate: object) -> bool:
    """n integers that count up from 0 or 1 are change points, although they have θ's shape."""
    values = np.asarray(candidate)
    is_consecutive = values.ndim == 1 and values.dtype.kind in "iu" and (np.diff(values) == 1).all()
    return bool(
        is_consecutive
        and values[0] in (0, 1)
        and not np.array_equal(values, getattr(model.data, "y", ()))
    )


class InterleavedTuning[D: DataFit, P: Changes](Tuning[D, P]):
    """Folds interleave the rows; a held-out row is predicted by the segment that it follows."""

    def mask_rows(self, data: D, hidden_mask: Array) -> D:
        """A copy of `data` in which the rows of `hidden_mask` are missing."""
        raise NotImplementedError

    def get_sample_count(self, model: Model[D, P]) -> int:
        return model.data.shape[0]

    def assign_folds(self, model: Model[D, P], folds: int) -> Array:
        labels = np.full(self.get_sample_count(model), -1)
        observed_indices = np.arange(model.penalty.row_count)
        labels[model.penalty.to_row_indices(observed_indices)] = observed_indices % folds
        return labels

    def make_training_model(self, model: Model[D, P], train: Array) -> Model[D, P]:
        hidden_mask = np.ones(self.get_sample_count(model), dtype=bool)
        hidden_mask[train] = False
        penalty = copy.copy(model.penalty)
        retained_count = np.count_nonzero(
            ~hidden_mask[penalty.to_row_indices(np.arange(penalty.row_count))]
        )
        penalty.min_size = max(1, penalty.min_size * int(retained_count) // penalty.row_count)
        return model.replace(data=self.mask_rows(model.data, hidden_mask), penalty=penalty)
