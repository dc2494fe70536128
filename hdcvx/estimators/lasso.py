"""Estimators for the lasso, the elastic net and the group lasso."""

from typing import Unpack

from hdcvx._utils.types import ByColumn, MatrixLike
from hdcvx.estimators.base import CrossValidated, FixedLam, declare_parameters
from hdcvx.estimators.classifier import Classifier
from hdcvx.estimators.linear import FactoryOptions
from hdcvx.estimators.regressor import Regressor
from hdcvx.families.regression.factories import elastic_net, group_lasso, lasso
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.losses.loss import Loss
from hdcvx.problem import Problem


@declare_parameters
class ElasticNetRegressor(Regressor):
    l1_ratio: float = 0.5

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        return elastic_net(X, y, l1_ratio=self.l1_ratio, loss=loss, **options)


@declare_parameters
class GroupRegressor(Regressor):
    groups: ByColumn | None = None
    l1_ratio: float = 0.0

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        return group_lasso(X, y, groups=self.groups, l1_ratio=self.l1_ratio, loss=loss, **options)


@declare_parameters
class SparseClassifier(Classifier):
    l1_ratio: float = 1.0
    groups: ByColumn | None = None

    def _apply_factory(
        self, X: MatrixLike, y: MatrixLike, loss: str | Loss, **options: Unpack[FactoryOptions]
    ) -> Problem[RegressionSolution]:
        if self.groups is not None:
            return group_lasso(
                X, y, groups=self.groups, l1_ratio=self.l1_ratio, loss=loss, **options
            )
        if self.l1_ratio == 1:
            return lasso(X, y, loss=loss, **options)
        return elastic_net(X, y, l1_ratio=self.l1_ratio, loss=loss, **options)


@declare_parameters
class Lasso(FixedLam, Regressor):
    """Minimise (1/2n)‖y − b0 − Xb‖² + λ Σ w_j |b_j|, as `hd.lasso` does."""


@declare_parameters
class LassoCV(CrossValidated, Regressor):
    """`Lasso`, with λ chosen by cross-validation."""


@declare_parameters
class ElasticNet(FixedLam, ElasticNetRegressor):
    """Minimise loss + λ(a‖b‖₁ + (1 − a)/2 ‖b‖²), a = `l1_ratio`, as `hd.elastic_net` does."""


@declare_parameters
class ElasticNetCV(CrossValidated, ElasticNetRegressor):
    """`ElasticNet`, with λ chosen by cross-validation."""


@declare_parameters
class GroupLasso(FixedLam, GroupRegressor):
    """Minimise loss + λ(a‖b‖₁ + (1 − a) Σ_g √|g| ‖b_g‖), as `hd.group_lasso` does.

    `groups` labels each column; by default each column or categorical variable is a group.
    """


@declare_parameters
class GroupLassoCV(CrossValidated, GroupRegressor):
    """`GroupLasso`, with λ chosen by cross-validation."""


@declare_parameters
class LogisticLasso(FixedLam, SparseClassifier):
    """Minimise the mean logistic loss, or multinomial for over two classes, + λ Σ w_j |b_j|.

    An `l1_ratio` below 1 makes it an elastic net or, with `groups`, a group lasso.
    `loss="hinge"` makes it a support vector machine, which has no `predict_proba`.
    """


@declare_parameters
class LogisticLassoCV(CrossValidated, SparseClassifier):
    """`LogisticLasso`, with λ chosen by stratified cross-validation of its loss."""
