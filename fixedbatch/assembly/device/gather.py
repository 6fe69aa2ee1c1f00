"""Gathering a batch where its columns are, by a fixed number of torch operations."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ...schema.fields import GRAPHS, NOWHERE, Field
from ...sources.columnar.columns import Columns
from ..kernel.runner import index_error
from ..layout import GRAPH_IDS, VALUE, Output
from .pads import PaddedLayout
from .rows import Rows, along, take
from .tables import send

#: Indices and Python numbers stay on the host, where they are checked and trimmed. Loaders share their copies.
_COPIES = WeakIdKeyDictionary()


class TorchGather:
    """Writes some outputs of a layout, all on one device, as the kernel would. Gradients reach the columns."""

    def __init__(self, layout: PaddedLayout, outputs: Sequence[Output], columns: Columns, device: torch.device) -> None:
        self.layout, self.outputs, self.columns = layout, outputs, columns
        values = [output for output in outputs if output.role == VALUE]
        rows = columns.rows()
        part, local = columns.locate(rows)
        # By graph: its sizes and its first rows, each by axis, and its part. The last row is for an empty slot.
        table = np.column_stack([columns.sizes(), np.ones_like(rows), columns.starts[rows], local, part])
        with torch.inference_mode(False):
            self._table = send(np.vstack([table, np.zeros((1, table.shape[1]), dtype=np.int64)]), device)
            self._held = {
                number: [_on(device, columns.tensor(at, number), field) for at in range(len(columns.parts))]
                for _, field, _, number in values
            }
        self._pads = {output.number: layout.pads(output, device) for output in values}
        faulty = {number: _faulty(columns, number) for _, field, _, number in values if field.targets}
        self._faulty = {number: found[rows] for number, found in faulty.items() if found.any()}

    def check(self, ids: np.ndarray, names: np.ndarray) -> None:
        """Refuse a graph with an index outside it. This is known on the host."""
        for number, faulty in self._faulty.items():
            for at in np.flatnonzero(faulty[ids])[:1]:
                raise index_error(self.columns, number, ids[at], names[at])

    def __call__(self, ids: Tensor, names: Tensor) -> tuple[list[Tensor], Tensor]:
        """The outputs, and the offsets, of the graphs `ids`: micro-batches by slots, ending in -1. They must fit."""
        count, axes = len(self._table), len(self.layout.rows)
        found = self._table.index_select(0, ids.masked_fill(ids < 0, count - 1).flatten())
        found = found.view(*ids.shape, 2 * axes + 1).transpose(1, 2)
        sizes = found[:, :axes]
        offsets = sizes.cumsum(2) - sizes
        micro = [
            self._micro_batch(Rows(self.layout, starts), each[axes:-1] - starts, each[-1], called)
            for starts, each, called in zip(offsets.unbind(), found.unbind(), names.unbind())
        ]
        return micro[0] if len(micro) == 1 else list(map(torch.cat, zip(*micro))), offsets

    def _micro_batch(self, rows: Rows, moves: Tensor, parts: Tensor, names: Tensor) -> list[Tensor]:
        """`moves` is, by axis and slot, how far a graph's rows in its columns are from those in the batch."""
        sources: dict[tuple[int, int], Tensor] = {}
        made = []
        for output in self.outputs:
            field = output.field
            if output.role != VALUE:
                made.append(names.clone() if output.role == GRAPH_IDS else rows.helper(output))
                continue
            if (key := (field.axis, field.unit)) not in sources:
                source = rows.steps(*key) + _by_row(moves[field.axis] * field.unit, rows, field)
                sources[key] = source * rows.mask(*key)
            values = self._real_rows(output, rows, sources[key], parts)
            made.append(rows.pad(_shifted(values, rows, field), field, self._pads[output.number]))
        return made

    def _real_rows(self, output: Output, rows: Rows, source: Tensor, parts: Tensor) -> Tensor:
        field, held, values = output.field, self._held[output.number], None
        for part, column in enumerate(held):
            if column.size(field.dim):
                own = _by_row(parts == part, rows, field) if len(held) > 1 else None
                taken = take(column, field.dim, source if own is None else source * own).to(field.dtype)
                values = taken if values is None or own is None else taken.where(along(own, field.dim, taken), values)
        return torch.zeros(output.shape, dtype=field.dtype, device=rows.device) if values is None else values


def _by_row(by_slot: Tensor, rows: Rows, field: Field) -> Tensor:
    """Spread the last dimension from the slots over a field's rows."""
    if field.axis != GRAPHS:
        return take(by_slot, by_slot.dim() - 1, rows.slots(field.axis))
    return by_slot if field.unit == 1 else by_slot[..., None].expand(*by_slot.shape, field.unit).flatten(-2)


def _shifted(values: Tensor, rows: Rows, field: Field) -> Tensor:
    """Make an index count from the start of the batch."""
    if not field.targets:
        return values
    if len(set(field.targets)) == 1:
        return values + along(_by_row(rows.offsets[field.targets[0]].to(field.dtype), rows, field), field.dim, values)
    starts = [rows.offsets[0] * 0 if target == NOWHERE else rows.offsets[target] for target in field.targets]
    shifts = _by_row(torch.stack(starts).to(field.dtype), rows, field)
    return values + shifts.view(math.prod(field.outer), math.prod(field.inner), -1).transpose(1, 2).reshape_as(values)


def _on(device: torch.device, column: Tensor, field: Field) -> Tensor:
    if column.device == device:
        return column
    copies = _COPIES.setdefault(column, {})
    if device not in copies:
        copies[device] = (column if field.stored_dtype == field.dtype else column.to(field.dtype)).to(device)
    return copies[device]


def _faulty(columns: Columns, number: int) -> np.ndarray:
    """For each row of `columns.starts`, whether that graph has an index outside it."""
    field, found = columns.schema.fields[number], np.zeros(len(columns.starts), dtype=bool)
    for part, (low, high) in enumerate(zip(columns.part_rows, columns.part_rows[1:])):
        starts = np.column_stack([columns.starts[low:high], np.arange(high - low)])
        firsts, sizes = starts[:-1, field.axis] * field.unit, np.diff(starts, axis=0)
        at = np.flatnonzero(sizes[:, field.axis] * field.unit)
        for target, values in field.components(columns.tensor(part, number)) if len(at) else ():
            least, most = (each.reduceat(values.numpy(), firsts[at]) for each in (np.minimum, np.maximum))
            found[low + at] |= (least < 0) | (most >= sizes[at, target])
    return found
