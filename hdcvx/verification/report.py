"""What `verify` returns."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from hdcvx._utils.display import Columns, Tabulated, make_frame
from hdcvx._utils.types import Axes, DataFrame
from hdcvx.verification.plots import plot_excesses


@dataclass(frozen=True)
class Verdict:
    """One candidate's result; for a path, that at its worst λ, with the rest in `points`."""

    ok: bool
    diagnosis: str
    lam: float = math.nan
    objective: float = math.nan
    excess: float = math.inf
    """The objective less a lower bound on the optimum, relative as `tol` is.

    For MCP and SCAD, it is the largest violation of the first-order conditions, over λ.
    """
    violation: float | None = None
    """The largest violation of the optimality conditions, which is at `where`."""
    where: str | None = None
    extra: int | None = None
    """How many entries it selects that hdcvx does not; `missing` counts the reverse."""
    missing: int | None = None
    constraint_violation: float | None = None
    implied_lam: float | None = None
    """The λ that its optimality conditions imply."""
    time: float | None = None
    points: tuple[Verdict, ...] = ()


class Report(Tabulated, Mapping[Hashable, Verdict]):
    """A verdict for each candidate, by name."""

    def __init__(
        self,
        verdicts: dict[Hashable, Verdict],
        title: str,
        tol: float,
        certified: bool,
        has_bound: bool = True,
    ) -> None:
        self._verdicts = verdicts
        self.title = title
        self.tol = tol
        self.certified = certified
        self.has_bound = has_bound
        self._row_limit = len(verdicts)

    @property
    def ok(self) -> bool:
        """Whether every candidate is within `tol` of the optimum, or of stationarity."""
        return all(verdict.ok for verdict in self.values())

    def __bool__(self) -> bool:
        return self.ok

    def __getitem__(self, name: Hashable) -> Verdict:
        return self._verdicts[name]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._verdicts)

    def __len__(self) -> int:
        return len(self._verdicts)

    def to_frame(self) -> DataFrame:
        """The verdicts as a pandas data frame, one row for each candidate."""
        fields = [name for name in Verdict.__dataclass_fields__ if name != "points"]
        return make_frame(
            {name: [getattr(verdict, name) for verdict in self.values()] for name in fields},
            list(self),
        )

    def plot(self, ax: Axes = None) -> Axes:
        """Draw each candidate's excess against `tol`, and return the matplotlib axes."""
        rows = [
            (name, verdict.excess, verdict.ok, verdict.diagnosis) for name, verdict in self.items()
        ]
        xlabel = (
            "objective above the lower bound, relative"
            if self.has_bound
            else "violation of the first-order conditions, over λ"
        )
        return plot_excesses(rows, self.tol, self.title, xlabel, ax)

    def _get_table(self) -> tuple[str, Columns]:
        def format_cell(value: float | None, style: str) -> str | None:
            return None if value is None or math.isnan(value) else format(value, style)

        rows = list(self.values())
        columns: dict[str, list[Hashable]] = {
            "candidate": list(self),
            "ok": ["yes" if verdict.ok else "NO" for verdict in rows],
            "worst λ": [
                format_cell(verdict.lam, ".3g") if verdict.points else None for verdict in rows
            ],
            "objective": [format_cell(verdict.objective, ".9g") for verdict in rows],
            "excess" if self.has_bound else "residual / λ": [
                format_cell(verdict.excess, ".1e") for verdict in rows
            ],
            "optimality": [
                verdict.where and f"{verdict.violation:.1e} at {verdict.where}" for verdict in rows
            ],
            "support": [
                None if verdict.extra is None else f"+{verdict.extra} −{verdict.missing}"
                for verdict in rows
            ],
            "constraints": [format_cell(verdict.constraint_violation, ".1e") for verdict in rows],
            "seconds": [format_cell(verdict.time, ".3g") for verdict in rows],
            "diagnosis": [verdict.diagnosis for verdict in rows],
        }
        source = "a certified bound" if self.certified else "a conic solver's bound"
        if not self.has_bound:
            source = "the first-order conditions"
        passed_count = sum(verdict.ok for verdict in rows)
        caption = f"{self.title}: {passed_count} of {len(rows)} within {self.tol:g} of {source}"
        return caption, {
            key: cells for key, cells in columns.items() if any(cell is not None for cell in cells)
        }
