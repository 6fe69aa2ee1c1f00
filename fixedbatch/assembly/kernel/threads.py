"""Sharing one call of a kernel among threads."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from typing import Callable

import numpy as np
import torch

from ...intrinsics import fetch_add
from ...jit import kernel

#: Less work than this for each thread does not pay for waking it.
THREAD_BYTES = 1 << 21


def threads_for(size: int) -> int:
    """The threads that should write `size` bytes. A loader's worker has one, by torch's own setting."""
    return 1 if size < 2 * THREAD_BYTES else min(torch.get_num_threads(), size // THREAD_BYTES)


def run_together(job: Callable[[int], int], threads: int, counters: np.ndarray, pieces: int) -> int:
    """Call `job(0)` here, and `job(1)` and so on in other threads. Returns their greatest result.

    The jobs take `pieces` of work from a common list, and count those that they finish in `counters[0]`. Once all
    are finished, a job that is late can do nothing more, and is not waited for.
    """
    futures, finished = [], False
    try:
        with suppress(RuntimeError):  # No thread can start, or Python is shutting down.
            for number in range(1, threads):
                futures.append(_pool(os.getpid()).submit(job, number))
        result = job(0)
        finished = _reaches(counters, pieces)
    finally:
        others = [future.result() for future in futures if not future.cancel() and not finished]
    return max([result, *others])


@kernel
def _reaches(counters: np.ndarray, count: int) -> bool:
    """Watch a counter for a moment. To sleep and be woken takes longer than a piece does."""
    tries = 1 << 16
    while tries and fetch_add(np.int64(counters.ctypes.data), 0) < count:
        tries -= 1
    return tries > 0


@lru_cache(maxsize=1)
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process has none of its parent's threads, and so gets a pool of its own."""
    return ThreadPoolExecutor(os.cpu_count(), "fixedbatch")
