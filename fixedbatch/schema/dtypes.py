"""Torch's dtypes in NumPy's terms."""

from __future__ import annotations

import numpy as np
import torch

_CODES = ("?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "c8", "c16")
#: The dtypes that both libraries have.
SHARED = {torch.from_numpy(np.zeros(0, dtype=code)).dtype: np.dtype(code) for code in _CODES}
INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    """The same dtype, or for one such as `bfloat16` an integer of its size."""
    return SHARED[dtype] if dtype in SHARED else np.dtype(f"i{torch.empty(0, dtype=dtype).element_size()}")
