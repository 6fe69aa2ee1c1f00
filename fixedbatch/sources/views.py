"""Recognizing the datasets that already are columns: `InMemoryDataset`, `GraphStore`, and selections of them."""

from __future__ import annotations

from typing import Collection, Hashable, Iterable, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Dataset as PygDataset
from torch_geometric.data import InMemoryDataset
from torch_geometric.data.data import BaseData

from ..errors import SchemaError
from ..schema import pyg
from ..schema.fields import Schema
from ..schema.infer import infer
from ..schema.merge import merge
from .columnar.columns import Columns
from .columnar.conform import conform
from .columnar.dataset import ColumnarDataset, as_array
from .columnar.in_memory import Collated, NotViewable, cache_agrees
from .edits import Watch
from .nested.tree import fields_in
from .source import Axes, Dataset

#: Of a longer cache of graphs, only so many are watched for edits inside them.
_CACHED = 256


class Selection(NamedTuple):
    """The graphs at `indices` of `children`, which are laid end to end."""

    children: list[Dataset]
    indices: Sequence[int] | None = None

    def leaves(self) -> list[Dataset]:
        return [leaf for c in self.children for leaf in (c.leaves() if isinstance(c, Selection) else [c])]


def unwrap(dataset: Dataset, watch: Watch | None = None) -> Selection:
    """Take a dataset apart, down to what runs code of the user's or else holds the graphs.

    `watch` is given all that would make a view or a scan of the dataset wrong, if it were edited.
    """
    if watch is None:
        watch = Watch()
    elif type(dataset) in (list, tuple):
        _watch_samples(dataset, watch)
    if is_stock(dataset, Subset, "__getitems__"):
        _watch_attributes(dataset, ("dataset", "indices"), watch)
        return Selection([unwrap(dataset.dataset, watch)], dataset.indices)
    elif is_stock(dataset, ConcatDataset):
        _watch_attributes(dataset, ("datasets",), watch)
        return Selection([unwrap(each, watch) for each in dataset.datasets])
    elif isinstance(dataset, PygDataset):
        _watch_attributes(dataset, ("transform", "_indices", "_data", "slices", "columns"), watch)
        inside = pyg.collated(dataset)
        if inside:
            _watch_arrays([inside[1], *pyg.attributes(inside[0]).values()], watch)
        base = ColumnarDataset if isinstance(dataset, ColumnarDataset) else InMemoryDataset
        if dataset.transform is None and is_stock(dataset, base, "get", "len", "indices", "__getitems__"):
            if base is ColumnarDataset:
                return Selection([dataset.columns], dataset.indices())
            cache = watch_cache(dataset, watch)
            if inside and dataset.len() > 1 and cache_agrees(*inside, cache):
                return Selection([Collated(*inside, dataset.len())], dataset.indices())
    return Selection([dataset])


def has_transform(dataset: object) -> bool:
    """Whether its samples are just `transform(get(index))`, as PyG makes them."""
    return is_stock(dataset, PygDataset, "__getitems__") and getattr(dataset, "transform", None) is not None


def watch_cache(dataset: object, watch: Watch) -> list[BaseData | None]:
    """Watch the graphs that an `InMemoryDataset` has cached, and return them."""
    cache = vars(dataset).get("_data_list") or []
    _watch_attributes(dataset, ("_data_list",), watch)
    _watch_samples([graph for graph in cache[:: len(cache) // _CACHED + 1] if graph is not None], watch)
    return cache


def _watch_attributes(dataset: object, names: Sequence[str], watch: Watch) -> None:
    for name in names:
        watch.entries.append((vars(dataset), name))
        value = vars(dataset).get(name)
        watch.containers += [value] * isinstance(value, list)
        watch.contents += [value] * isinstance(value, (np.ndarray, Tensor))


def _watch_arrays(values: Iterable[object], watch: Watch) -> None:
    for value in values:
        if isinstance(value, Tensor):
            watch.tensors.append(value)
            # A view reads the tensor itself, but it holds a copy of one that is strided.
            watch.contents += [value] * (value.layout is torch.strided and not value.is_contiguous())
        elif isinstance(value, dict) or (isinstance(value, list) and value and isinstance(value[0], (Tensor, dict))):
            watch.containers.append(value)
            _watch_arrays(value.values() if isinstance(value, dict) else value, watch)


def _watch_samples(samples: Sequence[object], watch: Watch) -> None:
    """Watch which samples there are, and which values each has. The values are read anew in every epoch."""
    watch.containers += [samples] * isinstance(samples, list)
    for sample in samples:
        watch.containers += [sample] * isinstance(sample, (dict, list))
        for graph in [sample] if isinstance(sample, BaseData) else fields_in(sample):
            watch.containers += pyg.attributes(graph).values() if isinstance(graph, BaseData) else ()


def is_stock(dataset: object, base: type, *methods: str) -> bool:
    return isinstance(dataset, base) and all(
        getattr(type(dataset), name, None) is getattr(base, name, None) and name not in vars(dataset)
        for name in ("__getitem__", "__len__", *methods)
    )


def view(
    selection: Selection,
    exclude: Collection[str],
    axes: Axes,
    ragged: Collection[Hashable] = (),
    schema: Schema | None = None,
    progress_bar: bool | None = None,
) -> Columns | None:
    """The columns of a dataset that is not empty, with `schema` if given; `None` if it must be read instead.

    That includes any malformed dataset, since reading it names the graph by its index in the selection.
    """
    leaves = selection.leaves()
    if not leaves or not all(isinstance(leaf, (Columns, Collated)) for leaf in leaves):
        return None
    stored = {id(leaf): leaf.without(exclude) for leaf in leaves if isinstance(leaf, Columns)}
    if stored and axes:
        return None
    try:
        surveys = {id(leaf): leaf.survey(exclude, progress_bar) for leaf in leaves if isinstance(leaf, Collated)}
        if schema is None:
            schema = next(iter(stored.values())).schema if stored else infer(merge([*surveys.values()]), axes, ragged)
        stored = {key: conform(columns, schema) for key, columns in stored.items()}
        viewed = {id(leaf): leaf.columns(surveys[id(leaf)], schema) for leaf in leaves if id(leaf) in surveys}
        return _select(selection, {**stored, **viewed})
    except (NotViewable, SchemaError):
        return None


def _select(selection: Selection, columns: dict[int, Columns]) -> Columns | None:
    children = [_select(c, columns) if isinstance(c, Selection) else columns[id(c)] for c in selection.children]
    present = [child for child in children if child is not None]
    indices = selection.indices
    if not present or (indices is not None and len(indices) == 0):
        return None
    joined = Columns.concat(present)
    if indices is None or (isinstance(indices, range) and indices == range(len(joined))):
        return joined
    ids = as_array(indices)
    if ids.dtype.kind not in "iu" or ids.ndim != 1 or not -len(joined) <= ids.min() <= ids.max() < len(joined):
        raise NotViewable
    return joined.select(ids.astype(np.int64) % len(joined))
