"""The variable of a problem, with the constraints and terms that a user wrote in it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Constraint, Expression, Node
from hdcvx.symbolic.affine import AffineConstraints, extract_affine, is_affine
from hdcvx.symbolic.evaluation import Evaluator, find_auxiliary_variables
from hdcvx.symbolic.expressions import (
    CVXPY_LOCK,
    find_parameters,
    fingerprint_values,
    fix_parameters,
    get_parameter_value,
    iter_nodes,
    renumber_nodes,
)

OWNER_MARK = "_is_hdcvx_coefficients"
_UNSUPPORTED_ATOMS = {
    "perspective": "perspective",
    "PerspectiveAtom": "perspective",
    "PartialProblem": "partial_optimize",
}


class LazyVariable:
    """One cvxpy variable for a problem and all that derive from it, made on first use."""

    def __init__(self, shape: tuple[int, ...], name: str, symmetric: bool) -> None:
        self.settings = {"shape": shape, "name": name, "symmetric": symmetric}
        self.variable: Expression = None

    def get(self) -> Expression:
        """The variable."""
        with CVXPY_LOCK:
            if self.variable is None:
                import cvxpy as cp

                self.variable = cp.Variable(**self.settings)
                setattr(self.variable, OWNER_MARK, True)
        return self.variable

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        if self.variable is not None:
            renumber_nodes([self.variable])


class _Partition(NamedTuple):
    affine: AffineConstraints | None
    general: tuple[Constraint, ...]


class _Snapshot(NamedTuple):
    fingerprint: list[bytes]
    customization: Customization


class Customization:
    """Checked constraints and added terms.

    `affine` holds the constraints that are linear in the coefficients alone, and `general` the
    rest. `auxiliary_variables` are the user's own variables.
    """

    def __init__(
        self, variable: Expression, constraints: Sequence[Constraint], terms: Sequence[Expression]
    ) -> None:
        self.variable = variable
        self.constraints = tuple(constraints)
        self.terms = tuple(terms)
        check_convexity(self.constraints, self.terms)
        roots = self.constraints + self.terms
        check_supported(roots, variable)
        self.parameters = find_parameters(roots)
        self.auxiliary_variables = find_auxiliary_variables(roots, [id(variable)])
        self.given_auxiliary_variables = self.auxiliary_variables
        """The user's originals, where `capture_parameters` has copied `auxiliary_variables`."""
        self.given_constraints = self.constraints
        self.parameter_values: list[tuple[Expression, Array]] = []
        """The parameters that `capture_parameters` replaced, with their values."""
        self._captured: _Snapshot | None = None

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state, _captured=None)
        self.__dict__.pop("_evaluators", None)
        renumber_nodes(self.constraints + self.terms)

    def capture_parameters(self) -> Customization:
        """The same, with each parameter replaced by its current value."""
        if not self.parameters:
            return self
        fingerprint = fingerprint_values(self.parameters)
        captured = self._captured
        if captured is None or captured.fingerprint != fingerprint:
            with CVXPY_LOCK:
                roots = fix_parameters(self.constraints + self.terms, {})
                count = len(self.constraints)
                snapshot = Customization(self.variable, roots[:count], roots[count:])
            snapshot.given_auxiliary_variables = self.given_auxiliary_variables
            snapshot.given_constraints = self.given_constraints
            snapshot.parameter_values = [(p, get_parameter_value(p)) for p in self.parameters]
            captured = _Snapshot(fingerprint, snapshot)
            self._captured = captured
        return captured.customization

    @functools.cached_property
    def _partition(self) -> _Partition:
        linear = [each for each in self.constraints if is_affine(each, self.variable)]
        affine = extract_affine(linear, self.variable) if linear else None
        if affine is None:
            return _Partition(None, self.constraints)
        general = (each for each in self.constraints if not is_affine(each, self.variable))
        return _Partition(affine, tuple(general))

    @functools.cached_property
    def _evaluators(self) -> tuple[Evaluator, Evaluator]:
        """Of the terms, and of the constraints other than `affine`."""
        terms = Evaluator(self.terms)
        return terms, Evaluator((), [*self.general, *terms.domain])

    @property
    def affine(self) -> AffineConstraints | None:
        """The bounds and linear constraints, if there are any."""
        return self.capture_parameters()._partition.affine

    @property
    def general(self) -> tuple[Constraint, ...]:
        """The constraints that only a conic solver can take."""
        return self.capture_parameters()._partition.general

    @property
    def is_affine(self) -> bool:
        """Whether there are no terms and no constraints other than `affine`."""
        return not self.terms and not self.general

    def _map_values(self, coef: Array, auxiliary_values: Sequence[Array]) -> dict[int, Array]:
        ids = map(id, [self.variable, *self.auxiliary_variables])
        return dict(zip(ids, [coef, *auxiliary_values], strict=True))

    def get_added_value(self, coef: Array, auxiliary_values: Sequence[Array]) -> float:
        """The sum of the added terms."""
        if not self.terms:
            return 0.0
        values = self._map_values(coef, auxiliary_values)
        return self._evaluators[0].get_total(values)

    def get_violation(self, coef: Array, auxiliary_values: Sequence[Array]) -> tuple[float, bool]:
        """The largest violation of a constraint or of an atom's domain, and whether all hold."""
        largest, is_feasible = (
            (0.0, True) if self.affine is None else self.affine.get_violation(coef)
        )
        if self.is_affine:
            return largest, is_feasible
        captured = self.capture_parameters()
        general = captured._evaluators[1].measure_violation(
            captured._map_values(coef, auxiliary_values)
        )
        return max(largest, general.largest), is_feasible and general.holds


