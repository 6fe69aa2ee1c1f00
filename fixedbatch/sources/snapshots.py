"""Holding the items of a stream, which may reuse one object or one tensor for all of them."""

from __future__ import annotations

import copy
from typing import Iterable, Iterator, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from torch import Tensor
from torch.utils.data import IterableDataset

from .edits import Watch, deep_watch
from .nested.walk import walk

T = TypeVar("T")

#: So many items are copied, to see whether the stream changes them later. If it does, all are.
_PROBATION = 128
#: By `id`, the streams that changed none of those items. Their later passes are only checked now and then.
_CLEARED: WeakValueDictionary[int, IterableDataset] = WeakValueDictionary()


def snapshots(stream: Iterable[T]) -> Iterator[T]:
    """The stream's items, each as it was when it was yielded."""
    items, watches = iter(stream), []
    for item in () if id(stream) in _CLEARED else items:
        watches.append(deep_watch(item))
        yield _copy(item)
        if len(watches) == _PROBATION:
            break
    if any(watch.changed() for watch in watches):
        yield from map(_copy, items)
        return
    if len(watches) == _PROBATION and isinstance(stream, IterableDataset):
        _CLEARED[id(stream)] = stream
    numbered = enumerate(items, len(watches))
    del watches
    previous: tuple[object, Watch] | None = None
    for number, item in numbered:
        if previous is not None and previous[1].changed():
            raise ValueError(
                f"The stream changed item {number - 1} in place after yielding it, though it did not reuse its "
                "first items.\nYield a new object each time, such as data.clone()."
            )
        previous = (item, deep_watch(item, contents=False)) if number % 16 == 0 else None
        yield item


def _copy(item: T) -> T:
    def leaf(value: object, _: object) -> object:
        return (
            value.clone() if isinstance(value, Tensor) else copy.copy(value) if isinstance(value, np.ndarray) else value
        )

    return walk(item, leaf)
