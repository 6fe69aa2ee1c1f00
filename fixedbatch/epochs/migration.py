"""Resuming from a state of version 1: its epoch is planned as it was then, and the rest of it is kept."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Iterable, Iterator

import numpy as np

from ..errors import whole_number
from ..planning.budget import Budget
from ..planning.plan import Plan
from ..planning.planner import Planner
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding
from ..planning.strategies import FixedSizeStrategy
from ..schema.axes import Axis
from ..schema.fields import Schema
from ..sources.examine import AnySchema
from ..sources.objects import with_headroom
from ..sources.source import Source
from .state import State

if TYPE_CHECKING:
    from .planned import PlannedPipeline

_CHECKSUM = "checksum of the graphs' sizes"


def setting(now: State, saved: State, pipeline: PlannedPipeline) -> State:
    """What version 1 would have said of the loader. The default plan had another budget and strategy then."""
    then = {**now, _CHECKSUM: _sizes(saved, pipeline.source).checksum}
    if pipeline.rules.adaptive:
        chosen = ["fixed_size_strategy", *(axis.setting for axis in pipeline.budgets[-1].axes)]
        then.update({name: saved.get(name) for name in chosen}, num_graphs=pipeline.budgets[-1].num_graphs)
        then.pop("smaller shapes", None)
    return then


def planner(earlier: State, pipeline: PlannedPipeline) -> Planner:
    """One that gives the batches of all ranks, with none evened out or moved."""
    saved, axes, group = earlier["setting"], pipeline.budgets[-1].axes, pipeline.sharding.group
    rows = [whole_number(f"The state's {axis.setting}", saved.get(axis.setting), 0) for axis in axes]
    axes = _axes_then(axes, pipeline.source.schema)
    budgets, strategy = (Budget(axes, rows, saved["num_graphs"]),), FixedSizeStrategy(saved["fixed_size_strategy"])
    rules = replace(pipeline.rules, budgets=budgets, strategy=strategy, adaptive=False, reserve=False)
    return Planner(_sizes(saved, pipeline.source), rules, Sharding(group, group))


def rest(plans: Iterable[Plan], position: int, then: Planner, now: Planner) -> Iterable[Plan]:
    """This rank's steps for the graphs that come after `position`."""
    left = _after(plans, position * now.sharding.group)
    same = then.rules.strategy is now.rules.strategy and np.array_equal(then.budget.rows, now.budget.rows)
    same = same and then.budget.slots == now.budget.slots and then.budget.axes == now.budget.axes
    shared = map(now.share, left) if same else now.in_pieces(left, False)
    return list(shared) if isinstance(plans, list) else shared


def _axes_then(axes: tuple[Axis, ...], schema: AnySchema | None) -> tuple[Axis, ...]:
    """Version 1 kept no row for a free slot, and a second pad node only for coordinates named `pos`."""
    graphs = [schema] if isinstance(schema, Schema) else schema.graphs.values() if schema else ()
    placed = [
        any((f.name, f.axis) == ("pos", at) for f in each.fields) for each in graphs for at in range(len(each.axes))
    ]
    return tuple(a._replace(spare=1 + pos, per_slot=0) if a.spare > 1 else a for a, pos in zip(axes, placed))


def _after(plans: Iterable[Plan], batches: int) -> Iterator[Plan]:
    for plan in plans:
        first = min(batches, plan.num_batches)
        batches -= first
        yield plan.between(first, plan.num_batches)._replace(skipped=plan.skipped)


def _sizes(saved: State, source: Source) -> SizeTable:
    plain = source.sizes.checksum == saved.get(_CHECKSUM) or source.variation.exact
    return source.sizes if plain else SizeTable.of(with_headroom(source.sizes.whole))
