"""Making a data term and a penalty into the pair that families and solvers see."""

from hdcvx.losses.adapter import adapt_term, get_source
from hdcvx.losses.algebra import DataSum, ScaledData, has_samples
from hdcvx.losses.base import DataFit
from hdcvx.losses.regression import Regression
from hdcvx.losses.scaled import scale_regression
from hdcvx.losses.user_data import UserDataFit
from hdcvx.losses.user_loss import UserLoss
from hdcvx.penalties.algebra import FixedTerm, PenaltySum, fit_penalty
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.user_penalty import UserPenalty

__all__ = ["get_source", "pair_terms"]


def _extract_regression(data: DataFit) -> tuple[Regression, list[DataFit]] | None:
    """The term as one regression plus terms without samples, if it has that form."""
    if type(data) is ScaledData and isinstance(factor := data.multiplier, float) and factor:
        inner = _extract_regression(data.parts[0])
        if inner is None or isinstance(inner[0].given_loss, UserLoss):
            return None
        return scale_regression(inner[0], factor), [factor * other for other in inner[1]]
    if type(data) is DataSum:
        sampled = list(filter(has_samples, data.parts))
        if len(sampled) != 1 or (inner := _extract_regression(sampled[0])) is None:
            return None
        return inner[0], [*inner[1], *(part for part in data.parts if part is not sampled[0])]
    return (data, []) if type(data) is Regression else None


def pair_terms(data: DataFit, penalty: Penalty) -> tuple[DataFit, Penalty]:
    """Terms of built-in types only, with the penalty fitted to the data.

    Terms that are added to one regression join the penalty, so that the fit is a regression's.
    """
    data = adapt_term(data, UserDataFit)
    penalty = adapt_term(penalty, UserPenalty)
    if not penalty.keeps_data_form:
        data = data.to_standard_form()
    if get_source(data).exclusive_pair != get_source(penalty).exclusive_pair:
        raise TypeError(
            f"the data term {data._get_name()} does not combine with the penalty "
            f"{penalty._get_name()}; pass hd.losses.Regression(X, y) and a penalty "
            "from hd.penalties"
        )
    if isinstance(data, (DataSum, ScaledData)) and (extracted := _extract_regression(data)):
        data, others = extracted
        if others:
            penalty = PenaltySum([*map(FixedTerm, others), penalty])
    return data, fit_penalty(penalty, get_source(data))
