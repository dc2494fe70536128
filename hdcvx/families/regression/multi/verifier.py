"""Reading and diagnosing other packages' fits with several responses or classes."""

import copy
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array, as_array, get_column_labels, match_columns
from hdcvx.core.verifier import Candidate, Convention, Verifier, get_median_ratio
from hdcvx.families.regression.multi.tuning import MultiModel
from hdcvx.families.regression.sorted.penalty import Slope
from hdcvx.losses.multi_regression import MultiRegression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.row_sparsity import RowSparsity


def _order_outputs(data: MultiRegression, candidate: Candidate, values: Array) -> Array:
    """An estimator's array with a row for each output, in the problem's order."""
    if data.is_multinomial and data.shape[1] == 2 and len(values) == 1:
        values = np.concatenate([-values, values]) / 2  # The log-odds of the second class.
    classes = list(getattr(candidate, "classes_", ()))
    if data.classes is not None and set(classes) == set(data.classes.tolist()):
        return values[[classes.index(label) for label in data.classes.tolist()]]
    return values


class MultiVerifier(Verifier[MultiRegression, Penalty]):
    """An array is (p, K); an estimator's `coef_` is (K, p), as in scikit-learn."""

    def read(self, model: MultiModel, candidate: Candidate, name: str = "the candidate") -> Array:
        data = model.data
        if hasattr(candidate, "coef_"):
            coef = _order_outputs(data, candidate, as_array(candidate.coef_, name, 2)).T
            names = list(getattr(candidate, "feature_names_in_", ()))
            if data.labels is not None and set(names) == set(data.labels):
                indices = {label: index for index, label in enumerate(names)}
                coef = coef[[indices[label] for label in data.labels]]
        else:
            if get_column_labels(candidate) is not None:
                if data.labels is not None and set(getattr(candidate, "index", ())) == set(
                    data.labels
                ):
                    candidate = candidate.loc[list(data.labels)]
                candidate = match_columns(candidate, name, data.output_labels)
            coef = as_array(candidate, name)
            coef = coef.T if coef.shape != data.shape == coef.T.shape else coef
        coef = super().read(model, coef, name).copy()
        if isinstance(model.penalty, RowSparsity):
            # A conic solver leaves rounding where a coefficient is fixed at zero.
            fixed = model.penalty.flat.fixed_zero_indices
            coef.flat[fixed] *= np.abs(coef.flat[fixed]) > 1e-8 * np.abs(coef).max()
        return coef

    def get_intercept_suboptimality(
        self, model: MultiModel, candidate: Candidate, coef: Array
    ) -> tuple[float, str]:
        data = model.data
        if not hasattr(candidate, "intercept_") or not data.intercept:
            return 0.0, ""
        intercept = np.zeros(len(candidate.coef_)) + candidate.intercept_
        eta, centered = data.get_predictors(coef[None])
        shift = _order_outputs(data, candidate, intercept) - data.get_intercepts(coef, centered[0])
        best, used = data.loss.value(np.vstack([eta, eta + shift[:, None]]), data.y) @ data.weights
        fault = "not the best one" if intercept.any() else "omitted"
        return float(used - best), f"the intercept is {fault}"

    def get_implied_lam(self, model: MultiModel, coef: Array) -> float | None:
        data = model.data
        if not isinstance(model.penalty, RowSparsity) or model.custom is not None:
            return None
        residuals = data.y - data.loss.mean(data.get_predictors(coef[None])[0][0])
        gradient = data.design.apply_adjoint(residuals * data.weights).T.ravel()
        if isinstance(model.penalty.flat, Slope):  # A norm is its subgradient times `coef`.
            lam = float(gradient @ coef.ravel()) / (model.penalty.value(coef) or np.inf)
            return lam if lam > 0 else None
        sizes = (np.abs(coef) * data.design.norms[:, None]).ravel()
        subgradient = model.penalty.flat.subgradient(coef.reshape(1, -1))[0]
        return get_median_ratio(gradient, subgradient * (sizes > 1e-3 * sizes.max()))

    def get_lam_factors(self, model: MultiModel) -> dict[str, float]:
        n = int(np.count_nonzero(model.data.weights))
        count = model.data.shape[1]
        factors = super().get_lam_factors(model)
        for name, factor in (("n", n), ("2n", 2 * n), ("K", count), ("√K", count**0.5)):
            factors[f"λ is too small by a factor of {name} = {factor:g}"] = 1 / factor
            factors[f"λ is too large by a factor of {name} = {factor:g}"] = factor
        return factors

    def list_conventions(self, model: MultiModel, coef: Array) -> Iterator[Convention]:
        data = model.data
        other = model.replace(data=data.with_settings({"intercept": not data.intercept}))
        change = "omitted" if data.intercept else "fitted, though the problem has none"
        yield Convention(f"the intercept is {change}", other, coef)
        if isinstance(model.penalty, RowSparsity):
            flipped = copy.copy(model.penalty.by_column)
            flipped.standardize = not flipped.standardize
            diagnosis = f"the columns are {'' if flipped.standardize else 'not '}standardised"
            yield Convention(diagnosis, model.replace(penalty=flipped), coef)
