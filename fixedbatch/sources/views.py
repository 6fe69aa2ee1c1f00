"""Recognizing the datasets that already are columns: `InMemoryDataset`, `GraphStore`, and selections of them."""

from __future__ import annotations

import zlib
from typing import Any, Collection, Mapping, NamedTuple

import numpy as np
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import InMemoryDataset

from ..errors import SchemaError
from ..schema import pyg
from ..schema.fields import Schema
from ..schema.infer import infer
from ..schema.merge import merge
from .columnar.columns import Columns
from .columnar.conform import conform
from .columnar.dataset import ColumnarDataset, as_array
from .columnar.in_memory import Collated, NotViewable


class Selection(NamedTuple):
    """The graphs at `indices` of `children`, which are laid end to end."""

    children: list[Any]
    indices: Any = None

    def leaves(self) -> list[Any]:
        return [leaf for c in self.children for leaf in (c.leaves() if isinstance(c, Selection) else [c])]

    def fingerprint(self) -> list[Any]:
        indices = self.indices
        if indices is not None and not isinstance(indices, range):
            indices = (
                list(indices) if isinstance(indices, (list, tuple)) else zlib.crc32(np.ascontiguousarray(indices).data)
            )
        below = [c.fingerprint() if isinstance(c, (Selection, Collated)) else _identity(c) for c in self.children]
        return [indices, *below]


def _identity(leaf: Any) -> Any:
    return np.fromiter(map(id, leaf), np.int64, len(leaf)).tobytes() if type(leaf) is list else id(leaf)


def unwrap(dataset: Any) -> Selection:
    """Take a dataset apart, down to what runs code of the user's or else holds the graphs."""
    if _is_stock(dataset, Subset, "__getitems__"):
        return Selection([unwrap(dataset.dataset)], dataset.indices)
    if _is_stock(dataset, ConcatDataset):
        return Selection([unwrap(each) for each in dataset.datasets])
    if isinstance(dataset, (ColumnarDataset, InMemoryDataset)) and dataset.transform is None:
        base = ColumnarDataset if isinstance(dataset, ColumnarDataset) else InMemoryDataset
        if _is_stock(dataset, base, "get", "len", "indices", "__getitems__"):
            inside = pyg.collated(dataset)
            if base is ColumnarDataset:
                return Selection([dataset.columns], dataset.indices())
            if inside and dataset.len() > 1:
                return Selection([Collated(*inside, dataset.len())], dataset.indices())
    return Selection([dataset])


def _is_stock(dataset: Any, base: type, *methods: str) -> bool:
    return isinstance(dataset, base) and all(
        getattr(type(dataset), name, None) is getattr(base, name, None) and name not in vars(dataset)
        for name in ("__getitem__", "__len__", *methods)
    )


def view(
    selection: Selection,
    exclude: Collection[str],
    axes: Mapping[Any, str],
    ragged: Collection[Any] = (),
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
