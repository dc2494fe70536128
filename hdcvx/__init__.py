"""High-dimensional penalised estimation: one definition, any solver, a checked gap."""

import importlib
from types import ModuleType

from hdcvx import losses, metrics, operators, penalties, rkhs, testing
from hdcvx._utils.errors import ConvergenceWarning, InfeasibleError, SolverError, UnboundedError
from hdcvx.core.certificate import Point
from hdcvx.core.path import Path
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Solver
from hdcvx.core.solver_selection import register_solver
from hdcvx.families.completion.factories import low_rank, matrix_completion
from hdcvx.families.from_cvxpy.method import register_cvxpy_method
from hdcvx.families.from_cvxpy.problem import from_cvxpy
from hdcvx.families.functional.factories import functional_regression
from hdcvx.families.fused.factories import fused_lasso, trend_filter
from hdcvx.families.graphical.factories import graphical_lasso, ising, neighborhood_selection
from hdcvx.families.graphical.model_factories import (
    clime,
    joint_graphical_lasso,
    latent_graphical_lasso,
)
from hdcvx.families.regression.concave.factories import mcp, scad
from hdcvx.families.regression.factories import elastic_net, group_lasso, lasso
from hdcvx.families.regression.linear.factories import (
    basis_pursuit,
    dantzig_selector,
    least_squares,
)
from hdcvx.families.regression.saving.predictor import Predictor
from hdcvx.families.regression.saving.schema import load
from hdcvx.families.regression.shrinkage_factories import adaptive_lasso, ridge, slope
from hdcvx.families.regression.thresholds import hard_threshold, soft_threshold
from hdcvx.families.segmentation.cost_factory import SegmentCost, change_points
from hdcvx.families.segmentation.potts_factory import potts
from hdcvx.families.segmentation.regression_factory import regression_change_points
from hdcvx.families.subset.factories import best_subset
from hdcvx.inference import debiased_lasso
from hdcvx.inference.edges import debiased_edges
from hdcvx.problem import Problem
from hdcvx.solvers.conic.solver import ConicSolver
from hdcvx.tuning.results import CrossValidation, Selection
from hdcvx.tuning.stability import Stability
from hdcvx.verification.tracing import trace_convergence
from hdcvx.verification.verify import verify

__all__ = [
    "ConicSolver",
    "ConvergenceWarning",
    "CrossValidation",
    "InfeasibleError",
    "Path",
    "Point",
    "Predictor",
    "Problem",
    "SegmentCost",
    "Selection",
    "Solution",
    "Solver",
    "SolverError",
    "Stability",
    "UnboundedError",
    "adaptive_lasso",
    "basis_pursuit",
    "best_subset",
    "change_points",
    "clime",
    "dantzig_selector",
    "debiased_edges",
    "debiased_lasso",
    "elastic_net",
    "from_cvxpy",
    "functional_regression",
    "fused_lasso",
    "graphical_lasso",
    "group_lasso",
    "hard_threshold",
    "ising",
    "joint_graphical_lasso",
    "lasso",
    "latent_graphical_lasso",
    "least_squares",
    "load",
    "losses",
    "low_rank",
    "matrix_completion",
    "mcp",
    "metrics",
    "neighborhood_selection",
    "operators",
    "penalties",
    "potts",
    "register_cvxpy_method",
    "register_solver",
    "regression_change_points",
    "ridge",
    "rkhs",
    "scad",
    "slope",
    "soft_threshold",
    "testing",
    "trace_convergence",
    "trend_filter",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    # These bring in scikit-learn or SciPy's optimisers, so they are imported on first use.
    if name in ("estimators", "theory"):
        return importlib.import_module(f"hdcvx.{name}")
    raise AttributeError(f"module 'hdcvx' has no attribute {name!r}")
