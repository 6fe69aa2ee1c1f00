"""The choices that make a pipeline of a dataset of graphs and a budget."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..assembly.collator import PaddedCollator, known_schema
from ..assembly.padder import Padding
from ..epochs.order import Order
from ..epochs.pipeline import Pipeline, Recipe
from ..epochs.planned import PlannedPipeline
from ..epochs.state import State
from ..epochs.streamed import StreamedPipeline
from ..errors import whole_number
from ..options import FixedSizeOptions
from ..planning.batching import Rules
from ..planning.budget import Budget
from ..planning.defaults import smaller_capacities
from ..planning.fitting import fit_budget
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..schema.fields import require_schema
from ..sizing import demand_of, planned_sizes
from ..sources.buffer import BufferSource
from ..sources.nested.schema import Plain, SampleSchema
from ..sources.objects import SAMPLE
from ..sources.source import Sample, Settings, Source
from ..sources.streams import WindowSource
from .default_plan import DefaultPlan, differs_by_rank, slots_of_groups

#: How many steps' worth of a stream's graphs are read at a time, at the least. `BinPack` chooses among them.
_WINDOW_STEPS = {FixedSizeStrategy.BinPack: 16}


@dataclass(frozen=True)
class PaddedRecipe(Recipe):
    """Without `options`, the budget is fitted to the first source, and stays when the dataset is edited."""

    options: FixedSizeOptions | None
    #: `None` for as many as a batch sampler needs.
    num_graphs: int | None
    #: `None` for the default plan.
    strategy: FixedSizeStrategy | None
    padding: Padding
    settings: Settings
    max_shapes: int = 1
    #: A stream's workers, of which each reads a pass of its own.
    workers: int = 0

    def __call__(self, source: Source, order: Order, sharding: Sharding, previous: Pipeline | None) -> Pipeline:
        padding = self.padding._replace(repeats=sharding.repeats)
        if source.ordered is not None:
            return self._streamed(source, order, sharding, padding)
        variation, collator = source.variation, previous.collator if previous else None
        if not (variation.random or variation.stateful or isinstance(source, BufferSource)):
            padding = padding._replace(largest=tuple(source.sizes.summary.largest.tolist()))
        default = DefaultPlan(source, order, sharding) if self.strategy is None else None
        if not isinstance(collator, PaddedCollator) or (collator.schema, collator.padding) != (source.schema, padding):
            options = collator.options if isinstance(collator, PaddedCollator) else self.options
            options = _with_shapes(options or self._fit(source, order, default), source)
            if self.max_shapes > 1 and self.options is not None and previous is None and not options.smaller_shapes:
                options = self._with_smaller(options, source, order, default)
            collator = PaddedCollator(options, padding, replace(self.settings, schema=source.schema))
        strategy = self.strategy or FixedSizeStrategy.PadToMax
        rules = Rules(collator.budgets, strategy, padding.over_size, order.drop_last, variation.exact)
        if default is not None:
            rules, sizes = default.rules(rules)
            return PlannedPipeline(source, collator, rules, order, sharding, sizes, moves=not source.calm)
        if not differs_by_rank(source, order, sharding):
            # A budget that was fitted here must not fail on a size that the scan did not meet.
            fitted = self.options is None and padding.over_size is OverSizeStrategy.Error and not source.calm
            moves = fitted and strategy is not FixedSizeStrategy.PadToMax
            return PlannedPipeline(source, collator, rules, order, sharding, planned_sizes(source), moves)
        if strategy is not FixedSizeStrategy.PadToMax:
            raise ValueError(
                "The dataset draws its graphs' sizes from a generator of its own, so each rank would pack other sizes "
                f"under {strategy}.\nPass upper bounds as sizes=, or draw from the global generators."
            )
        rules = replace(rules, budgets=(Budget((), (), collator.options.num_graphs),))
        return PlannedPipeline(source, collator, rules, order, sharding, SizeTable.without_axes(len(source.sizes)))

    def resumed(self, pipeline: Pipeline, saved: State) -> Recipe:
        """A budget that was fitted to a sampler's draws gives way to the state's, as the sampler may have changed."""
        (top, *smaller), schema = pipeline.rules.budgets[::-1], pipeline.source.schema
        found = [saved.get(axis.setting) for axis in top.axes]
        fitted = self.options is None and self.strategy is None and saved.get("order") == "sampled"
        if not fitted or smaller or schema is None or pipeline.source.variation.random or found == top.rows.tolist():
            return self
        rows = [whole_number(f"The state's {axis.setting}", count, 1) for axis, count in zip(top.axes, found)]
        options = FixedSizeOptions.from_budget(
            schema, Budget(top.axes, np.minimum(rows, 16 * top.rows), top.num_graphs)
        )
        options.adaptive = True
        return replace(self, options=options)

    def _fit(self, source: Source, order: Order, default: DefaultPlan | None) -> FixedSizeOptions:
        schema, slots = require_schema(source.schema), (self.num_graphs or slots_of_groups(source, order) + 1) - 1
        if default is not None:
            return default.options(slots, self.max_shapes)
        assert self.strategy is not None
        demand = demand_of(source, self.strategy, order.shuffle, order.sampler is not None)
        options = FixedSizeOptions.from_budget(schema, fit_budget(schema.axes, [demand], slots + 1, {}, 1))
        return self._with_smaller(options, source, order, None)

    def _with_smaller(
        self, options: FixedSizeOptions, source: Source, order: Order, default: DefaultPlan | None
    ) -> FixedSizeOptions:
        schema, strategy = require_schema(source.schema), self.strategy or default.kind(2).strategy  # type: ignore[union-attr]
        demand, top = demand_of(source, strategy, order.shuffle, order.sampler is not None), options.budget(schema)
        demand = demand._replace(sizes=np.minimum(demand.sizes, top.capacity)) if self.max_shapes > 1 else demand
        smaller = smaller_capacities(demand, top.capacity, top.slots, self.max_shapes - 1)
        budgets = [*(Budget.holding(schema.axes, each, top.slots) for each in smaller), top]
        options = options.copy()
        options.smaller_shapes = FixedSizeOptions.from_budgets(schema, budgets).smaller_shapes
        return options

    def _streamed(self, source: Source, order: Order, sharding: Sharding, padding: Padding) -> Pipeline:
        options, strategy = self.options, self.strategy or FixedSizeStrategy.PadToMax
        assert options is not None
        collator = PaddedCollator(options, padding, replace(self.settings, schema=known_schema(options, self.settings)))
        rules = Rules(collator.budgets, strategy, padding.over_size, order.drop_last, False)
        size = max(SAMPLE, (options.num_graphs - 1) * sharding.repeats * _WINDOW_STEPS.get(strategy, 1))
        described = {
            "fixed_size_strategy": strategy.name,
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
