"""How every Numba kernel is compiled."""

from __future__ import annotations

from typing import Any, Callable, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_FLAGS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _compiler(called_by_python: bool, allocates: bool) -> Callable[[F], F]:
    """Compile on first use. Without Numba's allocator, code is quicker to compile and to call."""
    flags = {**_FLAGS, "_nrt": allocates}

    def decorate(function: F) -> F:
        if not called_by_python:
            return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=not allocates, **flags)(function))
        try:
            return cast(F, numba.njit(cache=True, **flags)(function))
        except RuntimeError:  # Numba found no folder that it may write to.
            return cast(F, numba.njit(**flags)(function))

    return decorate


#: Python calls a kernel, whose code is kept on disk. Only kernels call a subroutine.
kernel, subroutine = _compiler(True, False), _compiler(False, False)
allocating_kernel, allocating_subroutine = _compiler(True, True), _compiler(False, True)
