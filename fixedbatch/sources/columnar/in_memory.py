"""Viewing an `InMemoryDataset` as columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Collection

import numpy as np
import torch
from torch import Tensor

from ...schema import paths, pyg
from ...schema.axes import StoreKey
from ...schema.fields import GRAPHS, OBJECT, Schema
from ...schema.measure import measure
from ...schema.survey import Survey, survey
from ..scan import scan
from .columns import Columns, as_column, blank_column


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

    def fingerprint(self) -> list[Any]:
        """Changes with any edit that a view of the columns would not show."""
        return _stamps([self.slices, *pyg.contents(pyg.stores(self.whole).values())], [id(self.whole)])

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


def _stamps(value: Any, stamps: list[Any]) -> list[Any]:
    if isinstance(value, Tensor):
        version = None if value.is_inference() else value._version
        address = value.data_ptr() if value.layout is torch.strided else None
        stamps.append((id(value), address, value.shape, value.dtype, value.requires_grad, version))
    elif isinstance(value, Mapping):
        for key, inside in value.items():
            _stamps(inside, stamps).append(key)
    elif isinstance(value, list) and value and isinstance(value[0], (Tensor, Mapping)):
        for inside in value:
            _stamps(inside, stamps)
    else:
        stamps.append(id(value))
    return stamps
