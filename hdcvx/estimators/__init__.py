"""Thin scikit-learn wrappers, for `Pipeline`, `GridSearchCV` and their like."""

from hdcvx._utils.display import import_optional

import_optional("sklearn", "sklearn")

from hdcvx.estimators.covariance import GraphicalLasso, GraphicalLassoCV  # noqa: E402
from hdcvx.estimators.lasso import (  # noqa: E402
    ElasticNet,
    ElasticNetCV,
    GroupLasso,
    GroupLassoCV,
    Lasso,
    LassoCV,
    LogisticLasso,
    LogisticLassoCV,
)
from hdcvx.estimators.shrinkage import (  # noqa: E402
    MCP,
    MCPCV,
    SCAD,
    SCADCV,
    AdaptiveLasso,
    AdaptiveLassoCV,
    LogisticAdaptiveLasso,
    LogisticAdaptiveLassoCV,
    LogisticSlope,
    LogisticSlopeCV,
    RelaxedLassoCV,
    Ridge,
    RidgeCV,
    Slope,
    SlopeCV,
)
from hdcvx.estimators.survival import (  # noqa: E402
    CoxGroupLasso,
    CoxGroupLassoCV,
    CoxLasso,
    CoxLassoCV,
)

__all__ = [
    "MCP",
    "MCPCV",
    "SCAD",
    "SCADCV",
    "AdaptiveLasso",
    "AdaptiveLassoCV",
    "CoxGroupLasso",
    "CoxGroupLassoCV",
    "CoxLasso",
    "CoxLassoCV",
    "ElasticNet",
    "ElasticNetCV",
    "GraphicalLasso",
    "GraphicalLassoCV",
    "GroupLasso",
    "GroupLassoCV",
    "Lasso",
    "LassoCV",
    "LogisticAdaptiveLasso",
    "LogisticAdaptiveLassoCV",
    "LogisticLasso",
    "LogisticLassoCV",
    "LogisticSlope",
    "LogisticSlopeCV",
    "RelaxedLassoCV",
    "Ridge",
    "RidgeCV",
    "Slope",
    "SlopeCV",
]
