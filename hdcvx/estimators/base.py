"""The estimators' base classes: constraints, and the two ways of choosing λ.

Parameters are dataclass fields, so each is declared once and scikit-learn finds it in `__init__`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, dataclass_transform

from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from hdcvx._utils.types import ByColumn, Constraint, Expression, MatrixLike
from hdcvx.core.solution import Solution
from hdcvx.core.solver import Solver
from hdcvx.estimators.validation import drop_index
from hdcvx.problem import Problem


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def declare_parameters[Class: type](cls: Class) -> Class:
    """Make a class's annotated attributes the keyword arguments of its constructor."""
    return dataclass(cls, kw_only=True, repr=False, eq=False)  # type: ignore[return-value]


@declare_parameters
class ProblemEstimator(BaseEstimator):
    """Solves a problem, and keeps the fitted values but none of the training data.

    Args:
        weights: The penalty's weights, as for the factory.
        standardize: Whether the penalty applies to standardised columns.
        constraints: A function from the cvxpy variable to a constraint or a list of them.
        solver: As for `Problem.solve`.
        tol: The largest relative duality gap that counts as optimal.
    """

    weights: ByColumn | None = None
    standardize: bool = False
    constraints: Callable[[Expression], Constraint | Sequence[Constraint]] | None = None
    solver: str | Solver = "auto"
    tol: float = 1e-6

    def get_metadata_routing(self) -> MetadataRequest:
        """`fit` requests `groups` if the splitter `cv` does, or as `set_fit_request` states."""
        routing = super().get_metadata_routing()
        if routing.fit.requests.get("groups") is None:
            splitter = get_routing_for_object(getattr(self, "cv", None))
            routing.fit.add_request(
                param="groups", alias=bool(splitter.consumes("split", ["groups"]))
            )
        return routing

    def _fit_problem[S: Solution](self, problem: Problem[S], groups: MatrixLike | None) -> S:
        raise NotImplementedError

    def _solve[S: Solution](self, problem: Problem[S], groups: MatrixLike | None) -> S:
        if self.constraints is not None:
            if not callable(self.constraints):
                raise TypeError(
                    "constraints must be a function of the coefficients, such as lambda b: [b >= 0]"
                )
            problem = problem.subject_to(self.constraints(problem.variable))
        fit = self._fit_problem(problem, drop_index(groups))
        self.coef_labels_ = problem.data.labels
        self.lam_ = fit.lam
        self.objective_ = fit.objective
        self.gap_ = fit.gap
        self.status_ = fit.status
        self.certified_ = fit.certified
        return fit


@declare_parameters
class FixedLam(ProblemEstimator):
    """Fits at a given λ.

    Args:
        lam: λ ≥ 0.
    """

    lam: float = field(default=0.01, kw_only=False)

    def _fit_problem[S: Solution](self, problem: Problem[S], groups: MatrixLike | None) -> S:
        if groups is not None:
            raise ValueError("fit takes groups of rows only to cross-validate; use the CV form")
        return problem.with_lam(self.lam).solve(self.solver, self.tol)


@declare_parameters
class CrossValidated(ProblemEstimator):
    """Chooses λ by cross-validation, at the minimum or by the one-standard-error rule.

    Args:
        cv: A count of folds, a scikit-learn splitter, or (train, test) pairs of indices.
        lams: The values of λ; by default, those of `Problem.cross_validate`.
        rule: "min" or "1se".
        n_jobs: The number of workers for the folds.
    """

    cv: Any = 5
    lams: ArrayLike | None = None
    rule: Literal["min", "1se"] = "min"
    n_jobs: int | None = None
    _relax = False

    def _fit_problem[S: Solution](self, problem: Problem[S], groups: MatrixLike | None) -> S:
        if self.rule not in ("min", "1se"):
            raise ValueError(f"rule is {self.rule!r}; pass 'min' or '1se'")
        result = problem.cross_validate(
            self.cv,
            self.lams,
            self.n_jobs,
            groups=groups,
            relax=self._relax,
            solver=self.solver,
            tol=self.tol,
        )
        self.lams_ = result.lams
        self.scores_ = result.scores
        self.std_errors_ = result.std_errors
        return result.best if self.rule == "min" else result.best_1se
