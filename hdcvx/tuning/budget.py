"""How many candidates a resample of stability selection may select."""

import math
from dataclasses import replace

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.candidates import Candidates
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family
from hdcvx.core.tuning import Information
from hdcvx.tuning.criteria import compute_scores
from hdcvx.tuning.options import Options

MAX_SMALL_COUNT = 100
"""With more penalised candidates than this, the budget is √(0.8p) whatever the data."""
MAX_WORSE_REFITS = 3
EBIC_GAMMA = 0.5


def compute_default_budget(
    model: Model, candidates: Candidates, lams: Array, options: Options
) -> float:
    """√(0.8p) for p penalised candidates or, at small p, the size that EBIC selects if larger.

    Active candidates that outnumber the budget displace each other, so that none is stable.
    """
    count = int(candidates.penalized_mask.sum())
    budget = math.sqrt(0.8 * count)
    if count > MAX_SMALL_COUNT or not candidates.supports_refit:
        return budget
    return max(budget, _estimate_active_count(model, candidates, lams, options, budget))


def _estimate_active_count(
    model: Model, candidates: Candidates, lams: Array, options: Options, budget: float
) -> int:
    """The size of the support on the path whose refit has the lowest EBIC.

    A penalised fit's criterion would admit noise in exchange for less shrinkage.
    """
    tuning = get_family(model).tuning
    samples = np.arange(tuning.get_sample_count(model))
    refit_options = replace(options, solver="auto").for_extension()
    sizes: list[int] = []
    informations: list[Information] = []
    best_index = 0
    for fit in options.solve_path(model, lams):
        size = int(
            np.count_nonzero(candidates.get_selected_mask(fit, samples) & candidates.penalized_mask)
        )
        if sizes and size <= sizes[-1]:
            continue
        try:
            refit = tuning.make_refit_model(fit)
            unpenalized_fit = next(refit_options.solve_path(refit, np.array([refit.lam])), None)
            # Separable classes have no refit.
            information = tuning.get_information(unpenalized_fit or fit)
        except ValueError:  # The family or the penalty has no refit or no criterion.
            break
        if tuning.is_saturated(information):
            break
        sizes.append(size)
        informations.append(information)
        best_index = int(compute_scores("ebic", informations, EBIC_GAMMA).argmin())
        worse_count = len(sizes) - 1 - best_index
        if unpenalized_fit is None or (size > budget and worse_count >= MAX_WORSE_REFITS):
            break
    return sizes[best_index] if sizes else 0
