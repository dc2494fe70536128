"""Scoring held-out predictions with a user's `scoring`, where larger is better."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import MatrixLike
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Rows
from hdcvx.losses.cox_concordance import compute_concordance
from hdcvx.tuning.grids import PACKAGE_DIRECTORY

if TYPE_CHECKING:
    from sklearn.utils import Tags

type ScoringSpec = str | Callable[..., float] | None


class FoldEstimator:
    """A fold's fit with the methods of a fitted scikit-learn regressor."""

    def __init__(self, fit: Any, rows: Rows) -> None:
        self.solution = fit
        self.coef_ = fit.coef
        self.intercept_ = fit.intercept
        self._options = rows.prediction_options

    def predict(self, X: MatrixLike) -> Array:
        return self.solution.predict(X, **self._options)

    def decision_function(self, X: MatrixLike) -> Array:
        return self.solution.linear_predictor(X, **self._options)

    def __sklearn_tags__(self) -> Tags:
        from sklearn.utils import Tags, TargetTags

        kind = "classifier" if hasattr(self, "classes_") else "regressor"
        return Tags(estimator_type=kind, target_tags=TargetTags(required=True))


class FoldClassifier(FoldEstimator):
    """A fold's fit with the methods of a fitted scikit-learn classifier."""

    def __init__(self, fit: Solution, rows: Rows, classes: Array) -> None:
        super().__init__(fit, rows)
        self.classes_ = classes

    def decision_function(self, X: MatrixLike) -> Array:
        eta = super().decision_function(X)
        return eta[:, 1] - eta[:, 0] if eta.shape[1:] == (2,) else eta

    def predict(self, X: MatrixLike) -> Array:
        eta = self.decision_function(X)
        return self.classes_[eta.argmax(axis=1) if eta.ndim == 2 else (eta > 0).astype(np.int64)]

    def predict_proba(self, X: MatrixLike) -> Array:
        means = super().predict(X)
        if means.ndim == 2:
            return means
        if not self.solution.problem.data.loss.provides("mean"):
            raise ValueError("this loss gives no probabilities; use 'roc_auc' or 'accuracy'")
        return np.column_stack([1 - means, means])


@dataclass(frozen=True)
class Scoring:
    """A validated `scoring`.

    `function` takes (estimator, X, y) if `kind` is "named" or "scorer", (y, prediction) if it is
    "metric", and the `Rows` and linear predictor if it is "concordance".
    """

    name: str
    kind: Literal["named", "scorer", "metric", "concordance"]
    function: Callable[..., float]
    takes_weights: bool = True

    def compute_losses(self, model: Model, fits: Sequence[Solution], test: Array) -> Array:
        """Minus the score of each fit on the `test` rows; inf where the score is undefined."""
        rows = get_family(model).tuning.get_rows(model, test)
        if not rows.weights.all():
            rows = get_family(model).tuning.get_rows(model, test[rows.weights > 0])
        try:
            scores = np.array([self._score_fit(fit, rows) for fit in fits])
        except ValueError as error:
            raise ValueError(f"scoring={self.name!r} failed on a fold of cv: {error}") from error
        return np.where(np.isnan(scores), np.inf, -scores)

    def _score_fit(self, fit: Solution, rows: Rows) -> float:
        estimator = FoldEstimator(fit, rows)
        if self.kind == "concordance":
            return self.function(rows, estimator.decision_function(rows.X))
        y, classes = rows.y, rows.classes
        if classes is not None:
            # scikit-learn's named scorers take the label 1 as the positive class.
            if self.kind == "named" and 1 not in classes.tolist():
                classes = np.arange(len(classes))
            y = classes[y]
        is_weighted = self.takes_weights and np.ptp(rows.weights) > 0
        options = {"sample_weight": rows.weights} if is_weighted else {}
        if self.kind == "metric":
            score = self.function(y.copy(), estimator.predict(rows.X), **options)
        else:
            estimator = estimator if classes is None else FoldClassifier(fit, rows, classes)
            score = self.function(estimator, rows.X, y.copy(), **options)
        if np.ndim(score) or np.asarray(score).dtype.kind not in "fiub":
            raise TypeError(f"scoring returned a {type(score).__name__}; return one number")
        return float(score)


def as_scoring(scoring: ScoringSpec, model: Model) -> Scoring | None:
    """Validate a user's `scoring` for `model`; None stands for the held-out loss."""
    if scoring is None:
        return None
    tuning = get_family(model).tuning
    rows = tuning.get_rows(model, np.arange(tuning.get_sample_count(model)))
    if isinstance(scoring, str):
        return _find_named_scoring(scoring, rows)
    if not callable(scoring):
        raise TypeError(f"scoring is {scoring!r}; pass one scorer's name, or a function")
    result = _inspect_function(scoring)
    if not result.takes_weights and np.ptp(rows.weights[rows.weights > 0]) > 0:
        message = "scoring has no parameter sample_weight, so it weights a fold's rows equally"
        warnings.warn(message, UserWarning, skip_file_prefixes=(PACKAGE_DIRECTORY,))
    return result


def _find_named_scoring(name: str, rows: Rows) -> Scoring:
    if name == "c_index":
        if not rows.is_survival:
            raise ValueError("scoring='c_index' needs loss='cox'; for two classes use 'roc_auc'")
        return Scoring(name, "concordance", _compute_concordance)
    try:
        from sklearn.metrics import get_scorer, get_scorer_names
    except ImportError as error:
        raise ImportError(f"scoring={name!r} needs scikit-learn; install hdcvx[sklearn]") from error
    if name not in get_scorer_names():
        import difflib

        similar = difflib.get_close_matches(name, ["c_index", *get_scorer_names()], cutoff=0.5)
        raise ValueError(
            f"scoring is {name!r}; pass 'c_index', a function, or one of "
            f"sklearn.metrics.get_scorer_names(), such as {similar or ['r2', 'roc_auc']}"
        )
    return Scoring(name, "named", get_scorer(name))


def _inspect_function(function: Callable[..., float]) -> Scoring:
    name = getattr(function, "__name__", "score").replace("<lambda>", "score")
    is_from_sklearn = (getattr(function, "__module__", None) or "").startswith("sklearn.metrics")
    if is_from_sklearn and name.endswith(("_error", "_loss", "_deviance")):
        raise ValueError(
            f"scoring is {name}, for which smaller is better; pass "
            f"sklearn.metrics.make_scorer({name}, greater_is_better=False)"
        )
    parameters = inspect.signature(function).parameters.values()
    required_count = sum(
        each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD
        for each in parameters
    )
    if required_count not in (2, 3):
        raise TypeError(
            f"scoring requires {required_count} positional arguments; pass a function of "
            "(y, prediction) or of (estimator, X, y)"
        )
    takes_weights = any(
        each.name == "sample_weight" or each.kind == each.VAR_KEYWORD for each in parameters
    )
    return Scoring(name, "metric" if required_count == 2 else "scorer", function, takes_weights)


def _compute_concordance(rows: Rows, risk: Array) -> float:
    return compute_concordance(rows.y, risk, sample_weight=rows.weights, strata=rows.strata)
