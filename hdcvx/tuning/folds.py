"""Turning a user's `cv` into pairs of training and test samples."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils import inputs
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.tuning import assign_shuffled_folds


class Splitter(Protocol):
    """A scikit-learn cross-validator."""

    def split(self, X: MatrixLike, y: Array, groups: Array | None, /) -> Iterable[Sequence[Array]]:
        """The (train, test) indices of each fold."""


type FoldSpec = int | Splitter | Iterable[Sequence[ArrayLike]]
type Fold = tuple[Array, Array]


def as_folds(model: Model, cv: FoldSpec, groups: MatrixLike | None = None) -> list[Fold]:
    """The folds of a count, a scikit-learn splitter or index pairs that have something to test."""
    tuning = get_family(model).tuning
    count = tuning.get_sample_count(model)
    codes = None if groups is None else _encode_groups(model, groups, count)
    pairs: Iterable[Iterable[ArrayLike]]
    if isinstance(cv, (int, numbers.Real)):
        pairs = _make_default_folds(model, inputs.as_count(cv, "cv", low=2), codes)
    elif isinstance(cv, type):
        raise TypeError(f"cv is the class {cv.__name__}; pass an instance, {cv.__name__}(...)")
    elif hasattr(cv, "split") and not isinstance(cv, str):
        pairs = cv.split(*tuning.get_splitter_data(model), codes)
    elif isinstance(cv, Iterable) and not isinstance(cv, str):
        if groups is not None:
            raise ValueError("groups has no effect when cv lists the folds; pass one of them")
        pairs = cv
    else:
        raise TypeError(f"cv is {cv!r}; pass a count, a splitter or (train, test) index pairs")
    folds = [_as_fold(pair, count) for pair in pairs]
    folds = [
        fold for fold in folds if fold[1].size and tuning.get_held_out_weight(model, fold[1]) > 0
    ]
    if not folds:
        raise ValueError("cv holds out no observation; pass folds whose test parts have data")
    return folds


def get_repeat_count(folds: Sequence[Fold]) -> float:
    """How often a tested sample is tested on average: above 1 for repeated or random splits."""
    tested = np.concatenate([test for _, test in folds])
    return len(tested) / np.count_nonzero(np.bincount(tested))


def _make_default_folds(model: Model, fold_count: int, groups: Array | None) -> list[Fold]:
    tuning = get_family(model).tuning
    labels = tuning.assign_folds(model, fold_count)
    available_count = int(np.count_nonzero(labels >= 0))
    if groups is not None:
        distinct, group_codes = np.unique(groups[labels >= 0], return_inverse=True)
        available_count = len(distinct)
        group_strata = np.zeros(available_count)
        if (strata := tuning.get_strata(model)) is not None:
            np.maximum.at(group_strata, group_codes, strata[labels >= 0])
        group_folds = assign_shuffled_folds(available_count, fold_count, group_strata)
        labels[labels >= 0] = group_folds[group_codes]
    if available_count < fold_count:
        noun = "observations" if groups is None else "groups"
        raise ValueError(
            f"cv is {fold_count} but the number of {noun} to hold out is {available_count}; "
            "pass fewer folds"
        )
    return [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(fold_count)]


def _encode_groups(model: Model, groups: MatrixLike, count: int) -> Array:
    labels = np.asarray(inputs.align_rows(groups, "groups", model.data.index, "the data"))
    if labels.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"groups has shape {labels.shape}; pass {count} labels, one for each observation"
        )
    labels = labels.ravel()
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:  # Missing labels among text cannot be sorted; they form one group.
        return np.unique(labels.astype(str), return_inverse=True)[1]


def _as_fold(pair: Iterable[ArrayLike], count: int) -> Fold:
    try:
        train, test = map(np.asarray, pair)
    except TypeError, ValueError:
        raise TypeError(
            "cv must yield (train, test) pairs of positions; for one fold label per row, "
            "pass cv=sklearn.model_selection.PredefinedSplit(labels)"
        ) from None
    if train.size == 0 or (train.dtype == bool and not train.any()):
        raise ValueError("cv has a fold with nothing to train on; give each fold training data")
    return _as_indices(train, count), _as_indices(test, count)


def _as_indices(values: Array, count: int) -> Array:
    if values.dtype == bool and values.shape == (count,):
        return np.flatnonzero(values)
    is_index_vector = values.ndim == 1 and values.dtype.kind in "iu"
    if values.size and not (is_index_vector and values.min() >= 0 and values.max() < count):
        raise ValueError(f"cv has a fold that is not a list of positions from 0 to {count - 1}")
    return values.astype(np.int64)
