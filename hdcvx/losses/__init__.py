"""Data-fit terms, and the losses that a regression can use."""

from hdcvx.losses.base import DataFit
from hdcvx.losses.cox import Cox
from hdcvx.losses.curves import Curves
from hdcvx.losses.gamma import Gamma
from hdcvx.losses.gaussian import GaussianLikelihood
from hdcvx.losses.hinge import Hinge
from hdcvx.losses.huber import Huber
from hdcvx.losses.least_squares import LeastSquares
from hdcvx.losses.logistic import Logistic
from hdcvx.losses.loss import Loss
from hdcvx.losses.negative_binomial import NegativeBinomial
from hdcvx.losses.nodewise import NodewiseLeastSquares, Pseudolikelihood
from hdcvx.losses.observed import Observed
from hdcvx.losses.poisson import Poisson
from hdcvx.losses.quantile import Quantile
from hdcvx.losses.regression import Regression
from hdcvx.losses.signal import Signal
from hdcvx.losses.squared import Squared, SquareRoot
from hdcvx.losses.summed_squares import SummedSquares
from hdcvx.losses.tweedie import Tweedie

__all__ = [
    "Cox",
    "Curves",
    "DataFit",
    "Gamma",
    "GaussianLikelihood",
    "Hinge",
    "Huber",
    "LeastSquares",
    "Logistic",
    "Loss",
    "NegativeBinomial",
    "NodewiseLeastSquares",
    "Observed",
    "Poisson",
    "Pseudolikelihood",
    "Quantile",
    "Regression",
    "Signal",
    "SquareRoot",
    "Squared",
    "SummedSquares",
    "Tweedie",
]
