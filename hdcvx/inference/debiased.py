"""The de-biased lasso. All of it works on scaled columns, so units cannot matter."""

import math
from typing import NamedTuple

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array, align_columns, as_number, as_weights
from hdcvx._utils.inputs.variables import expand_variables
from hdcvx._utils.types import ByColumn, MatrixLike
from hdcvx.families.regression.hessian import LIKELIHOOD_LOSSES, RANK_RTOL, Hessian, InverseHessian
from hdcvx.inference.arguments import ColumnNames, read_clusters, read_columns
from hdcvx.inference.cox_nodes import WithinStrataHessian
from hdcvx.inference.first_fit import MIN_WEIGHT, fit_glm_lasso, fit_linear_lasso
from hdcvx.inference.intervals import DebiasedLasso
from hdcvx.inference.nodes import LassoFactory, solve_nodes
from hdcvx.inference.sandwich import Correction, NoiseModel, Step, compute_step
from hdcvx.losses.cox import Cox
from hdcvx.losses.cox_regression import CoxRegression
from hdcvx.losses.least_squares import ColumnSpace
from hdcvx.losses.loss import Loss
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared
from hdcvx.operators.observations import MAX_NODES

MIN_EVENTS_PER_COLUMN = 10
"""With fewer, maximum likelihood is biased away from zero, so the first fit is penalised."""
MIN_EVENTS_PER_EXACT_NODE = 1.5
"""From this ratio the Hessian is inverted exactly, which assumes no sparsity among the columns."""
MAX_INFLUENCE_ENTRIES = 500_000_000


class _Settings(NamedTuple):
    lam: float | None
    node_lams: Array | None
    noise: NoiseModel
    columns: Array

    @property
    def is_fully_specified(self) -> bool:
        return not (self.lam is None or self.node_lams is None or self.noise.sigma is None)

    @property
    def allows_exact_nodes(self) -> bool:
        return self.node_lams is None or not self.node_lams.any()


class _Estimate(NamedTuple):
    hessian: Hessian
    start_coef: Array
    lasso_coef: Array
    correction: Correction
    step: Step
    identifiable_mask: Array


