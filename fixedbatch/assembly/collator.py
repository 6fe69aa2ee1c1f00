"""Collators: a source and a step in, a batch out."""

from __future__ import annotations

from typing import Any, Protocol, Sequence

from ..options import FixedSizeOptions
from ..planning.budget import Budget
from ..planning.rng import derive_seed
from ..planning.steps import Step
from ..sources.columnar.reader import Reader
from ..sources.examine import AnySchema, Hints, examine, reader_for
from ..sources.nested.schema import SampleReader
from ..sources.seeding import seeded, torch_seeded
from ..sources.source import Reading, Sample, Settings, Source
from .combine import CombinedBatchingCollater
from .memory.transport import for_sending
from .micro import micro_batches
from .padder import Padding
from .sample_padder import padder_for

#: What a loader yields. It has the structure of the user's samples, or is what their `collate_fn` returns.
Batch = Any


class Collator(Protocol):
    #: Whether it runs no code of the user's, and whether it can make a batch of no graphs.
    calm: bool = True
    pads: bool = True

    def collate(self, source: Source, step: Step) -> Batch: ...


class PaddedCollator(Collator):
    """Pads to the options. Without a schema in the settings, it takes that of the first graphs that it is shown."""

    def __init__(self, options: FixedSizeOptions, padding: Padding, settings: Settings) -> None:
        self.options, self.padding, self.settings = options, padding, settings
        self.schema: AnySchema | None = None
        self.calm = padding.transform is None
        self.budgets: tuple[Budget, ...] = (Budget((), (), options.num_graphs),)
        if settings.schema is not None:
            self._adopt(settings.schema)

    def reader(self, graphs: Sequence[Sample]) -> Reader | SampleReader:
        if self.schema is None:
            hints = Hints(self.settings.exclude, self.settings.axes, self.options.extra_sizes)
            schema = examine(graphs, None, hints, False)[0]
            if schema is None:
                raise ValueError("There are no graphs to learn the batch's attributes from.\nPass at least one.")
            self._adopt(schema)
        return self._reader

    def collate(self, source: Source, step: Step) -> Batch:
        return self.pad(source.read(step), step)

    def pad(self, reading: Reading, step: Step) -> Batch:
        batch = self._padders[step.shape].pad(reading.columns, reading.ids, reading.bounds, reading.names, step.seed)
        batch = self._marked(batch, step)
        if not self.calm:
            batch = self._transformed(batch, step.seed)
        return for_sending(batch) if self._nested else batch

    def pad_graphs(self, graphs: Sequence[Sample], step: Step) -> Batch:
        """`graphs` are those of the step, in its order."""
        return self.pad(Reading.whole(self.reader(graphs).read(graphs, step.own_ids, defer=True), step), step)

    def _marked(self, batch: Batch, step: Step) -> Batch:
        return batch

    def _transformed(self, batch: Batch, seed: int) -> Batch:
        transform = self.padding.transform
        assert transform is not None
        with (torch_seeded if getattr(transform, "torch_only", False) else seeded)(derive_seed(seed)):
            if self.padding.repeats == 1:
                return transform(batch)
            return CombinedBatchingCollater(lambda one: transform(one[0]), 1)(micro_batches(batch))

    def _adopt(self, schema: AnySchema) -> None:
        self._padders: list[Any] = [padder_for(schema, each, self.padding) for each in self.options.each_shape()]
        self._reader = reader_for(schema, self.settings.exclude)
        self._nested = isinstance(self._reader, SampleReader)
        self.schema, self.budgets = schema, tuple(padder.budget for padder in self._padders)
        if any((one.rows > other.rows).any() for one, other in zip(self.budgets, self.budgets[1:])):
            raise ValueError("Each of smaller_shapes must be no larger than the next, on every axis.\nSort them.")


def known_schema(options: FixedSizeOptions, settings: Settings) -> AnySchema | None:
    """The schema that came with the options, unless the user overrides an axis."""
    return None if settings.axes or options.schema is None else options.schema.without(settings.exclude)[0]
