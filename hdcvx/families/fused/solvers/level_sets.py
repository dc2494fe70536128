"""What the exact solvers for a signal on a chain or a graph share."""

from dataclasses import replace

import numpy as np

from hdcvx.core.certificate import Point
from hdcvx.core.solver import Request, Solver
from hdcvx.families.fused.types import SignalModel
from hdcvx.losses.signal import Signal
from hdcvx.losses.summed_squares import SignalSquares
from hdcvx.operators.differences import Graph
from hdcvx.penalties.fused import Fused


class LevelSetSolver(Solver[Signal, Fused]):
    """Each level set of the fit solves a problem of its own, so the ℓ1 term and common bounds
    only shrink and clip the unconstrained fit (Friedman et al. 2007)."""

    structure: type[Graph]

    def declines(self, model: SignalModel) -> str | None:
        if not isinstance(model.penalty.differences, self.structure):
            return f"D is not a {self.structure.__name__.lower()}"
        if model.penalty.sparsity and model.data.observed is not None:
            return "it takes sparsity or missing values, but not both"
        affine = model.affine
        if model.has_general_terms or (
            affine is not None
            and ((affine.lower != affine.lower[0]).any() or (affine.upper != affine.upper[0]).any())
        ):
            return "it takes bounds only if they are common to all entries, and no cvxpy term"
        return self.declines_constraints(model)

    def declines_constraints(self, model: SignalModel) -> str | None:
        """Why it cannot take the linear constraints, if it cannot."""
        constrained = model.affine is not None and model.affine.rhs.size
        return "it takes no linear constraints" if constrained else None

    def denoise(self, model: SignalModel, request: Request) -> Point:
        """The flat fit and its dual, without the ℓ1 term or bounds."""
        raise NotImplementedError

    def solve(self, model: SignalModel, request: Request) -> Point:
        point = self.denoise(model, request)
        theta = point.coef
        sparsity = model.penalty.sparsity
        entrywise = None
        if sparsity or model.affine is not None:
            entrywise = np.clip(theta, -sparsity, sparsity)
            theta = shrunk = theta - entrywise
            if model.affine is not None:
                theta = model.affine.clip(shrunk)
                entrywise += SignalSquares(model.data).apply(shrunk - theta)
        return replace(point, coef=theta.reshape(model.data.shape), entrywise_dual=entrywise)
