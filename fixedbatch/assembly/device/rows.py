"""Padding, masks and assignments from a batch's offsets: the torch twin of what the kernel writes beside real rows."""

from __future__ import annotations

import math
from typing import Mapping, Union

import numpy as np
import torch
from torch import Tensor

from ...schema.fields import GRAPHS, Field
from ..kernel.gather import Op
from ..layout import ASSIGNMENT, MASK, Layout, Output
from .pads import Pads

Count = Union[int, Tensor]


class Rows:
    """Every operation has a static shape, and none reads a value.

    Attributes:
        offsets: Axes, with the graphs last, by slots: each slot's first row. The last column holds the real rows.
    """

    def __init__(self, layout: Layout, offsets: Tensor) -> None:
        self.layout, self.offsets, self.device = layout, offsets, offsets.device
        self._slots: dict[int, Tensor] = {}

    def count(self, axis: int) -> Count:
        """The real steps along an axis."""
        return self.offsets[axis, -1]

    def steps(self, axis: int, unit: int = 1) -> Tensor:
        return torch.arange(self.layout.rows[axis] * unit, device=self.device)

    def mask(self, axis: int, unit: int = 1) -> Tensor:
        return self.steps(axis, unit) < (self.count(axis) if unit == 1 else self.count(axis) * unit)

    def starts(self, axis: int) -> Tensor:
        """Each slot's first step along an axis. The last slot has the padding that no free slot takes."""
        if not self.layout.per_slot[axis]:
            return self.offsets[axis]
        return self.offsets[axis] + (self.steps(GRAPHS) - self.count(GRAPHS)).clamp(min=0) * self.layout.per_slot[axis]

    def slots(self, axis: int) -> Tensor:
        """The slot of each step along an axis."""
        if axis not in self._slots:
            starts = self.starts(axis)[1:]
            marks = starts.new_zeros(self.layout.rows[axis] + 1).scatter_add_(0, starts, torch.ones_like(starts))
            self._slots[axis] = self.steps(axis) if axis == GRAPHS else marks[:-1].cumsum(0)
        return self._slots[axis]

    def keeping(self, kept: Mapping[int, Tensor]) -> tuple[Rows, dict[int, Tensor]]:
        """The rows once only some real ones are left on some axes; and by axis, the row that each was before."""
        offsets, sources = list(self.offsets.unbind()), {}
        for axis, stays in kept.items():
            ranks = stays.long().cumsum(0)  # XLA would add bools up as bools.
            before = torch.cat([ranks.new_zeros(1), ranks])
            sources[axis] = torch.zeros_like(before).scatter(0, ranks * stays, self.steps(axis))[1:]
            offsets[axis] = before.index_select(0, offsets[axis])
        return Rows(self.layout, torch.stack(offsets)), sources

    def helper(self, output: Output) -> Tensor:
        """A mask, an assignment or a pointer."""
        axis, unit = output.field.axis, output.field.unit
        if output.role == MASK:
            return self.mask(axis)
        if output.role == ASSIGNMENT:
            return self.slots(axis)[:, None].repeat(1, unit).flatten()
        starts = self.steps(axis) if axis == GRAPHS else self.starts(axis)
        return torch.cat([starts, starts.new_full((1,), self.layout.rows[axis])]) * unit

    def pad(self, values: Tensor, field: Field, pads: Pads) -> Tensor:
        """Pad a tensor whose real rows are right. It may be written to."""
        tail, period = pads.pattern, pads.pattern.size(field.dim)
        if pads.counted is not None:
            starts = self.starts(pads.counted)
            counts = torch.cat([starts[1:], starts.new_full((1,), self.layout.rows[pads.counted])]) - starts
            return self.restore(values, field, counts.view(values.shape))
        if period > 1 or pads.indices:
            numbers = self._pad_numbers(field)
            tail = take(tail, field.dim, numbers % period) if period > 1 else tail
        if pads.indices:
            tail = self._pad_indices(pads.indices, field, numbers)
        return self._join(values, field, tail)

    def restore(self, values: Tensor, field: Field, before: Tensor) -> Tensor:
        """Give a changed tensor the padding that it had. It may be written to."""
        return self._join(values, field, before)

    def _pad_numbers(self, field: Field) -> Tensor:
        """The number of each pad row among the pad rows."""
        return (self.steps(field.axis, field.unit) - self.count(field.axis) * field.unit).clamp(min=0)

    def _pad_indices(self, ops: tuple[Op, ...], field: Field, numbers: Tensor) -> Tensor:
        lanes, across, count = math.prod(field.outer), math.prod(field.inner), numbers.shape[0]
        kinds = {op.lane * across + op.first: (op.target, op.start % max(op.length, 1), op.length) for op in ops}
        made = {kind: self._pad_index(*kind, field, numbers) for kind in dict.fromkeys(kinds.values())}
        if len(made) == 1 and len(kinds) == lanes * across:
            return made.popitem()[1].view(count, *[1] * len(field.inner))
        parts = [made[kinds[at]] if at in kinds else torch.zeros_like(numbers) for at in range(lanes * across)]
        return torch.stack(parts).view(lanes, across, count).transpose(1, 2).reshape(*field.outer, count, *field.inner)

    def _pad_index(self, target: int, end: int, most_ends: int, field: Field, numbers: Tensor) -> Tensor:
        """See `gather._pad_index`."""
        rows, real = self.layout.rows[target], self.count(target)
        if self.layout.per_slot[target]:
            real = real + self.layout.per_slot[target] * (self.layout.rows[GRAPHS] - 1 - self.count(GRAPHS))
        if not most_ends:
            return torch.full_like(numbers, rows - 1)
        ends = _clamp(rows - real, 1, most_ends)
        pads = _clamp((self.layout.rows[field.axis] - self.count(field.axis)) * field.unit, 1, 2**31)
        turn = (ends * 0 + end) % ends  # XLA would take the remainder of a plain number on the host.
        return self._divided(numbers * (rows - real - ends + 1), pads) + (real + turn)

    def _divided(self, numbers: Tensor, count: Count) -> Tensor:
        rough = numbers.div(count, rounding_mode="floor")  # XLA divides in `float32`.
        return rough + (numbers - rough * count).div(count, rounding_mode="floor")

    def _join(self, values: Tensor, field: Field, tail: Tensor) -> Tensor:
        real = along(self.mask(field.axis, field.unit), field.dim, values)
        return torch.where(real, values, tail.to(values.dtype)).contiguous()


