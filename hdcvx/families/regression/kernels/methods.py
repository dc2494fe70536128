"""Calling the methods of named tuples from kernels.

A kernel is compiled for each class that it receives, with the method inlined. Unlike a jitclass
or a function argument, this keeps numba's disk cache. Bind a method outside a hot loop:
binding updates the reference count of each array, which doubles the time of a sparse sweep.
"""

import functools
import inspect
from collections.abc import Callable

from numba import types
from numba.extending import overload_method

_OPTIONS = {"error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}, "forceinline": True}


def register_methods(prototype: type) -> None:
    """Let kernels call the public methods of `prototype` on any named tuple that defines them."""
    for name, method in vars(prototype).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            _register_method(name, method)


def _register_method(name: str, method: Callable[..., object]) -> None:
    @overload_method(types.BaseNamedTuple, name, jit_options=_OPTIONS, strict=False)
    @functools.wraps(method)  # Numba binds the arguments by this signature.
    def resolve_method(instance: types.BaseNamedTuple, *args: object) -> object:
        return getattr(instance.instance_class, name, None)
