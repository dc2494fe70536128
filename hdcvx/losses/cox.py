"""The Cox proportional hazards loss."""

import copy

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.functions.collector import Collector
from hdcvx.losses import cox_kernels
from hdcvx.losses.cox_function import PartialLikelihood, bound_fenchel_gap, evaluate_risk_sets
from hdcvx.losses.cox_response import SurvivalResponse
from hdcvx.losses.cox_risk_sets import RiskSets, build_risk_sets
from hdcvx.losses.loss import Loss
from hdcvx.operators.affine import AffineMap

MAX_LOG_HAZARD_RATIO = 700.0


class Cox(Loss):
    """The negative log partial likelihood over n (Cox, 1972). There is no intercept.

    y has the columns (time, event) or (start, stop, event). The loss couples the rows, so a
    regression binds it to its `response`, and the `y` of each method is the event indicator.

    Args:
        ties: "efron" or "breslow", the approximation for events at equal times.
        strata: A label for each row, or a table of them. Each stratum has its own baseline hazard.

    Raises:
        ValueError: If `ties` is neither name.
    """

    response: SurvivalResponse | None = None
    weight_scale = 1.0
    """The sum of the row weights as they appear within the likelihood's logarithms."""
    risk_sets: RiskSets
    inverse_weights: Array

    def __init__(self, ties: str = "efron", strata: MatrixLike | None = None) -> None:
        if ties not in ("efron", "breslow"):
            raise ValueError(f"ties is {ties!r}; pass 'efron' or 'breslow'")
        self.ties = ties
        self.strata = strata

    def with_response(self, response: SurvivalResponse, weight_scale: float = 1.0) -> Cox:
        """A copy bound to the times, events and strata of some rows."""
        bound = copy.copy(self)
        bound.response = response
        bound.weight_scale = weight_scale
        return bound

    def fitted_to(self, y: Array, weights: Array) -> Loss:
        if self.response is None or len(self.response.event) != len(y):
            raise ValueError("the Cox loss needs survival times; pass it to hd.losses.Regression")
        if not y @ weights > 0:
            raise ValueError(
                f"y has no event with a positive weight in any of its {len(y)} rows; "
                "its last column must be 1 for an event and 0 for censoring"
            )
        fitted = copy.copy(self)
        fitted.inverse_weights = np.divide(1, weights, out=np.zeros(len(y)), where=weights > 0)
        fitted.risk_sets = self.build_risk_sets(self.response, weights)
        return fitted

    def build_risk_sets(self, response: SurvivalResponse, weights: Array) -> RiskSets:
        """The risk sets of any rows, under this loss's method for ties and scale of weights."""
        return build_risk_sets(response, weights, self.weight_scale, self.ties == "efron")

    def provides(self, method: str) -> bool:
        # `fenchel_gap` bounds the conjugate, which has no closed form.
        return method == "conjugate" or super().provides(method)

    def formula(self, predictor: str) -> str:
        return f"−(1/n) log partial likelihood({predictor}), with {self.ties.title()} ties,"

    def mean(self, eta: Array) -> Array:
        """The hazard ratio."""
        return np.exp(np.minimum(eta, MAX_LOG_HAZARD_RATIO))

    def value(self, eta: Array, y: Array) -> Array:
        def compute_values(row: Array) -> Array:
            log_sums = evaluate_risk_sets(self.risk_sets, row).log_sums
            return self.risk_sets.average_terms(log_sums) - y * row

        return np.apply_along_axis(compute_values, -1, eta)

    def total(self, eta: Array, y: Array, weights: Array) -> Array:
        values = [evaluate_risk_sets(self.risk_sets, row).value for row in np.atleast_2d(eta)]
        return np.reshape(values, eta.shape[:-1])

    def curvature(self, eta: Array, y: Array) -> Array:
        """Each row's expected events, which are the diagonal of an upper bound on the Hessian."""
        flows = [evaluate_risk_sets(self.risk_sets, row).flows for row in np.atleast_2d(eta)]
        return (np.array(flows)[:, : len(y)] * self.inverse_weights).reshape(eta.shape)

    def gradient(self, eta: Array, y: Array) -> Array:
        """Minus each row's martingale residual."""
        return self.curvature(eta, y) - y

    def total_and_gradient(self, eta: Array, y: Array, weights: Array) -> tuple[float, Array]:
        state = evaluate_risk_sets(self.risk_sets, eta)
        return state.value, state.flows[: len(y)] * self.inverse_weights - y

    def apply_hessian(self, eta: Array, directions: Array) -> Array:
        """Multiply by the Hessian of `total` in η, which includes the weights.

        Args:
            eta: One linear predictor, of length n.
            directions: An array of shape (n,) or (n, m).

        Returns:
            An array of the shape of `directions`.
        """
        graph = self.risk_sets.graph
        state = evaluate_risk_sets(self.risk_sets, eta)
        means = cox_kernels.compute_node_means(graph, state, as_columns(directions))
        return cox_kernels.multiply_hessian(graph, state, means).reshape(directions.shape)

    def compute_hessian_factor(self, eta: Array, columns: Array) -> Array:
        """Factor the Hessian of `total` in the coefficients of some columns.

        Args:
            eta: One linear predictor, of length n.
            columns: An array X of shape (n, m).

        Returns:
            B, with m columns and BᵀB = XᵀHX for the Hessian H in η.
        """
        state = evaluate_risk_sets(self.risk_sets, eta)
        return cox_kernels.compute_hessian_factor(self.risk_sets.graph, state, as_columns(columns))

    def compute_score_residuals(self, eta: Array, columns: Array) -> Array:
        """Compute each row's contribution to the score, as R's `residuals(type="score")`.

        Args:
            eta: One linear predictor, of length n.
            columns: An array X of shape (n, m).

        Returns:
            U, of shape (n, m) and not weighted: weights @ U is minus the gradient of `total`.
        """
        graph = self.risk_sets.graph
        state = evaluate_risk_sets(self.risk_sets, eta)
        means = cox_kernels.compute_node_means(graph, state, as_columns(columns))
        observed = means[: len(eta)] - self.risk_sets.average_terms(means)
        residuals = graph.event_weights[:, None] * observed
        residuals -= cox_kernels.multiply_hessian(graph, state, means)
        return (residuals * self.inverse_weights[:, None]).reshape(columns.shape)

    def fenchel_gap(self, eta: Array, duals: Array, y: Array, weights: Array) -> Array:
        pairs = zip(eta, duals * weights, strict=True)
        return np.array([bound_fenchel_gap(self.risk_sets, *pair) for pair in pairs])

    def get_feasible_scale(self, duals: Array, y: Array, weights: Array) -> Array:
        return np.ones(len(duals))

    def best_intercept(self, eta: Array, y: Array, weights: Array) -> Array:
        return np.zeros(len(eta))

    def cvxpy_total(self, eta: Expression, y: Array, weights: Array) -> Expression:
        import cvxpy as cp

        graph = self.risk_sets.graph
        row_count = len(y)
        inner = cp.Variable(len(graph.starts) - 1, name="log_risk_sums")
        margins = -self.risk_sets.make_edge_differences() @ cp.hstack([eta, inner])
        # Each node is measured from its value at η = 0, which leaves the cones well scaled.
        null = evaluate_risk_sets(self.risk_sets, np.zeros(row_count))
        edges = np.arange(len(graph.children))
        summation = sparse.csr_array((null.probabilities, edges, graph.starts))
        return (
            null.value
            + graph.node_weights[row_count:] @ inner
            - graph.event_weights @ eta
            + cp.transforms.indicator([summation @ cp.exp(margins) <= 1])
        )

    def decompose(self, collector: Collector, eta: AffineMap, y: Array, weights: Array) -> None:
        assert self.response is not None
        components = self.risk_sets.components
        rows = np.argsort(components, kind="stable")[np.count_nonzero(components < 0) :]
        risk_sets = self.risk_sets
        if not np.array_equal(rows, np.arange(len(y))):
            risk_sets = self.build_risk_sets(self.response.take_rows(rows), weights[rows])
            eta = eta.take_rows(rows)
        collector.add(PartialLikelihood(risk_sets), eta)


def as_columns(values: Array) -> Array:
    """`values` in the one layout for which the kernels are compiled."""
    return np.require(values.reshape(len(values), -1), np.float64, ["C", "W"])


def is_cox_loss(loss: object) -> bool:
    """Whether a `loss` argument selects the Cox model."""
    return isinstance(loss, Cox) or (isinstance(loss, str) and loss == "cox")
