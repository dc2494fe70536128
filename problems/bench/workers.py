"""Peers in other interpreters. One process for each interpreter serves the whole run.

A worker executes the script in its directory for each line on its standard input, and then prints
a status line. It exits when its standard input closes.
"""

import atexit
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from problems.bench.harness import Peer, Timed

R_LOOP = r"""
input <- file("stdin", "r")
while (length(readLines(input, 1))) {
  status <- tryCatch({ source("script"); "" }, error = function(e) conditionMessage(e))
  cat("\nSTATUS", gsub("\n", " ", status), "\n"); flush(stdout())
}
"""
R_CALL = """
tol <- {tolerance}; start <- Sys.time()
fit <- {call}
seconds <- as.numeric(Sys.time() - start, units = "secs")
writeBin(c(seconds, as.double({extract})), "result")
"""
PYTHON_LOOP = r"""
import sys, time, numpy as np, scipy.sparse as sp
for _ in sys.stdin:
    try:
        exec(open("script").read())
        print("\nSTATUS", flush=True)
    except Exception as error:
        print("\nSTATUS", repr(error), flush=True)
"""
PYTHON_CALL = """
tol = {tolerance}; start = time.perf_counter()
fit = {call}
seconds = time.perf_counter() - start
np.append(seconds, {extract}).tofile("result")
"""


class Worker:
    """An interpreter process, started on demand and restarted after an interruption."""

    def __init__(self, *command):
        self.command = command
        self.directory = Path(tempfile.mkdtemp())
        self.process = None
        atexit.register(shutil.rmtree, self.directory)
        atexit.register(self.stop_process)

    def stop_process(self):
        if self.process is not None:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def run_script(self, script):
        """Execute `script`, and raise `RuntimeError` with its message if it fails."""
        if self.process is None:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.directory,
                # PYTHONPATH holds packages built for this interpreter, not the worker's.
                env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        (self.directory / "script").write_text(script)
        try:
            print(file=self.process.stdin, flush=True)
            status = next((s for s in self.process.stdout if s.startswith("STATUS")), None)
            if status is None:
                raise RuntimeError(f"{self.command[0]} exited")
        except BaseException:
            self.stop_process()
            raise
        if message := status.removeprefix("STATUS").strip():
            raise RuntimeError(message)

    def time_script(self, script):
        self.run_script(script)
        values = np.fromfile(self.directory / "result")
        return Timed(values[1:], float(values[0]))


get_worker = functools.cache(Worker)


@functools.cache
def find_r_worker(package):
    """Return the worker of the first program in $HDCVX_RSCRIPT that can load `package`."""
    for program in os.environ.get("HDCVX_RSCRIPT", "Rscript").split(os.pathsep):
        if shutil.which(program):
            worker = get_worker(program, "-e", R_LOOP)
            try:
                worker.run_script(f"library({package})")
            except RuntimeError:
                continue
            return worker
    raise ModuleNotFoundError(f"no Rscript in HDCVX_RSCRIPT has {package}")


def write_r_array(directory, name, array):
    """Write `array` to `directory`, and return the R expression that reads it."""
    if sp.issparse(array):
        array = sp.csc_matrix(array)
        fields = {"i": array.indices, "p": array.indptr, "x": array.data, "dims": array.shape}
        arguments = (f"{k} = {write_r_array(directory, name + k, v)}" for k, v in fields.items())
        return f"Matrix::sparseMatrix({', '.join(arguments)}, index1 = FALSE)"
    array = np.asarray(array, dtype=float)
    array.ravel(order="F").tofile(directory / name)
    values = f'readBin("{name}", "double", {array.size})'
    return f"matrix({values}, {len(array)})" if array.ndim == 2 else values


def create_r_peer(name, package, call, extract, arrays, tolerances=(None,), setup="", threads=1):
    """Return a peer that times the R expression `call`, which may use `tol` and `arrays`.

    Its result is `extract`, an expression in `fit`, flattened in column-major order.
    """

    def prepare():
        worker = find_r_worker(package)
        loads = [f"{k} <- {write_r_array(worker.directory, k, v)}" for k, v in arrays.items()]
        worker.run_script("\n".join([f"library({package})", *loads, setup]))

    def solve(tolerance):
        script = R_CALL.format(tolerance=tolerance or "NULL", call=call, extract=extract)
        return find_r_worker(package).time_script(script)

    return Peer(name, solve, tolerances, threads, prepare)


def create_python_peer(name, setup, call, extract, arrays, tolerances, threads):
    """As `create_r_peer`, in $HDCVX_PEER_PYTHON. Arrays keep their memory order."""
    worker = get_worker(os.environ.get("HDCVX_PEER_PYTHON", sys.executable), "-c", PYTHON_LOOP)

    def prepare():
        np.savez(worker.directory / "arrays.npz", **arrays)
        worker.run_script(f'globals().update(np.load("arrays.npz"))\n{setup}')

    def solve(tolerance):
        return worker.time_script(
            PYTHON_CALL.format(tolerance=tolerance, call=call, extract=extract)
        )

    return Peer(name, solve, tolerances, threads, prepare)
