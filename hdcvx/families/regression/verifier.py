"""The conventions under which other packages fit a regression."""

import copy
from collections.abc import Iterator

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.core.verifier import Convention, Verifier, get_median_ratio
from hdcvx.families.regression.gradients import absorb_bounds, get_negative_gradients
from hdcvx.families.regression.models import has_sparsity
from hdcvx.losses.offset import split_offset
from hdcvx.losses.regression import Regression
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.l1 import L1
from hdcvx.penalties.sparsity import Sparsity


class RegressionVerifier[D: Regression = Regression, P: Penalty = Penalty](Verifier[D, P]):
    """Reads the optimality conditions: negative gradient = λ · subgradient."""

    def read(self, model: Model[D, P], candidate: object, name: str = "the candidate") -> Array:
        names = getattr(candidate, "feature_names_in_", None)
        labels = model.data.labels
        coef = super().read(model, candidate, name)
        if names is not None and labels is not None and set(names) == set(labels):
            coef = super().read(model, dict(zip(names, coef, strict=True)), name)
        if isinstance(model.penalty, Sparsity) and model.penalty.fixed_zero_indices.size:
            # A conic solver leaves rounding where a coefficient is fixed at zero.
            coef = coef.copy()
            fixed = model.penalty.fixed_zero_indices
            coef[fixed] *= np.abs(coef[fixed]) > 1e-8 * np.abs(coef).max()
        return coef

    def get_intercept_suboptimality(
        self, model: Model[D, P], candidate: object, coef: Array
    ) -> tuple[float, str]:
        data = model.data
        if not hasattr(candidate, "intercept_") or not data.intercept:
            return 0.0, ""
        candidate_intercept = float(np.ravel(candidate.intercept_)[0])
        eta, intercept = data.get_predictors(coef[None])
        shift = candidate_intercept - data.get_intercepts(coef[None], intercept)[0]
        best, used = data.loss.total(np.vstack([eta, eta + shift]), data.y, data.weights)
        return float(used - best), "the intercept is " + (
            "not the best one" if candidate_intercept else "omitted"
        )

    def _compute_conditions(self, model: Model[D, P], coef: Array) -> tuple[Array, Array] | None:
        """The negative gradient and the penalty's subgradient, where `coef` determines both."""
        data = model.data
        affine = model.affine
        is_smooth = data.loss.provides("gradient") or data.loss.provides("total_gradient")
        if not has_sparsity(model) or not is_smooth or model.has_general_terms:
            return None
        eta, _ = data.get_predictors(coef[None])
        negative_gradients = get_negative_gradients(
            model, data.loss.total_gradient(eta, data.y, data.weights), None
        )[0]
        subgradient = model.penalty.subgradient(coef[None])[0]
        if affine is None:
            return negative_gradients, subgradient
        moving_mask = (coef != 0) & affine.is_within_bounds(coef)
        rows = affine.get_binding_rows(coef, 1e-6)
        if rows.shape[0]:
            # The multipliers follow from the moving coefficients only at full rank.
            system = np.column_stack([subgradient[moving_mask], rows[:, moving_mask].toarray().T])
            solution, _, rank, _ = np.linalg.lstsq(
                system, negative_gradients[moving_mask], rcond=None
            )
            if rank < system.shape[1]:
                return None
            negative_gradients = negative_gradients - solution[1:] @ rows
        return negative_gradients, np.where(moving_mask, subgradient, 0.0)

    def _compute_violations(self, model: Model[D, P], coef: Array) -> Array | None:
        conditions = self._compute_conditions(model, coef)
        if conditions is None or not has_sparsity(model):
            return None
        penalty = model.penalty
        lam = model.lam
        negative_gradients = absorb_bounds(model, coef[None], conditions[0][None], np.array([lam]))
        entry_lams = penalty.get_entry_lams(negative_gradients)[0]
        zero_violations = np.abs(negative_gradients[0]) * (
            1 - np.divide(lam, entry_lams, out=np.ones_like(entry_lams), where=entry_lams > lam)
        )
        zero_violations[penalty.unpenalized_indices] = np.abs(
            negative_gradients[0, penalty.unpenalized_indices]
        )
        return np.where(
            coef != 0,
            np.abs(negative_gradients[0] - lam * penalty.subgradient(coef[None])[0]),
            zero_violations,
        )

    def get_violation(self, model: Model[D, P], coef: Array) -> tuple[float, str] | None:
        violations = self._compute_violations(model, coef)
        labels = model.data.labels
        if violations is None:
            return None
        worst = int(violations.argmax())
        return float(violations[worst]), f"column {worst}" if labels is None else str(labels[worst])

    def get_implied_lam(self, model: Model[D, P], coef: Array) -> float | None:
        conditions = self._compute_conditions(model, coef)
        if conditions is None:
            return None
        # A conic solver's near-zeros are not active, and are left out of the median.
        sizes = np.abs(coef) * model.data.design.norms
        return get_median_ratio(conditions[0], conditions[1] * (sizes > 1e-3 * sizes.max()))

    def get_lam_factors(self, model: Model[D, P]) -> dict[str, float]:
        n = int(np.count_nonzero(model.data.weights))
        factors = super().get_lam_factors(model)
        for name, factor in (("n", n), ("2n", 2 * n), ("n/2", n / 2)):
            factors[f"λ is too small by a factor of {name} = {factor:g}"] = 1 / factor
            factors[f"λ is too large by a factor of {name} = {factor:g}"] = factor
        return factors

    def list_conventions(self, model: Model[D, P], coef: Array) -> Iterator[Convention]:
        data = model.data
        penalty = model.penalty
        other = model.replace(data=data.take_rows(slice(None), intercept=not data.intercept))
        change = "omitted" if data.intercept else "fitted, though the problem has none"
        yield Convention(f"the intercept is {change}", other, coef)
        if (
            data.intercept
            and model.custom is None
            and isinstance(penalty, L1)
            and type(penalty) is L1
        ):
            yield from self._iter_penalized_intercepts(model, penalty, coef)
        if isinstance(penalty, Sparsity):
            flipped = copy.copy(penalty)
            flipped.standardize = not penalty.standardize
            other = model.replace(penalty=flipped)
            stds = data.get_column_stds()
            diagnosis = (
                "the columns are standardised"
                if flipped.standardize
                else "the columns are not standardised"
            )
            n = int(np.count_nonzero(data.weights))
            for correction in (1.0, np.sqrt(n / max(n - 1, 1))) if flipped.standardize else (1.0,):
                scaled = other.replace(lam=model.lam * correction)
                yield Convention(diagnosis, scaled, coef)
                if flipped.standardize and stds.all():
                    unscaled = coef / (stds * correction)
                    yield Convention(
                        f"{diagnosis}, and the coefficients not scaled back", scaled, unscaled
                    )
        if data.weights.min() < data.weights.max():
            unweighted = Regression(
                data.design.get_original(),
                data.response,
                data.given_loss,
                intercept=data.intercept,
                offset=data.offset,
            )
            yield Convention("sample_weight is ignored", model.replace(data=unweighted), coef)
        if data.offset is not None:
            without_offset = copy.copy(data)
            without_offset.offset = None
            other = model.replace(data=without_offset.take_rows(slice(None)))
            yield Convention("offset is ignored", other, coef)

    def _iter_penalized_intercepts(
        self, model: Model[D, P], penalty: L1, coef: Array
    ) -> Iterator[Convention]:
        """A column of ones, penalised like the rest, at its best value given the others."""
        data = model.data
        X = data.design.get_original()
        ones = np.ones((len(data.y), 1))
        eta = X @ coef
        intercept = data.best_intercept(coef)
        if data.design.sparse:
            import scipy.sparse as sp

            X = sp.hstack([X, sp.csc_array(ones)])
        else:
            X = np.hstack([X, ones])
        loss, _ = split_offset(data.loss)
        augmented = Regression(
            X, data.response, loss, intercept=False, sample_weight=data.weights, offset=data.offset
        )
        weights = np.append(penalty.l1, 1.0)
        weights[penalty.fixed_zero_indices] = np.inf
        from scipy.optimize import minimize_scalar

        for factor in (1.0, *self.get_lam_factors(model).values()):
            lam = model.lam * factor
            shrunk = minimize_scalar(
                lambda t, lam=lam: (
                    augmented.loss.total(eta + t * intercept, augmented.y, data.weights)
                    + lam * abs(t * intercept)
                ),
                bounds=(0.0, 1.0),
                options={"xatol": 1e-12},
            )
            other = Model(augmented, L1(weights), model.lam)
            yield Convention(
                "the intercept is penalised", other, np.append(coef, shrunk.x * intercept)
            )

    def is_unconverged(self, model: Model[D, P], coef: Array) -> bool:
        """Descent from zero beats the null fit, and leaves its last coordinate exactly optimal."""
        violations = self._compute_violations(model, coef)
        if (
            violations is None
            or not has_sparsity(model)
            or not coef.any()
            or model.get_base_objective(coef) >= model.data.null_value
        ):
            return False
        relative = violations / np.maximum(
            model.lam * np.abs(model.penalty.subgradient(coef[None])[0]), 1e-300
        )
        return bool(relative[coef != 0].min() < 1e-7)
