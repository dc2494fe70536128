"""What a family tells cross-validation, information criteria and refits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.candidates import Candidates, make_no_candidates_error
from hdcvx.core.model import Model
from hdcvx.core.pairing import get_source
from hdcvx.core.protocols import Resampling
from hdcvx.core.solution import Solution
from hdcvx.losses.adapter import Adapter
from hdcvx.losses.algebra import DerivedData
from hdcvx.losses.base import DataFit
from hdcvx.losses.regression import Regression
from hdcvx.penalties.base import Penalty


@dataclass(frozen=True)
class Information:
    """BIC is deviance + df·log(samples); EBIC adds 2γ·df·log(candidates)."""

    deviance: float
    """−2 × the log-likelihood, up to a constant."""
    df: float
    samples: int
    candidates: int
    dispersion: float | None = None
    """This fit's estimate, where the deviance is divided by one; it is then non-negative."""
    timed_out: bool = False
    """Whether the deadline interrupted a refit, so that `deviance` is only an upper bound."""


class LamEstimate(NamedTuple):
    """A λ near the one at which the penalty's structure becomes null."""

    lam: float
    is_attained: bool = True
    """False if the fit keeps changing above it, as under a ridge."""


class Rows(NamedTuple):
    """Some samples of a regression, as `scoring` and `predict` take them.

    `y` holds indices into `classes`, if there are classes, and has an event column if
    `is_survival`. `strata` codes the groups of rows within which survival times are compared.
    """

    X: MatrixLike
    y: Array
    weights: Array
    offset: Array | None = None
    classes: Array | None = None
    is_survival: bool = False
    strata: Array | None = None

    @property
    def prediction_options(self) -> dict[str, Array]:
        """The keywords that `predict` needs with `X`."""
        return {} if self.offset is None else {"offset": self.offset}


class Tuning[D: DataFit = DataFit, P: Penalty = Penalty]:
    """A sample is what the family holds out: a row, a point of a signal, an observed entry.

    The defaults cross-validate any data term that implements `Resampling`.
    """

    is_exact_at_small_lam = False
    """Whether the solvers stay fast as λ nears 0, so that extending a grid is cheap."""

    def estimate_lam_max(self, model: Model[D, P], deadline: float) -> LamEstimate | None:
        """An estimate by `deadline`, for models whose family has no formula."""
        return None

    def check_scales(self, model: Model[D, P]) -> None:
        """Raise `ValueError` if column scales alone would decide the choice of λ."""

    def get_sample_count(self, model: Model[D, P]) -> int:
        """The number of samples; index pairs and splitters count in these."""
        return _get_resampling(model).get_sample_count()

    def get_strata(self, model: Model[D, P]) -> Array | None:
        """The class or event indicator of each sample, which default folds balance."""
        return None

    def is_classifier(self, model: Model[D, P]) -> bool:
        """Whether the response is binary, so that the data can be separable."""
        return False

    def get_splitter_data(self, model: Model[D, P]) -> tuple[MatrixLike, Array]:
        """The X and y that a splitter receives, a row for each sample.

        By default X is the sample's index, and y its class or 0, which stratified splitters accept.
        """
        count = self.get_sample_count(model)
        strata = self.get_strata(model)
        return np.arange(count)[:, None], np.zeros(count) if strata is None else strata

    def get_candidates(self, model: Model[D, P]) -> Candidates:
        """What stability selection chooses among."""
        raise make_no_candidates_error(model)

    def get_settings(self, model: Model[D, P]) -> dict[str, float]:
        """The positive settings that cross-validation searches by default, with their values."""
        return {}

    def get_min_threaded_size(self, model: Model[D, P]) -> int:
        """The `data.size` below which a path is mostly Python, so that threads do not help."""
        return 20_000

    def assign_folds(self, model: Model[D, P], folds: int) -> Array:
        """The default fold of each sample, or −1 for none: shuffled within each stratum."""
        return assign_shuffled_folds(self.get_sample_count(model), folds, self.get_strata(model))

    def make_training_model(self, model: Model[D, P], train: Array) -> Model:
        """The problem on the `train` samples alone, on the same variable."""
        training = model.replace(data=_get_resampling(model).select_samples(train))
        if isinstance(training.data, Adapter) and isinstance(model.data, Adapter):
            training.data.copy_captured_values(model.data)
        return training

    def get_lam_factor(self, model: Model[D, P], train: Array) -> float:
        """What λ is multiplied by on a fold, where the loss is a sum and not a mean."""
        return 1.0

    def get_held_out_loss(
        self, model: Model[D, P], fits: Sequence[Solution[D, P]], test: Array
    ) -> Array:
        """For each fit to a training model, its mean loss on the `test` samples of `model`."""
        data = _get_resampling(model)
        if isinstance(data, DerivedData):  # A regression among its parts has a fitted intercept.
            scores = (data.score_samples(f.coef, test, cast("Any", f.problem.data)) for f in fits)
        else:
            scores = (data.score_samples(fit.coef, test) for fit in fits)
        return np.array([np.mean(each) for each in scores])

    def get_rows(self, model: Model[D, P], indices: Array) -> Rows:
        """The samples at `indices`, for families whose fits predict a response from X."""
        data = get_source(model.data)
        if not isinstance(data, Regression):
            raise ValueError(
                f"{model.name} is not a regression on rows of X, so it has no scoring and no "
                "out-of-fold predictions; use the held-out loss in scores"
            )
        y = data.response[indices]
        return Rows(
            data.design.get_original(indices),
            y if data.classes is None else y.astype(np.int64),
            data.raw_weights[indices],
            None if data.offset is None else data.offset[indices],
            data.classes,
        )

    def get_held_out_weight(self, model: Model[D, P], test: Array) -> float:
        """How much a fold counts in the mean over folds."""
        return float(len(test))

    def get_information(self, fit: Solution[D, P]) -> Information:
        """The inputs of AIC, BIC and EBIC."""
        raise _make_unsupported_error(fit.problem, "information criterion")

    def compute_information(self, fit: Solution[D, P], deadline: float) -> Information:
        """`get_information` by `deadline`, a `time.perf_counter` value, for families that refit."""
        return self.get_information(fit)

    def is_saturated(self, information: Information) -> bool:
        """Whether a fit is so close that its profiled deviance no longer means anything."""
        return False

    def make_refit_model(self, fit: Solution[D, P]) -> Model:
        """The unpenalised problem on the structure that `fit` selected."""
        raise _make_unsupported_error(fit.problem, "unpenalised refit")


def _make_unsupported_error(model: Model, feature: str) -> ValueError:
    return ValueError(f"{model.name} has no {feature}; choose lam yourself, or from a path")


def _get_resampling(model: Model) -> Resampling:
    data = get_source(model.data)
    if not isinstance(data, Resampling):
        raise _make_unsupported_error(model, "cross-validation")
    return data


def assign_shuffled_folds(count: int, folds: int, strata: Array | None = None) -> Array:
    """Assign `count` samples to folds in a fixed random order, one stratum after another."""
    order = np.random.default_rng(0).permutation(count)
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    labels = np.empty(count, dtype=np.int64)
    labels[order] = np.arange(count) % folds
    return labels


def get_gaussian_deviance(squared_error: float, samples: int) -> float:
    """n·log(RSS/n): the deviance with the noise variance profiled out."""
    return samples * float(np.log(max(squared_error / samples, np.finfo(float).tiny)))
