"""Finding the family that takes a model."""

from collections.abc import Iterable, Iterator
from typing import Any

from hdcvx.core.family import Family
from hdcvx.core.model import Model
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty

type AnyFamily = Family[Any, Any]

_families: list[AnyFamily] = []


def register_families(families: Iterable[AnyFamily]) -> None:
    """Set the families, in the order in which they are tried. The last one matches every model."""
    _families[:] = families


def iter_recognizing_families() -> Iterator[AnyFamily]:
    """One family for each implementation of `recognize`, which subclasses inherit."""
    return iter({type(family).recognize: family for family in _families}.values())


def get_family[D: DataFit, P: Penalty](model: Model[D, P]) -> Family[D, P]:
    """The first family that matches the model's terms."""
    for family in _families:
        if family.matches(model):
            return family
    raise LookupError(f"no family matches {model.name}")
