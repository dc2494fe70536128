"""`from_cvxpy`, and the problem that it returns."""

import functools
from typing import Any, Self

from hdcvx._utils.inputs import as_number
from hdcvx._utils.types import Constraint, CvxpyProblem, Expression, MatrixLike
from hdcvx.core.model import Cache, _format_line
from hdcvx.core.path import Path
from hdcvx.families.from_cvxpy.solution import CvxpySolution
from hdcvx.families.from_cvxpy.source import Source, Statement
from hdcvx.families.from_cvxpy.terms import CvxpyLoss, CvxpyPenalty
from hdcvx.problem import Problem
from hdcvx.symbolic.customization import OWNER_MARK, LazyVariable, check_convexity
from hdcvx.symbolic.expressions import CVXPY_LOCK, substitute

MAX_PRINTED_CONSTRAINTS = 10


class ImportedProblem(Problem[CvxpySolution, CvxpyLoss, CvxpyPenalty]):
    """A cvxpy model as a `Problem`. Write added terms and constraints in its own variables."""

    @property
    def lam(self) -> float:
        """λ: the value given to `with_lam` or, by default, the parameter's current value."""
        lam = self.__dict__["lam"]
        parameter = self.data.source.lam
        if lam is None and parameter is not None and parameter.value is not None:
            return as_number(parameter.value.item() if parameter.ndim else parameter.value, "lam")
        return lam

    @property
    def variables(self) -> tuple[Expression, ...]:
        """The cvxpy problem's variables, in the order of their entries in a fit's `coef`."""
        return self.data.source.layout.visible

    def with_source(self, source: Source) -> Self:
        """The problem of another statement, at the same λ."""
        other = self.replace(lam=self.__dict__["lam"])
        other.__dict__.pop("_lam_max", None)
        other.__dict__.update(data=CvxpyLoss(source), penalty=CvxpyPenalty(source), cache=Cache())
        if source.layout.shape != self.data.shape:
            other.__dict__["_variable"] = LazyVariable(source.layout.shape, "x", False)
        return other

    def capture_parameters(self) -> Self:
        """The problem with each cvxpy parameter, λ included, fixed at its current value."""
        problem = self
        if self.data.source.parameter_values is None:
            # An unchanged model is not parsed again.
            last = self.cache.get("captured")
            source = self.data.source.capture_parameters(last and last.data.source)
            if last is None or last.data.source is not source:
                self.cache["captured"] = last = self.with_source(source)
            problem = last
        lam = self.lam
        return problem if problem.__dict__["lam"] == lam else problem.replace(lam=lam)

    def with_lam(self, lam: float) -> Self:
        """The same problem at another λ.

        Raises:
            ValueError: If `lam` is negative or not finite, or `from_cvxpy` got no `lam`.
        """
        self.data.source.require_lam()
        return super().with_lam(lam)

    @property
    def lam_max(self) -> float:
        """The smallest λ at which the fit stops changing; inf if a constraint always binds."""
        self.data.source.require_lam()
        return super().lam_max

    @functools.wraps(Problem.path)
    def path(self, *args: Any, **kwargs: Any) -> Path[CvxpySolution]:
        self.data.source.require_lam()
        return super().path(*args, **kwargs)

    def objective(self, coef: MatrixLike) -> float:
        """The user's objective at an array like a fit's `coef`, or at a dict of variable values.

        Variables that are left out take their best values. Constraints are not checked.

        Raises:
            ValueError: If `coef` does not fit the variables, or `lam` is not set.
        """
        value = super().objective(coef)
        return -value if self.data.source.statement.is_maximization else value

    def to_cvxpy(self) -> CvxpyProblem:
        """A `cvxpy.Problem` in the user's variables, with the parameters at their values."""
        import cvxpy as cp

        source = self.data.source
        terms = source.loss_terms + source.penalty_terms
        lam = source.lam if self.lam is None else self.lam
        objective, *constraints = source.substitute([cp.sum(terms), *source.constraints], lam)
        is_maximization = source.statement.is_maximization
        sense = cp.Maximize(-objective) if is_maximization else cp.Minimize(objective)
        return cp.Problem(sense, constraints)

    def _customize(self, constraints: list[Constraint], terms: list[Expression]) -> Self:
        if not constraints and not terms:
            return self
        source = self.data.source
        statement = source.statement
        with CVXPY_LOCK:
            if statement.is_maximization:
                if not all(term.is_concave() for term in terms):
                    raise ValueError(
                        "expression is not concave by cvxpy's DCP rules; the problem maximises, "
                        "so only a concave term can be added"
                    )
                terms = [-term for term in terms]
            check_convexity(constraints, terms)
            constraints = [self._use_own_variable(each) for each in constraints]
            statement = statement._replace(
                objective=sum(map(self._use_own_variable, terms), statement.objective),
                constraints=(*statement.constraints, *constraints),
            )
            return self.with_source(source.with_statement(statement))

    def _use_own_variable(self, node: Expression | Constraint) -> Expression | Constraint:
        """Let `variable` stand for the user's one variable, as it does in other problems."""
        private = self._variable.variable
        layout = self.data.source.layout
        known = {id(each) for each in layout.variables}
        if layout.is_plain:
            known.add(id(private))
        if any(id(each) not in known and hasattr(each, OWNER_MARK) for each in node.variables()):
            raise ValueError(
                "the expression uses another problem's variable; write it in the variables of "
                "the cvxpy problem"
            )
        if not any(each is private for each in node.variables()):
            return node
        replacements = {id(parameter): parameter for parameter in node.parameters()}
        return substitute(node, replacements | {id(private): layout.variables[0]})

    def __repr__(self) -> str:
        statement = self.data.source.statement
        names = ", ".join(
            f"{variable.name()} ({' × '.join(map(str, variable.shape)) or 'scalar'})"
            for variable in self.variables[:MAX_PRINTED_CONSTRAINTS]
        )
        heading = f"{self.name}: {names}" + ", …" * (len(self.variables) > MAX_PRINTED_CONSTRAINTS)
        if statement.lam is not None:
            value = "not set" if self.lam is None else f"= {self.lam:.6g}"
            heading += f", λ ({statement.lam.name()}) {value}"
        objective = statement.objective
        if statement.is_maximization:
            is_negated = type(objective).__name__ == "NegExpression"
            objective = objective.args[0] if is_negated else -objective
        sense = "maximise" if statement.is_maximization else "minimise"
        shown = statement.constraints[:MAX_PRINTED_CONSTRAINTS]
        lines = [heading, f"  {sense}    {_format_line(objective)}"]
        lines += [f"  subject to  {_format_line(each)}" for each in shown]
        if hidden_count := len(statement.constraints) - len(shown):
            lines.append(f"  subject to  {hidden_count} more constraints")
        return "\n".join(lines)


