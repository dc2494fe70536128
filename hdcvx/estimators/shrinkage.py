"""Estimators for ridge regression, SLOPE, MCP, SCAD, and the adaptive and relaxed lasso."""

from typing import ClassVar, Unpack

from hdcvx._utils.types import MatrixLike
from hdcvx.estimators.base import CrossValidated, FixedLam, declare_parameters
from hdcvx.estimators.classifier import Classifier
from hdcvx.estimators.linear import FactoryOptions, LinearEstimator
from hdcvx.estimators.regressor import Regressor
from hdcvx.families.regression.concave.factories import mcp, scad
from hdcvx.families.regression.shrinkage_factories import adaptive_lasso, ridge, slope
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.loss import Loss
from hdcvx.problem import Problem


@declare_parameters
class RidgeRegressor(Regressor):
    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        return ridge(X, y, loss=loss, **options)


@declare_parameters
class SlopeEstimator(LinearEstimator):
    sequence: MatrixLike | None = None
    q: float = 0.1

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        return slope(X, y, None, self.sequence, self.q, loss=loss, **options)


@declare_parameters
class MCPRegressor(Regressor):
    gamma: float = 3.0

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        return mcp(X, y, None, self.gamma, loss=loss, **options)


@declare_parameters
class SCADRegressor(Regressor):
    gamma: float = 3.7

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        return scad(X, y, None, self.gamma, loss=loss, **options)


@declare_parameters
class AdaptiveEstimator(LinearEstimator):
    standardize: ClassVar[bool] = True  # type: ignore[misc]  # This removes the parameter.
    power: float = 1.0

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        del options["standardize"]
        return adaptive_lasso(X, y, power=self.power, loss=loss, **options)  # type: ignore[misc]


@declare_parameters
class Ridge(FixedLam, RidgeRegressor):
    """Minimise loss + (λ/2) Σ w_j b_j², as `hd.ridge` does."""


@declare_parameters
class RidgeCV(CrossValidated, RidgeRegressor):
    """`Ridge`, with λ chosen by cross-validation."""


@declare_parameters
class Slope(FixedLam, SlopeEstimator, Regressor):
    """Minimise loss + λ Σ_j s_j |b|_(j), as `hd.slope` does."""


@declare_parameters
class SlopeCV(CrossValidated, SlopeEstimator, Regressor):
    """`Slope`, with λ chosen by cross-validation."""


@declare_parameters
class MCP(FixedLam, MCPRegressor):
    """A stationary point of the loss plus the minimax concave penalty, as from `hd.mcp`."""


@declare_parameters
class MCPCV(CrossValidated, MCPRegressor):
    """`MCP`, with λ chosen by cross-validation."""


@declare_parameters
class SCAD(FixedLam, SCADRegressor):
    """A stationary point of the loss plus the SCAD penalty, as from `hd.scad`."""


@declare_parameters
class SCADCV(CrossValidated, SCADRegressor):
    """`SCAD`, with λ chosen by cross-validation."""


@declare_parameters
class AdaptiveLasso(FixedLam, AdaptiveEstimator, Regressor):
    """Minimise loss + λ Σ w_j |b_j| / |pilot_j|, as `hd.adaptive_lasso` does."""


@declare_parameters
class AdaptiveLassoCV(CrossValidated, AdaptiveEstimator, Regressor):
    """`AdaptiveLasso`, with λ chosen by cross-validation."""


@declare_parameters
class RelaxedLassoCV(CrossValidated, Regressor):
    """The unpenalised fit on a lasso's support, with λ chosen by cross-validating that fit."""

    _relax = True


@declare_parameters
class LogisticSlope(FixedLam, SlopeEstimator, Classifier):
    """The classifier with the penalty of `Slope`."""


@declare_parameters
class LogisticSlopeCV(CrossValidated, SlopeEstimator, Classifier):
    """`LogisticSlope`, with λ chosen by stratified cross-validation."""


@declare_parameters
class LogisticAdaptiveLasso(FixedLam, AdaptiveEstimator, Classifier):
    """The classifier with the penalty of `AdaptiveLasso`."""


@declare_parameters
class LogisticAdaptiveLassoCV(CrossValidated, AdaptiveEstimator, Classifier):
    """`LogisticAdaptiveLasso`, with λ chosen by stratified cross-validation."""
