"""The problem that users hold: a model, with everything that can be done with it."""

from collections.abc import Collection, Hashable, Sequence
from typing import Self, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from hdcvx._utils.inputs.tables import get_index
from hdcvx._utils.inputs.variables import get_column_indices
from hdcvx._utils.types import Constraint, Expression, MatrixLike
from hdcvx.core import dispatch
from hdcvx.core.lam_max import get_lam_max
from hdcvx.core.model import Model
from hdcvx.core.path import Path, compute_path
from hdcvx.core.registry import get_family
from hdcvx.core.solution import Dual, Solution, SolveOptions, WarmStart
from hdcvx.core.solver import Solver
from hdcvx.core.solver_selection import explain_selection
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.penalties.row_sparsity import RowSparsity
from hdcvx.penalties.sparsity import Sparsity
from hdcvx.penalties.user_penalty import UserPenalty
from hdcvx.solvers import constraint_duals
from hdcvx.solvers.conic.evaluation import evaluate_objective
from hdcvx.symbolic.customization import Customization
from hdcvx.tuning import search
from hdcvx.tuning.folds import FoldSpec
from hdcvx.tuning.options import Options
from hdcvx.tuning.results import CrossValidation, Selection
from hdcvx.tuning.scoring import ScoringSpec
from hdcvx.tuning.settings import Grid
from hdcvx.tuning.stability import Stability, run_stability_selection