def from_cvxpy(problem: CvxpyProblem, lam: Expression | None = None) -> ImportedProblem:
    """A convex cvxpy problem, as written, with hdcvx's solvers and certificate.

    Parameters are read at each solve. No variable's `.value` is written: use `fit.value_of`.

    Args:
        problem: A `cvxpy.Problem` that follows the DCP rules.
        lam: The scalar `cvxpy.Parameter` that paths and cross-validation vary. Its current value
            is the default.

    Returns:
        A problem. A fit's `coef` is the value of the variable or, if there are several, their
        entries concatenated in the order of `problem.variables()`.

    Raises:
        TypeError: If `problem` is not a cvxpy problem, or `lam` is not a parameter.
        ValueError: If the problem is not convex, has an integer variable or has no variable, or
            if `lam` is not a scalar parameter of it.

    Example:
        >>> import cvxpy as cp, hdcvx as hd
        >>> x = cp.Variable(2)
        >>> problem = cp.Problem(cp.Minimize(cp.sum_squares(x - [3, 0.2]) + cp.norm1(x)))
        >>> hd.from_cvxpy(problem).solve().value_of(x).round(3).tolist()
        [2.5, 0.0]
    """
    import cvxpy as cp

    if not isinstance(problem, cp.Problem):
        raise TypeError(f"problem is a {type(problem).__name__}; pass a cvxpy.Problem")
    if lam is not None and not isinstance(lam, cp.Parameter):
        raise TypeError(f"lam is a {type(lam).__name__}; pass a cvxpy.Parameter of the problem")
    if lam is not None and lam.size != 1:
        raise ValueError(f"lam has shape {lam.shape}; pass a scalar parameter")
    with CVXPY_LOCK:
        is_maximization = isinstance(problem.objective, cp.Maximize)
        objective = problem.objective.expr
        if not problem.objective.is_dcp():
            raise ValueError(
                f"the objective is not {'concave' if is_maximization else 'convex'} by cvxpy's "
                f"DCP rules: {_describe_curvature(objective)}"
            )
        constraints = tuple(problem.constraints)
        check_convexity(constraints, [])
        if not (variables := tuple(problem.variables())):
            raise ValueError("problem has no variables; there is nothing to solve for")
        objective = -objective if is_maximization else objective
        source = Source(Statement(objective, constraints, is_maximization, lam, variables))
    default_lam = 0.0 if lam is None else None
    return ImportedProblem(CvxpyLoss(source), CvxpyPenalty(source), default_lam, name="cvxpy model")


def _describe_curvature(node: Expression) -> str:
    """The innermost part of an expression that breaks the rules, and its curvature."""
    while broken := [arg for arg in node.args if not arg.is_dcp()]:
        node = broken[0]
    advice = "; declare a parameter's sign with nonneg=True" if node.parameters() else ""
    return f"the curvature of {_format_line(node)} is {node.curvature.lower()}{advice}"
