"""Removing nodes or edges until a batch fits."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ...planning.budget import Budget, name_graphs
from ...planning.plan import NO_IDS, running_total
from ...planning.rng import new_state
from ...planning.strategies import OverSizeStrategy
from ...schema import quantities
from ...schema.axes import EDGE
from ...schema.dtypes import item_size
from ...schema.fields import GRAPHS, NOWHERE, Field, Schema
from ...schema.sampled import SEEDS
from ...sources.columnar.columns import Columns
from ...sources.columnar.narrow import new_column
from ...sources.columnar.widen import CODE, RAW, join_runs
from .runner import index_error
from .trim_kernel import AXIS, END, FIRST, TARGET, cut, select_rows

_ADVICE = "choose an over_size_strategy that trims them; even then a graph keeps one node, and all its seeds"
#: Shifts reach the same image if they agree to one part in this many of their unit.
_FINENESS, _MIXERS = 8, np.array([0x9E3779B1, 0x85EBCA6B, 0x7FEB352D])


class Trimmer:
    """Works out once what points at what, and in which order the axes are made to fit."""

    def __init__(self, schema: Schema, budget: Budget, how: OverSizeStrategy) -> None:
        self.schema, self.budget = schema, budget
        #: Each link's field.
        self._fields, links = [], []
        for number, field in enumerate(schema.fields):
            for target in (target for target in field.targets if target not in (GRAPHS, NOWHERE)):
                self._fields.append(number)
                links.append((field.axis, target, 0, 0))
        self._links = np.array(links, dtype=np.int64).reshape(-1, 4)
        axes = range(len(schema.axes))
        self._seeds = [n for n, field in enumerate(schema.fields) if field.name == SEEDS and field.axis != GRAPHS]
        shifts = (
            quantities.numbers_of(schema, each) for each in (quantities.VECTOR, quantities.SHIFT, quantities.CELL_SHIFT)
        )
        #: By axis, the field that best tells the periodic images of an edge apart.
        self._shifts = {schema.fields[number].axis: number for numbers in shifts for number in numbers}
        nodes, linking = ([at for at in axes if schema.axes[at].links == links] for links in (False, True))
        named = {schema.fields[n].axis for n in self._seeds} | {link[TARGET] for link in links if link[AXIS] == GRAPHS}
        self._anchors = np.array(sorted(nodes, key=lambda at: (at not in named, -budget.capacity[at])), dtype=np.int64)
        self._ends = np.array([self._find_ends(axis) for axis in axes], dtype=np.int64).reshape(-1, 2)
        phases = [(axis, {axis}) for axis in nodes if how.trims_nodes]
        phases += [(axis, {axis} if how.trims_edges else self._under(axis, False) & set(nodes)) for axis in linking]
        rows = [
            [axis, *(at in group for group in (chosen, self._under(axis, True)) for at in axes)]
            for axis, chosen in phases
        ]
        self._phases = np.array(rows, dtype=np.int64).reshape(-1, 2 * len(axes) + 1)

    def trim(self, columns: Columns, names: np.ndarray, seed: int) -> Columns:
        """A trimmed copy of one batch's graphs. `columns` holds just those, and may be a view."""
        fields, ids = self.schema.fields, np.arange(len(names))
        starts = running_total(columns.sizes())
        totals, base = [*starts[-1].tolist(), len(ids)], running_total(starts[-1])
        if base[-1] >= 2**31:
            raise self.budget.error(
                name_graphs(names), starts[-1], "make smaller batches, as trimming counts in 32 bits"
            )
        links, counts = (
            self._links.copy(),
            running_total([totals[fields[n].axis] * fields[n].unit for n in self._fields]),
        )
        links[:, FIRST], links[:, END] = counts[:-1], counts[1:]
        aims = self._read_links(columns, names, links, starts + base[:-1])
        safe = np.zeros(base[-1], dtype=np.uint8)
        for number in self._seeds:
            safe[base[fields[number].axis] : base[fields[number].axis + 1]] = columns.gather(number, ids).cpu().numpy()
        (time, kept), new_starts = np.empty((2, base[-1] + 1), dtype=np.uint32), np.empty_like(starts)
        settings = self._images(columns, base), self._ends, self._phases, self._anchors, self.budget.room(len(ids))
        # A sampler lists nodes hop by hop, and the farthest matter least.
        cut(links, aims, *settings, starts, safe, bool(self._seeds), new_state(seed), time, kept, new_starts)
        if ((load := new_starts[-1] - self.budget.per_slot * len(ids)) > self.budget.capacity).any():
            raise self.budget.error(f"After trimming, {name_graphs(names)}", load, _ADVICE, count=len(ids))

        bounds, totals = running_total(new_starts[-1]).tolist(), [*new_starts[-1].tolist(), len(ids)]
        values: list[Tensor | list[object]] = []
        indices = aims.view(np.int32)
        for number, field in enumerate(fields):
            if field.axis == GRAPHS:
                value = columns.values(number, ids)
                if (axis := quantities.counted_axis(field, self.schema)) is not None and isinstance(value, Tensor):
                    value = value - torch.from_numpy(np.diff((starts - new_starts)[:, axis])).to(value).view_as(value)
            elif _is_lanes(field):
                lanes = indices[: totals[field.axis] * field.width].reshape(field.shape(totals[field.axis]))
                indices = indices[lanes.size :]
                values.append(torch.from_numpy(lanes).to(min(field.dtype, torch.int32, key=item_size)))
                continue
            else:
                rows = kept[bounds[field.axis] : bounds[field.axis + 1]]
                value = _select(columns, number, starts[:, field.axis].copy(), new_starts[:, field.axis].copy(), rows)
            for component in _components(field, value):
                component.copy_(torch.from_numpy(indices[: len(component)]))
                indices = indices[len(component) :]
            values.append(value)
        return Columns(self.schema, [values], new_starts)

    def _images(self, columns: Columns, base: np.ndarray) -> np.ndarray:
        images = np.zeros(base[-1], dtype=np.int64) if self._shifts else NO_IDS
        for axis, number in self._shifts.items():
            shifts = columns.gather(number, np.arange(len(columns))).detach().cpu().double().nan_to_num().numpy()
            images[base[axis] : base[axis + 1]] = np.rint(shifts * _FINENESS).astype(np.int64) @ _MIXERS
        return images

    def _read_links(self, columns: Columns, names: np.ndarray, links: np.ndarray, firsts: np.ndarray) -> np.ndarray:
        """The rows that the links point at, where `firsts` has each graph's first row on each axis."""
        ids, aims = np.arange(len(names)), np.empty(links[-1, END] if len(links) else 0, dtype=np.uint32)
        places, address = iter(links.tolist()), aims.ctypes.data
        for number in dict.fromkeys(self._fields):
            field, source, at = self.schema.fields[number], columns, number
            if not _is_lanes(field):
                lanes = torch.stack(_components(field, columns.gather(number, ids))).long()
                lanes_field = replace(field, dtype=torch.int64, outer=(len(lanes),), inner=())
                source, at = Columns.of_sizes(replace(self.schema, fields=(lanes_field,)), [lanes], columns.sizes()), 0
            runs = source.runs(at, ids, torch.int32, shifts=True)
            assert runs is not None
            for lane, (_, target, first, _) in zip(range(self._fields.count(number)), places):
                bad = join_runs(runs, lane, 4, address + 4 * first, firsts[:, target].copy())
                if bad >= 0:
                    raise index_error(columns, number, bad, names[bad])
        return aims

    def _find_ends(self, axis: int) -> list[int]:
        own = np.flatnonzero(self._links[:, AXIS] == axis).tolist()
        main = [at for at in own if self.schema.fields[self._fields[at]].name == "edge_index"] or own
        alike = len(set(self._links[main, TARGET])) == 1
        return main if len(main) == 2 and (self.schema.axes[axis].kind == EDGE or alike) else [-1, -1]

    def _under(self, axis: int, through_nodes: bool) -> set[int]:
        """An axis and those whose rows it points at, directly or through other links."""
        reached, pending = set(), [axis]
        while pending:
            reached.add(here := pending.pop())
            if through_nodes or self.schema.axes[here].links:
                pending += set(self._links[self._links[:, AXIS] == here, TARGET].tolist()) - reached
        return reached


