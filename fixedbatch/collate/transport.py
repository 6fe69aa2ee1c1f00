"""Sending a batch from a worker.

Torch would share each tensor by itself, at a file descriptor each for as long as the batch lives. Here a
batch travels as one block, and is copied out of it on arrival, so that it holds no descriptor at all.
"""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
import torch

from .block import Packing, unpack

#: Up to this size, the pipe is quicker than setting up shared memory.
_INLINE_BYTES = 1 << 18


def reduce_for_worker(batch: Any) -> tuple[Any, ...]:
    packing = Packing(batch)
    block: Any
    if packing.size <= _INLINE_BYTES:
        block = packing.write(torch.zeros(packing.size, dtype=torch.uint8)).numpy()
    else:
        block = packing.write(torch.empty(packing.size, dtype=torch.uint8).share_memory_())
    return _arrive, (pickle.dumps(packing.skeleton), block)


def _arrive(skeleton: bytes, block: Any) -> Any:
    block = torch.from_numpy(block) if isinstance(block, np.ndarray) else block
    return unpack(pickle.loads(skeleton), block, copy=True)
