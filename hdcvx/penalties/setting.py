"""A penalty's argument that has one entry for each coefficient."""

import math
from typing import NamedTuple, Self

import numpy as np

from hdcvx._utils.inputs import Array, align_columns, as_array, get_row_labels, require_finite
from hdcvx._utils.inputs.variables import expand_variables
from hdcvx._utils.types import Index, MatrixLike
from hdcvx.operators.linear_map import Shape


class LabeledSetting(NamedTuple):
    """A number or an array, with the `labels` of a series, and its names for error messages."""

    values: Array
    labels: Index
    name: str
    owner: str

    @classmethod
    def read(cls, value: MatrixLike, name: str, owner: str, *, infinite: bool = False) -> Self:
        """A private copy of `value`, which may have infinite entries if `infinite`."""
        values = as_array(value, f"{name} of {owner}", check_finite=False).copy()
        checked = np.where(np.isinf(values), 0.0, values) if infinite else values
        require_finite(checked, f"{name} of {owner}", value)
        labels = get_row_labels(value) if values.ndim == 1 else None
        return cls(values, None if labels is None else tuple(labels), name, owner)

    def align(self, labels: Index) -> Self:
        """The setting with a series' entries in the order of the coefficients' `labels`."""
        if labels is None or self.labels in (None, tuple(range(self.values.size))):
            return self
        by_label = expand_variables(dict(zip(self.labels, self.values, strict=True)), labels)
        values = align_columns(by_label, f"{self.name} of {self.owner}", labels)
        return self._replace(values=np.array(values), labels=None)

    def broadcast(self, shape: Shape) -> Array:
        """One entry for each coefficient, in C order. Raises `ValueError` for another shape."""
        if self.values.shape not in ((), tuple(shape)):
            raise ValueError(
                f"{self.name} of {self.owner} has shape {self.values.shape}; "
                f"pass a number or an array of shape {shape}"
            )
        return np.broadcast_to(self.values.ravel(), math.prod(shape))

    def format(self) -> str:
        """The number, or else the argument's name."""
        return self.name if self.values.ndim else f"{self.values:g}".replace("inf", "∞")
