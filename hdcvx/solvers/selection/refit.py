"""The constraints that keep the structure of a fit: zeros, fusions, groups and subspaces."""

import numpy as np
from scipy import sparse

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression
from hdcvx.core.model import Model
from hdcvx.core.solution import Solution
from hdcvx.functions.spectral import NuclearNorm
from hdcvx.operators.affine import AffineMap
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.user_penalty import UserPenalty
from hdcvx.solvers.composite_solver import CompositeSolver
from hdcvx.solvers.parser.lowering import lower_model
from hdcvx.solvers.selection.kinks import get_fitted_terms
from hdcvx.symbolic.customization import Customization
from hdcvx.symbolic.expressions import CVXPY_LOCK


def _to_cvxpy(
    arguments: list[AffineMap], variable: Expression, coef_indices: Array
) -> list[Expression]:
    """Maps of x as expressions in `variable`, and in a new one for a penalty's auxiliaries."""
    import cvxpy as cp

    matrices = [sparse.csr_array(a.to_dense()) if a.products else a.matrix for a in arguments]
    columns, positions = np.unique(coef_indices, return_index=True)
    entries = np.ones(len(columns)), (columns, positions)
    selection = sparse.csr_array(entries, (matrices[0].shape[1], coef_indices.size))
    extra_columns = np.setdiff1d(np.concatenate([each.indices for each in matrices]), columns)
    auxiliary = cp.Variable(len(extra_columns), name="auxiliary") if len(extra_columns) else None
    expressions = []
    for matrix, argument in zip(matrices, arguments, strict=True):
        expression = (matrix @ selection) @ cp.vec(variable, order="C")
        if auxiliary is not None and matrix[:, extra_columns].nnz:
            expression = expression + matrix[:, extra_columns] @ auxiliary
        expressions.append(expression + argument.offset if argument.offset.any() else expression)
    return expressions


def _make_structure_constraints(fit: Solution) -> list[Constraint]:
    import cvxpy as cp

    model = fit.problem
    zeros: list[AffineMap] = []
    low_ranks: list[tuple[AffineMap, Array, Array]] = []
    for fitted in get_fitted_terms(fit):
        argument = fitted.term.argument
        if fitted.origin != "penalty" or not fitted.function.is_finite:
            continue
        if isinstance(fitted.function, NuclearNorm):
            left, right, rank = fitted.find_singular_vectors()
            if rank:
                low_ranks.append((argument, left[:, :rank], right[:, :rank]))
            else:
                zeros.append(argument)
        elif (mask := fitted.find_zero_rows()).any():
            zeros.append(argument.take_rows(np.flatnonzero(mask)))
    if not (arguments := [*zeros, *(argument for argument, _, _ in low_ranks)]):
        return []
    coef_indices = lower_model(model).coef_indices
    with CVXPY_LOCK:
        expressions = _to_cvxpy(arguments, model.variable, coef_indices)
        constraints = [expression == 0 for expression in expressions[: len(zeros)]]
        for expression, (_, left, right) in zip(expressions[len(zeros) :], low_ranks, strict=True):
            core = cp.Variable((left.shape[1], right.shape[1]), name="core")
            constraints.append(expression == cp.vec(left @ core @ right.T, order="C"))
    return constraints


def make_refit_model(fit: Solution, replacement: Penalty) -> Model:
    """The model on the fit's structure, at λ = 0 of `replacement`."""
    model = fit.problem
    if reason := CompositeSolver().declines(model):
        raise ValueError(
            f"{model.name} has no unpenalised refit, because {reason}; constrain the structure "
            "with subject_to, and solve at lam=0"
        )
    constraints = _make_structure_constraints(fit)
    if not isinstance(model.penalty, UserPenalty):  # `Problem.refit` adds those.
        with CVXPY_LOCK:
            constraints += model.penalty.constraints(model.variable, fit.lam)
    custom = model.custom
    if constraints and custom is None:
        custom = Customization(model.variable, constraints, [])
    elif constraints and custom is not None:
        custom = Customization(model.variable, [*custom.constraints, *constraints], custom.terms)
    return model.replace(penalty=replacement, custom=custom, lam=0.0, name=f"{model.name} refit")
