"""An epoch's plan on a device. It crosses once, and a cursor there moves from step to step."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .tables import send


class _Mirror:
    """A copy of the latest array. Its length seldom changes, since XLA would compile again."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._length = device, 1
        self._latest: tuple[np.ndarray, Tensor] | None = None

    def __call__(self, array: np.ndarray) -> Tensor:
        """The array, followed by at least one -1."""
        latest = self._latest
        if latest is None or latest[0] is not array:
            if len(array) >= self._length:
                self._length = len(array) + len(array) // 4 + 16
            padded = np.full(self._length, -1, dtype=np.int64)
            padded[: len(array)] = array
            latest = self._latest = array, send(padded, self._device)
        return latest[1]


class DevicePlan:
    def __init__(self, device: torch.device, slots: int) -> None:
        self._device, self._slots = device, slots
        self._bounds, self._ids, self._names = _Mirror(device), _Mirror(device), _Mirror(device)
        #: The positions among the plan's bounds that the next step is expected to have, here and on the device.
        self._next: tuple[range, Tensor] | None = None

    def step(self, ids: np.ndarray, bounds: np.ndarray, names: np.ndarray) -> tuple[Tensor, Tensor]:
        """By micro-batch and slot, the step's `ids` and `names`, with -1 for padding."""
        whole, at = _within(bounds)
        expected, repeats = self._next, len(bounds) - 1
        cursor = expected[1] if expected and expected[0] == at else send(np.array(at), self._device)
        self._next = range(at.start + repeats, at.stop + repeats), cursor + repeats
        limits = self._bounds(whole).index_select(0, cursor)[:, None]
        places = limits[:-1] + torch.arange(self._slots, device=self._device)
        free = places >= limits[1:]

        def pick(values: Tensor) -> Tensor:
            return values.index_select(0, places.masked_fill(free, len(values) - 1).flatten()).view_as(places)

        picked = pick(self._ids(ids))
        return picked, picked if names is ids else pick(self._names(names))


def _within(bounds: np.ndarray) -> tuple[np.ndarray, range]:
    """The array that a step's bounds are a slice of, and their positions there."""
    whole = bounds.base
    if not (isinstance(whole, np.ndarray) and whole.dtype == bounds.dtype and whole.strides == bounds.strides):
        whole = bounds
    first = (bounds.ctypes.data - whole.ctypes.data) // bounds.strides[0]
    return whole, range(first, first + len(bounds))
