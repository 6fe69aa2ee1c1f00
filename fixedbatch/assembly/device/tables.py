"""A batch's offsets where only its device knows them, and host arrays on their way there."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor


class DeviceTables:
    """Stands in for `Extents.tables`. Steps are split and joined on the device; only asking for a value reads back."""

    def __init__(self, offsets: Tensor) -> None:
        self.offsets = offsets

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, at: int | slice | tuple[int | slice, ...]) -> DeviceTables | np.ndarray:
        return DeviceTables(self.offsets[at]) if isinstance(at, slice) else np.asarray(self)[at]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.offsets.cpu().numpy(), dtype)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[Sequence[np.ndarray]], kwargs: object
    ) -> DeviceTables:
        if function is not np.concatenate or kwargs or len(args) > 1:
            return NotImplemented
        return DeviceTables(
            torch.cat([offsets_on(self.offsets.device, each, self.offsets.size(1)) for each in args[0]])
        )


def offsets_on(device: torch.device, tables: np.ndarray | DeviceTables, axes: int) -> Tensor:
    """Micro-batches by `axes` by slots."""
    return tables.offsets.to(device) if isinstance(tables, DeviceTables) else send(tables[:, :axes], device)


def send(array: np.ndarray, device: torch.device) -> Tensor:
    """The array on a device, without waiting for the work that is queued there."""
    return torch.from_numpy(np.ascontiguousarray(array)).to(device, non_blocking=device.type == "cuda")
