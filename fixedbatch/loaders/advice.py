"""What a report suggests: arguments that fill batches better, and a source that loads faster."""

from __future__ import annotations

import timeit

import numpy as np

from ..epochs.order import Order
from ..epochs.pipeline import Pipeline
from ..options import FixedSizeOptions
from ..planning.advice import advise, fill_with_shapes
from ..planning.report import Report
from ..planning.steps import Step
from ..schema.fields import Schema
from ..sizing import demand_of
from ..sources.handles import leaving_files_closed
from ..sources.opening import open_source
from ..sources.source import Settings
from ..store.graph_store import GraphStore

#: Below this fill, several shapes are worth their compilations.
_POOR_FILL = 0.9


def with_advice(report: Report, pipeline: Pipeline, order: Order, may_recompile: bool) -> Report:
    source, rules, fill = pipeline.source, pipeline.rules, min(list(report.fill.values())[:-1], default=1.0)
    if source.schema is None or order.grouped or source.variation.random or not report.num_batches:
        return report
    budget, demand = rules.budgets[-1], demand_of(source, rules.strategy, order.shuffle, order.sampler is not None)
    if not rules.adaptive and (advice := advise(demand, budget, fill)) is not None:
        options = FixedSizeOptions.from_budget(source.schema, advice.budget)
        change = "" if advice.strategy is rules.strategy else f", fixed_size_strategy={advice.strategy}"
        report.suggestion = f"fixed_size_options={options!r}{change} ({advice.fill:.1%} full)"
    elif fill < _POOR_FILL and may_recompile and len(rules.budgets) == 1:
        better = fill_with_shapes(demand, budget, 3)
        if better > fill + 0.03:
            report.suggestion = f"batch_size={budget.num_graphs}, max_shapes=3 ({better:.1%} full)"
    if isinstance(source.schema, Schema) and not (source.calm or source.variation.stateful) and source.variation.exact:
        report.faster = _gain_of_a_store(pipeline)
    return report


def _gain_of_a_store(pipeline: Pipeline) -> str | None:
    """Time one batch from the dataset, and from a store of its graphs."""
    source, budget, collate = pipeline.source, pipeline.rules.budgets[-1], pipeline.collator.collate
    ids = np.arange(min(budget.slots, len(source.sizes)))
    step = Step.of(
        ids[(source.sizes.take(ids).cumsum(axis=0) <= budget.capacity).all(axis=1)], pipeline.sharding.repeats
    )
    if not len(step.ids):
        return None
    with leaving_files_closed(source.dataset):
        settings = pipeline.collator.settings  # type: ignore[attr-defined]
        store = GraphStore.from_dataset(
            list(source.fetch(step.ids, 0)), exclude_keys=settings.exclude, axes=settings.axes
        )
        stored = open_source(store, Settings(schema=source.schema))
        if stored.schema != source.schema:
            return None
        now, then = (min(timeit.repeat(lambda: collate(each, step), number=1, repeat=3)) for each in (source, stored))  # noqa: B023
    return (
        "the dataset gives the same graphs each time, so GraphStore.from_dataset(dataset) would run its code once, "
        f"and load some {now / then:.0f} times as fast"
    )
