"""The order that a loader was asked for, and reading a user's sampler."""

from __future__ import annotations

import itertools
from typing import Any, Iterator, NamedTuple

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from ..planning.plan import Plan
from ..planning.strategies import FixedSizeStrategy
from ..sources.scan import length_of

#: How much is read at a time from a sampler that has no length, and so may have no end.
_PIECE_GRAPHS, _PIECE_BATCHES = 4096, 64


class Order(NamedTuple):
    shuffle: bool = False
    sampler: Any = None
    batch_sampler: Any = None
    drop_last: bool = False
    #: A `DistributedSampler`, which is consulted but never iterated.
    distributed: Any = None

    @classmethod
    def of(cls, shuffle: Any, sampler: Any, batch_sampler: Any, drop_last: bool, strategy: FixedSizeStrategy) -> Order:
        if sampler is not None and shuffle:
            raise ValueError("sampler sets the order, so shuffle=True cannot.\nLeave out one of them.")
        if batch_sampler is not None:
            if strategy is not FixedSizeStrategy.PadToMax:
                raise ValueError(
                    f"batch_sampler chooses the batches, so {strategy} cannot.\n"
                    "Pass sampler instead, or use FixedSizeStrategy.PadToMax."
                )
            if shuffle or sampler is not None or drop_last:
                raise ValueError("batch_sampler cannot be combined with shuffle, sampler or drop_last.")
        if _only_shards(sampler):
            return cls(sampler.shuffle, None, None, drop_last, sampler)
        return cls(bool(shuffle), sampler, batch_sampler, drop_last)

    @property
    def users(self) -> Any:
        """The sampler or batch sampler whose order must be kept, if any."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    @property
    def generator(self) -> Any:
        """The torch generator that the user's sampler draws from, if it has one of its own."""
        holders = self.users, getattr(self.users, "sampler", None)
        found = (getattr(holder, "generator", None) for holder in holders)
        return next((each for each in found if isinstance(each, torch.Generator)), None)

    def pieces(self, count: int) -> Iterator[Plan]:
        """What the user's sampler yields for a dataset of `count` graphs: all at once if it has a length."""
        grouped = self.batch_sampler is not None
        most = (_PIECE_BATCHES if grouped else _PIECE_GRAPHS) if length_of(self.users) is None else None
        items = iter(self.users)
        while piece := list(itertools.islice(items, most)):
            groups = [list(group) for group in piece] if grouped else [piece]
            yield Plan.of_counts(_indices([*itertools.chain(*groups)], count), [*map(len, groups)])


def _only_shards(sampler: Any) -> bool:
    return isinstance(sampler, DistributedSampler) and type(sampler).__iter__ is DistributedSampler.__iter__


def _indices(values: list[Any], count: int) -> np.ndarray:
    ids = np.array(values) if values else np.zeros(0, dtype=np.int64)
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise TypeError(f"The sampler must yield integers, but yields {values[0]!r}.\nPass lists as batch_sampler.")
    for index in ids[(ids < -count) | (ids >= count)][:1]:
        raise IndexError(f"The sampler yields the index {index}, but the dataset has {count} graphs.")
    return ids.astype(np.int64) % max(count, 1)
