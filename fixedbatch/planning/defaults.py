"""The default plan: for each kind of order, the strategy and the budget that fill batches best."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Sequence

import numpy as np

from ..schema.axes import Axis
from .batching import PROOF_SEED
from .budget import Budget, spare_rows
from .fitting import Demand, fit_budget
from .packers.greedy import next_fit
from .plan import Plan, chunks, largest, totals
from .rng import new_state, permutation
from .shapes import descend, ladder, shapes_for_dealing, shapes_for_loads, small_company, smallest_fitting
from .steady import heavy_total
from .strategies import FixedSizeStrategy

#: The least share of the slots that a plan in order should use, and the graphs that the search for its rows looks at.
_SLOT_FILL, _SEARCHED = 0.6, 100_000


class Kind(Enum):
    """How much the user's order means."""

    #: The whole dataset, in any order.
    Shuffled = FixedSizeStrategy.PadToMax, "shuffled"
    #: The dataset, or what a sampler draws, in that order.
    Ordered = FixedSizeStrategy.StreamPack, "ordered"
    #: What a random sampler draws, in any order.
    Drawn = FixedSizeStrategy.BinPack, "drawn"
    #: The batches of a batch sampler.
    Grouped = FixedSizeStrategy.PadToMax, "grouped"

    @property
    def strategy(self) -> FixedSizeStrategy:
        return self.value[0]


