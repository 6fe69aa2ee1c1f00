"""Choosing a tight capacity that a strategy and an order meet in every epoch."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from ..schema.axes import Axis
from .batching import PROOF_SEED
from .budget import Budget
from .packers.binpack import fewest_batches
from .packers.dealing import Dealer
from .packers.greedy import next_fit
from .plan import chunks, largest, totals
from .rng import new_state, permutation
from .shapes import small_company
from .strategies import FixedSizeStrategy

#: Room above the mean load that makes balancing quick.
_MARGIN = 0.003
#: A short batch of fewer graphs than this cannot be steered to the mean without favouring some graphs.
_FEW = 8
_ADVICE = "leave it for fit to choose"


class Demand(NamedTuple):
    """One dataset that a budget must serve, and how it will be loaded."""

    #: As `costs`.
    sizes: np.ndarray
    strategy: FixedSizeStrategy
    shuffle: bool
    #: Whether any graphs may meet in a batch, as under a sampler, so that only the worst case is safe.
    any_order: bool = False


def fit_budget(
    axes: Sequence[Axis], demands: Sequence[Demand], num_graphs: int | None, given: dict[int, int], multiple: int
) -> Budget:
    """Choose the rows of the axes that are not in `given`, and the graph slots if `num_graphs` is `None`."""
    return _Fitter(axes, demands, given, multiple).fit(num_graphs)


class _Fitter:
    def __init__(self, axes: Sequence[Axis], demands: Sequence[Demand], given: dict[int, int], multiple: int) -> None:
        self.axes, self.multiple = axes, multiple
        self.demands = [demand for demand in demands if len(demand.sizes)]
        self.fixed = np.array([at in given for at in range(len(axes))], dtype=bool)
        self.given = np.array([given.get(at, 0) for at in range(len(axes))], dtype=np.int64)
        self.floor = np.max([largest(demand.sizes) for demand in self.demands], axis=0)

    def fit(self, num_graphs: int | None) -> Budget:
        least = self._budget(self.floor, 1)
        for sizes, *_ in self.demands:
            if (largest(sizes) > least.capacity).any():
                worst = int(sizes[:, (largest(sizes) > least.capacity).argmax()].argmax())
                raise least.error(f"graph {worst}", sizes[worst], _ADVICE)
        if num_graphs is not None:
            budget, need = self._for_slots(num_graphs - 1)
            if (need > budget.capacity).any():
                raise budget.error(f"a batch of {budget.slots} graphs", need, "lower batch_size", count=budget.slots)
            return budget
        if all(demand.strategy is not FixedSizeStrategy.PadToMax for demand in self.demands):
            return self._for_packing(None)
        low, high = 1, self._most_slots()
        while low < high:  # Bisect for the most graphs that the given axes hold.
            slots = (low + high + 1) // 2
            budget, need = self._for_slots(slots)
            low, high = (slots, high) if (need <= budget.capacity).all() else (low, slots - 1)
        return self._for_slots(low)[0]

    def _most_slots(self) -> int:
        """One for each graph; but where free slots take given rows, not many more than those rows can fill."""
        most, lone = max(len(demand.sizes) for demand in self.demands), self._budget(self.floor, 1)
        for at in np.flatnonzero(self.fixed & (lone.per_slot > 0)):
            mean = min(demand.sizes[:, at].mean() for demand in self.demands) + 1
            most = min(most, int(1.25 * self.given[at] / mean) + 2, 1 + int(lone.capacity[at] - self.floor[at]))
        return most

    def _budget(self, need: np.ndarray, slots: int) -> Budget:
        rows = Budget.holding(self.axes, need, slots, self.multiple).rows
        return Budget(self.axes, np.where(self.fixed, self.given, rows), slots + 1)

    def _for_slots(self, slots: int) -> tuple[Budget, np.ndarray]:
        """A budget for so many graphs a batch, and the rows that it must hold to be sure."""
        exact = [demand for demand in self.demands if demand.strategy is FixedSizeStrategy.PadToMax]
        if not exact and self.fixed.any():
            return self._for_packing(slots), self.floor
        need = np.max([self._estimate(demand, slots) for demand in self.demands], axis=0)
        dealt = [demand.sizes for demand in exact if demand.shuffle and not demand.any_order]
        growth = _MARGIN
        while True:
            budget = self._budget(need, slots)
            if (need > budget.capacity).any():
                return budget, need
            overflows = np.any([_overflows(sizes, budget) for sizes in dealt], axis=0)
            if not overflows.any():
                return budget, need
            # Where only a given axis overflows, more room on the others may still free the swaps.
            roomy = budget.capacity >= self.floor * slots
            free = ~self.fixed & ~roomy
            grow = overflows & free if (overflows & free).any() else free if growth < 0.05 else overflows
            grow = grow if grow.any() else overflows
            need = np.where(grow, np.ceil(budget.capacity * (1 + growth)) + (budget.capacity == 0), need)
            need = need.astype(np.int64)
            growth *= 1.5

    def _estimate(self, demand: Demand, slots: int) -> np.ndarray:
        sizes = demand.sizes
        graphs, top, total = len(sizes), largest(sizes), totals(sizes)
        batches, tail = -(-graphs // slots), graphs % slots
        if demand.strategy is not FixedSizeStrategy.PadToMax:
            share = batches if demand.strategy is FixedSizeStrategy.BinPack else max(graphs / slots, 1)
            need = np.maximum(total / share * (1 + _MARGIN), top)
        elif demand.any_order:
            return top * slots
        elif not demand.shuffle or batches == 1:
            return largest(chunks(np.arange(graphs), slots).loads(sizes))
        else:
            need = total * (slots / graphs) * (1 + _MARGIN)
            if tail < _FEW:
                need += Dealer(sizes, top, slots).tail_shortfall(tail) / 0.75 / (batches - (tail > 0))
            # The largest graph needs company, and should have a choice of it.
            need = np.maximum(need, top + small_company(sizes, slots))
        return np.minimum(np.ceil(need).astype(np.int64), np.minimum(top * slots, total))

    def _for_packing(self, slots: int | None) -> Budget:
        """The least room on the free axes that costs next to no batches beyond what the given axes force."""
        everything = np.max([totals(demand.sizes) for demand in self.demands], axis=0)
        most = self._most_slots()
        unlimited = self._budget(everything, slots or most)
        forced = [_count(demand, unlimited) for demand in self.demands]
        mean = np.max([totals(d.sizes) / count for d, count in zip(self.demands, forced)], axis=0)
        graphs = max(len(d.sizes) / count for d, count in zip(self.demands, forced))
        margin = 2 * _MARGIN
        while True:
            # A slot costs one row of each graph-level attribute, far less than a share of the edges.
            room = slots or min(most, int(graphs * (1.25 + 8 * margin)) + 2)
            budget = self._budget(np.clip(mean * (1 + margin), self.floor, everything), room)
            if budget.slots == unlimited.slots and (budget.capacity >= unlimited.capacity).all():
                return budget
            if all(_count(d, budget) <= count + count // 500 for d, count in zip(self.demands, forced)):
                return budget
            margin *= 2


def _overflows(sizes: np.ndarray, budget: Budget) -> np.ndarray:
    """The axes on which balancing fails. Small datasets get several deals, so that none is merely lucky."""
    dealer = Dealer(sizes, budget.capacity, budget.slots)
    batches, tail = -(-len(sizes) // budget.slots), len(sizes) % budget.slots
    for attempt in range(min(4, 1 + 20_000 // len(sizes))):
        deal = dealer.deal(batches, tail, PROOF_SEED + attempt)
        if not deal.fits:
            break
    return deal.overflows


def _count(demand: Demand, budget: Budget) -> int:
    sizes = demand.sizes
    if demand.strategy is FixedSizeStrategy.BinPack:
        return fewest_batches(Dealer(sizes, budget.capacity, budget.slots), PROOF_SEED, 0.25).num_batches
    order = permutation(len(sizes), new_state(PROOF_SEED)) if demand.shuffle else np.arange(len(sizes))
    return next_fit(sizes, order, budget.capacity, budget.slots).num_batches
