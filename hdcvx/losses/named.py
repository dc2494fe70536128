"""The losses that can be selected by name."""

from hdcvx.losses.adapter import adapt_term
from hdcvx.losses.cox import Cox
from hdcvx.losses.gamma import Gamma
from hdcvx.losses.hinge import Hinge
from hdcvx.losses.huber import Huber
from hdcvx.losses.logistic import Logistic
from hdcvx.losses.loss import Loss
from hdcvx.losses.negative_binomial import NegativeBinomial
from hdcvx.losses.poisson import Poisson
from hdcvx.losses.quantile import Quantile
from hdcvx.losses.squared import Squared, SquareRoot
from hdcvx.losses.tweedie import Tweedie
from hdcvx.losses.user_loss import UserLoss

NAMED_LOSSES: dict[str, type[Loss]] = {
    "squared": Squared,
    "logistic": Logistic,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "gamma": Gamma,
    "tweedie": Tweedie,
    "huber": Huber,
    "quantile": Quantile,
    "sqrt": SquareRoot,
    "hinge": Hinge,
    "cox": Cox,
}


def as_loss(loss: str | Loss) -> Loss:
    """A loss of a built-in type, for a name or a loss object."""
    if isinstance(loss, Loss):
        return adapt_term(loss, UserLoss)
    if not isinstance(loss, str) or loss not in NAMED_LOSSES:
        raise ValueError(f"loss is {loss!r}; pass one of {list(NAMED_LOSSES)} or a hd.losses.Loss")
    return NAMED_LOSSES[loss]()
