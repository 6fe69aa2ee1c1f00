"""One batch count for all epochs under a sampler, since trainers read `len` once and ranks must stay level."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from .batching import Batching
from .packers.binpack import fewest_batches, lower_bound
from .packers.dealing import Dealer
from .plan import Plan, totals
from .steps import split_last
from .strategies import FixedSizeStrategy


def heavy_total(sizes: np.ndarray, trials: Sequence[Plan], slots: int) -> np.ndarray:
    """By axis, a total of rows that an epoch seldom exceeds."""
    sums = np.array([totals(sizes[trial.ids]) for trial in trials])
    mean, spread = sums.mean(axis=0), sums.std(axis=0, ddof=int(len(trials) > 1))
    # As many deviations as a tenth of padding buys. In a short epoch, more padding costs little time.
    least = 3 if len(trials[0].ids) >= 16 * slots else 5
    return mean + np.clip(0.1 * mean, least * spread, 6 * spread)


def steady_count(batching: Batching, trials: Sequence[Plan]) -> int:
    """A number of batches that holds the orders of which `trials` are examples; 0 without any."""
    if not trials or not len(trials[0].ids):
        return 0
    if all(np.array_equal(trial.ids, trials[0].ids) for trial in trials):
        return batching.in_order(trials[0].ids).num_batches
    if batching.strategy is FixedSizeStrategy.BinPack:
        capacity, slots = batching.budget.capacity, batching.budget.slots
        sizes = np.minimum(batching.sizes, capacity)
        heavy, first = heavy_total(sizes, trials, slots), sizes[trials[0].ids]
        count = batching.in_order(trials[0].ids).num_batches
        if count > lower_bound(first, capacity, slots) + 1:  # The graphs pack badly, and more of them no better.
            count = math.ceil(count * (heavy / np.maximum(totals(first), 1)).max()) + 1
        return max(count, math.ceil((heavy * 1.002 / np.maximum(capacity, 1)).max(initial=0)))
    counts = np.array([batching.in_order(trial.ids).num_batches for trial in trials])
    chance = 0 if batching.strategy is FixedSizeStrategy.PadToMax else 4 * counts.std()
    return max(int(counts.max()), math.ceil(counts.mean() + chance))


def even_out(batching: Batching, order: np.ndarray, count: int, seed: int) -> Plan:
    """The graphs of `order` in `count` batches, or in more if they cannot be made to fit."""
    if batching.strategy is FixedSizeStrategy.BinPack and count:
        dealt = batching.dealt(order, count, seed)
        if dealt is not None:
            return dealt
    plan = batching.in_order(order)
    packs = batching.strategy is not FixedSizeStrategy.PadToMax
    length = 8
    while packs and 0 < count < plan.num_batches and length < 2 * plan.num_batches:
        # Losing the order of the last few batches is better than a trainer cutting them off.
        head, budget = plan.head(max(plan.num_batches - length, 0)), batching.budget
        ids, length = plan.ids[len(head.ids) :], 2 * length
        tail = fewest_batches(Dealer(np.minimum(batching.sizes[ids], budget.capacity), budget.capacity, budget.slots))
        if head.num_batches + tail.num_batches <= count:
            plan = head.then(Plan(ids[tail.ids], tail.bounds))._replace(skipped=plan.skipped)
    return split_last(plan, count - plan.num_batches, 0)
