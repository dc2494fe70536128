"""Neighbourhood selection and the Ising model: sums of one lasso for each column."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hdcvx._utils.errors import UnboundedError
from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Certificate, Point
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Request
from hdcvx.core.tuning import Information, get_gaussian_deviance
from hdcvx.core.verifier import Convention, Verifier
from hdcvx.families.graphical.grids import make_graph_grid
from hdcvx.families.graphical.nodewise_certificate import certify_nodewise, make_node_model
from hdcvx.families.graphical.solution import NodewiseSolution
from hdcvx.families.graphical.solvers.nodewise import NodewiseSolver, label_separation_error
from hdcvx.families.graphical.tuning import RowTuning
from hdcvx.families.graphical.types import NodewiseModel
from hdcvx.families.regression.solvers.existence import check_separation, has_separating_direction
from hdcvx.losses.nodewise import Nodewise
from hdcvx.penalties import NeighbourL1
from hdcvx.solvers.conic.form import ConicForm, ConicResult, Scaling
from hdcvx.solvers.convex_family import ConvexFamily
from hdcvx.symbolic.expressions import CVXPY_LOCK


class NodewiseForm(ConicForm[Nodewise, NeighbourL1]):
    """Each coefficient's scale is the ratio of its two columns' standard deviations."""

    def get_scaling(self, model: NodewiseModel) -> Scaling:
        if model.data.loss.binary:
            return Scaling()
        stds = model.data.table.scales
        return Scaling(stds[:, None] / stds, float(np.mean(stds**2)))

    def require_minimizer(self, model: NodewiseModel, request: Request) -> None:
        data = model.data
        if not data.loss.binary or model.lam or model.custom is None or not data.varying:
            return
        with CVXPY_LOCK:
            regressions = [
                (data.get_node_regression(node), model.variable[node]) for node in data.varying
            ]
        if has_separating_direction(model, regressions, self.get_scaling(model), request.deadline):
            raise UnboundedError(
                "no minimiser exists: the other columns predict a column perfectly on some rows, "
                "and the constraints do not bound its coefficients; pass lam > 0"
            )

    def get_raw_point(self, model: NodewiseModel, result: ConicResult) -> Point:
        fixed_mask = np.isinf(model.penalty.matrix)
        coef = np.where(fixed_mask, 0.0, result.point.coef)
        if model.data.loss.binary and model.custom is None and model.lam == 0:
            for node in model.data.varying:
                with label_separation_error(model, node):
                    check_separation(make_node_model(model, node), model.data.factor * coef[node])
        return replace(result.point, coef=coef)


class NodewiseVerifier(Verifier[Nodewise, NeighbourL1]):
    """Recognises the two layouts of the coefficients, and the Ising model's factor of 2."""

    def list_conventions(self, model: NodewiseModel, coef: Array) -> Iterator[Convention]:
        yield Convention("each regression is a column; transpose it", model, coef.T.copy())
        if model.data.loss.binary:
            yield Convention("it holds the logistic coefficients 2θ; halve it", model, coef / 2)


class NodewiseTuning(RowTuning[Nodewise, NeighbourL1]):
    """One λ for all the nodes, scored by their mean loss."""

    def is_classifier(self, model: NodewiseModel) -> bool:
        return model.data.loss.binary

    def get_held_out_loss(
        self, model: NodewiseModel, fits: Sequence[Solution[Nodewise, NeighbourL1]], test: Array
    ) -> Array:
        data = model.data
        values = data.table.get_deviations(test, np.zeros(data.table.p))
        if not len(values):
            return np.zeros(len(fits))
        if data.table.is_pairwise:
            S = data.table.compute_held_out_moments(test, fits[0].problem.data.table)
            # A column that the test rows do not measure is not scored, and predicts by its mean.
            nodes = data.table.find_scored_columns(test)
            block = np.ix_(nodes, nodes)
            scales = data.table.scales[nodes, None]
            maps = ((np.eye(len(nodes)) - fit.coef[block]) / scales for fit in fits)
            return np.array([np.vdot(each @ S[block], each) / len(S) for each in maps])
        if not data.loss.binary:
            # Each node's error is relative to its variance, so that no node dominates by units.
            errors = ((values - fit.predict(values)) / data.table.scales for fit in fits)
            return np.array([np.mean(error**2) for error in errors])
        # A column that is constant in the training rows would score inf at every λ.
        scored_nodes = fits[0].problem.data.varying or slice(None)
        probabilities = (0.5 + values * (fit.predict(values) - 0.5) for fit in fits)
        return np.array(
            [-np.log(np.maximum(each[:, scored_nodes], 1e-16)).mean() for each in probabilities]
        )

    def get_information(self, fit: Solution[Nodewise, NeighbourL1]) -> Information:
        data = fit.problem.data
        # A node that the others determine exactly has a deviance that diverges as λ vanishes.
        nodes = data.table.dependence.undetermined
        if data.loss.binary or not nodes.size:
            nodes = np.array(data.varying, dtype=int)
        n = data.table.sample_size
        losses = data.compute_node_losses(fit.coef)[nodes]
        deviance = 2 * n * losses.sum()
        if not data.loss.binary:
            deviance = sum(get_gaussian_deviance(2 * n * loss, n) for loss in losses)
        df = int(np.count_nonzero(fit.coef[nodes]))
        return Information(deviance, df, n, max(data.table.p - 1, 1))

    def is_saturated(self, information: Information) -> bool:
        return information.df > (information.candidates + 1) * information.samples / 2

    def make_refit_model(self, fit: Solution[Nodewise, NeighbourL1]) -> NodewiseModel:
        assert isinstance(fit, NodewiseSolution)
        return fit.problem.replace(penalty=NeighbourL1(allowed=fit.adjacency), lam=0.0)


class NodewiseFamily(ConvexFamily[Nodewise, NeighbourL1]):
    """Node-wise regressions with an ℓ₁ penalty."""

    solvers = (NodewiseSolver(),)
    conic = NodewiseForm()
    solution_type = NodewiseSolution
    verifier = NodewiseVerifier()
    tuning = NodewiseTuning()

    def matches(self, model: Model) -> bool:
        return isinstance(model.data, Nodewise) and isinstance(model.penalty, NeighbourL1)

    def certify(self, model: NodewiseModel, point: Point) -> Certificate | None:
        # Constraints can couple the nodes, and then the gap is not a sum over them.
        return certify_nodewise(model, point) if model.custom is None else None

    def lam_max(self, model: NodewiseModel) -> float:
        # For ±1 data the logistic gradient is half the squared loss's, which `factor` accounts for.
        return float((np.abs(model.data.table.gram) / model.penalty.matrix).max()) * (1 + 1e-12)

    def get_default_lams(self, model: NodewiseModel, lam_max: float) -> Array:
        table = model.data.table
        stds = table.design.norms / model.penalty.scales
        if model.data.loss.binary:  # Spins have no units.
            stds = np.ones(table.p)
        weights = model.penalty.matrix
        return make_graph_grid(
            lam_max, table.gram, weights, stds, is_wide=table.sample_size <= table.p
        )
