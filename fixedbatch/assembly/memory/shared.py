"""Shared memory that a worker lends to the main process, and writes into again once it comes back.

New shared memory costs several times the copy into it.
"""

from __future__ import annotations

import os
import weakref

import numpy as np
import torch
from torch import Tensor

#: A block begins with a count of the loans that have come back.
_HEADER_BYTES = 64
_BLOCKS: weakref.WeakValueDictionary[int, SharedBlock] = weakref.WeakValueDictionary()
_forks = 0


def shared_bytes(size: int) -> Tensor:
    """Shared memory, all zero. The public `share_memory_` would first copy what is there."""
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))


class SharedBlock:
    """The lender's side. `array` is the memory to write into."""

    def __init__(self, size: int) -> None:
        self._memory, self._loans = shared_bytes(_HEADER_BYTES + size), 0
        self.array, self._returns = self._memory.numpy()[_HEADER_BYTES:], _returns(self._memory)
        self._address = self._memory.data_ptr() + _HEADER_BYTES
        _BLOCKS[self._address] = self

    @staticmethod
    def holding(tensors: list[Tensor]) -> SharedBlock | None:
        """The block that one of the tensors lies in."""
        blocks = [block for ref in _BLOCKS.valuerefs() if (block := ref())]  # Another thread may be adding one.
        return next((block for tensor in tensors for block in blocks if block.offset(tensor) is not None), None)

    @property
    def is_back(self) -> bool:
        return bool(self._returns[0] == self._loans)

    def offset(self, tensor: Tensor) -> int | None:
        """Where a tensor begins in `array`, if it lies there in one piece."""
        if not is_packable(tensor) or not tensor.is_contiguous():
            return None
        start = tensor.data_ptr() - self._address
        return start if 0 <= start <= len(self.array) - tensor.numel() * tensor.element_size() else None

    def lend(self) -> Tensor:
        """What to send to the process that will call `borrow`."""
        self._loans += 1
        return self._memory


def is_packable(tensor: Tensor) -> bool:
    """Whether its dtype, its shape and its bytes are all there is to it."""
    return type(tensor) is Tensor and tensor.is_cpu and not tensor.requires_grad and tensor.layout == torch.strided


def borrow(memory: Tensor) -> np.ndarray:
    """The lender's `array`. It goes back when the last view of it is gone."""
    whole = memory.numpy()
    weakref.finalize(whole, _give_back, _returns(memory), _forks).atexit = False
    return whole[_HEADER_BYTES:]


def _returns(memory: Tensor) -> np.ndarray:
    return memory.numpy()[:8].view(np.int64)


def _give_back(returns: np.ndarray, forks: int) -> None:
    if forks == _forks:  # After a fork, the other process may still be using it.
        returns[0] += 1


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)
