"""Padding with an over-size strategy: what every loader and collater calls."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any, Callable, Collection, NamedTuple

import numpy as np
from torch_geometric.data import Batch

from ..errors import OverSizeWarning
from ..options import FixedSizeOptions
from ..planning.budget import SKIP_ADVICE, costs, name_graphs
from ..planning.packers.greedy import shed
from ..planning.plan import Plan, running_total
from ..planning.strategies import OverSizeStrategy
from ..schema.fields import Schema
from ..sources.columnar.columns import Columns
from .assemble import Assembler
from .batch import Losses
from .kernel.trim import Trimmer
from .layout import Layout


class Padding(NamedTuple):
    """What a loader or collater was asked for, apart from the options."""

    over_size: OverSizeStrategy
    masks: bool
    follow_batch: Collection[str]
    graph_ids: bool
    #: Micro-batches in a step.
    repeats: int = 1
    #: The way out that an `OverSizeError` names, beside a larger budget.
    advice: str = SKIP_ADVICE
    automatic_padding: bool | str = False
    padding_value: float = 0
    #: Called on each padded batch.
    transform: Callable[[Any], Any] | None = None
    #: By axis, the rows of the largest graph, where they are known.
    largest: tuple[int, ...] = ()


class Padder:
    def __init__(self, schema: Schema, options: FixedSizeOptions, padding: Padding) -> None:
        self.schema, self.padding, self.budget = schema, padding, options.budget(schema)
        if len(padding.largest) == len(schema.axes):
            self.budget.per_graph = np.minimum(self.budget.per_graph, padding.largest)
        layout = Layout(schema, self.budget, padding.follow_batch, padding.masks, padding.graph_ids)
        self._rigid = self.budget.rigid(padding.over_size)
        self._assembler = Assembler(layout, options, padding.repeats)

    @cached_property
    def _trimmer(self) -> Trimmer:
        return Trimmer(self.schema, self.budget, self.padding.over_size)

    def pad(self, columns: Columns, ids: np.ndarray, bounds: np.ndarray, names: np.ndarray, seed: int) -> Batch:
        """The batch of the graphs `ids[bounds[0]:bounds[-1]]` of `columns`, which users know as `names`."""
        batch = self._assembler.assemble(columns, ids, bounds, names)
        return self._pad_over_size(columns, ids, bounds, names, seed) if batch is None else batch

    def _pad_over_size(
        self, columns: Columns, ids: np.ndarray, bounds: np.ndarray, names: np.ndarray, seed: int
    ) -> Batch:
        budget, how = self.budget, self.padding.over_size
        losses = Losses([], [], np.zeros_like(budget.rows))
        parts, kept = [], []
        for micro, (low, high) in enumerate(zip(bounds, bounds[1:])):
            these, called = ids[low:high], names[low:high]
            budget.check_count(len(these), "the batch")
            part = columns.select(these) if len(these) else columns.take(these)
            load = columns.loads(these) - budget.per_slot * len(these)
            if how is OverSizeStrategy.Skip:
                sizes = costs(budget.axes, part.sizes())
                plan, left = shed(sizes, Plan.of_counts(np.arange(len(these)), [len(these)]), budget.capacity)
                losses.skipped.extend(called[left].tolist())
                part, called = part.take(plan.ids), called[plan.ids]
            elif ((load > budget.capacity) & self._rigid).any():
                raise budget.error(name_graphs(called), load, self.padding.advice, self._rigid, len(these))
            elif (load > budget.capacity).any():
                whole, part = running_total(part.sizes()), self._trimmer.trim(part, called, seed + micro)
                lost = whole - part.starts
                losses.trimmed.extend(called[(lost[1:] != lost[:-1]).any(axis=1)].tolist())
                losses.rows[:] += lost[-1]
            parts.append(part)
            kept.append(called)
        names, bounds = np.concatenate(kept), running_total([len(each) for each in kept])
        return self._assembler.assemble(Columns.concat(parts), np.arange(len(names)), bounds, names, losses)


def warn_of_losses(skipped: list[int], trimmed: list[int], details: str) -> None:
    what = [f"graph {ids[0]} was {verb}" for verb, ids in (("skipped", skipped), ("trimmed", trimmed)) if ids]
    message = f"To fit the budget, {' and '.join(what)}. This is said once, however many follow. {details}"
    warnings.warn(message.strip(), OverSizeWarning, stacklevel=3)
