"""Reading graph objects into columns."""

from __future__ import annotations

from operator import itemgetter
from typing import Any, Collection, Sequence

import numpy as np
import torch
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage

from ...errors import SchemaError
from ...planning.plan import NO_IDS
from ...schema import paths, pyg, quantities
from ...schema.fields import CAT, GRAPHS, NOWHERE, NUMBER, OBJECT, STACK, Field, Schema, Store
from ...schema.measure import measure
from ...schema.survey import Ids, ignored_keys, increments, node_counts, survey
from ..formats import adopt
from .columns import Columns
from .concat import JointRecall, concat, require
from .recall import Recall, Trail

MISMATCHES = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class Reader:
    """Concatenates graphs field by field, checking them against a schema as cheaply as it can."""

    def __init__(self, schema: Schema, exclude: Collection[str], scanned: bool = False, strict: bool = False) -> None:
        """If these very graphs were `scanned`, their tensors are recalled by their ids from one read to the next,
        and `__inc__` is called only for counts that nothing else gives. Unless `strict`, a missing label is NaN.
        """
        self.schema, self.exclude, self._scanned = schema, exclude, scanned
        counted = {NOWHERE, *(field.axis for field in schema.fields), *(store.nodes for store in schema.stores)}
        self._stores = [_StoreReader(schema, store, exclude, strict) for store in schema.stores]
        self._asks = [
            field
            for field in schema.fields
            if (set(field.targets) - counted if scanned else field.targets)
            and pyg.stock_targets(schema.data_class, field.store, paths.rule_key(field.path)) is None
        ]

    def read(self, graphs: Sequence[BaseData], ids: Ids, defer: bool = False) -> Columns:
        """The graphs as columns. `ids` names them in errors; `defer` allows `Scattered` columns."""
        lasting = np.asarray(ids, np.int64) if self._scanned and defer and len(graphs) > 1 else NO_IDS
        for reader in self._stores if len(lasting) else ():
            reader.warm(lasting)
        graphs = adopt(graphs, ids, alike=self._scanned and bool(self.schema.format))
        try:
            return self.read_quickly(graphs, defer, lasting) if graphs else Columns.empty(self.schema)
        except MISMATCHES as error:
            cause = error
        # The quick checks only notice that something is wrong. The survey finds out what, and where.
        for graph, index in zip(graphs, ids):
            measure(survey([graph], [index], self.exclude), self.schema)
        raise SchemaError(f"graphs {list(map(int, ids))} cannot share a batch: {cause}") from cause

    def sizes(self, graphs: Sequence[BaseData], ids: Ids) -> np.ndarray:
        """The graphs' sizes, from one attribute for each axis. `read` is what checks the rest."""
        graphs = adopt(graphs, ids)
        sizes: dict[int, list[int]] = {}
        try:
            for reader in self._stores:
                reader.measure(pyg.stores_of_type(graphs, reader.store.key), sizes)
            table = np.array([sizes[axis] for axis in range(len(self.schema.axes))], dtype=np.int64)
            require(table.min(initial=0) >= 0)
            return np.ascontiguousarray(table.reshape(-1, len(graphs)).T)
        except MISMATCHES:
            return self.read(graphs, ids).sizes()

    def read_quickly(self, graphs: Sequence[BaseData], defer: bool, ids: np.ndarray = NO_IDS) -> Columns:
        """Like `read`, but a graph that does not match raises any of `MISMATCHES`, unexplained."""
        schema = self.schema
        require(set(map(type, graphs)) == {schema.data_class})
        values: list[Any] = [None] * len(schema.fields)
        sizes: dict[int, list[int]] = {GRAPHS: [1] * len(graphs)}
        types = 0
        for reader in self._stores:
            stores = reader.read(graphs, ids, values, sizes, defer)
            if reader.store.key is not None:
                types += len([None for store in stores if store is not None])
        if len(self._stores) > 1 and types != pyg.count_types(graphs):
            known = {store.key for store in schema.stores}
            require(not any(len(s) for g in graphs for key, s in pyg.stores(g).items() if key not in known))
        for field in self._asks:
            self._ask_increments(field, graphs, sizes)
        starts = np.zeros((len(graphs) + 1, len(schema.axes)), dtype=np.int64)
        for axis in range(len(schema.axes)):
            starts[1:, axis] = sizes[axis]
        return Columns(schema, [values], starts.cumsum(axis=0))

    def _ask_increments(self, field: Field, graphs: Sequence[BaseData], sizes: dict[int, list[int]]) -> None:
        stores = pyg.stores_of_type(graphs, field.store)
        at = [i for i, held in enumerate(pyg.contents(stores)) if held]
        table = np.zeros((len(graphs), field.width), dtype=np.int64)
        if at:
            present = [stores[i] for i in at]
            values = [paths.get(held, field.path) for held in pyg.contents(present)]
            table[at] = increments(field, [graphs[i] for i in at], present, values)
        require(table.min() >= 0)
        for target, steps in zip(field.targets, table.T.tolist()):
            expected = [0] * len(steps) if target == NOWHERE else sizes.setdefault(target, steps)
            require(steps == expected or all(steps[i] == expected[i] for i in at))


