"""Torch's dtypes in NumPy's terms."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
import torch

_CODES = ("?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16")
#: The dtypes that both libraries have.
SHARED = {torch.from_numpy(np.zeros(0, dtype=code)).dtype: np.dtype(code) for code in _CODES}
INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
_BYTES = (torch.uint8, torch.int8)
#: The dtypes that may stand in for each in a column, the smallest first.
NARROWER: dict[torch.dtype, tuple[torch.dtype, ...]] = {
    **dict.fromkeys((torch.int16, torch.float16, torch.bfloat16), _BYTES),
    **dict.fromkeys((torch.int32, torch.float32), (*_BYTES, torch.int16)),
    **dict.fromkeys((torch.int64, torch.float64), (*_BYTES, torch.int16, torch.int32)),
}


@lru_cache(maxsize=None)
def item_size(dtype: torch.dtype) -> int:
    return numpy_dtype(dtype).itemsize


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    """The same dtype, or for one such as `bfloat16` an integer of its size."""
    return SHARED[dtype] if dtype in SHARED else np.dtype(f"i{torch.empty(0, dtype=dtype).element_size()}")