@dataclass(frozen=True)
class Headroom:
    """What a plan leaves free in each batch where sizes are random, for chance and for what others overflow."""

    rows: np.ndarray
    slots: int

    @classmethod
    def of(cls, spread: np.ndarray, mean: np.ndarray, slots: int) -> Headroom:
        """`spread` is the deviation of a graph's rows from those that it is planned with."""
        free = max(1, slots // 10) if slots >= 4 else 0
        deviation = spread * np.sqrt(slots - free)
        rows = np.clip(0.06 * mean * slots, 0.9 * deviation, 3 * deviation) if free else 4 * deviation
        return cls(np.ceil(rows).astype(np.int64), free)

    def within(self, budget: Budget) -> Budget:
        rows = np.maximum(budget.capacity - self.rows, budget.capacity > 0)
        rows = rows + spare_rows(budget.axes, budget.slots - self.slots)
        return Budget(budget.axes, rows, budget.num_graphs - self.slots)


def default_capacities(
    axes: Sequence[Axis], sizes: np.ndarray, slots: int, kind: Kind, trials: Sequence[Plan], shapes: int
) -> list[np.ndarray]:
    """Up to `shapes` capacities, from the smallest up. `trials` are orders that a sampler might draw."""
    trials = [trial for trial in trials if len(trial.ids)]
    if kind is Kind.Shuffled:
        demand = Demand(sizes, FixedSizeStrategy.PadToMax, True)
        top = fit_budget(axes, [demand], slots + 1, {}, 1).capacity
        return [*smaller_capacities(demand, top, slots, shapes - 1), top]
    if kind is Kind.Drawn and trials:
        typical = Demand(sizes[trials[0].ids], FixedSizeStrategy.PadToMax, True)
        mean = heavy_total(sizes, trials, slots) * 1.004 / -(-len(trials[0].ids) // slots)
        drawn = sizes[np.unique(np.concatenate([trial.ids for trial in trials]))]
        company = small_company(typical.sizes, min(slots, len(typical.sizes)))
        return [np.ceil(np.max([mean, largest(drawn) + company, largest(sizes)], axis=0)).astype(np.int64)]
    if kind is Kind.Grouped and trials:
        loads = np.concatenate([trial.loads(sizes) for trial in trials])
        settled = all(np.array_equal(trial.ids, trials[0].ids) for trial in trials)
        worst = largest(sizes) * slots
        equal = all(trial.num_batches == trials[0].num_batches for trial in trials)
        top = largest(loads) if settled else worst if equal else np.minimum(largest(loads) * 11 // 10, worst)
        top = np.maximum(top, largest(sizes))
        return [*shapes_for_loads(loads, top, shapes - 1), top] if shapes > 1 else [top]
    orders = [trial.ids for trial in trials] or [np.arange(len(sizes))]
    top = _in_order(sizes, orders, slots)
    return [*_smaller_in_order(sizes, np.concatenate(orders)[:_SEARCHED], top, slots, shapes - 1), top]


def smaller_capacities(demand: Demand, top: np.ndarray, slots: int, count: int) -> list[np.ndarray]:
    """Up to `count` capacities below `top` for a named strategy."""
    sizes, strategy, order = demand.sizes, demand.strategy, np.arange(len(demand.sizes))
    if count == 0 or len(sizes) == 0:
        return []
    if strategy is FixedSizeStrategy.PadToMax and demand.shuffle and not demand.any_order and len(sizes) > slots:
        return shapes_for_dealing(sizes, top, slots, count, PROOF_SEED)
    if strategy is FixedSizeStrategy.StreamPack and not demand.shuffle:
        return _smaller_in_order(sizes, order[:_SEARCHED], top, slots, count)
    order = permutation(len(sizes), new_state(PROOF_SEED)) if demand.shuffle or demand.any_order else order
    return shapes_for_loads(next_fit(sizes, order, top, slots).loads(sizes), top, count)


def _waste(sizes: np.ndarray, order: np.ndarray, capacities: Sequence[np.ndarray], slots: int) -> float:
    """All rows over the real ones, on the emptiest axis, with a price for batches of few graphs."""
    every = np.array(capacities)
    plan = next_fit(sizes, order, every, slots)
    loads = plan.loads(sizes)
    rows, real = every[smallest_fitting(loads, every)].sum(axis=0), totals(loads)
    used = len(order) / slots / max(plan.num_batches - 0.5, 1)
    return (
        float((rows[real > 0] / real[real > 0]).max(initial=1))
        + 2 * max(_SLOT_FILL - used, 0)
        - 0.05 * min(used, 1)
        + 0.05
    )


def _in_order(sizes: np.ndarray, orders: Sequence[np.ndarray], slots: int) -> np.ndarray:
    """The capacity that wastes the least if a batch closes when the next graph does not fit."""
    floor, order = largest(sizes), np.concatenate(orders)[:_SEARCHED]
    if len(orders[0]) < 16 * slots:  # The last batch of each epoch matters too.
        order = orders[0]
    mean = sizes[order].mean(axis=0) * min(slots, len(order))

    def waste(capacity: np.ndarray) -> float:
        return _waste(sizes, order, [capacity], slots)

    def scaled(scales: np.ndarray | float) -> np.ndarray:
        return np.maximum(np.ceil(mean * scales).astype(np.int64), floor)

    best = min(map(scaled, np.linspace(1.1, 0.5, 31)), key=waste)
    for axis in np.argsort(-mean)[:8]:
        nudges = (np.where(np.arange(len(mean)) == axis, by, 1) for by in (1, 1.02, 0.98, 1.04, 0.96, 1.08))
        best = min((np.maximum(np.ceil(best * nudge).astype(np.int64), floor) for nudge in nudges), key=waste)
    # Full batches are simpler to use, so they are kept where packing gains next to nothing.
    full = np.maximum(np.max([largest(chunks(each, slots).loads(sizes)) for each in orders], axis=0), floor)
    if waste(full) <= waste(best) * 1.03 or len(orders[0]) <= 3 * slots:
        return full
    return best if orders[1:] else np.maximum(largest(next_fit(sizes, orders[0], best, slots).loads(sizes)), floor)


def _smaller_in_order(
    sizes: np.ndarray, order: np.ndarray, top: np.ndarray, slots: int, count: int
) -> list[np.ndarray]:
    if count == 0:
        return []
    rungs = ladder(0.4 * slots * sizes[order].mean(axis=0), top, 16)
    chosen = descend(len(rungs), count, lambda some: _waste(sizes, order, [*(rungs[at] for at in some), top], slots))
    return [rungs[at] for at in chosen]
