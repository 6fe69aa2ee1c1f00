"""How every Numba kernel is compiled, and kept on disk."""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import secrets
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Callable, TypeVar, cast

import numba
from numba.core import caching, serialize

F = TypeVar("F", bound=Callable[..., object])

_FLAGS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


@lru_cache(maxsize=None)
def _stamp(name: str) -> bytes:
    """A digest of a module's source, of its numbers, and of each module whose compiled functions it imports."""
    module = sys.modules[name]
    digest = hashlib.sha256(inspect.getsource(module).encode())
    for value in list(vars(module).values()):
        if isinstance(value, (int, float)):
            digest.update(repr(value).encode())
        elif type(value).__module__.startswith("numba.") and hasattr(value, "__wrapped__") and value.__module__ != name:
            digest.update(_stamp(value.__module__))
    return digest.digest()


class _CacheFiles:
    """One file for each compiled form of a kernel, used only if it is whole and was made from today's sources.

    Numba's own files have no checksum, and outlive a change to another module or to `NUMBA_BOUNDSCHECK`.
    """

    def __init__(self, prefix: str, stamp: bytes) -> None:
        self._prefix, self._stamp = prefix, stamp + numba.__version__.encode()

    def load(self, key: tuple[object, ...]) -> object:
        with suppress(OSError):
            data = self._path(key).read_bytes()
            if data[:32] == hashlib.sha256(self._stamp + data[32:]).digest():
                return pickle.loads(data[32:])
        return None

    def save(self, key: tuple[object, ...], compiled: object) -> None:
        data, draft = serialize.dumps(compiled), Path(f"{self._prefix}.{secrets.token_hex(8)}")
        with suppress(OSError):
            try:
                draft.write_bytes(hashlib.sha256(self._stamp + data).digest() + data)
                draft.replace(self._path(key))
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, key: tuple[object, ...]) -> Path:
        form = repr((key[:2], numba.config.BOUNDSCHECK))  # The types of the arguments, and the processor.
        return Path(f"{self._prefix}.{hashlib.sha256(form.encode()).hexdigest()[:16]}.nbc")


def _compiler(called_by_python: bool, allocates: bool) -> Callable[[F], F]:
    """Compile on first use. Without Numba's allocator, code is quicker to compile and to call."""
    flags = {**_FLAGS, "_nrt": allocates}

    def decorate(function: F) -> F:
        if not called_by_python:
            return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=not allocates, **flags)(function))
        compiled, module = numba.njit(**flags)(function), function.__module__
        with suppress(OSError, RuntimeError):  # There is no source, or no folder that Numba may write to.
            cache = caching.FunctionCache(function)
            prefix = os.path.join(cache.cache_path, f"{module}.{function.__name__}.{sys.implementation.cache_tag}")
            cache._cache_file = _CacheFiles(prefix, _stamp(__name__) + _stamp(module))
            compiled._cache = cache
        return cast(F, compiled)

    return decorate


#: Python calls a kernel, whose code is kept on disk. Only kernels call a subroutine.
kernel, subroutine = _compiler(True, False), _compiler(False, False)
allocating_kernel, allocating_subroutine = _compiler(True, True), _compiler(False, True)
