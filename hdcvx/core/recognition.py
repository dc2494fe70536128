"""A composite problem, restated as a model of the catalogue."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hdcvx._utils.inputs import Array
from hdcvx.core.certificate import Iterate, Point
from hdcvx.core.model import Model
from hdcvx.losses.base import DataFit
from hdcvx.penalties.base import Penalty
from hdcvx.symbolic.affine import AffineConstraints

MATCH_RTOL = 1e-14
"""Numbers that agree to this relative tolerance differ only by rounding."""


def are_close(first: Array | float, second: Array | float) -> bool:
    """Whether all entries agree to within rounding, after broadcasting."""
    with np.errstate(invalid="ignore"):
        is_near = np.abs(first - second) <= MATCH_RTOL * np.minimum(np.abs(first), np.abs(second))
    return bool(np.all(is_near | (first == second)))


class Recognition:
    """The problem's objective is `factor` times that of a model at `lam`, plus `constant`.

    Matching copies no data; `make_data` does.
    """

    name: str
    factor: float
    constant: float
    lam: float
    columns: Array
    """The index in x of each of the model's coefficients, in their shape."""
    affine: AffineConstraints | None = None
    data_key: Sequence[Array] = ()
    """Arrays that determine the data term, so that a path builds it once."""
    penalty_key: Sequence[Array] = ()
    """Arrays that determine the penalty, without `lam`."""
    prefers_family_certificate = False
    """Whether the generic certificate is much slower or weaker than the family's."""

    def make_data(self) -> DataFit:
        """The model's data term. Raises `ValueError` if the family refuses the data."""
        raise NotImplementedError

    def make_penalty(self) -> Penalty:
        """The model's penalty."""
        raise NotImplementedError

    def make_iterate(self, model: Model[Any, Any], point: Point) -> Iterate:
        """A point of the model as one of the problem, with a dual for each term."""
        raise NotImplementedError
