"""The exact solver for a signal on a weighted graph."""

from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request
from hdcvx.families.fused.solvers.level_sets import LevelSetSolver
from hdcvx.families.fused.types import SignalModel
from hdcvx.linalg.graph_prox import solve_graph_prox
from hdcvx.losses.summed_squares import SignalSquares
from hdcvx.operators.differences import Graph


class MinimumCuts(LevelSetSolver):
    """Exact on any weighted graph, with or without missing values."""

    method = "recursive minimum cuts on a graph"
    structure = Graph

    def denoise(self, model: SignalModel, request: Request) -> Point:
        signal = SignalSquares(model.data)
        graph = model.penalty.differences
        assert isinstance(graph, Graph)
        tail, head = graph.ends
        capacity = graph.get_radii(model.lam)
        fit, flows = solve_graph_prox(
            signal.y, tail, head, capacity, signal.observed, request.deadline
        )
        return Point(fit, penalty_dual=flows)
