"""Labels as JSON values that keep their types."""

import datetime
import decimal
import math
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from hdcvx._utils.inputs.frames import MultiLevelLabels
from hdcvx._utils.inputs.variables import DesignLabels, Variable

type Json = Any
"""A value that the json module reads and writes."""

_TEXT_DECODERS: dict[str, Callable[[str], Hashable]] = {
    "float": float,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
}


def encode_label(label: object) -> Json:
    """Text, finite numbers, booleans and None as they are, and others as {type: value}."""
    if isinstance(label, (np.number, np.bool_, np.str_, np.bytes_)):
        label = label.item()
    if label is None or type(label) in (str, int, bool):
        return label
    if isinstance(label, float):
        return label if math.isfinite(label) else {"float": str(label)}
    if isinstance(label, tuple):
        return {"tuple": encode_labels(label)}
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    if type(label) in (decimal.Decimal, datetime.date, datetime.time, datetime.datetime):
        return {type(label).__name__.lower(): str(label)}
    if type(label) is datetime.timedelta:
        return {"timedelta": [label.days, label.seconds, label.microseconds]}
    if (pd := sys.modules.get("pandas")) is not None:
        if isinstance(label, pd.Interval):
            return {"pandas.Interval": encode_labels([label.left, label.right, label.closed])}
        if isinstance(label, pd.Period):
            return {"pandas.Period": [str(label), label.freqstr]}
        if isinstance(label, (pd.Timestamp, pd.Timedelta)):
            return {f"pandas.{type(label).__name__}": [label.isoformat()]}
    raise TypeError(
        f"the label {label!r} is a {type(label).__name__}, which a file cannot hold; "
        "convert such column names, levels or classes to text, and fit again"
    )


def decode_label(value: Json) -> Hashable:
    """The inverse of `encode_label`."""
    if not isinstance(value, (dict, list)):
        return value
    ((kind, content),) = dict(value).items()
    if kind == "tuple":
        return decode_labels(content)
    if kind == "timedelta":
        return datetime.timedelta(*content)
    if kind in ("pandas.Interval", "pandas.Period", "pandas.Timestamp", "pandas.Timedelta"):
        import pandas as pd

        return getattr(pd, kind.removeprefix("pandas."))(*decode_labels(content))
    return _TEXT_DECODERS[kind](content)


def encode_labels(labels: Iterable[object]) -> list[Json]:
    """`encode_label` of each."""
    return [encode_label(label) for label in labels]


def decode_labels(values: Iterable[Json]) -> tuple[Hashable, ...]:
    """`decode_label` of each."""
    return tuple(map(decode_label, values))


def encode_columns(labels: tuple[Hashable, ...] | None) -> Json:
    """The columns of the user's table, with the levels of the categorical ones."""
    if labels is None:
        return None
    variables = getattr(labels, "variables", ()) or [Variable(label) for label in labels]
    level_names = getattr(labels, "names", None)
    return {
        "names": encode_labels(variable.name for variable in variables),
        "multi_index_names": None if level_names is None else encode_labels(level_names),
        "categorical": [
            {
                "index": index,
                "levels": encode_labels(variable.levels),
                "reference_levels": encode_labels(variable.reference_levels),
            }
            for index, variable in enumerate(variables)
            if variable.levels is not None
        ],
    }


def decode_columns(value: Json) -> tuple[Hashable, ...] | None:
    """The inverse of `encode_columns`."""
    if value is None:
        return None
    names = decode_labels(value["names"])
    if value["categorical"]:
        variables = [Variable(name) for name in names]
        for entry in value["categorical"]:
            levels = decode_labels(entry["levels"]), decode_labels(entry["reference_levels"])
            variables[entry["index"]] = Variable(names[entry["index"]], *levels)
        return DesignLabels.from_variables(variables)
    if value["multi_index_names"] is None:
        return names
    labels = MultiLevelLabels(names)
    labels.names = decode_labels(value["multi_index_names"])
    return labels