class HostRows(Rows):
    """On the host the counts are free to read, so only the pad rows are touched. NumPy does it soonest."""

    def __init__(self, layout: Layout, offsets: Tensor) -> None:
        super().__init__(layout, offsets)
        self.table = offsets.numpy()

    def count(self, axis: int) -> int:
        return self.table.item(axis, -1)

    def mask(self, axis: int, unit: int = 1) -> Tensor:
        mask = np.zeros(self.layout.rows[axis] * unit, dtype=bool)
        mask[: self.count(axis) * unit] = True
        return torch.from_numpy(mask)

    def slots(self, axis: int) -> Tensor:
        if axis == GRAPHS:
            return self.steps(axis)
        starts = self.starts(axis).numpy() if self.layout.per_slot[axis] else self.table[axis]
        counts = np.append(starts[1:], self.layout.rows[axis]) - starts
        return torch.from_numpy(np.arange(len(counts)).repeat(counts))

    def keeping(self, kept: Mapping[int, Tensor]) -> tuple[Rows, dict[int, Tensor]]:
        table, sources = self.table.copy(), {}
        for axis, stays in kept.items():
            left, source = stays.numpy().nonzero()[0], np.zeros(self.layout.rows[axis], dtype=np.int64)
            source[: len(left)], table[axis] = left, left.searchsorted(table[axis])
            sources[axis] = torch.from_numpy(source)
        return HostRows(self.layout, torch.from_numpy(table)), sources

    def restore(self, values: Tensor, field: Field, before: Tensor) -> Tensor:
        return self._join(values, field, self._tail(before, field))

    def _pad_numbers(self, field: Field) -> Tensor:
        pads = (self.layout.rows[field.axis] - self.count(field.axis)) * field.unit
        return torch.from_numpy(np.arange(pads, dtype=np.int64))

    def _divided(self, numbers: Tensor, count: Count) -> Tensor:
        return torch.from_numpy(numbers.numpy() // count)

    def _join(self, values: Tensor, field: Field, tail: Tensor) -> Tensor:
        values = values.contiguous()
        self._tail(values, field).copy_(tail)
        return values

    def _tail(self, values: Tensor, field: Field) -> Tensor:
        real = self.count(field.axis) * field.unit
        return values.narrow(field.dim, real, values.size(field.dim) - real)


def along(vector: Tensor, dim: int, like: Tensor) -> Tensor:
    """A view of a vector that broadcasts along one dimension of another tensor."""
    return vector.view(vector.shape[0], *[1] * (like.dim() - dim - 1))


def take(values: Tensor, dim: int, rows: Tensor) -> Tensor:
    """`index_select`, which is slow for the last dimension of a matrix of integers."""
    if dim == 1 == values.dim() - 1 and not values.is_floating_point():
        return values.gather(1, rows.expand(values.shape[0], -1))
    return values.index_select(dim, rows)


def _clamp(count: Count, least: int, most: int) -> Count:
    return count.clamp(least, most) if isinstance(count, Tensor) else max(least, min(count, most))
