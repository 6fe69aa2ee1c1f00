"""A dataset's sizes, which need not all be in memory at once."""

from __future__ import annotations

import zlib
from functools import cached_property
from typing import Callable, Iterator, NamedTuple

import numpy as np

from .plan import NO_IDS, largest, totals

_CHUNK = 1 << 18


class Summary(NamedTuple):
    """Of the graphs' rows, by axis."""

    largest: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray


class SizeTable:
    """Each graph's rows on each axis. `take` gives those of some graphs."""

    def __init__(self, count: int, take: Callable[[np.ndarray], np.ndarray]) -> None:
        self.count, self.take = count, take

    @classmethod
    def of(cls, sizes: np.ndarray) -> SizeTable:
        table = cls(len(sizes), sizes.__getitem__)
        table.whole = sizes
        return table

    @classmethod
    def without_axes(cls, count: int) -> SizeTable:
        """For items of which only the number counts."""
        return cls.of(np.zeros((count, 0), dtype=np.int64))

    def __len__(self) -> int:
        return self.count

    @cached_property
    def whole(self) -> np.ndarray:
        return self.take(np.arange(self.count))

    @cached_property
    def checksum(self) -> int:
        checksum = 0
        for chunk in self.chunks():
            checksum = zlib.crc32(np.ascontiguousarray(chunk).reshape(-1).data, checksum)
        return checksum

    @cached_property
    def summary(self) -> Summary:
        """From one pass, in bounded memory."""
        top = total = squares = np.zeros(self.take(NO_IDS).shape[1])
        for chunk in self.chunks():
            top, total = np.maximum(top, largest(chunk)), total + totals(chunk)
            squares = squares + [np.square(column, dtype=float).sum() for column in chunk.T]
        mean = total / max(self.count, 1)
        return Summary(top.astype(np.int64), mean, np.sqrt(np.maximum(squares / max(self.count, 1) - mean**2, 0)))

    def chunks(self) -> Iterator[np.ndarray]:
        for low in range(0, self.count, _CHUNK):
            high = min(low + _CHUNK, self.count)
            yield self.whole[low:high] if "whole" in vars(self) else self.take(np.arange(low, high))
