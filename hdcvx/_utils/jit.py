"""The decorators through which every kernel is compiled.

Each states its floating-point flags, since numba otherwise gives a function those of whichever
caller compiles it first.
"""

import contextlib
import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache

# Enough freedom to vectorise sums, while inf and NaN keep their meaning.
_VECTORIZING_FLAGS = {"reassoc", "contract", "nsz"}
_ROOT = Path(__file__).parents[2]


@functools.cache
def _get_source_digest(path: Path) -> str:
    """A hash of a module and of the hdcvx modules that it imports names from."""
    source = path.read_bytes()
    digest = hashlib.sha256(source)
    for name in re.findall(rb"^from (hdcvx\S+) import", source, re.MULTILINE):
        imported = _ROOT.joinpath(*name.decode().split(".")).with_suffix(".py")
        if imported.exists():
            digest.update(_get_source_digest(imported).encode())
    return digest.hexdigest()[:10]


class _BestEffortCache(FunctionCache):
    """A disk cache whose failure to write, as on a full disk, leaves the kernel in memory."""

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, data)


def _compile[F: Callable[..., object]](function: F, fastmath: bool, forceinline: bool) -> F:
    # Numba's cache ignores edits to callees and constants in other files, so the key has a digest.
    function.__qualname__ += "_" + _get_source_digest(Path(function.__code__.co_filename))
    flags = _VECTORIZING_FLAGS if fastmath else False
    options = {"nogil": True, "error_model": "numpy", "fastmath": flags, "forceinline": forceinline}
    dispatcher = numba.njit(**options)(function)
    # Numba raises this where neither the installation nor the home directory is writable.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _BestEffortCache(function)
    return dispatcher


def kernel[F: Callable[..., object]](function: F) -> F:
    """Compile with strict IEEE arithmetic, releasing the GIL and caching on disk."""
    return _compile(function, fastmath=False, forceinline=False)


def vector_kernel[F: Callable[..., object]](function: F) -> F:
    """As `kernel`, but sums may be reordered so that they vectorise."""
    return _compile(function, fastmath=True, forceinline=False)


def inline_kernel[F: Callable[..., object]](function: F) -> F:
    """As `kernel`, for a small function that must be inlined into its callers' loops."""
    return _compile(function, fastmath=False, forceinline=True)


def inline_vector_kernel[F: Callable[..., object]](function: F) -> F:
    """As `inline_kernel`, for the body of a loop that vectorises."""
    return _compile(function, fastmath=True, forceinline=True)
