"""The choices that make a pipeline of a dataset of graphs and a budget."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..assembly.collator import PaddedCollator, known_schema
from ..assembly.padder import Padding
from ..epochs.order import Order
from ..epochs.pipeline import Pipeline
from ..epochs.planned import PlannedPipeline
from ..epochs.streamed import StreamedPipeline
from ..options import FixedSizeOptions
from ..planning.batching import Rules
from ..planning.fitting import fit_budget
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding
from ..planning.strategies import FixedSizeStrategy
from ..schema.fields import require_schema
from ..sizing import demand_of, planned_sizes
from ..sources.nested.schema import Plain, SampleSchema
from ..sources.objects import SAMPLE
from ..sources.source import Sample, Settings, Source
from ..sources.streams import WindowSource

#: How many steps' worth of a stream's graphs are read at a time, at the least. `BinPack` chooses among them.
_WINDOW_STEPS = {FixedSizeStrategy.BinPack: 16}


@dataclass(frozen=True)
class PaddedRecipe:
    """Without `options`, the budget is fitted to the first source, and stays when the dataset is edited."""

    options: FixedSizeOptions | None
    num_graphs: int
    strategy: FixedSizeStrategy
    padding: Padding
    settings: Settings
    #: A stream's workers, of which each reads a pass of its own.
    workers: int = 0

    def __call__(self, source: Source, order: Order, sharding: Sharding, previous: Pipeline | None) -> Pipeline:
        padding = self.padding._replace(repeats=sharding.repeats)
        if source.ordered is not None:
            return self._streamed(source, order, sharding, padding)
        collator = previous.collator if previous else None
        if not isinstance(collator, PaddedCollator) or collator.schema != source.schema:
            options = (
                collator.options if isinstance(collator, PaddedCollator) else self.options or self._fit(source, order)
            )
            collator = PaddedCollator(
                _with_shapes(options, source), padding, replace(self.settings, schema=source.schema)
            )
        rules = Rules(collator.budgets, self.strategy, padding.over_size, order.drop_last, source.variation.exact)
        return PlannedPipeline(source, collator, rules, order, sharding, self._sizes(source, sharding, order))

    def _fit(self, source: Source, order: Order) -> FixedSizeOptions:
        schema = require_schema(source.schema)
        demand = demand_of(source, self.strategy, order.shuffle, order.sampler is not None)
        return FixedSizeOptions.from_budget(schema, fit_budget(schema.axes, [demand], self.num_graphs, {}, 1))

    def _sizes(self, source: Source, sharding: Sharding, order: Order) -> SizeTable:
        """The sizes to plan by, which must be the same on all ranks."""
        if source.variation.replayable or (sharding.ranks == 1 and not order.per_rank):
            return planned_sizes(source)
        if self.strategy is not FixedSizeStrategy.PadToMax:
            raise ValueError(
                f"The dataset draws its graphs' sizes from a generator of its own, so each rank would pack other sizes "
                f"under {self.strategy}.\nPass upper bounds as sizes=, or draw from the global generators."
            )
        return SizeTable.of(np.zeros_like(source.sizes.whole))

    def _streamed(self, source: Source, order: Order, sharding: Sharding, padding: Padding) -> Pipeline:
        options = self.options
        assert options is not None
        collator = PaddedCollator(options, padding, replace(self.settings, schema=known_schema(options, self.settings)))
        rules = Rules(collator.budgets, self.strategy, padding.over_size, order.drop_last, False)
        size = max(SAMPLE, (options.num_graphs - 1) * sharding.repeats * _WINDOW_STEPS.get(self.strategy, 1))
        described = {
            "fixed_size_strategy": self.strategy.name,
            "num_workers": self.workers,
            **{name: repr(getattr(options, name)) for name in ("num_nodes", "num_edges", "num_graphs")},
        }
        return StreamedPipeline(source, _PaddedWindows(collator, rules, size), rules, sharding, described)


@dataclass(frozen=True)
class _PaddedWindows:
    collator: PaddedCollator
    rules: Rules
    size: int

    def __call__(self, held: dict[int, Sample]) -> tuple[Source, Rules]:
        source = WindowSource(held, self.collator.reader(list(held.values())))
        return source, replace(self.rules, budgets=self.collator.budgets)


def _with_shapes(options: FixedSizeOptions, source: Source) -> FixedSizeOptions:
    """Fix the shapes of the tensors that vary, so that an edit to the dataset changes none."""
    schema = source.schema
    if isinstance(schema, SampleSchema):
        ragged = {name: f.shape for name, f in zip(schema.names, schema.fields) if isinstance(f, Plain) and f.ragged}
        options = options.copy()
        options.fields = {**ragged, **options.fields}
    return options
