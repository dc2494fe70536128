"""What cross-validation and an information criterion return."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from hdcvx._utils.display import Columns, Tabulated, make_frame
from hdcvx._utils.inputs import Array, as_number
from hdcvx._utils.types import Axes, DataFrame, Table
from hdcvx.core.dispatch import solve
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.tuning.folds import Fold, get_repeat_count
from hdcvx.tuning.options import Options
from hdcvx.tuning.out_of_fold import predict_out_of_fold
from hdcvx.tuning.plots import plot_scores
from hdcvx.tuning.relaxation import relax_fit
from hdcvx.tuning.settings import Settings, format_settings


def get_best_index(lams: Array, scores: Array) -> int:
    """The index of the lowest score; among ties, that of the largest λ."""
    return int(np.lexsort((-lams, scores))[0])


class Selection[S: Solution = Solution](Tabulated):
    """The λ with the lowest information criterion.

    Attributes:
        lams: The values tried, in the caller's order.
        scores: The criterion at each.
        df: The degrees of freedom at each.
        lam: The chosen value.
        best: The fit there.
        settings: The chosen value for each key of `grid`.
    """

    def __init__(
        self, criterion: str, lams: Array, scores: Array, df: Array, best: S, settings: Settings
    ) -> None:
        self.settings = settings
        self.criterion = criterion
        self.lams = lams
        self.scores = scores
        self.df = df
        self.best = best
        self.lam = float(best.lam)

    def to_frame(self) -> DataFrame:
        """The criterion and the degrees of freedom, with λ as the index."""
        return make_frame({self.criterion: self.scores, "df": self.df}, self.lams).rename_axis(
            "lam"
        )

    def plot(self, ax: Axes = None) -> Axes:
        """Draw the criterion against λ, and return the matplotlib axes."""
        name = self.criterion.upper()
        marks = {_format_mark("minimum", self.best): self.lam}
        title = f"{self.best.problem.name}: λ by {name}"
        return plot_scores(self.lams, self.scores, None, marks, name, title, ax)

    def _get_table(self) -> tuple[str, Columns]:
        index = get_best_index(self.lams, self.scores)
        name = self.criterion.upper()
        heading, summary = self.best.describe_structure()
        tuned = format_settings(self.settings)
        return f"{self.best.problem.name}: {name} over {len(self.lams)} values of λ{tuned}", {
            "λ": [self.lam],
            name: [self.scores[index]],
            "df": [self.df[index]],
            heading: [summary],
        }


class Procedure(NamedTuple):
    """What a cross-validation keeps in order to solve again on demand."""

    model: Model
    folds: Sequence[Fold]
    options: Options


class CrossValidation[S: Solution = Solution](Tabulated):
    """The held-out loss, or the score of `scoring`, along a grid of λ.

    Attributes:
        lams: The values tried, in the caller's order.
        scoring: The name of the score, where larger is better; None for the held-out loss.
        scores: The mean loss or score at each; a fold counts in proportion to what it holds out.
        std_errors: The standard error of that mean, from the variance between folds; NaN for one.
        fold_scores: The losses or scores, one row for each fold.
        folds: The (train, test) indices of each fold.
        lam: The value with the best score.
        lam_1se: The largest value whose score is within one standard error of the best.
        best: The fit to all the data at `lam`.
        settings: The chosen value for each key of `grid`, and for settings tuned by default.
    """

    def __init__(
        self,
        lams: Array,
        fold_losses: Array,
        weights: Array,
        best: S,
        settings: Settings,
        procedure: Procedure,
        scoring: str | None = None,
    ) -> None:
        self.lams = lams
        self.folds = procedure.folds
        self.scoring = scoring
        self.settings = settings
        self.best = best
        self.lam = float(best.lam)
        self._model = procedure.model
        self._options = replace(procedure.options, deadline=math.inf, has_time_limit=False)
        losses = weights @ fold_losses
        self.fold_scores = fold_losses if scoring is None else -fold_losses
        self.scores = losses if scoring is None else -losses
        with np.errstate(invalid="ignore", over="ignore"):
            variance = weights @ (fold_losses - losses) ** 2
        # Testing the same data again adds no evidence, so repeats do not shrink the error.
        df = max(len(weights) / get_repeat_count(self.folds) - 1, 1) if len(weights) > 1 else np.nan
        self.std_errors = np.sqrt(variance / df)
        index = get_best_index(lams, losses)
        within = losses <= losses[index] + self.std_errors[index]
        self.lam_1se = float(lams[within].max(initial=self.lam))

    @functools.cached_property
    def best_1se(self) -> S:
        """The fit to all the data at `lam_1se`."""
        if self.lam_1se == self.lam:
            return self.best
        options = self._options
        fit = solve(self._model.replace(lam=self.lam_1se), options.solver, options.tol)
        return cast("S", relax_fit(fit, options) if options.relax else fit)

    def predict_out_of_fold(self, lam: float | None = None) -> Table:
        """Predict each row of a regression from the fold that held it out.

        The folds are solved again at that λ, so cross-validation itself stores no predictions.

        Args:
            lam: Any λ ≥ 0, such as `lam_1se`; by default the chosen one.

        Returns:
            What `predict` gives, for every row: a pandas series or data frame if the data had an
            index, and otherwise an array. A row that several folds test gets their mean, and one
            that none tests gets NaN.

        Raises:
            ValueError: If the problem is not a regression, or `lam` is negative.
        """
        lam = self.lam if lam is None else as_number(lam, "lam")
        return predict_out_of_fold(self._model, self.folds, self.lams, lam, self._options)

    def to_frame(self) -> DataFrame:
        """The scores and their standard errors, with λ as the index."""
        columns = {"score": self.scores, "std_error": self.std_errors}
        return make_frame(columns, self.lams).rename_axis("lam")

    @property
    def _best_rule(self) -> str:
        return "minimum" if self.scoring is None else "maximum"

    @property
    def _score_name(self) -> str:
        return f"held-out {self.scoring or 'loss'}"

    @property
    def _title(self) -> str:
        tuned = format_settings(self.settings)
        return f"{self.best.problem.name}: {len(self.fold_scores)}-fold cross-validation{tuned}"

    def plot(self, ax: Axes = None) -> Axes:
        """Draw the score against λ with both choices marked, and return the matplotlib axes."""
        marks = {
            _format_mark(self._best_rule, self.best): self.lam,
            _format_mark("one standard error", self.best_1se): self.lam_1se,
        }
        ylabel = f"{self._score_name} ± one standard error"
        return plot_scores(self.lams, self.scores, self.std_errors, marks, ylabel, self._title, ax)

    def _get_table(self) -> tuple[str, Columns]:
        fits = [self.best, self.best_1se]
        rows = [int(np.argmax(self.lams == fit.lam)) for fit in fits]
        return f"{self._title}, {len(self.lams)} values of λ", {
            "rule": [self._best_rule, "one standard error"],
            "λ": self.lams[rows],
            self._score_name: self.scores[rows],
            "standard error": self.std_errors[rows],
            self.best.describe_structure()[0]: [fit.describe_structure()[1] for fit in fits],
        }


def _format_mark(rule: str, fit: Solution) -> str:
    heading, summary = fit.describe_structure()
    return f"{rule}: λ = {fit.lam:.3g}, {heading} {summary}"