def _is_lanes(field: Field) -> bool:
    """Whether it is nothing but links, one to a lane, as `edge_index` is."""
    return bool(field.targets) and not field.inner and field.axis != GRAPHS and min(field.targets) >= 0


def _components(field: Field, value: object) -> list[Tensor]:
    return (
        [view for target, view in field.components(value) if target != GRAPHS]
        if isinstance(value, Tensor) and field.targets
        else []
    )


def _select(columns: Columns, number: int, starts: np.ndarray, new_starts: np.ndarray, kept: np.ndarray) -> Tensor:
    """The `kept` rows of one field, which count through all the graphs."""
    field, ids = columns.schema.fields[number], np.arange(len(columns))
    runs = columns.runs(number, ids, field.dtype)
    if runs is None:
        whole = columns.gather(number, ids)
        return whole.index_select(field.dim, torch.from_numpy(kept.astype(np.int64)).to(whole.device))
    if (runs[CODE] != RAW).any():
        wide = Columns.of_sizes(
            replace(columns.schema, fields=(field,)), [columns.gather(number, ids)], columns.sizes()
        )
        return _select(wide, 0, starts, new_starts, kept)
    column, size = new_column(field.shape(len(kept)), field.dtype), math.prod(field.inner) * item_size(field.dtype)
    select_rows(runs, math.prod(field.outer), size, starts, new_starts, kept, column.data_ptr())
    return column
