"""Running folds and resamples through joblib, with the same result on any backend."""

import functools
import numbers
import threading
from collections.abc import Callable, Sequence

from hdcvx._utils.display import show_progress
from hdcvx._utils.threads import (
    cancel_on,
    get_thread_count,
    import_joblib,
    limit_blas_threads,
    map_threads,
    mark_as_worker,
)
from hdcvx.core.model import Model
from hdcvx.core.registry import get_family

MAX_COPIED_ENTRIES = 250_000_000
"""Each job holds a copy of the data; by default they hold 2 GB at most between them."""


def get_default_thread_count(model: Model) -> int:
    """All cores where the time goes to kernels that release the GIL, and otherwise one."""
    min_size = get_family(model).tuning.get_min_threaded_size(model)
    if model.has_general_terms or model.data.size < min_size:
        return 1
    return max(1, min(get_thread_count(), MAX_COPIED_ENTRIES // model.data.size))


def _run_job[R](
    function: Callable[..., R], cancel_event: threading.Event | None, arguments: Sequence[object]
) -> R:
    # One thread for each job, in series too, so that sums are always taken in the same order.
    with cancel_on(cancel_event or threading.Event()), mark_as_worker(), limit_blas_threads():
        return function(*arguments)


def run_jobs[R](
    function: Callable[..., R],
    tasks: Sequence[Sequence[object]],
    n_jobs: int | None,
    thread_count: int,
    label: str,
) -> list[R]:
    """`function(*task)` for each task, in order.

    `n_jobs` comes first, then an enclosing `joblib.parallel_config`, and then `thread_count`.
    """
    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise ValueError(f"n_jobs is {n_jobs!r}; pass a count of workers, or -1 for all cores")
    joblib = import_joblib()
    if joblib is None:
        max_workers = thread_count if n_jobs is None else (n_jobs if n_jobs > 0 else None)
        with limit_blas_threads():
            return map_threads(functools.partial(_run_job, function, None), tasks, max_workers)
    backend, _ = joblib.parallel.get_active_backend(prefer="threads")
    _, configured_count = (
        joblib.parallel.get_active_backend()
    )  # A preference would turn None into 1.
    shares_memory = getattr(backend, "supports_sharedmem", False)
    if n_jobs is None:
        n_jobs = configured_count or (thread_count if shares_memory else -1)
    cancel_event = threading.Event()
    job = functools.partial(_run_job, function, cancel_event if shares_memory else None)
    # Not every backend can stream its results, and only streamed ones move the bar.
    can_stream = shares_memory or isinstance(backend, joblib.parallel.LokyBackend)
    parallel = joblib.Parallel(
        n_jobs, prefer="threads", return_as="generator" if can_stream else "list"
    )
    try:
        # Held here too, so that the BLAS limit is not lifted between jobs.
        with limit_blas_threads():
            return list(show_progress(parallel(map(joblib.delayed(job), tasks)), len(tasks), label))
    finally:
        cancel_event.set()
