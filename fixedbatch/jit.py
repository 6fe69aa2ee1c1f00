"""How every Numba kernel is compiled."""

from __future__ import annotations

from typing import Any, Callable, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Kernels allocate nothing and call no C callback, and leaving out both saves time to compile and to call.
_FLAGS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Compile a function that Python calls, on first use, and keep the result on disk."""
    try:
        return cast(F, numba.njit(cache=True, **_FLAGS)(function))
    except RuntimeError:  # Numba found no folder that it may write to.
        return cast(F, numba.njit(**_FLAGS)(function))


def subroutine(function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_FLAGS)(function))
