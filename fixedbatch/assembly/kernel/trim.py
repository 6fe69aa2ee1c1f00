"""Removing nodes or edges until a batch fits."""

from __future__ import annotations

import math

import numpy as np
import torch

from ...planning.budget import Budget, name_graphs
from ...planning.plan import running_total
from ...planning.rng import new_state
from ...planning.strategies import OverSizeStrategy
from ...schema.axes import EDGE
from ...schema.dtypes import numpy_dtype
from ...schema.fields import GRAPHS, NOWHERE, Schema
from ...schema.sampled import SEEDS
from ...sources.columnar.columns import Columns, Deferred
from .runner import index_error
from .trim_kernel import ADDRESS, AXIS, TARGET, cut

_ADVICE = "choose an over_size_strategy that trims them; even then a graph keeps one node, and all its seeds"


class Trimmer:
    """Works out once what points at what, and in which order the axes are made to fit."""

    def __init__(self, schema: Schema, budget: Budget, how: OverSizeStrategy) -> None:
        self.schema, self.budget = schema, budget
        #: For each link: its field, and its lane and element there.
        self._places, links = [], []
        for number, field in enumerate(schema.fields):
            across, width = math.prod(field.inner), field.targets and numpy_dtype(field.dtype).itemsize
            for at, target in enumerate(field.targets):
                if target not in (GRAPHS, NOWHERE):
                    self._places.append((number, *divmod(at, across)))
                    links.append((field.axis, field.unit, target, 0, across, width))
        self._links = np.array(links, dtype=np.int64).reshape(-1, 6)
        axes = range(len(schema.axes))
        self._seeds = [n for n, field in enumerate(schema.fields) if field.name == SEEDS and field.axis != GRAPHS]
        nodes, linking = ([at for at in axes if schema.axes[at].links == links] for links in (False, True))
        named = {schema.fields[n].axis for n in self._seeds} | {link[TARGET] for link in links if link[AXIS] == GRAPHS}
        self._anchors = np.array(sorted(nodes, key=lambda at: (at not in named, -budget.capacity[at])), dtype=np.int64)
        self._ends = np.array([self._find_ends(axis) for axis in axes], dtype=np.int64).reshape(-1, 2)
        phases = [(axis, {axis}) for axis in nodes if how.trims_nodes]
        phases += [(axis, {axis} if how.trims_edges else self._nodes_under(axis)) for axis in linking]
        rows = [[axis, *(at in candidates for at in axes)] for axis, candidates in phases]
        self._phases = np.array(rows, dtype=np.int64).reshape(-1, len(axes) + 1)

    def trim(self, columns: Columns, names: np.ndarray, seed: int) -> Columns:
        """A trimmed copy of columns that hold just one batch's graphs, in one part."""
        fields, starts = self.schema.fields, columns.starts
        values = [column.write() if isinstance(column, Deferred) else column for column in columns.parts[0]]
        values = [value.clone() if field.targets else value for field, value in zip(fields, values)]
        links = self._links.copy()
        for link, (number, lane, element) in zip(links, self._places):
            tensor, (across, width) = values[number], link[-2:].tolist()
            link[ADDRESS] = tensor.data_ptr() + (lane * tensor.size(fields[number].dim) * across + element) * width
        totals = starts[-1].tolist()
        safe = np.zeros(sum(totals) + 1, dtype=bool)
        for number in self._seeds:
            first = sum(totals[: fields[number].axis])
            safe[first : first + len(values[number])] = values[number].cpu().numpy()
        kept, new_starts = np.empty(len(safe), dtype=np.int64), np.empty_like(starts)
        settings = self._ends.copy(), self._phases, self._anchors, self.budget.capacity
        # A sampler lists nodes hop by hop, and the farthest matter least.
        fault = cut(links, *settings, starts, safe, bool(self._seeds), new_state(seed), kept, new_starts)
        if fault >= 0:
            graph, place = divmod(fault, len(links))
            raise index_error(columns, self._places[place][0], graph, names[graph])
        if (new_starts[-1] > self.budget.capacity).any():
            raise self.budget.error(f"After trimming, {name_graphs(names)}", new_starts[-1], _ADVICE)
        bounds = running_total(new_starts[-1]).tolist()
        rows = [torch.from_numpy(kept[low:high]) for low, high in zip(bounds, bounds[1:])]
        for number, field in enumerate(fields):
            if field.axis != GRAPHS:
                values[number] = values[number].index_select(field.dim, rows[field.axis].to(values[number].device))
        return Columns(self.schema, [values], new_starts)

    def _find_ends(self, axis: int) -> list[int]:
        own = np.flatnonzero(self._links[:, AXIS] == axis).tolist()
        main = [at for at in own if self.schema.fields[self._places[at][0]].name == "edge_index"] or own
        alike = len(set(self._links[main, TARGET])) == 1
        return main if len(main) == 2 and (self.schema.axes[axis].kind == EDGE or alike) else [-1, -1]

    def _nodes_under(self, axis: int) -> set[int]:
        """The axes whose rows `axis` links, directly or through other links."""
        reached, pending = set(), [axis]
        while pending:
            reached.add(here := pending.pop())
            if self.schema.axes[here].links:
                pending += set(self._links[self._links[:, AXIS] == here, TARGET].tolist()) - reached
        return {each for each in reached if not self.schema.axes[each].links}
