"""Cross-validated partial likelihood, and information criteria that count events."""

from collections.abc import Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.tuning import Information, Rows
from hdcvx.families.regression.tuning import RegressionTuning
from hdcvx.losses.cox_function import evaluate_risk_sets
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.penalties.base import Penalty

type CoxModel = Model[CoxRegression, Penalty]
type CoxFit = Solution[CoxRegression, Penalty]


class CoxTuning(RegressionTuning[CoxRegression, Penalty]):
    """Folds are stratified by the event indicator."""

    def get_strata(self, model: CoxModel) -> Array:
        return model.data.y

    def get_rows(self, model: CoxModel, indices: Array) -> Rows:
        survival = model.data.survival.take_rows(indices)
        rows = super().get_rows(model, indices)
        return rows._replace(y=survival.to_array(), is_survival=True, strata=survival.strata)

    def get_held_out_loss(self, model: CoxModel, fits: Sequence[CoxFit], test: Array) -> Array:
        """What `test` adds to the training rows' loss (Verweij and van Houwelingen, 1993)."""
        data = model.data
        etas = data.add_offset(data.design.apply(np.array([fit.coef for fit in fits])))
        mask = np.zeros(len(data.y), dtype=bool)
        totals = []
        for rows in (fits[0].problem.data.source_rows, test):
            mask[rows] = True
            risk_sets = data.cox.build_risk_sets(data.survival, data.weights * mask)
            totals.append(np.array([evaluate_risk_sets(risk_sets, eta).value for eta in etas]))
        return (totals[1] - totals[0]) / data.weights[test].sum()

    def get_information(self, fit: CoxFit) -> Information:
        data = fit.problem.data
        counts = data.raw_weights if data.has_integer_weights else data.weights > 0
        deviance = 2 * data.cox.weight_scale * data.value(fit.coef)
        df = self.compute_degrees_of_freedom(fit)
        return Information(deviance, df, round(float(counts @ data.y)), data.shape[0])