class _StoreReader:
    def __init__(self, schema: Schema, store: Store, exclude: Collection[str], strict: bool) -> None:
        self.store = store
        self.fields = schema.by_store[store.key]
        self.ignored = ignored_keys(store, exclude)
        self.keys = {field.path[0] for _, field in self.fields}
        self.counted = any(f.path == (store.counted_by,) and f.axis == store.nodes for _, f in self.fields)
        self.labels = {f.path[0]: f for _, f in self.fields if quantities.is_optional(f, schema) and not strict}
        self.trail, self.known = Trail(), False
        self.recalls = {number: Recall() for number, field in self.fields if field.form in (CAT, STACK)}
        self.joint = JointRecall({number: schema.fields[number] for number in self.recalls})
        # What stands in for a graph that lacks this type.
        self.empty: dict[str, object] = {}
        for _, field in self.fields:
            value = torch.empty(field.shape(0), dtype=field.dtype, device=field.device) if field.form == CAT else None
            paths.put(self.empty, field.path, value)

    def warm(self, ids: np.ndarray) -> None:
        """Start to fetch what `read` will touch, and note whether these graphs have been seen."""
        self.known = self.trail.warm(ids)
        if self.joint:
            self.joint.warm(ids)
        for recall in () if self.joint else self.recalls.values():
            recall.warm(ids)

    def measure(self, stores: list[BaseStorage], sizes: dict[int, list[int]]) -> None:
        held = [attributes or self.empty for attributes in pyg.contents(stores)]
        for _, field in self.fields:
            if field.axis != GRAPHS and field.axis not in sizes and field.path[0] not in self.labels:
                sizes[field.axis] = [piece.shape[field.dim] for piece in _pieces(held, field)]
        if self.store.nodes is not None and self.store.nodes not in sizes:
            sizes[self.store.nodes] = node_counts(stores, self.store.counted_by)

    def read(
        self,
        graphs: Sequence[BaseData],
        ids: np.ndarray,
        values: list[object],
        sizes: dict[int, list[int]],
        defer: bool,
    ) -> list[BaseStorage]:
        """Add this store's fields to `values` and its axes to `sizes`. Returns each graph's store."""
        recalls = self.recalls if len(ids) else {}
        joint = self.joint if recalls else None
        stores = pyg.stores_of_type(graphs, self.store.key)
        held = pyg.contents(stores)
        if recalls and not self.known:
            owners = [graphs, [graph if store is None else store for graph, store in zip(graphs, stores)]]
            self.trail.keep(ids, owners, [*([vars(each) for each in group] for group in owners), held])
        plain = set(map(len, held)) == {len(self.keys)}
        if not plain:
            found = set().union(*held)
            require(found - self.ignored <= self.keys)
            held = [attributes or self.empty for attributes in held]
        if self.store.nodes is not None and not (plain and self.counted):
            sizes[self.store.nodes] = list(map(int, node_counts(stores, self.store.counted_by)))
            require(min(sizes[self.store.nodes]) >= 0)
        if self.labels and not all(self.labels.keys() <= attributes.keys() for attributes in held):
            require(set().union(*held) - self.ignored <= self.keys)
            held = list(map(self._with_labels, held, node_counts(stores, self.store.counted_by)))
        recalled = joint.find(ids, held) if joint else {}
        for number, field in self.fields:
            if field.form == OBJECT:
                values[number] = _pieces(held, field)
            elif field.form == NUMBER:
                pieces = _pieces(held, field)
                require(torch.can_cast(torch.tensor(pieces).dtype, field.dtype))
                values[number] = torch.tensor(pieces, dtype=field.stored_dtype)
            else:
                values[number], rows = recalled.get(number) or concat(
                    field, _pieces(held, field), defer, recalls.get(number), ids
                )
                expected = [field.unit] * len(rows) if field.axis == GRAPHS else sizes.setdefault(field.axis, rows)
                require(rows == expected)
        if joint and not recalled:
            joint.keep(ids, values)
        return stores

    def _with_labels(self, held: dict[str, Any], nodes: int) -> dict[str, Any]:
        held = dict(held)
        for key in self.labels.keys() - held.keys():
            field = self.labels[key]
            rows = quantities.missing(field, 1 if field.axis == GRAPHS else nodes)
            held[key] = rows if field.form == CAT else rows[0] if field.form == STACK else rows.item()
        return held


def _pieces(held: list[Any], field: Field) -> list[Any]:
    for step in field.path:
        held = list(map(itemgetter(step), held))
    return held
