"""Rebuilding a term with other values of its constructor's keywords."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Self, cast


class ConstructorCall(NamedTuple):
    """The call that made a term."""

    function: Callable[..., object]
    args: tuple[object, ...]
    kwargs: dict[str, object]

    def bind(self) -> inspect.BoundArguments:
        """The arguments by name, with defaults filled in."""
        function = self.function
        if isinstance(function, type):  # The signature of the class would be that of `__new__`.
            initializer = inspect.getattr_static(function, "__init__")
            function = initializer.__get__(object.__new__(function))
        bound = inspect.signature(function).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound


class Configurable:
    """Records its constructor's arguments, which makes each a key for `cross_validate(grid=)`."""

    _constructor_call: ConstructorCall

    def __new__(cls, *args: object, **kwargs: object) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_constructor_call"] = ConstructorCall(cls, args, kwargs)
        return instance


def build_term[T: Configurable](function: Callable[..., T], *args: object, **kwargs: object) -> T:
    """Call `function`, and make its parameters the settings of the term that it returns."""
    term = function(*args, **kwargs)
    term._constructor_call = ConstructorCall(function, args, kwargs)
    return term


def _contains_terms(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_contains_terms, value))
    return isinstance(value, Configurable)


def iter_setting_names(value: object) -> Iterator[str]:
    """The constructor parameters of a term, and of the terms among its arguments."""
    if isinstance(value, Configurable):
        bound = value._constructor_call.bind()
        for name, argument in bound.arguments.items():
            parameter = bound.signature.parameters[name]
            if _contains_terms(argument):
                yield from iter_setting_names(argument)
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                yield name
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from iter_setting_names(item)


def rebuild_term[T](value: T, settings: Mapping[str, object]) -> T:
    """The term constructed again with `settings`; itself if it has none of those parameters."""
    if settings.keys().isdisjoint(iter_setting_names(value)):
        return value
    if not isinstance(value, Configurable):
        items = [rebuild_term(item, settings) for item in cast("list[object]", value)]
        return cast("T", tuple(items) if isinstance(value, tuple) else items)
    call = value._constructor_call
    bound = call.bind()
    for name, argument in bound.arguments.items():
        is_nested = _contains_terms(argument)
        bound.arguments[name] = (
            rebuild_term(argument, settings) if is_nested else settings.get(name, argument)
        )
    function = cast("Callable[..., Configurable]", call.function)
    return cast("T", build_term(function, *bound.args, **bound.kwargs))
