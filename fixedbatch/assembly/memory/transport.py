"""Sending a batch from a worker.

Torch would share each tensor by itself, at a file descriptor each for as long as the batch lives. Here a
batch travels as one block. Tensors are copied out of it on arrival, so that a batch holds no descriptor,
unless they are very large.
"""

from __future__ import annotations

import pickle
from typing import Callable

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info
from torch_geometric.data import Batch

from ...sources.formats import library_of
from ...sources.nested.tensors import bytes_of, map_leaves, tensors_of
from ...sources.nested.tree import map_fields
from .block import Packing, Place
from .shared import SharedBlock, borrow, shared_bytes

#: Up to this size, the pipe is quicker than shared memory. A worker assembles a larger batch there.
INLINE_BYTES = 1 << 18
#: A tensor of this size stays in shared memory.
SHARED_BYTES = 1 << 22


def reduce_for_worker(batch: Batch) -> tuple[Callable[..., Batch], tuple[object, ...]]:
    lender = SharedBlock.holding(tensors_of(batch))
    packing = Packing(batch, lender)
    if packing.size <= INLINE_BYTES:
        block: Tensor | np.ndarray = packing.write(torch.zeros(packing.size, dtype=torch.uint8)).numpy()
    else:
        block = packing.write(shared_bytes(packing.size))
    return _arrive, (pickle.dumps(packing.skeleton), block, lender and lender.lend())


def _arrive(skeleton: bytes, block: Tensor | np.ndarray, lent: Tensor | None) -> Batch:
    blocks = [block if isinstance(block, np.ndarray) else block.numpy(), *([] if lent is None else [borrow(lent)])]

    def take(place: Place) -> torch.Tensor:
        # Through NumPy, each tensor gets a storage of its own, as `torch.save` and autograd expect.
        piece = blocks[place.lent][place.start : place.end]
        own = torch.from_numpy(piece) if len(piece) >= SHARED_BYTES else torch.tensor(piece)
        return own.view(place.dtype).view(place.shape) if len(piece) else torch.empty(place.shape, dtype=place.dtype)

    return map_leaves(pickle.loads(skeleton), take, Place)


class _ByValue:
    """Is unpickled as the tensor that it holds, sent through the pipe."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor

    def __reduce__(self) -> tuple[object, ...]:
        return pickle.loads, (pickle.dumps(self.tensor),)


def for_sending(batch: object) -> object:
    """In a worker, keep the plain tensors of a nested batch from taking a file descriptor each."""
    if get_worker_info() is None or library_of(batch):
        return batch
    return map_fields(batch, lambda f: _ByValue(f) if isinstance(f, torch.Tensor) and bytes_of(f) < SHARED_BYTES else f)