def check_convexity(constraints: Sequence[Constraint], terms: Sequence[Expression]) -> None:
    """Refuse a constraint or a term that is not convex by cvxpy's rules."""
    import cvxpy as cp

    for constraint in constraints:
        if not isinstance(constraint, cp.Constraint):
            raise TypeError(
                f"constraints holds a {type(constraint).__name__}; pass cvxpy constraints in "
                "problem.variable, such as problem.variable >= 0"
            )
        if not constraint.is_dcp() or isinstance(constraint, cp.FiniteSet):
            raise ValueError(
                f"the constraint {constraint!s:.200} is not convex by cvxpy's DCP rules; "
                "write it as convex <= concave, or affine == affine"
            )
    for term in terms:
        if term.size != 1:
            raise ValueError(f"expression has shape {term.shape}; pass a scalar, such as its sum")
        if not term.is_convex():
            raise ValueError(
                f"expression {term!s:.200} is not convex by cvxpy's DCP rules (its curvature "
                f"is {term.curvature.lower()}); only a convex term can be added"
            )


def check_supported(roots: Sequence[Node], variable: Expression) -> None:
    """Refuse the atoms, and the variables other than `variable`, that cannot be checked."""
    for node in iter_nodes(roots):
        if name := _UNSUPPORTED_ATOMS.get(type(node).__name__):
            raise ValueError(
                f"cvxpy's {name} is not supported, because its variables cannot be substituted; "
                "write the term with auxiliary variables, or with quad_over_lin or rel_entr"
            )
    for auxiliary in find_auxiliary_variables(roots, [id(variable)]):
        _check_auxiliary_variable(auxiliary)


def _check_auxiliary_variable(variable: Expression) -> None:
    if variable.is_complex():
        raise ValueError(
            f"the variable {variable.name()} is complex, which is not supported; use one real "
            "variable for its real part and one for its imaginary part"
        )
    if getattr(variable, OWNER_MARK, False):
        raise ValueError(
            "the expression uses another problem's variable; write it in this problem's .variable"
        )
    if variable.attributes["boolean"] or variable.attributes["integer"]:
        raise ValueError(
            f"the variable {variable.name()} is integer, which is not convex; use a continuous one"
        )
