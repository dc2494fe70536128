"""What the adapters share: which inherited methods still apply, and captured parameter values."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import Expression
from hdcvx.functions.callback_check import check_callbacks
from hdcvx.functions.callbacks import Callbacks
from hdcvx.symbolic.customization import check_supported
from hdcvx.symbolic.evaluation import find_auxiliary_variables
from hdcvx.symbolic.expressions import (
    CVXPY_LOCK,
    find_parameters,
    fingerprint_values,
    fix_parameters,
    get_domain,
    get_parameter_value,
)


def is_builtin(cls: type) -> bool:
    """Whether hdcvx itself defines a class."""
    return cls.__module__.startswith("hdcvx.")


def adapt_term[Term](term: Term, adapter: Callable[[Term], Term]) -> Term:
    """A built-in term as it is, a subclass that overrides nothing as its parent, or an adapter."""
    if is_builtin(type(term)):
        return term
    parent = next(filter(is_builtin, type(term).__mro__))
    added = [cls for cls in type(term).__mro__ if cls not in parent.__mro__]
    members = [member for cls in added for member in vars(cls).items()]
    if any(_can_override(parent, name, value) for name, value in members):
        return adapter(term)
    converted: Any = object.__new__(parent)
    converted.__dict__.update(vars(term))
    return converted


def get_source[Term](term: Term) -> Term:
    """The user's own object if `term` is an adapter, and otherwise `term`."""
    return term.source if isinstance(term, Adapter) else term


def _can_override(parent: type, name: str, value: object) -> bool:
    if name.startswith("__"):
        return name.startswith("__getattr")
    return hasattr(parent, name) or not inspect.isfunction(value)


