"""A working set around Clarabel, for a regression with any convex cvxpy expression added.

The user's expressions keep every coefficient, so the dual solution says how they pull on the
ones held at zero. With the loss's own pull, that checks every column that was left out.
"""

import math
from dataclasses import replace

import numpy as np

from hdcvx._utils.errors import SolverError
from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression, SparseArray
from hdcvx.core.solver import Request
from hdcvx.families.regression.gradients import absorb_bounds, get_negative_gradients
from hdcvx.families.regression.models import RegressionModel, SparsityModel, has_sparsity
from hdcvx.families.regression.solvers.conic import RegressionForm
from hdcvx.families.regression.solvers.working_set import WorkingSet
from hdcvx.linalg.working_set import select_top_violators
from hdcvx.losses.regression import Regression
from hdcvx.losses.squared import Squared
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.solvers.conic.form import ConicResult, DualCapture, Scaling
from hdcvx.solvers.conic.presolve import solve_with_fixed_zeros
from hdcvx.solvers.conic.program import Program
from hdcvx.solvers.conic.solver import ConicSolver
from hdcvx.symbolic.backend import Status

FIRST_COLUMNS = 60


class _RestrictedForm(RegressionForm):
    """The loss and the penalty on some columns alone."""

    def __init__(self, columns: Array) -> None:
        self.columns = columns

    def uses_gram(self, model: RegressionModel) -> bool:
        """A Gram matrix keeps the rows out of the solver's linear systems."""
        return type(model.data.loss) is Squared and len(self.columns) < 3 * len(model.data.y)

    def make_objective(
        self, model: RegressionModel, coef: Expression, capture_dual: DualCapture
    ) -> Expression:
        import cvxpy as cp

        assert has_sparsity(model)
        data, part = model.data, coef[self.columns]
        rows = data.design.get_columns(self.columns)
        penalty = model.lam * model.penalty.restrict(self.columns).cvxpy(part)
        if self.uses_gram(model):
            gram, linear = (rows * data.weights) @ rows.T, rows @ (data.weights * data.y)
            quadratic = cp.quad_form(part, cp.psd_wrap((gram + gram.T) / 4))
            return quadratic - linear @ part + data.null_value + penalty
        eta = rows.T @ part
        if data.intercept:
            eta = eta + model.data.predictor_scale * cp.Variable()
        return data.loss.cvxpy_total(capture_dual("predictor", eta), data.y, data.weights) + penalty


class ConicWorkingSet(ConicSolver[Regression]):
    """`ConicSolver`, with each solve of the whole model replaced by a few small ones."""

    method = "a working set of columns around Clarabel"

    def __init__(self) -> None:
        super().__init__("clarabel")
        self.name = "working-set"
        self.max_side = 24

    def _get_form(self, model: RegressionModel) -> RegressionForm:
        return RegressionForm()

    def declines(self, model: RegressionModel) -> str | None:
        if not model.has_general_terms and WorkingSet().declines(model) is None:
            return "the native solver takes this problem whole"
        if not isinstance(model.penalty, Sparsity):
            return f"{type(model.penalty).__name__} is not a penalty that selects columns"
        if model.data.shape[0] <= FIRST_COLUMNS:
            return "there are too few columns for a working set to pay"
        custom = model.custom
        return (
            None if custom is None else self._check_cone_size([*custom.terms, *custom.constraints])
        )

    def _first_columns(self, model: SparsityModel, request: Request) -> Array:
        """The support of the last fit, or of the uncustomised one, and the columns next in line."""
        data, penalty, plain = model.data, model.penalty, model.replace(custom=None)
        start, count = request.start, FIRST_COLUMNS
        if start is None and WorkingSet().declines(plain) is None and model.lam > 0:
            start = WorkingSet().solve(plain, replace(request, tol=1e-3))
        coef = np.zeros(data.shape) if start is None else start.coef
        eta = data.get_predictors(coef[None])[0]
        duals = (
            data.loss.total_gradient(eta, data.y, data.weights)
            if data.loss.provides("gradient")
            else eta - data.y
        )
        slopes = get_negative_gradients(plain, duals, None)
        levels = penalty.get_entry_lams(
            absorb_bounds(model, coef[None], slopes, np.array([model.lam]))
        )[0]
        selected_mask = coef != 0
        if model.affine is not None:
            selected_mask |= model.affine.clip(np.zeros(data.shape)) != 0
        levels[selected_mask] = 0.0
        selected_mask[
            select_top_violators(levels, 0.0, max(count, int(np.count_nonzero(selected_mask)) // 2))
        ] = True
        selected_mask[penalty.unpenalized_indices] = True
        selected_mask[0] |= not selected_mask.any()
        return penalty.expand_to_groups(np.flatnonzero(selected_mask))

    def _solve_program(
        self,
        model: RegressionModel,
        scaling: Scaling,
        accuracy: float,
        request: Request,
        basis: SparseArray = None,
    ) -> tuple[Status, ConicResult | None]:
        assert has_sparsity(model)
        data, penalty = model.data, model.penalty
        columns = self._first_columns(model, request) if basis is None else basis.tocoo().row
        while True:
            form, held = _RestrictedForm(columns), np.ones(data.shape, dtype=bool)
            held[columns] = False
            if len(columns) * min(len(columns), len(data.y)) > 10_000_000:
                raise SolverError("the fit needs too many columns for a conic solver; raise lam")
            program = Program(model, form, scaling)
            outcome, lagrangian_gradient = solve_with_fixed_zeros(
                program.problem,
                program.variable,
                held,
                accuracy,
                request.seconds_left,
                self._get_options(request),
            )
            answer = program.read_result(outcome)
            if basis is not None or not held.any() or outcome.status == Status.UNBOUNDED:
                return outcome.status, answer and replace(answer, captured_duals={})
            if answer is None:
                if request.expired or outcome.status != Status.INFEASIBLE:
                    return outcome.status, None
                # The solver's proof of infeasibility shows which columns would upset it.
                levels, threshold = (
                    np.abs(lagrangian_gradient),
                    1e-6 * np.abs(lagrangian_gradient[held]).max(),
                )
            else:
                coefs, lams = answer.point.coef[None], np.array([model.lam])
                duals = form.get_raw_point(model, answer).dual
                duals = data.get_predictors(coefs)[0] - data.y if duals is None else duals[None]
                slopes = (
                    get_negative_gradients(model, duals, None)
                    - lagrangian_gradient * scaling.size / scaling.scale
                )
                levels = penalty.get_entry_lams(absorb_bounds(model, coefs, slopes, lams))[0]
                threshold = model.lam * (1 + 100 * accuracy)
            levels[columns] = 0.0
            violators = int(np.count_nonzero(levels > threshold))
            if not violators or request.expired:
                if answer is not None and violators:
                    answer = replace(answer, point=replace(answer.point, bound=-math.inf))
                return outcome.status, answer and replace(answer, captured_duals={})
            max_additions = min(max(FIRST_COLUMNS, len(columns)), 2 * violators + 20)
            more = select_top_violators(levels, 0.7 * threshold, max_additions)
            columns = penalty.expand_to_groups(np.union1d(columns, more))
