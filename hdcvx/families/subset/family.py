"""Least squares with a penalty on each non-zero coefficient."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.family import make_log_grid
from hdcvx.core.model import Model
from hdcvx.core.search_family import SearchFamily
from hdcvx.core.verifier import Convention
from hdcvx.families.regression.linear.least_squares_certificate import estimate_loss_rounding
from hdcvx.families.regression.solution import RegressionSolution
from hdcvx.families.regression.tuning import RegressionTuning
from hdcvx.families.regression.verifier import RegressionVerifier
from hdcvx.families.subset.solver import BranchAndBound
from hdcvx.losses.regression import Regression
from hdcvx.penalties import L0


class SubsetVerifier(RegressionVerifier[Regression, L0]):
    """Also reads a boolean mask, or a feature selector, as least squares on those columns."""

    def read(
        self, model: Model[Regression, L0], candidate: object, name: str = "the candidate"
    ) -> Array:
        mask = candidate.get_support() if hasattr(candidate, "get_support") else candidate
        if np.asarray(mask).dtype == bool:
            return _fit_least_squares(model.data, np.flatnonzero(super().read(model, mask, name)))
        return super().read(model, candidate, name)

    def list_conventions(self, model: Model[Regression, L0], coef: Array) -> Iterator[Convention]:
        refitted = _fit_least_squares(model.data, np.flatnonzero(coef))
        if model.data.value(refitted) < model.data.value(coef) * (1 - 1e-6):
            yield Convention(
                "the coefficients are not least squares on their support", model, refitted
            )
        yield from super().list_conventions(model, coef)


def _fit_least_squares(data: Regression, support: Array) -> Array:
    sqrt_weights = np.sqrt(data.weights)
    norms = data.design.norms
    support = support[norms[support] > 0]
    coef = np.zeros(data.shape)
    columns = data.design.get_columns(support) * sqrt_weights / norms[support, None]
    coef[support] = np.linalg.lstsq(columns.T, data.y * sqrt_weights)[0] / norms[support]
    return coef


class SubsetFamily(SearchFamily[Regression, L0]):
    solvers = (BranchAndBound(),)
    solution_type = RegressionSolution
    verifier = SubsetVerifier()
    tuning = RegressionTuning()
    default_time_limit = 20.0  # The search is exponential at worst.
    probe_seconds = 3.0

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, Regression) and isinstance(model.penalty, L0)

    def certify(self, model: Model[Regression, L0], point: Point) -> Certificate:
        certificate = super().certify(model, point)
        data = model.data
        rounding_error = estimate_loss_rounding(
            data, point.coef, data.y - data.design.apply(point.coef)
        )
        # Ordinary rounding leaves the search exact.
        if rounding_error <= 1e-12 * data.null_value:
            return certificate
        return replace(certificate, gap=certificate.gap + rounding_error)

    def search(self, model: Model[Regression, L0], seconds: float = np.inf) -> Point:
        return super().search(model, min(seconds, self.default_time_limit))

    def get_null_loss(self, model: Model[Regression, L0]) -> float:
        return model.data.value(np.zeros(model.data.shape))

    def get_default_lams(self, model: Model[Regression, L0], lam_max: float) -> Array:
        n, p = model.data.design.shape
        return make_log_grid(lam_max, 1e-5 if n > p else 1e-2, 50)
