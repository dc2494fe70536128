"""Tables as text, HTML and data frames, and the progress bar."""

import html
import importlib
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from hdcvx._utils.inputs import Array
from hdcvx._utils.types import DataFrame, Index

type Columns = Mapping[Any, Sequence[object] | Array]
"""The columns of a table, by heading."""

MAX_ROWS = 40
PROGRESS_DELAY_SECONDS = 2.0


def import_optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or raise `ImportError` with the name of its `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}; install it, or hdcvx's '{extra}' extra"
        ) from error


def make_frame(columns: Columns, index: Index | None = None) -> DataFrame:
    """A pandas data frame."""
    return import_optional("pandas", "pandas").DataFrame(dict(columns), index=index)


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _format_rows(columns: Columns, limit: int) -> list[list[str]]:
    row_count = len(next(iter(columns.values())))
    visible_rows = zip(*(column[:limit] for column in columns.values()), strict=True)
    rows = [[_format_cell(value) for value in row] for row in visible_rows]
    if row_count > limit:
        rows.append([f"… {row_count - limit} more"] + [""] * (len(columns) - 1))
    return rows


def format_text_table(columns: Columns, limit: int = MAX_ROWS) -> str:
    """Aligned columns under their headings."""
    rows = [list(columns), *_format_rows(columns, limit)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def format_html_table(columns: Columns, caption: str = "", limit: int = MAX_ROWS) -> str:
    """The same table for notebooks, with every label escaped."""

    def format_row(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

    head = (
        f"<caption>{html.escape(caption)}</caption><thead>{format_row('th', list(columns))}</thead>"
    )
    body = "".join(format_row("td", row) for row in _format_rows(columns, limit))
    return f"<table>{head}<tbody>{body}</tbody></table>"


class Tabulated:
    """A result that prints as a captioned table, in text or HTML."""

    _row_limit = MAX_ROWS

    def _get_table(self) -> tuple[str, Columns]:
        raise NotImplementedError

    def __repr__(self) -> str:
        caption, columns = self._get_table()
        return f"{caption}\n{format_text_table(columns, self._row_limit)}"

    def _repr_html_(self) -> str:
        caption, columns = self._get_table()
        return format_html_table(columns, caption, self._row_limit)


def show_progress[Item](items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """Yield `items`, with a bar on terminals and in notebooks once two seconds have passed."""
    is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    display_time = time.perf_counter() + PROGRESS_DELAY_SECONDS
    iterator = iter(items)
    for completed_count, item in enumerate(iterator, start=1):
        yield item
        if is_interactive and completed_count < total and time.perf_counter() > display_time:
            from tqdm.auto import tqdm

            yield from tqdm(iterator, desc=label, total=total, initial=completed_count, leave=False)
