"""Decorators that compile numerical kernels with numba and dispatch them by device."""

import logging
from collections.abc import Callable
from functools import singledispatch
from typing import Any, cast

import numba
import numpy as np
from numba.core import event

Integer = int | np.int64
"""Kernels pass constants as np.int64, because numba compiles one specialization per integer literal."""


class CompilationListener(event.Listener):  # type: ignore[misc]
    """Calls a function once, when this package's first kernel compiles. Cache hits emit no event."""

    def __init__(self, callback: Callable[[], object]) -> None:
        self._pending_callbacks = [callback]

    def on_start(self, compile_event: Any) -> None:
        """Call the function, unless it was already called or the kernel belongs to another package."""
        module_name = compile_event.data["dispatcher"].py_func.__module__
        if self._pending_callbacks and module_name.startswith("burstsharp."):
            self._pending_callbacks.pop()()

    def on_end(self, compile_event: Any) -> None:
        """Do nothing; `event.Listener` requires this method."""


def _log_compilation() -> None:
    """Tell the user why this run is slow."""
    logging.getLogger("burstsharp").info("Compiling for this machine; later runs use the cache.")


event.register("numba:compile", CompilationListener(_log_compilation))


def compile_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on first call, with fast math, without the GIL, and cached on disk if possible."""
    options = {"nogil": True, "fastmath": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package directory nor the user's cache directory is writable
        return cast(Function, numba.njit(**options)(function))


@compile_kernel
def initialize_compiler() -> None:
    """Do nothing. The first call of any kernel loads numba's registries, which takes half a second."""


def compile_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for inlining into the kernels that call it, so that their loops vectorize."""
    return cast(Function, numba.njit(inline="always")(function))


def dispatch_by_device[Function: Callable[..., Any]](function: Function) -> Function:
    """Dispatch on the type of the first argument, so that `backends` can register a GPU implementation."""
    return cast(Function, singledispatch(function))
