"""The settings that are tuned along with λ: cvxpy parameters and the keywords of terms."""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from hdcvx._utils.settings import iter_setting_names, rebuild_term
from hdcvx._utils.types import Expression
from hdcvx.core.model import Model
from hdcvx.core.protocols import Term
from hdcvx.symbolic.expressions import CVXPY_LOCK

type SettingKey = str | Expression
type Settings = dict[SettingKey, Any]
type Grid = Mapping[SettingKey, object]
"""The values to try for each keyword or cvxpy parameter."""


def get_key_name(key: SettingKey) -> str:
    """The keyword, or the name of the cvxpy parameter."""
    return key if isinstance(key, str) else key.name()


def format_settings(settings: Settings) -> str:
    """The settings as text to append to a title."""
    texts = (f"{v:.3g}" if isinstance(v, float) else f"{v!s:.30}" for v in settings.values())
    return "".join(f", {get_key_name(k)} = {text}" for k, text in zip(settings, texts, strict=True))


@contextlib.contextmanager
def _assign_parameters(values: Settings) -> Iterator[None]:
    """Give cvxpy parameters other values, and restore the user's on exit."""
    with CVXPY_LOCK, contextlib.ExitStack() as stack:
        for parameter, value in values.items():
            assert not isinstance(parameter, str)
            stack.callback(parameter.save_value, parameter.value)
            try:
                parameter.value = value
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"grid has the value {value!s:.60} for {parameter.name()}: {error}"
                ) from error
        yield


def _get_parameter_values(settings: Settings) -> Settings:
    return {key: value for key, value in settings.items() if not isinstance(key, str)}


def apply_settings(model: Model, settings: Settings) -> Model:
    """The model on the same variable with these settings, and with its parameters captured."""
    keywords = {key: value for key, value in settings.items() if isinstance(key, str)}
    with _assign_parameters(_get_parameter_values(settings)):
        if keywords:
            current = model.data.get_settings()
            changes = {name: rebuild_term(value, keywords) for name, value in current.items()}
            changes |= {name: keywords[name] for name in current.keys() & keywords}
            changes = {name: value for name, value in changes.items() if value is not current[name]}
            data = model.data.with_settings(changes) if changes else model.data
            model = model.replace(data=data, penalty=rebuild_term(model.penalty, keywords))
        return model.capture_parameters()


class SettingGrid:
    """A user's `grid` and extra `keywords`, checked against the model."""

    def __init__(self, model: Model, grid: Grid | None, keywords: Mapping[str, object]) -> None:
        if grid is not None and not isinstance(grid, Mapping):
            raise TypeError(
                f"grid is a {type(grid).__name__}; pass a dict from keywords or cvxpy Parameters "
                "to lists of values, and give the values of λ as lams"
            )
        self.model = model
        self.axes: dict[SettingKey, list[object]] = {}
        for key, values in [*(grid or {}).items(), *keywords.items()]:
            if isinstance(key, str):
                self._check_keyword(key, key in keywords)
            elif not isinstance(key, getattr(sys.modules.get("cvxpy"), "Parameter", ())):
                raise TypeError(f"grid has the key {key!r}; pass a keyword or a cvxpy Parameter")
            if key in self.axes:
                raise TypeError(f"{key!r} is both a keyword and a key of grid; pass it once")
            self.axes[key] = _read_values(key, values)
        self._first_values = _get_parameter_values(next(self.iter_combinations()))
        unset = {key: value for key, value in self._first_values.items() if _is_unset(key)}
        self.reference = apply_settings(model, unset)
        """The model as the user wrote it, whose loss scores the fits of every combination."""
        for key, values in self.axes.items():
            if not (isinstance(key, str) or self._has_parameter(model, key)):
                raise ValueError(
                    f"grid has the parameter {key.name()}, which is not a setting of {model.name}; "
                    "pass one that its terms or constraints use, and give the values of λ as lams"
                )
            for value in values:  # An invalid value raises before any fit is solved.
                apply_settings(model, {**unset, key: value})

    def _check_keyword(self, key: str, is_argument: bool) -> None:
        data_settings = self.model.data.get_settings()
        terms = [self.model.penalty, *data_settings.values()]
        names = [*data_settings, *iter_setting_names(terms)]
        if names.count(key) > 1:
            raise ValueError(
                f"grid has the key {key!r}, which {names.count(key)} terms of {self.model.name} "
                "take; use a cvxpy Parameter in the term to tune"
            )
        if key not in names:
            hint = f"it tunes {', '.join(['lams', *dict.fromkeys(names)])} and cvxpy Parameters"
            if is_argument:
                raise TypeError(
                    f"cross_validate of {self.model.name} takes no argument {key!r}; {hint}"
                )
            raise ValueError(f"grid has the key {key!r}, unknown to {self.model.name}; {hint}")

    def _has_parameter(self, owner: Model | Term, parameter: Expression) -> bool:
        """Whether `owner` reads the parameter, which it then cannot capture without a value."""
        with _assign_parameters({**self._first_values, parameter: None}):
            try:
                owner.capture_parameters()
            except ValueError:
                return True
        return False

    def find_loss_keys(self) -> list[SettingKey]:
        """The keys that change the loss itself."""
        if not self.axes:
            return []
        data = self.model.data
        loss = data.get_settings().get("loss")
        names = {"loss", *iter_setting_names(loss)}
        return [
            key
            for key in self.axes
            if (key in names if isinstance(key, str) else self._has_parameter(data, key))
        ]

    def iter_combinations(self) -> Iterator[Settings]:
        """Every combination of the listed values; one empty one if nothing is listed."""
        for values in itertools.product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))


def _is_unset(parameter: Expression) -> bool:
    return parameter.value is None


def _read_values(key: SettingKey, values: object) -> list[object]:
    if isinstance(values, (np.ndarray, np.generic)) and values.ndim <= 1:
        values = values.tolist()
    is_list = isinstance(values, Iterable) and not isinstance(values, (str, Mapping))
    result = list(values) if is_list and isinstance(values, Iterable) else [values]
    if not result:
        raise ValueError(f"{get_key_name(key)} has no values to try; pass at least one")
    return result
