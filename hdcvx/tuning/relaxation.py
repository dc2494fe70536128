"""The relaxed lasso (Meinshausen, 2007): λ selects, and an unpenalised refit estimates."""

from collections.abc import Iterable, Iterator

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx.core.dispatch import find_best_solution
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Solution
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.tuning.options import Options


def relax_fit(fit: Solution, options: Options) -> Solution:
    """The unpenalised fit on what `fit` selected. Its `lam` is that of `fit`, and has no effect."""
    model = get_family(fit.problem).tuning.make_refit_model(fit)
    model = model.replace(lam=fit.lam, name=f"relaxed {fit.problem.name}")
    return find_best_solution(model, options.solver, options.make_request(model))


def relax_path(fits: Iterable[Solution], options: Options) -> Iterator[Solution]:
    """`relax_fit` for each fit. A default grid ends where a refit has no minimiser."""
    refit = None
    support = np.zeros(0, dtype=bool)
    for fit in fits:
        if refit is not None and options.expired:
            return
        selects_columns = isinstance(fit.problem.penalty, (Sparsity, RowSparsity))
        if refit is None or not (selects_columns and np.array_equal(fit.coef != 0, support)):
            try:
                refit = relax_fit(fit, options)
            except UnboundedError as error:
                if options.extending or (options.default_grid and refit is not None):
                    return
                raise UnboundedError(
                    f"the refit of relax=True has no minimiser at lam = {fit.lam:.3g}; pass "
                    "larger lams, or none"
                ) from error
            support = fit.coef != 0
        yield refit if fit.converged else fit
