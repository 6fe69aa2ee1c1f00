"""Viewing an `InMemoryDataset` as columns."""

from __future__ import annotations

import weakref
from contextlib import suppress
from dataclasses import replace
from typing import Any, Collection, Sequence

import numpy as np
from torch import Tensor

from ...schema import literals, paths, pyg
from ...schema.axes import StoreKey
from ...schema.fields import GRAPHS, OBJECT, Schema
from ...schema.measure import measure
from ...schema.survey import Survey, survey
from ..scan import scan
from .columns import Columns, as_column, blank_column

#: By `id`, the arrays that datasets have been seen to hold.
_SEEN: weakref.WeakValueDictionary[int, object] = weakref.WeakValueDictionary()


class NotViewable(Exception):
    """The dataset is laid out in a way that only reading it graph by graph gets right."""


class Collated:
    """The one large graph inside an `InMemoryDataset`, with the offsets that cut it up."""

    def __init__(self, whole: Any, slices: Any, count: int) -> None:
        self.whole, self.slices, self.count = whole, slices, count

    def survey(self, exclude: Collection[str], progress_bar: bool | None) -> Survey:
        """Take the kinds of the attributes from the first graph, and their lengths from the offsets."""
        found = survey([pyg.cut_out(self.whole, self.slices, 0)], [0], exclude)
        found.ids = np.arange(self.count)
        if not self._add_lengths(found):
            graphs = (pyg.cut_out(self.whole, self.slices, index) for index in range(self.count))
            return scan(graphs, self.count, exclude, progress_bar) or found
        return found

    def columns(self, found: Survey, schema: Schema) -> Columns:
        view = Columns.of_sizes(schema, [], measure(found, schema))
        ends = [*view.starts[-1].tolist(), self.count]
        for field in schema.fields:
            if field.store not in found.stores:
                view.parts[0].append(blank_column(field, self.count))
                continue
            column = paths.get(pyg.stores(self.whole)[field.store], field.path)
            cuts = self._cuts(field.store, field.path)
            if field.form == OBJECT:
                intact = hasattr(column, "__getitem__") and len(column) == self.count
            else:
                intact = isinstance(column, Tensor) and column.shape == field.shape(ends[field.axis])
                steps = np.arange(self.count + 1) if field.axis == GRAPHS else view.starts[:, field.axis]
                intact = intact and column.dtype == field.dtype and np.array_equal(cuts, steps * field.unit)
            if not intact:
                raise NotViewable
            if field.form != OBJECT:
                column = as_column(field, column)
                # An alias of our own keeps its memory even if the user assigns to the tensor's `.data`.
                column = column if column.requires_grad else column.detach()
            view.parts[0].append(column)
        return view

    def _cuts(self, store: StoreKey, path: paths.Path) -> np.ndarray:
        cuts = paths.get(self.slices if store is None else self.slices[store], path)
        if not isinstance(cuts, Tensor) or cuts.shape != (self.count + 1,):
            raise NotViewable
        return cuts.cpu().numpy().astype(np.int64, copy=False)

    def _add_lengths(self, found: Survey) -> bool:
        """Extend a survey of one graph to all, unless some count takes a call of the graphs' own code."""
        for key, store in found.stores.items():
            for path, seen in store.fields.items():
                asks = pyg.stock_targets(found.data_class, key, paths.rule_key(path)) is None
                if seen.field.form == OBJECT:
                    store.fields[path] = replace(seen, lengths=np.ones(self.count, dtype=np.int64))
                elif asks:
                    return False
                else:
                    store.fields[path] = replace(seen, lengths=np.diff(self._cuts(key, path)))
                    if store.fields[path].lengths.min() < 0:
                        raise NotViewable
            if store.counts is not None:
                stated = pyg.stated_node_counts(pyg.stores(self.whole)[key])
                if stated is not None and store.store.stated:
                    store.counts = np.array(stated, dtype=np.int64)
                elif stated is None and store.store.counted_by:
                    store.counts = np.diff(self._cuts(key, (store.store.counted_by,)))
                else:
                    return False
                if store.counts.shape != (self.count,) or store.counts.min() < 0:
                    raise NotViewable
        return True


def cache_agrees(whole: Any, slices: Any, cache: Sequence[Any]) -> bool:
    """Whether the graphs that an `InMemoryDataset` has cached, which it prefers, are those of its arrays.

    A cached view of an array that the dataset held earlier is only stale, and does not count against them.
    """
    at = [index for index, graph in enumerate(cache) if graph is not None]
    graphs = [cache[index] for index in at]
    columns = pyg.attributes(whole)
    for array in (value for held in columns.values() for value in held.values() if isinstance(value, Tensor)):
        _SEEN[id(_base(array))] = _base(array)
    if any(type(graph) is not type(whole) or len(pyg.stores(graph)) > len(columns) for graph in graphs):
        return False
    for store, arrays in columns.items() if graphs else ():
        held = pyg.contents(pyg.stores_of_type(graphs, store))
        for key in set().union(*held):
            values, column = [each.get(key) for each in held], arrays.get(key)
            cuts = (slices if store is None else slices.get(store, {})).get(key)
            if not _are_slices(values, column, cuts, at):
                for index, value in zip(at, values):
                    stale = (
                        isinstance(value, Tensor) and _base(value) is not _base(column) and id(_base(value)) in _SEEN
                    )
                    if not stale and not _equal(
                        value, pyg.attributes(pyg.cut_out(whole, slices, index))[store].get(key)
                    ):
                        return False
    return True


def _base(value: object) -> object:
    return value._base if isinstance(value, Tensor) and value._base is not None else value


def _are_slices(values: list[Any], column: object, cuts: object, at: list[int]) -> bool:
    """The quick way to see that cached values are as PyG cut them out."""
    if isinstance(column, list) and len(column) > at[-1]:
        return all(value is column[index] for value, index in zip(values, at))
    if not (isinstance(column, Tensor) and isinstance(cuts, Tensor)) or set(map(type, values)) != {Tensor}:
        return False
    base, cuts = _base(column), cuts.cpu().numpy()
    starts = np.array([value.storage_offset() if value._base is base else -1 for value in values])
    counts, rows = np.array(list(map(Tensor.numel, values))), np.diff(cuts)[at]
    placed = any((starts == column.storage_offset() + cuts[at] * stride).all() for stride in column.stride())
    return placed and bool((counts * cuts[-1] == rows * column.numel()).all())


def _equal(one: object, other: object) -> bool:
    with suppress(RuntimeError, ValueError):
        return literals.same(one, other)
    return False
