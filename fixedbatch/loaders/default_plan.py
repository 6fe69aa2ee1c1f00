"""What a loader does when it is given neither a strategy nor a budget."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ..epochs.order import Order
from ..options import FixedSizeOptions
from ..planning.batching import Rules
from ..planning.budget import Budget, costs
from ..planning.defaults import Headroom, Kind, default_capacities
from ..planning.planner import whole_batches
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding
from ..planning.strategies import FixedSizeStrategy
from ..schema.fields import require_schema
from ..sources.objects import with_headroom
from ..sources.source import Source


def differs_by_rank(source: Source, order: Order, sharding: Sharding) -> bool:
    """Whether each rank has scanned other sizes, so that no plan may depend on them."""
    return not source.variation.replayable and (sharding.ranks > 1 or order.per_rank)


def slots_of_groups(source: Source, order: Order) -> int:
    """Room for a batch sampler's largest batch, and a quarter more if that varies from epoch to epoch."""
    if isinstance(getattr(order.sampler, "batch_size", None), int):
        return order.sampler.batch_size
    most = {int(trial.counts.max(initial=1)) for trial in order.trials(len(source.sizes))}
    return max(most) if len(most) == 1 else -(-max(most) * 5 // 4)


@dataclass(frozen=True)
class DefaultPlan:
    source: Source
    order: Order
    sharding: Sharding

    def kind(self, shapes: int) -> Kind:
        order = self.order
        if order.grouped:
            return Kind.Grouped
        return Kind.Shuffled if order.shuffle else Kind.Drawn if order.is_random and shapes == 1 else Kind.Ordered

    def options(self, slots: int, max_shapes: int) -> FixedSizeOptions:
        source, order, schema = self.source, self.order, require_schema(self.source.schema)
        sizes, room, kind = costs(schema.axes, source.sizes.whole), self._headroom(slots), self.kind(max_shapes)
        trials = [] if order.sampler is None else order.trials(len(sizes))
        for trial in trials if order.grouped else ():
            Budget((), (), slots + 1).check_count(trial.counts.max(initial=0), f"batch {trial.counts.argmax()}")
        if kind is Kind.Drawn and order.drop_last is True:
            trials = [whole_batches(trial, slots - room.slots) for trial in trials]
        if self._blind:
            capacities = [source.sizes.summary.mean * (slots - room.slots)]
        else:
            capacities = default_capacities(schema.axes, sizes, slots - room.slots, kind, trials, max_shapes)
        capacities = [capacity + room.rows for capacity in capacities]
        if source.variation.random:
            most = with_headroom(np.array(source.variation.largest))
            capacities[-1] = np.maximum(capacities[-1], most * (slots if order.grouped else 1))
        options = FixedSizeOptions.from_budgets(schema, [Budget.holding(schema.axes, c, slots) for c in capacities])
        options.adaptive = True
        return options

    def rules(self, rules: Rules) -> tuple[Rules, SizeTable]:
        """The rules within a budget, and the sizes to plan by."""
        source, slots, grouped = self.source, rules.budgets[-1].slots, self.order.grouped
        room, strategy = self._headroom(slots), self.kind(len(rules.budgets)).strategy
        rules = replace(rules, adaptive=True, reserve=source.variation.stateful and not grouped)
        if self._blind:
            budgets = (Budget((), (), slots + 1 - room.slots),)
            sizes = SizeTable.without_axes(len(source.sizes))
            return replace(rules, budgets=budgets, strategy=FixedSizeStrategy.PadToMax), sizes
        return replace(rules, budgets=tuple(map(room.within, rules.budgets)), strategy=strategy), source.sizes

    @property
    def _blind(self) -> bool:
        return differs_by_rank(self.source, self.order, self.sharding)

    def _headroom(self, slots: int) -> Headroom:
        variation = self.source.variation
        if not variation.random or self.order.grouped:
            return Headroom(np.zeros((), dtype=np.int64), 0)
        summary, spread = self.source.sizes.summary, np.array(variation.spread)
        return Headroom.of(np.maximum(spread, 1.3 * summary.deviation) if self._blind else spread, summary.mean, slots)
