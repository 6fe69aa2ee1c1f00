"""Finding a budget that would fill a loader's batches better, by trying some."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..errors import OverSizeError
from ..schema.axes import NODE
from .batching import PROOF_SEED, Batching, Rules
from .budget import Budget
from .defaults import smaller_capacities
from .fitting import Demand, fit_budget
from .report import GOOD_FILL, fills
from .shapes import smallest_fitting
from .strategies import FixedSizeStrategy


class Advice(NamedTuple):
    budget: Budget
    strategy: FixedSizeStrategy
    fill: float


def advise(demand: Demand, budget: Budget, best: float) -> Advice | None:
    """The first of a few changes that fills batches well, or else the best, if it is a gain on the fill `best`."""
    sizes, strategy, packer, advice = demand.sizes, demand.strategy, FixedSizeStrategy.BinPack, None
    nodes = {at: int(budget.rows[at]) for at, axis in enumerate(budget.axes) if axis.kind == NODE}
    candidates: list[tuple[FixedSizeStrategy, int | None, dict[int, int]]]
    candidates = [(strategy, budget.num_graphs, {}), (packer, budget.num_graphs, {})]
    if nodes:  # Whoever chose a packer has most likely a node budget to keep.
        candidates.insert(2 if strategy is FixedSizeStrategy.PadToMax else 0, (packer, None, nodes))
    for choice, num_graphs, given in candidates:
        if best >= GOOD_FILL:
            break
        try:
            better = fit_budget(budget.axes, [demand._replace(strategy=choice)], num_graphs, given, 1)
        except OverSizeError:
            continue
        trial = Batching(sizes, Rules((better,), choice))
        plan = trial.shuffled(PROOF_SEED) if demand.shuffle else trial.in_order(np.arange(len(sizes)))
        fill = fills(np.column_stack([plan.loads(sizes + better.per_slot), plan.counts]), better, choice)[:-1].min()
        if fill > best + 0.01:
            best, advice = fill, Advice(better, choice, fill)
    return advice


def fill_with_shapes(demand: Demand, top: Budget, shapes: int) -> float:
    """The fill of the emptiest axis if batches may also have smaller shapes, judged on some of the graphs."""
    demand = demand._replace(sizes=np.minimum(demand.sizes[:: len(demand.sizes) // 10_000 + 1], top.capacity))
    smaller = smaller_capacities(demand, top.capacity, top.slots, shapes - 1)
    rules = Rules(
        (*(Budget.holding(top.axes, each, top.slots) for each in smaller), top), demand.strategy, adaptive=True
    )
    trial = Batching(demand.sizes, rules)
    plan = trial.shuffled(PROOF_SEED) if demand.shuffle else trial.in_order(np.arange(len(demand.sizes)))
    loads = plan.loads(demand.sizes)
    rows = np.array([budget.rows for budget in rules.budgets])[smallest_fitting(loads, rules.capacities)]
    real = loads.sum(axis=0) + top.per_slot * len(plan.ids)
    return float((real / np.maximum(rows.sum(axis=0), 1)).min(initial=1))