def debiased_lasso(
    X: MatrixLike,
    y: MatrixLike,
    lam: float | None = None,
    lam_nodes: ByColumn | None = None,
    sigma: float | None = None,
    *,
    loss: str | Loss = "squared",
    clusters: MatrixLike | None = None,
    columns: ColumnNames | None = None,
    offset: MatrixLike | float | None = None,
    intercept: bool = True,
) -> DebiasedLasso:
    """Estimate b_j + z_jᵀ(y − Xb) / z_jᵀx_j for each j, with robust standard errors.

    b is the lasso of y on X, and z_j the residual of the lasso of column j on the others (Zhang
    and Zhang, 2014; van de Geer et al., 2014). Other losses weight that regression by their
    Hessian. With `lam`, `lam_nodes` and `sigma` all given the formula is used unmodified, with
    standard error σ‖z_j‖ / z_jᵀx_j. Otherwise the rest come from the data. With few columns the
    estimate is least squares or maximum likelihood. With many, the correction allows for the
    lasso's degrees of freedom (Bellec and Zhang, 2022).

    Args:
        X: n × p, as an array, a SciPy sparse matrix or a data frame. A categorical column gives
            contrasts with its reference level.
        y: n responses, as in `lasso`.
        lam: The λ of `lasso(X, y, lam)`, on the columns as given.
        lam_nodes: The λ of the node-wise lassos: one value, or one for each column.
        sigma: For the squared loss, the known and constant standard deviation of the noise.
            Without it, the errors are robust to heteroskedasticity.
        loss: "squared", "logistic", "poisson", "cox", or a `hd.losses.Cox`.
        clusters: A label for each row. Rows with equal labels may be dependent.
        columns: The names or indices of the coefficients to estimate; by default, all. The
            other columns stay in the model.
        offset: A known term of each row's linear predictor.
        intercept: Whether there is an unpenalised intercept.

    Returns:
        The estimates and standard errors, with their intervals and p-values.

    Raises:
        ValueError: An argument has an invalid shape or value, there is only one cluster, or the
            lasso leaves no residual degrees of freedom to estimate the noise.
        MemoryError: More than 15,000 coefficients are requested, or their number times n exceeds
            both 500 million and the size of X.

    Example:
        >>> result = debiased_lasso([[0], [1], [2], [3]], [0, 2, 2, 4])
        >>> result.coef.round(3).tolist(), result.std_error.round(3).tolist()
        ([1.2], [0.185])
    """
    loss_type = LIKELIHOOD_LOSSES.get(loss) if isinstance(loss, str) else type(loss)
    if loss_type not in LIKELIHOOD_LOSSES.values():
        raise ValueError(f"loss is {loss!r}; pass one of {list(LIKELIHOOD_LOSSES)}")
    if loss_type is not Cox and np.shape(y)[1:] > (1,):
        raise ValueError(f"y has shape {np.shape(y)}; pass one response, or loss='cox'")
    if sigma is not None and (clusters is not None or loss_type is not Squared):
        raise ValueError("sigma is for independent rows under the squared loss; omit it")
    data = Regression(X, y, loss, intercept=intercept, offset=offset, drop_reference=True)
    noise = NoiseModel(
        None if sigma is None else as_number(sigma, "sigma", open_ends=True),
        None if clusters is None else read_clusters(clusters, data),
    )
    if not data.weights.all():
        data = data.take_rows(np.flatnonzero(data.weights))
    n, p = data.design.shape
    indices = np.arange(p) if columns is None else read_columns(columns, data.labels, p)
    max_count = min(MAX_NODES, max(MAX_INFLUENCE_ENTRIES, data.size) // n)
    if len(indices) > max_count:
        raise MemoryError(
            f"{len(indices):,} columns of X are requested, past the limit of {max_count:,}; pass "
            "the coefficients of interest as columns"
        )
    node_lams = None
    if lam_nodes is not None:
        aligned = align_columns(expand_variables(lam_nodes, data.labels), "lam_nodes", data.labels)
        node_lams = as_weights(aligned, "lam_nodes", p, "column of X")
    settings = _Settings(None if lam is None else as_number(lam, "lam"), node_lams, noise, indices)
    estimate = (_debias_linear if loss_type is Squared else _debias_glm)(data, settings)
    return _make_result(estimate, settings)


def _debias_linear(data: Regression, settings: _Settings) -> _Estimate:
    n, p = data.design.shape
    factory = LassoFactory(Hessian(data, np.zeros(p)), len(settings.columns))
    lasso_coef = fit_linear_lasso(factory, settings.lam, settings.noise)
    is_tall = np.count_nonzero(data.design.norms) <= n and p <= MAX_NODES
    if is_tall and settings.allows_exact_nodes and not settings.is_fully_specified:
        space = ColumnSpace(data)
        if space.rank < n - data.intercept:
            # A coefficient is identifiable only if its unit vector lies in the row space of X.
            mask = (space.rank == p) | (np.vecdot(space.vectors, space.vectors) > 1 - RANK_RTOL)
            coef = space.fit_minimum_norm()
            inverse = InverseHessian(space.vectors / space.values, mask)
            estimate = _step_exactly(Hessian(data, coef), inverse, coef, settings, True)
            return estimate._replace(lasso_coef=lasso_coef)
    return _step_by_nodes(Hessian(data, lasso_coef), factory, lasso_coef, np.ones(p), settings)


def _debias_glm(data: Regression, settings: _Settings) -> _Estimate:
    n, p = data.design.shape
    event_count = np.minimum(data.y, 1).sum()
    if data.loss.binary:
        event_count = min(np.count_nonzero(data.y), np.count_nonzero(data.y < 1))
    events_per_column = event_count / max(np.count_nonzero(data.design.norms), 1)
    lam = settings.lam
    can_invert = settings.allows_exact_nodes and p < min(n - 1, MAX_NODES)
    if lam is None and can_invert and events_per_column >= MIN_EVENTS_PER_COLUMN:
        lam = 0.0
    try:
        coef, weights = fit_glm_lasso(data, lam, settings.noise)
    except UnboundedError:
        if settings.lam is not None:
            raise
        lam = None
        coef, weights = fit_glm_lasso(data, lam, settings.noise)
    hessian = Hessian(data, coef)
    is_exact_requested = lam == 0 or settings.node_lams is not None
    if can_invert and (is_exact_requested or events_per_column >= MIN_EVENTS_PER_EXACT_NODE):
        return _step_exactly(hessian, hessian.invert(), coef, settings, lam == 0)
    node_hessian = hessian
    if isinstance(data, CoxRegression) and settings.node_lams is None:
        node_hessian = WithinStrataHessian(data, hessian)
    factory = LassoFactory(node_hessian, len(settings.columns))
    return _step_by_nodes(hessian, factory, coef, 1.0 * (weights > MIN_WEIGHT), settings)


def _step_exactly(
    hessian: Hessian, inverse: InverseHessian, coef: Array, settings: _Settings, is_minimizer: bool
) -> _Estimate:
    """The step at `lam_nodes` = 0. From the unpenalised minimiser it only gives the errors."""
    root = inverse.root
    intercept = hessian.data.intercept
    correction = Correction(int(np.count_nonzero(coef)) + intercept)
    if is_minimizer:
        correction = Correction(root.shape[1] + intercept, hessian.compute_leverages(root))
    step = compute_step(hessian, root[settings.columns] @ root.T, settings.noise, correction)
    mask = inverse.identifiable_mask[settings.columns]
    return _Estimate(hessian, coef, coef, correction, step, mask)


def _step_by_nodes(
    hessian: Hessian, factory: LassoFactory, coef: Array, weights: Array, settings: _Settings
) -> _Estimate:
    n = len(hessian.residuals)
    intercept = hessian.data.intercept
    correction = Correction(int(np.count_nonzero(coef)) + intercept)
    if not settings.is_fully_specified:
        if correction.parameter_count >= n:
            raise ValueError(
                f"the lasso leaves none of the {n} rows to measure the noise with; raise lam, add "
                "rows, or pass all of lam, lam_nodes and sigma"
            )
        correction = correction._replace(
            step_size=(n - intercept) / (n - correction.parameter_count)
        )
    target = hessian if isinstance(factory.hessian, WithinStrataHessian) else None
    directions = solve_nodes(factory, settings.columns, settings.node_lams, weights, target)
    step = compute_step(hessian, directions, settings.noise, correction)
    return _Estimate(hessian, coef, coef, correction, step, np.diff(directions.indptr) > 0)


def _make_result(estimate: _Estimate, settings: _Settings) -> DebiasedLasso:
    hessian = estimate.hessian
    step = estimate.step
    mask = estimate.identifiable_mask
    scales = hessian.scales[settings.columns]
    sigma = settings.noise.sigma or math.nan
    if hessian.is_constant and settings.noise.sigma is None:
        residual_df = len(hessian.residuals) - estimate.correction.parameter_count
        sigma = math.sqrt(hessian.residuals @ hessian.residuals / residual_df)
    return DebiasedLasso(
        estimate.start_coef[settings.columns] + np.where(mask, step.change / scales, 0.0),
        np.where(mask, step.std_error / scales, math.inf),
        step.degrees_of_freedom,
        sigma,
        estimate.lasso_coef,
        hessian.data.labels,
        settings.columns,
        step.influence,
    )
