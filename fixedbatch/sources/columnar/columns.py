"""Graphs as columns: one flat array for each field, and offsets for each axis."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, Callable, Collection, List, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from ...jit import kernel
from ...planning.plan import NO_IDS, running_total
from ...schema.dtypes import item_size
from ...schema.fields import CAT, GRAPHS, OBJECT, STACK, Field, Schema
from .narrow import narrowed, new_column
from .objects import compacted, entries
from .widen import ADDRESS, CODE, COUNT, STRIDE, code_of, join_runs


class Deferred(NamedTuple):
    """A large column that torch has yet to compute, so that it can be written straight into a batch."""

    #: Takes `out=`, or makes the column.
    write: Callable[..., Tensor]


class Scattered(NamedTuple):
    """A column that is still its graphs' own tensors, so that they are copied only once, into the batch."""

    pieces: list[Tensor]
    #: For each, four numbers, of which the first are its address and its bytes from one lane to the next.
    table: np.ndarray
    #: That of the table, which NumPy is slow to tell.
    address: int

    @property
    def dtype(self) -> torch.dtype:
        return self.pieces[0].dtype


class Mapped(List[Any]):
    """A part whose columns are files. They never move, and must not be written to."""


class Columns:
    """The graphs of one or more parts, each of which has a column for every field of the schema.

    Attributes:
        parts: For each part, the fields' columns: a contiguous tensor, which may have a narrower dtype
            than its field, a `Scattered`, a `Deferred`, a list of objects, or `Objects`.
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
                weight[field.axis] += field.width * field.unit * item_size(field.dtype)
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

    def gather(self, number: int, ids: np.ndarray) -> Tensor:
        """A copy of one field's rows for some graphs, in its own dtype, with any gradient and on its device."""
        field = self.schema.fields[number]
        runs = self.runs(number, ids, field.stored_dtype)
        if runs is None:
            return self._gather_by_torch(number, ids)
        steps = len(ids) if field.axis == GRAPHS else int(self.loads(ids)[field.axis])
        column, width = new_column(field.shape(steps), field.stored_dtype), item_size(field.stored_dtype)
        for lane in range(lanes := math.prod(field.outer)):
            join_runs(runs, lane, width, column.data_ptr() + lane * column.numel() // lanes * width, NO_IDS)
        return column

    def objects(self, number: int, ids: np.ndarray) -> list[object]:
        """One field's Python objects for some graphs. Containers and arrays are copies."""
        if len(self.parts) == 1:
            return entries([self.parts[0][number]], self.rows(ids))
        part, local = self.locate(self.rows(ids))
        return entries([self.parts[each][number] for each in part.tolist()], local)

    def runs(self, number: int, ids: np.ndarray, to: torch.dtype, shifts: bool = False) -> np.ndarray | None:
        """The table from which `join_runs` makes one field in the dtype `to`; `None` if only torch can read it."""
        field, rows = self.schema.fields[number], self.rows(ids)
        part, local = self.locate(rows)
        span, runs = field.unit * math.prod(field.inner), np.empty((4, len(ids)), dtype=np.int64)
        first, counts = self._steps(field, rows, local)
        runs[COUNT] = counts * span
        for each in np.unique(part).tolist() if len(self.parts) > 1 else [0]:
            column, at = self.parts[each][number], part == each if len(self.parts) > 1 else slice(None)
            if isinstance(column, Deferred):
                column = self.parts[each][number] = column.write()
            if isinstance(column, Scattered):
                runs[:COUNT, at] = column.table[local[at], :2].T
            elif is_plain(column):
                runs[ADDRESS, at] = column.data_ptr() + first[at] * (span * column.element_size())
                runs[STRIDE, at] = math.prod(column.shape[field.dim :]) * column.element_size()
            else:
                return None
            runs[CODE, at] = code_of(column.dtype, to, shifts)
        return runs

    def tensor(self, part: int, number: int) -> Tensor:
        """One column as a tensor, which may be narrower than its field."""
        field, column = self.schema.fields[number], self.parts[part][number]
        if isinstance(column, Scattered):
            return (torch.cat if field.form == CAT else torch.stack)(column.pieces, field.dim)
        return column.write() if isinstance(column, Deferred) else column

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's part, and its place there."""
        part = self.part_rows.searchsorted(rows, side="right") - 1
        return part, rows - self.part_rows[part]

    def _steps(self, field: Field, rows: np.ndarray, local: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where some graphs begin along a field's axis, and how far they reach."""
        if field.axis == GRAPHS:
            return local, np.ones_like(local)
        first = self.starts[rows, field.axis]
        return first, self.starts[rows + 1, field.axis] - first

    def _gather_by_torch(self, number: int, ids: np.ndarray) -> Tensor:
        field, rows = self.schema.fields[number], self.rows(ids)
        part, local = self.locate(rows)
        first, counts = (steps * field.unit for steps in self._steps(field, rows, local))
        pieces = []
        for run in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(part)) + 1):
            column = self.tensor(part[run[0]] if len(run) else 0, number)
            wanted = np.repeat(first[run] - running_total(counts[run])[:-1], counts[run]) + np.arange(counts[run].sum())
            pieces.append(
                column.index_select(field.dim, torch.from_numpy(wanted).to(column.device)).to(field.stored_dtype)
            )
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, field.dim)

    def is_just(self, ids: np.ndarray) -> bool:
        """Whether these columns are what `take(ids)` would make."""
        return len(self.starts) == len(ids) + 1 and not len(self.index) and ids.tolist() == list(range(len(ids)))

    def take(self, ids: np.ndarray) -> Columns:
        """A compact copy of some graphs."""
        values = [self.values(number, ids) for number in range(len(self.schema.fields))]
        return Columns.of_sizes(self.schema, values, self.sizes(ids))

    def values(self, number: int, ids: np.ndarray) -> Tensor | list[object]:
        return self.objects(number, ids) if self.schema.fields[number].form == OBJECT else self.gather(number, ids)

    def narrowed(self) -> Columns:
        """A compact copy of all the graphs, with each column in the smallest dtype that loses nothing."""
        if any(getattr(column, "requires_grad", False) for part in self.parts for column in part):
            return self  # A copy's gradient could be taken only once.
        ids = np.arange(len(self))
        wide = (self.values(number, ids) for number in range(len(self.schema.fields)))
        values = [narrowed(column) if isinstance(column, Tensor) else compacted(column) for column in wide]
        return Columns.of_sizes(self.schema, values, self.sizes())

    def to(self, device: torch.device) -> Columns:
        """The same graphs on a device. Indices and Python numbers stay on the host, where kernels check them."""
        fields = tuple(f if f.form == OBJECT else replace(f, device=device) for f in self.schema.fields)
        moved = [f.form in (CAT, STACK) and not f.targets for f in fields]
        parts = [[c.to(device) if move else c for c, move in zip(part, moved)] for part in self.parts]
        return Columns(replace(self.schema, fields=fields), parts, self.starts, self.part_rows, self.index)


def is_plain(column: object) -> bool:
    """Whether it is a tensor that a kernel may read."""
    return isinstance(column, Tensor) and column.is_cpu and not column.requires_grad


def blank_column(field: Field, graphs: int) -> Tensor | list[None]:
    """The column of graphs that lack the field's type."""
    if field.form == OBJECT:
        return [None] * graphs
    return torch.empty(field.shape(0), dtype=field.stored_dtype, device="cpu" if field.targets else field.device)


def as_column(field: Field, tensor: Tensor) -> Tensor:
    """The tensor as the copy kernel reads it: plain, contiguous, and for an index on the host."""
    if type(tensor) is not Tensor and hasattr(tensor, "as_tensor"):
        tensor = tensor.as_tensor()  # An EdgeIndex: its sizes do not survive padding.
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
