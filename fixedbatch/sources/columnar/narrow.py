"""The smallest dtype that holds a column's values, bit for bit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...schema.dtypes import NARROWER, SHARED

_BLOCK = 1 << 16


class Range(NamedTuple):
    """The least and the greatest of zero and some whole numbers. Any other value makes it too wide to narrow."""

    low: int = 0
    high: int = 0

    def including(self, values: Tensor) -> Range:
        low, high = self
        wide = values.dtype
        # Block by block, so that the first fraction ends the search, and nothing large is allocated.
        for block in values.detach().flatten().split(_BLOCK) if values.numel() else ():
            if Range(low, high).dtype(wide) == wide:
                break
            array = (block if wide in SHARED else block.float()).numpy()
            least, most = array.min().item(), array.max().item()
            if not -(2**31) <= least <= most < 2**31 or (wide.is_floating_point and not _is_whole(array)):
                return Range(0, 2**63)
            low, high = min(low, int(least)), max(high, int(most))
        return Range(low, high)

    def dtype(self, wide: torch.dtype) -> torch.dtype:
        """The smallest that holds these values of dtype `wide`."""
        limits = ((dtype, torch.iinfo(dtype)) for dtype in NARROWER.get(wide, ()))
        return next((dtype for dtype, info in limits if info.min <= self.low and self.high <= info.max), wide)


def _is_whole(array: np.ndarray) -> bool:
    """Bits are compared, since an integer has no -0.0."""
    return array.astype(np.int32).astype(array.dtype).tobytes() == array.tobytes()


def narrowed(column: Tensor) -> Tensor:
    """The column in the smallest dtype. One on a device stays as it is."""
    dtype = Range().including(column).dtype(column.dtype) if column.is_cpu else column.dtype
    return column if dtype == column.dtype else new_column(column.shape, dtype).copy_(column)


def new_column(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """NumPy asks for huge pages, which are quicker to fill and to read at random."""
    if dtype not in SHARED:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.from_numpy(np.empty(shape, SHARED[dtype]))
