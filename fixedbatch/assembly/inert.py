"""The padding that depends on a batch's real rows: pad atoms are of its first atom's species, and pad edges are
longer than any real one."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor

from ..options import FixedSizeOptions
from ..schema import quantities
from ..schema.dtypes import item_size
from ..schema.fields import Field
from ..sources.columnar.columns import Columns
from . import padding
from .device.rows import Rows, along
from .kernel import inert
from .kernel.inert import CELLS, COPY_FIRST, EDGES, POSITIONS, SHIFTS, STRETCH, Place
from .layout import VALUE, Layout, Output

_FULL = (torch.float32, torch.float64)
_LENGTHS = (quantities.COORDINATES, quantities.VECTOR, quantities.LENGTH)


class InertPadding:
    """Mends the pad rows of a layout's tensors, which are `outputs`. It is false if there is nothing to mend."""

    def __init__(self, layout: Layout, outputs: Sequence[Output], options: FixedSizeOptions) -> None:
        schema = layout.schema
        self._layout = layout
        self._rows, self._spacing = np.array(layout.rows, dtype=np.int64), padding.spacing(options)
        fields = {at: out.field for at, out in enumerate(outputs) if out.role == VALUE and out.field.store is None}
        held = {at: quantities.quantity_of(field, schema.axes) for at, field in fields.items()}
        ours = [at for at in fields if held[at] and padding.inert_quantity(fields[at], schema, options)]

        def place(at: int | None, action: int = 0) -> Place:
            if at is None:
                return Place()
            field, size = fields[at], item_size(fields[at].dtype)
            whole = held[at] in (quantities.SHIFT, quantities.CELL_SHIFT) and not field.dtype.is_floating_point
            return Place(at, field.axis % len(layout.rows), field.width, -size if whole else size, action)

        def first(quantity: str, integers: bool = False) -> int | None:
            typed = (at for at, f in fields.items() if f.dtype in _FULL or (integers and not f.dtype.is_floating_point))
            return next((at for at in typed if held[at] == quantity), None)

        positions, shifts, cells = first(quantities.COORDINATES), first(quantities.SHIFT), None
        if shifts is None and (cells := first(quantities.CELL)) is not None:
            shifts = first(quantities.CELL_SHIFT, integers=True)
        nodes = [fields[at].axis for at in ours if at == positions and padding.is_spatial(fields[at])]
        edges = next((at for at, f in fields.items() if f.name == "edge_index" and _joins(f, nodes)), None)
        places = [Place()] * 4
        if edges is not None:
            sign = -1 if shifts is not None and fields[shifts].name in quantities.REVERSED else 1
            places = [place(positions), place(edges), place(shifts, sign), place(None if shifts is None else cells)]
            places += [place(at, STRETCH) for at in ours if held[at] in _LENGTHS and fields[at].dtype in _FULL]
        if schema.is_structure:
            places += [place(at, COPY_FIRST) for at in ours if held[at] == quantities.SPECIES]
        self._places, self._table = places, np.array(places, dtype=np.int64)
        self._known: tuple[Columns | None, np.ndarray] = None, np.zeros(0, dtype=np.int8)

    def __bool__(self) -> bool:
        return len(self._places) > CELLS + 1

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_known": (None, self._known[1][:0])}

    def by_kernel(
        self, columns: Columns, ids: np.ndarray, bounds: np.ndarray, outputs: np.ndarray, tables: np.ndarray
    ) -> None:
        """For tensors that the copy kernel has written. A graph's edges are measured when it is first read."""
        known = self._known
        if known[0] is not columns:
            known = self._known = columns, np.zeros(len(columns), dtype=np.int8)
        inert.finish(self._table, self._spacing, self._rows, outputs, tables, ids, bounds, known[1])

    def by_torch(self, values: list[Tensor], offsets: Tensor) -> None:
        """The same for tensors on a device or with a gradient, which are replaced in `values`. No value is read.

        `offsets` are micro-batches by axes by slots.
        """
        split = {
            each.output: values[each.output].tensor_split(len(offsets)) for each in self._places if each.output >= 0
        }
        made: dict[int, list[Tensor]] = {each.output: [] for each in self._places[CELLS + 1 :]}
        for micro, starts in enumerate(offsets):
            tensors = {at: parts[micro] for at, parts in split.items()}
            factor = self._factor(tensors, starts) if self._places[POSITIONS].output >= 0 else None
            for at, axis, _, _, action in self._places[CELLS + 1 :]:
                value = tensors[at]
                real = along(Rows(self._layout, starts.to(value.device)).mask(axis), 0, value)
                if action == STRETCH and factor is not None:
                    made[at].append(torch.where(real, value, value * factor.to(value)))
                else:  # Without a real row, the first is padding too.
                    made[at].append(torch.where(real, value, value[:1].detach()))
        for at, parts in made.items():
            values[at] = parts[0] if len(parts) == 1 else torch.cat(parts)

    def _factor(self, tensors: dict[int, Tensor], starts: Tensor) -> Tensor:
        """The power of two that makes pad edges longer than every real one."""
        positions = tensors[self._places[POSITIONS].output].detach()
        edges, shifts, cells = (
            tensors[at].detach().to(positions.device) if at >= 0 else None
            for at in (self._places[each].output for each in (EDGES, SHIFTS, CELLS))
        )
        assert edges is not None
        rows, axis = Rows(self._layout, starts.to(positions.device)), self._places[EDGES].axis
        vectors = positions.index_select(0, edges[1].long()) - positions.index_select(0, edges[0].long())
        if shifts is not None and cells is not None:
            shifts = (shifts[:, :, None] * cells.view(-1, 3, 3).index_select(0, rows.slots(axis))).sum(1)
        if shifts is not None:
            vectors = vectors + self._places[SHIFTS].action * shifts
        squares = vectors.square().sum(1).nan_to_num(0) * rows.mask(axis)
        doubled = 2.0 ** torch.arange(inert.MOST_DOUBLINGS, device=edges.device, dtype=squares.dtype)
        longest = torch.cat([squares, squares.new_zeros(1)]).max()
        return (2 * doubled * (longest >= (self._spacing * doubled).square())).max().clamp(min=1)


def _joins(field: Field, axes: list[int]) -> bool:
    return field.outer == (2,) and list(field.targets) == 2 * axes