class Problem[S: Solution = Solution, D: DataFit = DataFit, P: Penalty = Penalty](Model[D, P]):
    """Minimise data(b) + λ·penalty(b), for a data fit from `hd.losses` and a penalty.

    A problem is immutable: each method that changes it returns a new one on the same variable.
    Its family decides the class of its solutions, which its factory declares as `S`.

    Args:
        data: The data term.
        penalty: The function that λ multiplies.
        lam: λ ≥ 0, or None to leave it to `with_lam`, `path` or tuning.
        name: The name in tables, plots and error messages.

    Raises:
        TypeError: If a term has the wrong type, or the two do not combine.
    """

    def solve(
        self,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        warm_start: WarmStart = None,
        time_limit: float | None = None,
        *,
        verbose: bool = False,
    ) -> S:
        """Solve the problem, and check the result.

        Args:
            solver: "auto", "native", "clarabel", "scs", any installed cvxpy solver, a
                registered one, or a `Solver` such as `hd.ConicSolver("scs", max_iters=500)`. A
                named solver that cannot take the problem raises.
            tol: The largest gap, relative to the objective, that counts as optimal.
            warm_start: An earlier solution, or coefficients.
            time_limit: Seconds, after which the best point so far is returned with its gap.
            verbose: Whether to print each solver's progress, and a conic solver's own log.

        Returns:
            The solution. If it misses `tol`, its status is "inaccurate", with a warning.

        Raises:
            ValueError: If `lam` is not set, or an argument is invalid.
            InfeasibleError: If no point satisfies the constraints.
            UnboundedError: If the objective has no minimiser.
            SolverError: If the solver cannot take the problem.
        """
        return cast("S", dispatch.solve(self, solver, tol, warm_start, time_limit, verbose))

    def path(
        self,
        lams: ArrayLike | None = None,
        *,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
    ) -> Path[S]:
        """Solve the problem for each λ of a grid.

        Args:
            lams: The values of λ. The default is a log grid down from `lam_max`, which ends
                early if the objective ceases to have a minimiser.
            solver: As for `solve`.
            tol: As for `solve`.
            time_limit: Seconds for the whole path.

        Returns:
            One solution for each λ, in the order of `lams`.

        Raises:
            ValueError: As for `solve`, or if `lams` has a negative entry.
            MemoryError: If the path would store more than 500 million coefficients.
        """
        return cast("Path[S]", compute_path(self, lams, solver, tol, time_limit))

    def cross_validate(
        self,
        cv: FoldSpec = 5,
        lams: ArrayLike | None = None,
        n_jobs: int | None = None,
        *,
        groups: MatrixLike | None = None,
        grid: Grid | None = None,
        scoring: ScoringSpec = None,
        relax: bool = False,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
        **settings: ArrayLike,
    ) -> CrossValidation[S]:
        """Choose λ by the loss on held-out data, and fit all the data with it.

        Args:
            cv: A count of folds, a scikit-learn splitter, or (train, test) pairs of indices.
            lams: The values to try. By default those of `path`, extended while the last is best.
            n_jobs: Workers for the folds, through joblib. By default threads, where they help.
            groups: A label for each row; rows that share one are held out together.
            grid: Lists of values for cvxpy Parameters and for keywords of the penalty or loss,
                such as `l1_ratio`. Every combination is tried, and `.settings` holds the best.
            scoring: For a regression, what to maximise instead: a scikit-learn scorer or its name,
                "c_index", or a function of (y, prediction) or of (estimator, X, y).
            relax: Whether to score, and return as `best`, the unpenalised refit on what each λ
                selects. It is repeated inside each fold.
            solver: As for `solve`.
            tol: As for `solve`; every fit on every fold is checked against it.
            time_limit: Seconds for all the folds and the final fit together.
            **settings: More entries of `grid`. Without `lams`, functional regression's unlisted
                ridges are searched for.

        Returns:
            The held-out loss or score at each λ, and the fit to all the data at the best.

        Raises:
            TypeError: If `cv` has the wrong type, or a setting is unknown.
            ValueError: As for `path`, or if the problem or `cv` has nothing to hold out.
        """
        limits = search.Limits(solver, tol, time_limit)
        result = search.cross_validate(
            self, cv, lams, n_jobs, groups, grid, settings, limits, scoring, relax
        )
        return cast("CrossValidation[S]", result)

    def select(
        self,
        criterion: str = "ebic",
        lams: ArrayLike | None = None,
        *,
        gamma: float = 0.5,
        grid: Grid | None = None,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
    ) -> Selection[S]:
        """Choose λ by an information criterion.

        Args:
            criterion: "aic", "bic" or "ebic", which add 2, log n or
                log n + 2·`gamma`·log(candidates) to the deviance for each degree of freedom.
            lams: As for `cross_validate`.
            gamma: The weight of EBIC's extra term.
            grid: As for `cross_validate`.
            solver: As for `solve`.
            tol: As for `solve`.
            time_limit: Seconds for the whole path.

        Returns:
            The criterion at each λ, and the fit at the best.

        Raises:
            ValueError: As for `path`, or if the degrees of freedom are unknown.
        """
        limits = search.Limits(solver, tol, time_limit)
        return cast("Selection[S]", search.select(self, criterion, lams, gamma, grid, limits))

    def stability_selection(
        self,
        lams: ArrayLike | None = None,
        *,
        n_resamples: int = 100,
        threshold: float = 0.75,
        max_selected: int | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        solver: str | Solver = "auto",
        tol: float = 1e-6,
        time_limit: float | None = None,
    ) -> Stability:
        """Find the columns, edges or changes that are selected on most halves of the data.

        Args:
            lams: A resample selects whatever any of these values does. By default those of `path`.
            n_resamples: The number of halves, drawn in complementary pairs.
            threshold: The fraction of resamples from which a candidate counts as stable.
            max_selected: A resample stops at the λ where it has selected this many. Without
                `lams`, the default is √(0.8p) for p penalised candidates or, if p ≤ 100 and it
                is larger, the number that EBIC selects.
            seed: Fixes the halves.
            n_jobs: As for `cross_validate`.
            solver: As for `solve`.
            tol: As for `solve`.
            time_limit: Seconds for all the resamples together.

        Returns:
            Each candidate's selection probability, and the stable candidates.

        Raises:
            ValueError: As for `path`, or if the problem has no candidates to select.
        """
        options = Options.from_arguments(self, solver, tol, time_limit)
        return run_stability_selection(
            self.capture_parameters(),
            lams,
            n_resamples,
            threshold,
            max_selected,
            seed,
            options,
            n_jobs,
        )

    def refit(self, fit: Solution, **options: Unpack[SolveOptions]) -> S:
        """The unpenalised fit on what `fit` selected, with the user's constraints and added terms.

        Args:
            fit: A solution of this problem, at any λ.
            **options: The arguments of `solve`.

        Raises:
            ValueError: If `fit` belongs to another problem, or the family has no refit.
        """
        if not isinstance(fit, Solution) or fit.problem._variable is not self._variable:
            raise ValueError("fit is not a solution of this problem; call fit.refit() instead")
        # A penalty that counts shrinks nothing.
        if not (self.penalty.convex or isinstance(self.penalty, (Sparsity, RowSparsity))):
            return cast("S", fit)
        model = get_family(fit.problem).tuning.make_refit_model(fit)
        problem = cast("Problem", model)
        if isinstance(penalty := fit.problem.penalty, UserPenalty):
            problem = problem.subject_to(penalty.constraints(self.variable, fit.lam))
        return cast("S", dispatch.solve(problem, **options))

    @property
    def lam_max(self) -> float:
        """The smallest λ with the null fit or, failing that, at which the fit stops changing."""
        return get_lam_max(self)

    def objective(self, coef: MatrixLike) -> float:
        """The objective at `coef`, with the best intercept and auxiliary variables.

        It is inf outside a term's domain or the penalty's own constraints. Those of `subject_to`
        are not checked.

        Raises:
            ValueError: If `coef` has the wrong shape or a non-finite entry, or `lam` is not set.
        """
        family = get_family(self)
        values = family.verifier.read(self, coef, "coef")
        return evaluate_objective(family.apply_defaults(self.capture_parameters()), values)[0]

    def get_constraints(self) -> Sequence[Constraint]:
        """The cvxpy constraints that the user passed, in order."""
        return constraint_duals.get_constraints(self)

    def compute_duals(self, fit: Solution) -> Sequence[Dual]:
        """The dual value of each of `get_constraints()` at `fit`, a solution of this problem."""
        return constraint_duals.compute_duals(fit)

    def explain(self) -> str:
        """Which solver `auto` picks, and why the others decline."""
        return explain_selection(self)

    def _customize(self, constraints: list[Constraint], terms: list[Expression]) -> Self:
        if not self.penalty.convex:
            raise ValueError(f"{self.name} is not convex, so it takes no cvxpy expressions")
        if self.custom is not None:
            constraints = [*self.custom.constraints, *constraints]
            terms = [*self.custom.terms, *terms]
        if not constraints and not terms:
            return self
        return self.replace(custom=Customization(self.variable, constraints, terms))

    def subject_to(self, *constraints: Constraint) -> Self:
        """The problem with convex cvxpy constraints, or lists of them, in `variable`.

        Raises:
            ValueError: If the problem or a constraint is not convex.
        """
        lists = [each if isinstance(each, (list, tuple)) else [each] for each in constraints]
        return self._customize([constraint for each in lists for constraint in each], [])

    def plus(self, expression: Expression) -> Self:
        """The problem with a convex cvxpy expression in `variable` added to its objective.

        Raises:
            TypeError: If `expression` is not a cvxpy expression or a number.
            ValueError: If the problem or `expression` is not convex.
        """
        import cvxpy as cp

        if isinstance(expression, (int, float)):
            if expression == 0:  # An added term would rule out the specialised solvers.
                return self._customize([], [])
            expression = cp.Constant(expression)
        if not isinstance(expression, cp.Expression):
            raise TypeError(
                f"expression is a {type(expression).__name__}; pass a cvxpy expression, "
                "and give constraints to subject_to"
            )
        return self._customize([], [expression])

    def __getitem__(self, names: Hashable | Collection[Hashable]) -> Expression:
        """The part of `variable` that belongs to a name, or to a list of them.

        Names are those of the columns, or the labels of a signal. An entry of a matrix has a pair.
        The name of a categorical variable or formula term selects all of its columns.
        """
        shape = self.data.shape
        axis_labels = self.data.get_axis_labels()
        if isinstance(names, tuple) and len(names) == len(shape) == 2:
            return self.variable[tuple(map(get_index, names, axis_labels, shape, strict=True))]
        if isinstance(names, (str, tuple)) or not isinstance(names, Collection):
            return self.variable[get_column_indices(names, axis_labels[0], shape[0])]
        parts = [get_column_indices(name, axis_labels[0], shape[0]) for name in names]
        return self.variable[[index for part in parts for index in np.ravel(part).tolist()]]
