"""The planner: from sizes, rules, an order and a seed to one rank's steps."""

from __future__ import annotations

import math
from functools import cached_property, partial
from typing import Callable, Iterable, Iterator, Sequence

import numpy as np

from .batching import Batching, Rules
from .blocks import Blocks
from .budget import Budget, costs
from .plan import NO_PLAN, Plan
from .shapes import smallest_fitting, sort_steps, with_shapes
from .sizes import SizeTable
from .steady import even_out, steady_count
from .steps import Sharding, close_steps, merge_empty, share_of, split_last, spread_empty, whole_steps
from .strategies import FixedSizeStrategy, OverSizeStrategy


class Planner:
    """Each method is a pure function of its arguments and of those here. Counts are in steps.

    Args:
        trials: Gives orders that the sampler might draw, from which a batch count for all epochs is chosen.
        pads: Whether a batch may be empty.
    """

    def __init__(
        self,
        sizes: SizeTable,
        rules: Rules,
        sharding: Sharding,
        trials: Callable[[], Sequence[Plan]] = tuple,
        pads: bool = True,
    ) -> None:
        self.sizes, self.rules, self.sharding, self._trials, self._pads = sizes, rules, sharding, trials, pads
        self.budget = rules.budgets[-1]
        if self.budget.per_slot.any():
            self.sizes = SizeTable(len(sizes), partial(_costs_of, self.budget, sizes))

    @cached_property
    def batching(self) -> Batching:
        return Batching(self.sizes.whole, self.rules)

    @cached_property
    def _blocks(self) -> Blocks | None:
        serves = Blocks.serve(self.sizes, self.rules, self.sharding)
        return Blocks(self.sizes, self.rules, self.sharding) if serves else None

    @cached_property
    def kept(self) -> Plan:
        """The dataset in its own order."""
        return self.share(self._with_reserve(self.batching.in_order(np.arange(len(self.sizes)))))

    def shuffled(self, seed: int) -> Iterable[Plan]:
        """The dataset in a random order. Every seed gives `num_shuffled` steps."""
        if self._blocks is not None:
            return self._blocks.plans(seed)
        plan = self.batching.shuffled(seed)
        if len(self.rules.budgets) > 1 and plan.num_batches > 1:
            plan = sort_steps(plan, self._needs(plan), self.sharding.group, seed)
        return [self.share(self._with_reserve(plan))]

    @property
    def num_shuffled(self) -> int:
        if self._blocks is not None:
            return self._blocks.num_steps
        return self.steps_for(self.batching.num_shuffled, len(self.sizes))

    def drawn(self, order: Plan, grouped: bool, seed: int, count: int) -> Plan:
        """All that a sampler drew, in `count` batches if it can be; or with `grouped`, all that a batch sampler did."""
        if grouped:
            return self.share(self.batching.settle(order))
        return self.share(self._with_reserve(even_out(self.batching, self._cut(order).ids, count, seed)))

    def in_pieces(self, pieces: Iterable[Plan], grouped: bool) -> Iterator[Plan]:
        """Like `drawn`, for an order that may have no end."""
        rest = NO_PLAN
        for piece in pieces:
            closed, rest = self.window(rest.then(piece) if rest.num_batches else piece, grouped, False)
            yield closed
        yield self.window(rest, grouped, True)[0]

    def window(self, order: Plan, grouped: bool, final: bool) -> tuple[Plan, Plan]:
        """The steps that no later graph can change, and the batches that must wait for those."""
        plan = self.batching.settle(order) if grouped else self.batching.in_order(order.ids, final)
        whole = grouped or len(plan.ids) == plan.num_batches * self.budget.slots
        if final or (whole and self.sharding.group == 1 and not self.budget.axes):
            return self.share(plan), NO_PLAN
        closed, rest = close_steps(plan, self.sharding.group)
        return self.share(closed), rest

    def count(self, drawn: int, grouped: bool) -> int | None:
        """The steps for so many graphs or batches, unless that depends on which they are."""
        rules, slots = self.rules, self.budget.slots
        if grouped:
            return None if rules.adaptive else self.steps_for(drawn)
        if rules.strategy is not FixedSizeStrategy.PadToMax or rules.over_size is OverSizeStrategy.Skip:
            return None
        return self.steps_for(drawn // slots if rules.drop_last is True else -(-drawn // slots), drawn)

    @cached_property
    def steady(self) -> int:
        """The batches that every epoch under the sampler is to have."""
        return steady_count(self.batching, [self._cut(trial) for trial in self._trials()])

    def steps_for(self, batches: int, graphs: int | None = None) -> int:
        group, batches = self.sharding.group, batches + self._reserve(batches, graphs or 0)
        steps = batches // group if self.rules.drop_last else -(-batches // group)
        return steps - (not self._pads and graphs is not None and graphs < steps * group)

    def share(self, plan: Plan) -> Plan:
        """This rank's part of the batches of all."""
        sharding = self.sharding
        if sharding.group > 1:
            plan = whole_steps(plan, sharding.group, bool(self.rules.drop_last))
            plan = spread_empty(plan, sharding) if self._pads else merge_empty(plan, sharding.group)
        if len(self.rules.budgets) > 1 or self.rules.needs:
            plan = with_shapes(plan, (self.rules.needs or self._needs)(plan), sharding.group)
        return share_of(plan, sharding.rank, sharding.ranks, sharding.repeats)

    def _needs(self, plan: Plan) -> np.ndarray:
        return smallest_fitting(plan.loads(self.sizes.whole), self.rules.capacities)

    def _cut(self, order: Plan) -> Plan:
        """The default plan deals a random sampler's graphs evenly, so `drop_last` must drop some beforehand."""
        rules = self.rules
        cuts = rules.adaptive and rules.strategy is FixedSizeStrategy.BinPack and rules.drop_last is True
        return whole_batches(order, self.budget.slots) if cuts else order

    def _reserve(self, batches: int, graphs: int) -> int:
        """Further batches, so that each rank's epoch ends with room for what has overflowed."""
        rules, slots = self.rules, self.budget.slots
        if not rules.reserve or rules.drop_last or slots == 1:
            return 0
        free = batches - graphs / slots if rules.strategy is FixedSizeStrategy.PadToMax else 0
        return max(min(math.ceil(0.75 * self.sharding.ranks + 0.006 * batches - free), graphs - batches), 0)

    def _with_reserve(self, plan: Plan) -> Plan:
        more = self._reserve(plan.num_batches, len(plan.ids))
        return split_last(plan, more, max(plan.num_batches - more - self.sharding.group, 0))


def whole_batches(order: Plan, slots: int) -> Plan:
    count = len(order.ids) // slots * slots
    return Plan.of_counts(order.ids[:count], [count])


def _costs_of(budget: Budget, sizes: SizeTable, ids: np.ndarray) -> np.ndarray:
    return costs(budget.axes, sizes.take(ids))
