"""Large conic solves run in a process of their own.

Clarabel aborts when an allocation fails, and no solver can be stopped inside a factorisation. A
child can be killed, and its crash is an ordinary exception in the parent.
"""

import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hdcvx._utils.errors import SolverError
from hdcvx._utils.threads import wait_for
from hdcvx._utils.types import SparseArray

type ProblemData = dict[str, Any]
"""A problem as cvxpy compiles it: A, b, c, dims and, for a quadratic objective, P."""

SAFE_FLOPS = 3e10
SAFE_ENTRIES = 5_000_000
"""A smaller model is safe here, and starting a process would be a large part of its time."""
GRACE_SECONDS = 1.0
"""How long past its time limit a solver may take to return its last point."""

PR_SET_PDEATHSIG = 1

_CHILD = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from hdcvx.symbolic.isolation import run_child; run_child(int(sys.argv[1]))"
)


def get_memory_limit() -> float:
    """The bytes that a process may use: the machine's, or its own limit if that is lower."""
    if sys.platform == "win32":
        return math.inf
    import resource

    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return physical if limit == resource.RLIM_INFINITY else min(physical, limit)


def needs_isolation(data: ProblemData, solver: str) -> bool:
    """Whether factorising the model's linear system could take long, or much memory."""
    import scipy.sparse as sp

    A = data["A"]
    P = data.get("P")
    size = sum(A.shape)
    if A.nnz + size + (0 if P is None else P.nnz) > SAFE_ENTRIES:
        return True
    # An interior-point method holds a dense block for each semidefinite cone.
    sides = data["dims"].psd if solver == "CLARABEL" else []
    blocks = sum((side * (side + 1) / 2) ** 3 for side in sides)
    if blocks + size**3 / 3 <= SAFE_FLOPS:
        return False
    system = sp.block_array([[P, A.T], [A, None]], format="csr")
    return blocks + _estimate_envelope_flops(system) > SAFE_FLOPS


def _estimate_envelope_flops(system: SparseArray) -> float:
    """The work of a banded factorisation with the dense rows last, which solvers improve on."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    size = system.shape[0]
    sparse_rows = np.flatnonzero(np.diff(system.indptr) <= 2 * math.sqrt(size))
    submatrix = system[sparse_rows][:, sparse_rows]
    widths = np.zeros(sparse_rows.size)
    if submatrix.nnz:
        ranks = np.argsort(reverse_cuthill_mckee(submatrix, symmetric_mode=True))
        nonempty_rows = np.flatnonzero(np.diff(submatrix.indptr))
        first = np.minimum.reduceat(ranks[submatrix.indices], submatrix.indptr[nonempty_rows])
        widths[nonempty_rows] = np.maximum(ranks[nonempty_rows] - first, 0)
    dense_count = size - sparse_rows.size
    return float(((widths + dense_count) ** 2).sum() + dense_count**3 / 3)


def _get_import_path() -> list[str]:
    """`sys.path` without the entries that depend on the working directory."""
    entries = [entry for entry in map(str, sys.path) if Path(entry).is_absolute()]
    package_parent = str(Path(__file__).parents[3])
    return entries if package_parent in entries else [package_parent, *entries]


def call_in_child[Result](
    function: Callable[..., Result],
    arguments: tuple[object, ...],
    timeout: float,
    *,
    echo: bool = False,
) -> Result | None:
    """`function(*arguments)` in a new process, or None if that takes more than `timeout`.

    With `echo`, the child's output is printed when it ends.
    """
    with tempfile.TemporaryFile() as task_file, tempfile.TemporaryFile() as result_file:
        pickle.dump(_get_import_path(), task_file)
        pickle.dump((function, arguments), task_file, pickle.HIGHEST_PROTOCOL)
        task_file.seek(0)
        command = [sys.executable, "-P", "-c", _CHILD, str(os.getpid())]
        with subprocess.Popen(
            command, stdin=task_file, stdout=result_file, stderr=subprocess.PIPE
        ) as child:
            try:
                stderr = wait_for(child.communicate, max(timeout, 0.0) + GRACE_SECONDS)[1]
            except TimeoutError:
                return None
            finally:
                child.kill()
        if echo:
            print(stderr.decode(errors="replace"), end="", flush=True)
        if child.returncode:
            lines = stderr.decode(errors="replace").strip().splitlines()
            cause = next((line for line in lines if "alloc" in line), lines[-1] if lines else "")
            raise SolverError(
                f"the conic solver stopped ({cause or 'killed'}), most likely as the model does "
                "not fit in memory; use solver='auto', or a smaller problem"
            )
        result_file.seek(0)
        return pickle.load(result_file)


def _exit_with_parent(parent_pid: int) -> None:
    """End this process when its parent ends, even by SIGKILL."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    if sys.platform == "linux":  # The kernel's signal works while a solver holds the GIL.
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if sys.platform != "win32":  # This also covers a parent that ended before `prctl`.
        threading.Thread(target=poll_parent, daemon=True).start()


def run_child(parent_pid: int) -> None:
    """The child's side of `call_in_child`."""
    _exit_with_parent(parent_pid)
    if sys.platform == "linux":
        import resource

        # An allocation past the machine's memory then fails at once, before anything swaps.
        hard_limit = resource.getrlimit(resource.RLIMIT_AS)[1]
        resource.setrlimit(resource.RLIMIT_AS, (int(get_memory_limit()), hard_limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with os.fdopen(os.dup(1), "wb") as result_file:
        os.dup2(2, 1)  # Solvers print from C, which must not reach the result file.
        function, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(function(*arguments), result_file, pickle.HIGHEST_PROTOCOL)
