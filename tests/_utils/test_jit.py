"""The disk cache of kernels: failed writes, and invalidation by edits to imported modules."""

import errno
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core.caching import IndexDataCacheFile

from hdcvx._utils import jit

KERNEL_SOURCE = """
from hdcvx._utils.jit import kernel
{definition}

@kernel
def multiply(value):
    return FACTOR * value
"""


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EACCES])
def test_a_failed_cache_write_leaves_a_working_kernel(error_number, tmp_path, monkeypatch):
    failed_writes = []

    def fail_to_open(_, path):
        failed_writes.append(path)
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(IndexDataCacheFile, "_open_for_write", fail_to_open)
    path = tmp_path / "uncached.py"
    path.write_text(KERNEL_SOURCE.format(definition="FACTOR = 3"))
    spec = importlib.util.spec_from_file_location("uncached", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)

    assert [module.multiply(2), module.multiply(5)] == [6, 15]
    assert len(failed_writes) == 1


def test_editing_an_imported_constant_changes_the_result(tmp_path):
    package = tmp_path / "hdcvx"
    (package / "_utils").mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(Path(jit.__file__), package / "_utils")
    (package / "kernels.py").write_text(
        KERNEL_SOURCE.format(definition="from hdcvx.reexport import FACTOR")
    )
    (package / "reexport.py").write_text("from hdcvx.constants import FACTOR")

    def run_kernel(factor):
        """The result of `multiply(2)` in a new process, and its count of cache hits."""
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        script = "from hdcvx.kernels import multiply as f; print(f(2), len(f.stats.cache_hits))"
        # -B, because a bytecode cache can miss two edits of equal size within one second.
        output = subprocess.check_output(
            [sys.executable, "-B", "-c", script],
            cwd=tmp_path,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")},
            timeout=120,
        )
        return tuple(map(int, output.split()))

    assert run_kernel(3) == (6, 0)
    assert run_kernel(3) == (6, 1)
    assert run_kernel(4) == (8, 0)
