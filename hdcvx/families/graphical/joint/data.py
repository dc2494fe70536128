"""The Gaussian likelihoods of several groups with the same columns."""

import contextlib
import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from hdcvx._utils.inputs import Array, get_column_labels, match_columns
from hdcvx._utils.types import Expression, MatrixLike
from hdcvx.families.graphical.stacked.penalty import select_matrix
from hdcvx.functions.collector import Collector
from hdcvx.losses.base import DataFit
from hdcvx.losses.gaussian import GaussianLikelihood, as_node_matrix
from hdcvx.operators.affine import AffineMap
from hdcvx.operators.observations import MAX_NODES, Correlation, Missing

type Groups = Sequence[MatrixLike] | Mapping[Any, MatrixLike] | Array
type SampleCounts = int | Sequence[int] | Mapping[Any, int]

MAX_ENTRIES = MAX_NODES**2 // 10
"""The solver holds some tens of K × p × p arrays."""


def check_entry_count(count: int, p: int, name: str) -> None:
    """Refuse `count` matrices of side `p` that would exhaust memory."""
    if count * p * p > MAX_ENTRIES:
        raise MemoryError(
            f"{name} needs {count} × {p:,} × {p:,} coefficients, past the limit of "
            f"{MAX_ENTRIES:,}; screen out some columns first"
        )


def _read_groups(value: Groups, name: str) -> dict[Hashable, MatrixLike]:
    if not (isinstance(value, (Mapping, list, tuple)) or getattr(value, "ndim", 0) == 3):
        raise TypeError(
            f"{name} is a {type(value).__name__}; pass a list or dict with one matrix for each "
            "group, such as dict(list(frame.groupby('group')[columns]))"
        )
    groups: dict[Hashable, MatrixLike] = dict(
        value.items() if isinstance(value, Mapping) else enumerate(value)
    )
    if not groups:
        raise ValueError(f"{name} has no groups; pass one matrix for each group")
    return groups


def _read_sample_counts(n_samples: SampleCounts | None, names: list[Hashable]) -> list[Any]:
    if isinstance(n_samples, Mapping):
        counts = [n_samples[name] for name in names if name in n_samples]
    else:
        given = np.array(n_samples, dtype=object)
        counts = given.tolist() if given.ndim else [given.item()] * len(names)
    if len(counts) != len(names):
        raise ValueError(f"n_samples needs one count, or one for each of the groups {names}")
    return counts


def _get_common_labels(groups: dict[Hashable, MatrixLike]) -> tuple[Hashable, ...] | None:
    """The first labelled group's columns, which every other labelled group must have."""
    labeled = {
        name: labels
        for name, group in groups.items()
        if (labels := get_column_labels(group)) is not None
    }
    first_name, first = next(iter(labeled.items()), (None, None))
    for name, labels in labeled.items():
        assert first is not None
        if set(labels) != set(first):
            extra = [label for label in labels if label not in first]
            absent = [label for label in first if label not in labels]
            raise ValueError(
                f"groups {first_name!r} and {name!r} have different columns: only {first_name!r} "
                f"has {absent[:10]}, and only {name!r} has {extra[:10]}; pass the same columns"
            )
    return first


@contextlib.contextmanager
def _name_group_in_errors(name: Hashable) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in group {name!r}, {error}") from error


class JointLikelihood(DataFit):
    """Σ_k −log det Θ_k + tr(S_k Θ_k). The samples are the groups' rows, in order."""

    exclusive_pair = "joint_precision"
    symbol = "Θ"
    formula = "Σ_k −log det Θ_k + tr(S_k Θ_k)"

    def __init__(
        self,
        Xs: Groups | None,
        cov: Groups | None,
        n_samples: SampleCounts | None,
        correlation: Correlation,
        missing: Missing,
    ) -> None:
        given = Xs if cov is None else cov
        if given is None or (Xs is not None and cov is not None):
            raise ValueError("pass either the observations Xs or covariances cov, and only one")
        argument = "Xs" if cov is None else "cov"
        groups = _read_groups(given, argument)
        self.names = tuple(groups)
        self.labels = _get_common_labels(groups)
        counts = _read_sample_counts(n_samples, list(groups))
        parts: list[GaussianLikelihood] = []
        for (name, group), count in zip(groups.items(), counts, strict=True):
            check_entry_count(
                len(groups), max(getattr(group, "shape", ())[1:], default=0), argument
            )
            with _name_group_in_errors(name):
                part = GaussianLikelihood(
                    match_columns(group, "X", self.labels) if cov is None else None,
                    cov=None if cov is None else as_node_matrix(group, "cov", self.labels),
                    n_samples=count,
                    correlation=correlation,
                    missing=missing,
                )
            if parts and part.shape != parts[0].shape:
                raise ValueError(
                    f"group {name!r} has {len(part.S)} columns, but group {self.names[0]!r} has "
                    f"{len(parts[0].S)}; pass the same columns"
                )
            part.labels = self.labels
            parts.append(part)
        self._set_parts(parts)

    def _set_parts(self, parts: list[GaussianLikelihood]) -> None:
        self.parts = parts
        self.S = np.array([part.S for part in parts])
        self.shape = self.S.shape
        self.n = min(part.n or 0 for part in parts) or None
        """The size of the smallest group."""

    def with_parts(self, parts: list[GaussianLikelihood]) -> Self:
        """The same groups with other likelihoods."""
        other = copy.copy(self)
        other._set_parts(parts)
        return other

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def get_axis_labels(self) -> tuple[tuple[Hashable, ...], tuple[Hashable, ...] | None]:
        return self.names, self.labels

    def value(self, coef: Array) -> float:
        return sum(part.value(theta) for part, theta in zip(self.parts, coef, strict=True))

    def cvxpy(self, coef: Expression) -> Expression:
        return sum(part.cvxpy(coef[k]) for k, part in enumerate(self.parts))

    def decompose(self, collector: Collector, coef: AffineMap) -> None:
        for k, part in enumerate(self.parts):
            part.decompose(collector, select_matrix(coef, k, len(part.S)))
