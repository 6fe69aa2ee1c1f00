"""Memory for batches.

Fresh memory costs a page fault every 4 KB, which is more than the copy. So each array is used again, but only
once no tensor refers to it. Each tensor has an array of its own, so keeping `batch.y` does not keep `batch.x`.
"""

from __future__ import annotations

import math
import sys
import threading
from typing import Sequence

import numpy as np
import torch
from torch.utils.data import get_worker_info

from ...planning.plan import running_total
from ...schema.dtypes import SHARED, numpy_dtype
from .shared import SharedBlock
from .transport import INLINE_BYTES

#: The batch in use, the one being made, and two that a prefetcher may hold.
_MOST_FRAMES = 4
#: A worker's batches also wait in a queue.
_MOST_SHARED_FRAMES = 8
_ALIGNMENT = 64


class _Frame:
    def __init__(self, count: int, block: SharedBlock | None) -> None:
        self.block = block
        self.arrays: list[np.ndarray] = [np.empty(0)] * count
        self.table = np.zeros((count, 2), dtype=np.int64)

    def references(self) -> list[int]:
        """Torch holds one to an array for as long as any tensor or view uses its memory."""
        return list(map(sys.getrefcount, self.arrays))


class Buffers:
    """Lends tensors of fixed shapes, with room for `repeats` of each along the first dimension."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[torch.dtype], repeats: int) -> None:
        self._arguments = (shapes, dtypes, repeats)
        self._shapes = [(shape[0] * repeats, *shape[1:]) for shape in shapes]
        self._dtypes = list(map(numpy_dtype, dtypes))
        self._recast = [(at, dtype) for at, dtype in enumerate(dtypes) if dtype not in SHARED]
        self._bytes = [math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, self._dtypes)]
        self.size = sum(self._bytes) * repeats
        self._starts = running_total([size * repeats + _ALIGNMENT for size in self._bytes]).tolist()
        self._largest = int(np.argmax(self._bytes)) if shapes else 0
        self._frames: list[_Frame] = []
        self._idle: list[int] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        return Buffers, self._arguments

    def lend(self) -> tuple[list[torch.Tensor], np.ndarray]:
        """Uninitialized tensors, and for each its address and its bytes for one repeat."""
        if not self._shapes:
            return [], np.zeros((0, 2), dtype=np.int64)
        shared = self.size > INLINE_BYTES and get_worker_info() is not None
        with self._lock:
            for frame in self._frames:
                if frame.block or shared:
                    if shared and frame.block and frame.block.is_back and frame.references() == self._idle:
                        break
                elif (references := frame.references())[self._largest] == self._idle[0]:
                    if references != self._idle:
                        self._allocate(frame, [at for at, count in enumerate(references) if count != self._idle[0]])
                    break
            else:
                frame = _Frame(len(self._shapes), SharedBlock(self._starts[-1]) if shared else None)
                self._allocate(frame, range(len(self._shapes)))
                most = _MOST_SHARED_FRAMES if shared else _MOST_FRAMES
                self._frames, self._idle = [*self._frames[1 - most :], frame], frame.references()
            tensors = list(map(torch.from_numpy, frame.arrays))
        for at, dtype in self._recast:
            tensors[at] = tensors[at].view(dtype)
        return tensors, frame.table

    def _allocate(self, frame: _Frame, places: Sequence[int]) -> None:
        for at in places:
            low, high = self._starts[at : at + 2]
            raw = frame.block.array[low:high] if frame.block else np.empty(high - low, dtype=np.uint8)
            address = raw.ctypes.data
            skip = -address % _ALIGNMENT
            frame.arrays[at] = np.ndarray(self._shapes[at], self._dtypes[at], raw, skip)
            frame.table[at] = address + skip, self._bytes[at]
