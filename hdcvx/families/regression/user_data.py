"""A user's own data term, which only the conic solvers take."""

from typing import cast

from hdcvx.core.model import Model
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.families.regression.solvers.conic import RegressionForm
from hdcvx.losses.regression import Regression
from hdcvx.losses.user_data import UserDataFit
from hdcvx.solvers.conic.form import ConicForm, Scaling
from hdcvx.solvers.convex_family import ConvexFamily


class UserDataFamily(ConvexFamily[UserDataFit]):
    """It precedes every family that could match on the penalty or on a forwarded attribute."""

    def matches(self, model: Model) -> bool:
        return type(model.data) is UserDataFit


class UserRegressionForm(ConicForm[UserDataFit]):
    """The generic objective, with the scaling of a regression."""

    def get_scaling(self, model: Model) -> Scaling:
        # The wrapper forwards the attributes of its `source`, which is a Regression.
        return RegressionForm().get_scaling(cast("Model[Regression]", model))


class UserRegressionFamily(UserDataFamily):
    """A subclass of `Regression`, whose fits still predict."""

    conic = UserRegressionForm()
    solution_type = RegressionSolution

    def matches(self, model: Model) -> bool:
        return type(model.data) is UserDataFit and isinstance(model.data.source, Regression)