class Adapter:
    """The generic protocol of a user's term, `source`, whose other attributes it forwards.

    A method of `source` is used only if no more derived class redefines the function, by
    overriding one of `cvxpy_methods` or `value_methods`. The rest follows from the cvxpy form.
    """

    protocol: type
    cvxpy_methods: tuple[str, ...]
    value_methods: tuple[str, ...]

    def __init__(self, source: Any) -> None:
        self.source = source
        self._parameters: dict[str, list[Expression]] = {}
        self._captured: dict[str, list[Array]] | None = None
        self._fingerprint: list[bytes] = []
        self._is_explicit = True
        """Whether the form has no auxiliary variables, domain or constraints."""
        self._has_form = True
        self._delegable_methods = frozenset(filter(self._is_consistent, dir(self.protocol)))

    def __getattr__(self, name: str) -> Any:
        if name == "source" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.source, name)

    def __getstate__(self) -> dict[str, object]:
        # Another process may import its own copy of a module's parameter, with another value.
        is_captured = self._captured is not None
        return vars(self) | (
            {"_delegable_methods": frozenset(), "_parameters": {}} if is_captured else {}
        )

    def __copy__(self) -> Self:
        other = object.__new__(type(self))
        other.__dict__.update(vars(self))
        return other

    def _get_name(self) -> str:
        return type(self.source).__name__

    def _find_owner(self, method: str) -> type:
        return next(cls for cls in type(self.source).__mro__ if method in vars(cls))

    def _find_mro_index(self, *methods: str) -> int:
        """The least index in the method resolution order at which any of `methods` is defined.

        Built-in classes share one index, because together they define one function.
        """
        order = type(self.source).__mro__
        parent = next(filter(is_builtin, order))
        owners = map(self._find_owner, methods)
        return min(
            order.index(parent if is_builtin(owner) and owner is not self.protocol else owner)
            for owner in owners
        )

    def _is_consistent(self, method: str) -> bool:
        """Whether `source` defines `method` and no subclass then redefines the function."""
        if method.startswith("_") or self._find_owner(method) is self.protocol:
            return False
        definitions = self.cvxpy_methods + self.value_methods * (method not in self.value_methods)
        return self._find_mro_index(method) <= self._find_mro_index(*definitions)

    def _can_delegate(self, method: str) -> bool:
        """Whether `source` has its own `method` for this function, at these parameter values."""
        if method not in self._delegable_methods:
            return False
        return self._captured is None or self._read_fingerprint() == self._fingerprint

    def _list_parameters(self) -> list[Expression]:
        return [parameter for group in self._parameters.values() for parameter in group]

    def _read_fingerprint(self) -> list[bytes]:
        return fingerprint_values(self._list_parameters())

    def _build_form(
        self, method: str, *arguments: Expression | Array, owner: type | None = None
    ) -> list[Expression]:
        """What a cvxpy method of `source` returns, as a list, with captured values filled in."""
        import cvxpy as cp

        with CVXPY_LOCK:
            form = getattr(owner or type(self.source), method)(self.source, *arguments)
            roots = list(form) if method == "constraints" else [cp.Expression.cast_to_const(form)]
            if self._captured is None:
                return roots
            # Parameters are matched by index, because identity does not survive pickling.
            parameters = find_parameters(roots, arguments)
            pairs = zip(parameters, self._captured.get(method, ()), strict=False)
            constants = {id(parameter): cp.Constant(value) for parameter, value in pairs}
            constants |= {id(each): each for each in arguments}
            return fix_parameters(roots, constants)

    def _inspect_forms(
        self, builders: dict[str, Callable[[], Expression]], variable: Expression
    ) -> None:
        """Record what the cvxpy forms in `variable` contain, and refuse what is unsupported."""
        roots = []
        self._parameters = dict(self._parameters)
        for method, build in builders.items():
            try:
                form = build()
            except NotImplementedError:
                continue
            form = form if isinstance(form, list) else [form]
            roots += form
            if self._captured is None:
                self._parameters[method] = find_parameters(form)
        check_supported(roots, variable)
        self._has_form = bool(roots)
        self._is_explicit = not (
            find_auxiliary_variables(roots, [id(variable)]) or get_domain(roots)
        )

    def _check_agreement(
        self,
        compute_value: Callable[[Array], float | Array],
        compute_form_value: Callable[[Array], float | Array],
        probes: Sequence[Array],
    ) -> None:
        """Refuse a term whose numerical methods and cvxpy form are different functions."""
        is_set = all(parameter.value is not None for parameter in self._list_parameters())
        if not (self._has_form and is_set and any(map(self._can_delegate, self.value_methods))):
            return
        for probe in probes:
            try:
                with np.errstate(all="ignore"):
                    value = float(compute_value(probe))
                    form_value = float(compute_form_value(probe))
            except NotImplementedError:
                return
            if np.isfinite([value, form_value]).all() and not np.isclose(
                value, form_value, rtol=1e-4, atol=1e-7
            ):
                raise TypeError(
                    f"{type(self.source).__name__} has the value {value:.6g} at a point where "
                    f"its cvxpy form has {form_value:.6g}; define value and cvxpy as one function"
                )

    def _check_methods(self, callbacks: Callbacks, probes: Sequence[Array]) -> None:
        """Refuse a user's `prox`, `gradient` or `conjugate` that is another function's."""
        methods = [name for name in ("prox", "gradient", "conjugate") if getattr(callbacks, name)]
        if all(is_builtin(self._find_owner(name)) for name in methods):
            return
        if not (self._has_form or any(map(self._can_delegate, self.value_methods))):
            raise TypeError(
                f"{self._get_name()} has {methods[0]} but no value or cvxpy; define one"
            )
        if all(parameter.value is not None for parameter in self._list_parameters()):
            check_callbacks(callbacks, probes, self._get_name())

    def copy_captured_values(self, other: Adapter) -> None:
        """Fix this new adapter's parameters at the values that `other` captured, if it has."""
        self._captured = other._captured
        self._fingerprint = other._fingerprint

    def capture_parameters(self) -> Self:
        """A copy that keeps the current values of the cvxpy parameters in the term's forms."""
        if self._captured is not None or not any(self._parameters.values()):
            return self
        captured = copy.copy(self)
        captured._captured = {
            method: list(map(get_parameter_value, parameters))
            for method, parameters in self._parameters.items()
        }
        captured._fingerprint = self._read_fingerprint()
        return captured


def make_probes(shape: tuple[int, ...], symmetric: bool = False) -> list[np.ndarray]:
    """Fixed points at which to compare two functions: one of mixed sign, and one positive."""
    sample = np.random.default_rng(0).normal(size=shape)
    if symmetric:
        sample = sample + sample.T
        return [sample, np.abs(sample) + np.diag(np.abs(sample).sum(axis=1))]
    return [sample, 5 * np.abs(sample)]
