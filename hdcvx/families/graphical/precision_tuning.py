"""How cross-validation and information criteria score a graphical lasso."""

import copy
import math
from collections.abc import Iterable, Sequence

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.threads import is_past
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.tuning import Information
from hdcvx.families.graphical.precision_certificate import certify_precision, invert_definite
from hdcvx.families.graphical.solvers.covariance_ascent import CovarianceAscent
from hdcvx.families.graphical.tuning import RowTuning, get_table
from hdcvx.families.graphical.types import PrecisionModel
from hdcvx.losses.gaussian import GaussianLikelihood, compute_log_det
from hdcvx.penalties import EdgeL1

SINGULAR_REFIT_LAM = 1e-3
"""The standardised λ of a refit to a singular S, where the unpenalised one may not exist."""
REFIT_DEVIANCE_ERROR = 0.5
"""The absolute tolerance on the deviance of a refit."""

type Fit = Solution[GaussianLikelihood, EdgeL1]


def restore_variances(fit: Fit) -> Array:
    """Θ rescaled to undo the λw_ii that the diagonal's penalty adds to each variance.

    Left in a score, that bias would favour a small λ whatever the graph.
    """
    model = fit.problem
    variances = model.data.S.diagonal()
    inflations = fit.lam * model.penalty.diagonal
    if not inflations.any():
        return fit.coef
    fitted_variances = (
        variances + inflations if model.custom is None else invert_definite(fit.coef).diagonal()
    )
    inflated_mask = (inflations > 0) & (variances > 0)
    factors = np.sqrt(
        np.divide(fitted_variances, variances, out=np.ones(len(inflations)), where=inflated_mask)
    )
    return fit.coef * factors * factors[:, None]


def compute_marginal_loss(theta: Array, S: Array, basis: Array) -> float:
    """tr(SΘ) − log det Θ for the marginal distribution of the columns in `basis`."""
    if len(basis) == len(theta):
        return float(np.vdot(S, theta)) - compute_log_det(theta)
    if not len(basis):
        return 0.0
    dependent = np.setdiff1d(np.arange(len(theta)), basis)
    block = np.ix_(basis, basis)
    cross = theta[np.ix_(dependent, basis)]
    marginal = theta[block] - cross.T @ np.linalg.solve(theta[np.ix_(dependent, dependent)], cross)
    return float(np.vdot(S[block], marginal)) - compute_log_det(marginal)


def compute_held_out_losses(
    model: PrecisionModel, training: PrecisionModel, thetas: Iterable[Array], test: Array
) -> Array:
    """The loss of each Θ on the `test` rows of `model`, about the means of `training`."""
    table = get_table(model)
    basis = np.intersect1d(model.data.dependence.basis, table.find_scored_columns(test))
    S = table.compute_held_out_moments(test, get_table(training))
    return np.array([compute_marginal_loss(theta, S, basis) for theta in thetas])


def compute_graph_deviance(
    data: GaussianLikelihood, support: Array, n: int, deadline: float
) -> float:
    """−2 × the largest log-likelihood of a Θ that is zero outside `support`, up to a constant.

    If `deadline` interrupts the refit, the result is an upper bound.
    """
    dependence = data.dependence
    p = len(support)
    refit_data = copy.copy(data)
    if dependence.definite is not None:
        refit_data.S = dependence.definite
    constant_mask = refit_data.S.diagonal() == 0
    if constant_mask.any():  # These columns are outside `basis`, so any variance is valid.
        refit_data.S = refit_data.S + np.diag(constant_mask)
    is_singular = n <= p or len(dependence.basis) < p - constant_mask.sum()
    weights = np.where(support, 1.0, np.inf)
    penalty = EdgeL1(weights, penalize_diagonal=False, standardize=True)
    model = Model(refit_data, penalty, SINGULAR_REFIT_LAM if is_singular else 0.0)
    tol = REFIT_DEVIANCE_ERROR / (n * p)
    request = Request(tol, lambda _, point: certify_precision(model, point), deadline=deadline)
    theta = CovarianceAscent().solve(model, request).coef
    return n * compute_marginal_loss(theta, refit_data.S, dependence.basis)


class PrecisionTuning(RowTuning[GaussianLikelihood, EdgeL1]):
    """Scores by the Gaussian likelihood. Criteria refit each graph (Foygel and Drton, 2010)."""

    def get_stds(self, model: PrecisionModel) -> Array:
        return np.sqrt(model.data.S.diagonal())

    def make_training_model(self, model: PrecisionModel, train: Array) -> PrecisionModel:
        data = model.data.take_rows(train)
        # A column that is constant in `train` is an isolated node at any variance. Its variance
        # in all the rows keeps Θ finite, and adds the same amount to the score of every λ.
        indices = np.flatnonzero(data.S.diagonal() == 0)
        data.S[indices, indices] = model.data.S[indices, indices]
        return model.replace(data=data)

    def get_held_out_loss(self, model: PrecisionModel, fits: Sequence[Fit], test: Array) -> Array:
        return compute_held_out_losses(model, fits[0].problem, map(restore_variances, fits), test)

    def get_information(self, fit: Fit) -> Information:
        return self.compute_information(fit, math.inf)

    def compute_information(self, fit: Fit, deadline: float) -> Information:
        data = fit.problem.data
        p = len(fit.coef)
        if data.n is None:
            raise ValueError("an information criterion needs n; pass n_samples along with cov")
        deviance = compute_graph_deviance(data, fit.coef != 0, data.n, deadline)
        edge_count = (np.count_nonzero(fit.coef) - p) / 2
        return Information(deviance, edge_count, data.n, p * p, timed_out=is_past(deadline))

    def is_saturated(self, information: Information) -> bool:
        """Whether n ≤ p and the mean degree exceeds n/2, past which the likelihood diverges."""
        n = information.samples
        p = math.isqrt(information.candidates)
        return n <= p and information.df > n * p / 4

    def make_refit_model(self, fit: Fit) -> PrecisionModel:
        penalty = EdgeL1(np.where(fit.coef != 0, 0.0, np.inf), standardize=False)
        return fit.problem.replace(penalty=penalty, lam=0.0)
