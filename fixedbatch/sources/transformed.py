"""Reading PyG datasets that have a `transform`. It is given copies, so it cannot write into the dataset."""

from __future__ import annotations

import bisect
import operator
from contextlib import suppress
from functools import partial
from typing import Any, Callable, Sequence, Tuple

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import InMemoryDataset
from torch_geometric.transforms import BaseTransform, Compose

from ..schema import pyg
from .columnar.cutting import CollatedCutter
from .columnar.dataset import ColumnarDataset
from .columnar.in_memory import NotViewable, cache_agrees
from .columnar.objects import copies
from .edits import Watch
from .nested.walk import walk
from .source import Dataset, Sample
from .views import has_transform, is_stock, unwrap, watch_cache

#: A function and its argument, which together give a sample.
Pending = Tuple[Callable[[Sample], Sample], object]


def samples_of(dataset: Dataset) -> Transformed | Dataset:
    """What to read a dataset's samples through."""
    return Transformed(dataset) if any(map(has_transform, unwrap(dataset).leaves())) else dataset


class Transformed:
    """Gives the samples that a dataset does, and runs the user's code in the same order.

    The dataset has a transform, or is a `Subset` or `ConcatDataset` that leads to one.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._leaves = {id(leaf): _Leaf(leaf) for leaf in unwrap(dataset).leaves() if has_transform(leaf)}

    def __reduce__(self) -> tuple[object, ...]:
        return Transformed, (self.dataset,)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        return self.__getitems__([index])[0]

    def __getitems__(self, ids: Sequence[int]) -> list[Sample]:
        return [function(argument) for function, argument in self._pending(self.dataset, ids)]

    def outdated(self) -> bool:
        return any(leaf.outdated() for leaf in self._leaves.values())

    def _pending(self, dataset: Dataset, ids: Sequence[int]) -> list[Pending]:
        if not set(map(type, ids)) <= {int}:  # A sampler may give anything that the dataset takes.
            try:
                ids = list(map(operator.index, ids))
            except TypeError:
                return [(dataset.__getitem__, each) for each in ids]
        if id(dataset) in self._leaves and dataset.transform is not None:
            function = _for_copies(dataset.transform)
            return [(function, graph) for graph in self._leaves[id(dataset)].graphs(ids)]
        if is_stock(dataset, Subset, "__getitems__"):
            return self._pending(dataset.dataset, list(map(dataset.indices.__getitem__, ids)))
        if is_stock(dataset, ConcatDataset):
            ends, ids = dataset.cumulative_sizes, list(map(range(len(dataset)).__getitem__, ids))
            parts = [bisect.bisect_right(ends, index) for index in ids]
            local: dict[int, list[int]] = {}
            for part, index in zip(parts, ids):
                local.setdefault(part, []).append(index - (ends[part - 1] if part else 0))
            made = {part: iter(self._pending(dataset.datasets[part], at)) for part, at in local.items()}
            return [next(made[part]) for part in parts]
        return [(dataset.__getitem__, index) for index in ids]


class _Leaf:
    """A PyG dataset's graphs before its transform: cut from its arrays if they can be, and else copied."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._watch = dataset, Watch()
        self._cut = self._cutter()

    def graphs(self, ids: Sequence[int]) -> list[Sample]:
        dataset = self._dataset
        ids = list(map(dataset.indices().__getitem__, ids))
        if self._cut is None:
            return [walk(dataset.get(index), _copied) for index in ids]
        return self._cut(np.array(list(map(range(dataset.len()).__getitem__, ids)), dtype=np.int64))

    def outdated(self) -> bool:
        """Whether PyG's cache has come to hold other graphs than the arrays do. Filling it is no edit."""
        quick = self._cut is not None
        return quick and self._watch.changed() and self._cutter() is None

    def _cutter(self) -> Callable[[np.ndarray], list[Sample]] | None:
        dataset, inside, self._watch = self._dataset, pyg.collated(self._dataset), Watch()
        cache = watch_cache(dataset, self._watch)
        self._watch.start()
        if is_stock(dataset, ColumnarDataset, "get", "len"):
            return dataset.graphs
        if inside and is_stock(dataset, InMemoryDataset, "get", "len") and dataset.len() > 1:
            with suppress(NotViewable):
                return CollatedCutter(*inside) if cache_agrees(*inside, cache) else None
        return None


def _copied(value: object, _: object) -> object:
    return value.clone() if isinstance(value, Tensor) else copies([value])[0]


def _for_copies(transform: Any) -> Callable[[Sample], Sample]:
    """PyG's transforms begin by copying the graph, which a graph of their own does not need."""
    if type(transform) is Compose:
        return partial(_composed, transform.transforms, list(map(_for_copies, transform.transforms)))
    stock = isinstance(transform, BaseTransform) and type(transform).__call__ is BaseTransform.__call__
    return transform.forward if stock else transform


def _composed(
    transforms: Sequence[Callable[[Sample], Sample]], quick: Sequence[Callable[[Sample], Sample]], graph: Sample
) -> Sample:
    for done, function in enumerate(quick, 1):
        result = function(graph)
        if result is not graph:
            return Compose(transforms[done:]).forward(result)
    return graph
