"""The collators of the loaders without a budget: ordinary batches, lists, and a `collate_fn` of the user's."""

from __future__ import annotations

from typing import Any, Callable, Collection, Sequence

import numpy as np
from torch_geometric.data.data import BaseData

from ...planning.steps import Step
from ...sources.opening import SampleSource
from ...sources.source import Sample, Source
from ..collator import Batch, Collator
from ..combine import CombinedBatchingCollater
from .graphs import GraphBatcher
from .nested import collate_fields


class FunctionCollator(Collator):
    """Calls a function on the list of samples, or with `single` on the one sample."""

    calm = pads = False

    def __init__(self, function: Callable[[Any], Batch], single: bool = False) -> None:
        self.function, self.single = function, single

    def collate(self, source: Source, step: Step) -> Batch:
        if self.single and source.ordered is None and hasattr(source.dataset, "__getitems__"):
            return self.function(source.dataset[step.own_ids.tolist()[0]])
        samples = source.fetch(step.own_ids, step.seed)
        return self.function(samples[0] if self.single else samples)


class OrdinaryCollator(Collator):
    """Makes what PyG's loader does, from a view of the dataset where there is one."""

    pads = False

    def __init__(self, follow: Collection[str], exclude: Collection[str], padding: bool | str, value: float) -> None:
        self._arguments = follow, exclude, padding, value
        self._batchers: dict[str, GraphBatcher] = {}
        self._parts: dict[int, OrdinaryCollator] = {}
        self._viewed: tuple[object, GraphBatcher] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return OrdinaryCollator, self._arguments

    def collate(self, source: Source, step: Step) -> Batch:
        ids = step.own_ids
        if isinstance(source, SampleSource) and source.parts:
            collators = (
                self._parts.setdefault(at, OrdinaryCollator(*self._arguments)) for at in range(len(source.parts))
            )
            return tuple(collator.collate(part, step) for collator, part in zip(collators, source.parts))
        if isinstance(source, SampleSource) and source.columns is not None:
            if self._viewed is None or self._viewed[0] is not source:
                self._viewed = source, GraphBatcher(*self._arguments[:2])
                self._viewed[1].prepare(source.columns.schema, source.examples, fresh=False)
            batch = self._viewed[1].of_columns(source.columns, np.ascontiguousarray(ids))
            if batch is not None:
                return batch
        return self(source.fetch(ids, step.seed), ids.tolist())

    def __call__(self, samples: Sequence[Sample], ids: Sequence[int] | None = None) -> Batch:
        return collate_fields(samples, ids or range(len(samples)), *self._arguments[2:], self._batch)

    def _batch(self, name: str, graphs: list[BaseData]) -> Batch:
        if name not in self._batchers:
            self._batchers[name] = GraphBatcher(*self._arguments[:2])
        return self._batchers[name].of_graphs(graphs)


class StepCollator(Collator):
    """Joins the micro-batches of another collator end to end, or lists them."""

    def __init__(self, collator: Collator, join: bool = True) -> None:
        self._collator, self._join, self.calm, self.pads = collator, join, collator.calm, collator.pads

    def collate(self, source: Source, step: Step) -> Batch:
        parts = [step._replace(bounds=step.bounds[at : at + 2]) for at in range(len(step.bounds) - 1)]
        if not self._join:
            return [sample for part in parts for sample in self._collator.collate(source, part)]
        return CombinedBatchingCollater(lambda one: self._collator.collate(source, one[0]), 1)(parts)
