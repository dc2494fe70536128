"""A hook through which the caller of a composite solve observes each submitted iterate."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

type Observer = Callable[[float], None]
"""Receives the estimated relative gap. An exception that it raises ends the solve."""

_observer: contextvars.ContextVar[Observer | None] = contextvars.ContextVar(
    "observer", default=None
)


@contextlib.contextmanager
def observe_progress(observer: Observer | None) -> Iterator[None]:
    """Call `observer` from the composite solves of this context."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def report_progress(estimated_gap: float) -> None:
    """Pass a relative gap to the current observer, if there is one."""
    if (observer := _observer.get()) is not None:
        observer(estimated_gap)
