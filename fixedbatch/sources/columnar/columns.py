"""Graphs as columns: one flat array for each field, and offsets for each axis."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Callable, Collection, List, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ...jit import kernel
from ...planning.plan import NO_IDS, running_total
from ...schema import paths, pyg
from ...schema.dtypes import numpy_dtype
from ...schema.fields import CAT, GRAPHS, NUMBER, OBJECT, STACK, Field, Schema
from ...schema.pyg import Attributes


class Deferred(NamedTuple):
    """A large column that is not yet copied together, so that it can be written straight into a batch."""

    #: Takes `out=`, or makes the column.
    write: Callable[..., Tensor]


class Mapped(List[Any]):
    """A part whose columns are files. They never move, and must not be written to."""


class Columns:
    """The graphs of one or more parts, each of which has a column for every field of the schema.

    Attributes:
        parts: For each part, the fields' columns: a contiguous tensor, or a list of objects.
        starts: Offsets by axis. A part of `n` graphs has `n + 1` rows here, from zero to its columns' lengths.
        part_rows: Where each part begins in `starts`, and where the last one ends.
        index: The row of `starts` for each graph. If it is empty, graph `i` has row `i`.
    """

    def __init__(
        self,
        schema: Schema,
        parts: list[list[Any]],
        starts: np.ndarray,
        part_rows: np.ndarray | None = None,
        index: np.ndarray = NO_IDS,
    ) -> None:
        self.schema, self.parts, self.starts, self.index = schema, parts, starts, index
        self.part_rows = np.array([0, len(starts)]) if part_rows is None else part_rows

    @classmethod
    def of_sizes(cls, schema: Schema, values: list[Any], sizes: np.ndarray) -> Columns:
        return cls(schema, [values], running_total(sizes))

    @classmethod
    def empty(cls, schema: Schema) -> Columns:
        values = [blank_column(field, 0) for field in schema.fields]
        return cls.of_sizes(schema, values, np.zeros((0, len(schema.axes))))

    @classmethod
    def concat(cls, many: Sequence[Columns]) -> Columns:
        """Join columns of one schema, without copying them."""
        if len(many) == 1:
            return many[0]
        first = running_total([len(each.starts) for each in many])
        return cls(
            many[0].schema,
            [part for each in many for part in each.parts],
            np.concatenate([each.starts for each in many]),
            np.concatenate([*(each.part_rows[:-1] + at for each, at in zip(many, first)), first[-1:]]),
            np.concatenate([each.rows() + at for each, at in zip(many, first)]),
        )

    def __len__(self) -> int:
        return len(self.index) or len(self.starts) - 1

    @cached_property
    def on_disk(self) -> bool:
        return any(isinstance(part, Mapped) for part in self.parts)

    def rows(self, ids: np.ndarray | None = None) -> np.ndarray:
        if ids is None:
            return self.index if len(self.index) else np.arange(len(self))
        return self.index[ids] if len(self.index) else ids

    def sizes(self, ids: np.ndarray | None = None) -> np.ndarray:
        if ids is None and not len(self.index):
            return self.starts[1:] - self.starts[:-1]
        rows = self.rows(ids)
        return self.starts.take(rows + 1, axis=0) - self.starts.take(rows, axis=0)

    def loads(self, ids: np.ndarray) -> np.ndarray:
        """The rows of some graphs together, by axis. An index out of range adds none."""
        loads = np.zeros(self.starts.shape[1], dtype=np.int64)
        _add_rows(self.starts, self.index, ids, loads)
        return loads

    def bytes(self, ids: np.ndarray | None = None) -> np.ndarray:
        """The bytes in each graph's tensors."""
        weight = np.zeros(len(self.schema.axes) + 1, dtype=np.int64)
        for field in self.schema.fields:
            if field.form in (CAT, STACK):
                weight[field.axis] += field.width * field.unit * numpy_dtype(field.dtype).itemsize
        return self.sizes(ids) @ weight[:-1] + weight[-1]

    def select(self, ids: np.ndarray) -> Columns:
        """A view of some graphs, at least one."""
        return Columns(self.schema, self.parts, self.starts, self.part_rows, self.rows(ids))

    def without(self, keys: Collection[str]) -> Columns:
        if not keys:
            return self
        schema, fields, axes = self.schema.without(keys)
        parts = [type(part)(part[at] for at in fields) for part in self.parts]
        return Columns(schema, parts, np.ascontiguousarray(self.starts[:, axes]), self.part_rows, self.index)

    def gather(self, number: int, ids: np.ndarray) -> Any:
        """A copy of one field's rows for some graphs, made by torch, which keeps gradient and device."""
        field, rows = self.schema.fields[number], self.rows(ids)
        if len(self.parts) == 1:
            return self._gather(field, self.parts[0][number], rows, rows)
        part = np.searchsorted(self.part_rows, rows, side="right") - 1
        local = rows - self.part_rows[part]
        if field.form == OBJECT:
            return [self.parts[p][number][at] for p, at in zip(part.tolist(), local.tolist())]
        runs = np.split(np.arange(len(rows)), np.flatnonzero(np.diff(part)) + 1)
        pieces = [self._gather(field, self.parts[part[r[0]] if len(r) else 0][number], rows[r], local[r]) for r in runs]
        return torch.cat(pieces, field.dim)

    def _gather(self, field: Field, column: Any, rows: np.ndarray, local: np.ndarray) -> Any:
        if field.form == OBJECT:
            return list(map(column.__getitem__, local.tolist()))
        if field.axis == GRAPHS:
            first, counts = local * field.unit, np.full(len(rows), field.unit)
        else:
            first = self.starts[rows, field.axis]
            counts = self.starts[rows + 1, field.axis] - first
        column = column.write() if isinstance(column, Deferred) else column
        if len(rows) and (np.diff(rows) == 1).all():
            run = column.narrow(field.dim, int(first[0]), int(counts.sum()))
            return run.clone(memory_format=torch.contiguous_format)
        wanted = np.repeat(first - running_total(counts)[:-1], counts) + np.arange(counts.sum())
        return column.index_select(field.dim, torch.from_numpy(wanted).to(column.device))

    def is_just(self, ids: np.ndarray) -> bool:
        """Whether these columns are what `take(ids)` would make."""
        return len(self.starts) == len(ids) + 1 and not len(self.index) and ids.tolist() == list(range(len(ids)))

    def take(self, ids: np.ndarray) -> Columns:
        """A compact copy of some graphs."""
        values = [self.gather(number, ids) for number in range(len(self.schema.fields))]
        return Columns.of_sizes(self.schema, values, self.sizes(ids))

    def graph(self, index: int, blank: dict[str, object]) -> BaseData:
        """One graph, whose tensors are views of the columns."""
        row = int(self.index[index]) if len(self.index) else index
        part = int(np.searchsorted(self.part_rows, row, side="right")) - 1
        local = row - int(self.part_rows[part])
        first, end = [*self.starts[row].tolist(), local], [*self.starts[row + 1].tolist(), local + 1]
        attributes: Attributes = {store.key: {} for store in self.schema.stores}
        for field, column in zip(self.schema.fields, self.parts[part]):
            if field.form == CAT:
                rows = (end[field.axis] - first[field.axis]) * field.unit
                value = column.narrow(field.dim, first[field.axis] * field.unit, rows)
            else:
                value = column[local].item() if field.form == NUMBER else column[local]
                value = np.float64(value) if (field.form, field.dtype) == (NUMBER, torch.float64) else value
            if field.form in (CAT, STACK) and field.targets:
                value = value.to(field.device)
            if value is not None:
                paths.put(attributes[field.store], field.path, value)
        for store in self.schema.stores:
            # Where no tensor gives the count, PyG would guess it from the largest index.
            if store.nodes is not None and (store.stated or store.counted_by not in attributes[store.key]):
                attributes[store.key]["num_nodes"] = end[store.nodes] - first[store.nodes]
        return pyg.new_graph(self.schema.data_class, blank, attributes)


def blank_column(field: Field, graphs: int) -> Tensor | list[None]:
    """The column of graphs that lack the field's type."""
    if field.form == OBJECT:
        return [None] * graphs
    return torch.empty(field.shape(0), dtype=field.stored_dtype, device="cpu" if field.targets else field.device)


def as_column(field: Field, tensor: Tensor) -> Tensor:
    """The tensor as the copy kernel reads it: plain, contiguous, and for an index on the host."""
    if type(tensor) is not Tensor and hasattr(tensor, "as_tensor"):
        tensor = tensor.as_tensor()  # An EdgeIndex: its sort order and sizes do not survive padding.
    if field.targets and not tensor.is_cpu:
        tensor = tensor.cpu()
    if tensor.is_neg() or tensor.is_conj():
        tensor = tensor.resolve_conj().resolve_neg()
    return tensor.contiguous()


@kernel
def _add_rows(starts: np.ndarray, index: np.ndarray, ids: np.ndarray, loads: np.ndarray) -> None:
    for graph in ids:
        if 0 <= graph < (len(index) if len(index) else len(starts) - 1):
            row = index[graph] if len(index) else graph
            for axis in range(len(loads)):
                loads[axis] += starts[row + 1, axis] - starts[row, axis]
