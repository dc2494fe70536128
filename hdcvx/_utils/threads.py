"""Short-lived threads for kernels that release the GIL."""

import collections
import contextlib
import contextvars
import functools
import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import LibController


class _ThreadState(threading.local):
    is_worker = False
    cancel_events: tuple[threading.Event, ...] = ()


_thread_state = _ThreadState()


class Cancelled(Exception):
    """Raised in a worker thread whose task was cancelled."""


def is_cancelled() -> bool:
    """Whether this thread's task was cancelled, by Ctrl-C or by an error in another thread."""
    return any(cancel_event.is_set() for cancel_event in _thread_state.cancel_events)


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if this thread's task was cancelled."""
    if _thread_state.cancel_events and is_cancelled():
        raise Cancelled


def is_past(deadline: float) -> bool:
    """Whether `time.perf_counter` has passed `deadline`. Raises `Cancelled` if cancelled."""
    raise_if_cancelled()
    return time.perf_counter() > deadline


@contextlib.contextmanager
def cancel_on(cancel_event: threading.Event) -> Iterator[None]:
    """Treat this thread's task as cancelled once `cancel_event` is set."""
    outer_events = _thread_state.cancel_events
    _thread_state.cancel_events = (*outer_events, cancel_event)
    try:
        yield
    finally:
        _thread_state.cancel_events = outer_events


@functools.cache
def import_joblib() -> ModuleType | None:
    """joblib, or None if the main thread has returned before its first import."""
    try:
        import joblib
    except RuntimeError:  # The import registers an exit hook, which Python refuses by then.
        return None
    return joblib


def get_thread_count() -> int:
    """The threads that one task may use: 1 inside a worker, so that pools never nest."""
    if _thread_state.is_worker:
        return 1
    # joblib and Dask cap their worker processes through this variable.
    thread_limit = os.environ.get("OMP_NUM_THREADS", "")
    joblib = import_joblib()  # Its count respects a container's CPU quota.
    cpu_count = joblib.cpu_count() if joblib else os.process_cpu_count()
    return max(1, min(cpu_count or 1, int(thread_limit) if thread_limit.isdigit() else 16))


@contextlib.contextmanager
def mark_as_worker() -> Iterator[None]:
    """Mark this thread as one of several, so that it starts no threads of its own."""
    was_worker = _thread_state.is_worker
    _thread_state.is_worker = True
    try:
        yield
    finally:
        _thread_state.is_worker = was_worker


@functools.cache
def _find_blas_libraries(*, thread_local: bool) -> list[LibController]:
    """The controllers of the BLAS libraries whose limit is per thread, or else process-wide."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller sees it)
    from threadpoolctl import ThreadpoolController

    def is_thread_local(library: LibController) -> bool:
        if library.internal_api == "openblas":
            return library.threading_layer == "openmp"
        return library.internal_api == "mkl"

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if is_thread_local(library) == thread_local]


def _set_blas_threads(library: LibController, count: int) -> None:
    from threadpoolctl import OpenBLASController

    # threadpoolctl ignores all threads but the first to set a limit, and any holder may be last.
    OpenBLASController.clear_controlling_thread(force=True)
    library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@contextlib.contextmanager
def _limit_blas(*, thread_local: bool) -> Iterator[None]:
    libraries = _find_blas_libraries(thread_local=thread_local)
    counts = [(library, library.num_threads) for library in libraries if library.num_threads != 1]
    try:
        for library, _ in counts:
            _set_blas_threads(library, 1)
        yield
    finally:
        for library, count in counts:
            if library.num_threads == 1:  # Otherwise the application has set a newer limit.
                _set_blas_threads(library, count)


class _SharedBlasLimit:
    """The process-wide limit of one BLAS thread, which lasts until its last holder exits."""

    def __init__(self) -> None:
        self.holder_count = 0
        self.limiter = contextlib.ExitStack()
        self.reset_lock()

    def reset_lock(self) -> None:
        self.lock = threading.Lock()

    def __enter__(self) -> None:
        with self.lock:
            if self.holder_count == 0:
                self.limiter.enter_context(_limit_blas(thread_local=False))
            self.holder_count += 1

    def __exit__(self, *exception: object) -> None:
        with self.lock:
            self.holder_count -= 1
            if self.holder_count == 0:
                self.limiter.close()


_shared_blas_limit = _SharedBlasLimit()
if hasattr(os, "register_at_fork"):  # A child lacks the thread that may hold the lock.
    os.register_at_fork(after_in_child=_shared_blas_limit.reset_lock)


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread. Callers on any threads may overlap."""
    with _shared_blas_limit, _limit_blas(thread_local=True):
        yield


@contextlib.contextmanager
def _start_threads[Item, Result](
    function: Callable[[Item], Result], tasks: list[Item], worker_count: int
) -> Iterator[list[Future[Result]]]:
    """A future for each task. An exception in the caller cancels those that are unfinished.

    `ThreadPoolExecutor` is not used, because it refuses work once the main thread has returned.
    """
    futures: list[Future[Result]] = [Future() for _ in tasks]
    pending = collections.deque(zip(tasks, futures, strict=True))
    cancel_event = threading.Event()

    def run_pending() -> None:
        with cancel_on(cancel_event), contextlib.suppress(IndexError):
            while not cancel_event.is_set():
                task, future = pending.popleft()
                try:
                    future.set_result(function(task))
                except BaseException as error:
                    future.set_exception(error)

    threads = [threading.Thread(target=run_pending, daemon=False) for _ in range(worker_count)]
    try:
        for thread in threads:
            thread.start()
        yield futures
    finally:
        cancel_event.set()
    for thread in threads:
        thread.join()


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_workers: int | None = None
) -> list[Result]:
    """Apply `function` on `max_workers` threads or all cores. No pool is kept, so a fork is safe.

    Ctrl-C or an error returns at once, and running tasks end at their next deadline check.
    """
    tasks = list(items)
    worker_count = min(max_workers or get_thread_count(), len(tasks)) if len(tasks) > 1 else 1
    if worker_count <= 1:
        return [function(task) for task in tasks]
    with _start_threads(mark_as_worker()(function), tasks, worker_count) as futures:
        return [future.result() for future in futures]


def wait_for[Result](function: Callable[[], Result], timeout: float = math.inf) -> Result:
    """Run a long call that releases the GIL, such as LAPACK's, so that Ctrl-C can interrupt.

    It raises `TimeoutError` after `timeout`. A cancelled call continues in the background.
    """
    deadline = time.perf_counter() + timeout
    context = contextvars.copy_context()  # It carries NumPy's errstate.
    with _start_threads(context.run, [function], 1) as futures:
        while not wait(futures, 0.05).done:
            if is_past(deadline):
                raise TimeoutError
        return futures[0].result()


def split_range(size: int, slice_count: int) -> list[slice]:
    """Split `range(size)` into at most `slice_count` consecutive slices of about equal length."""
    step = max(1, -(-size // slice_count))
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]
