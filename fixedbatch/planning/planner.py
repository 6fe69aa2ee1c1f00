"""The planner: from sizes, rules, an order and a seed to one rank's steps."""

from __future__ import annotations

from functools import cached_property
from typing import Callable, Iterable, Iterator, Sequence

import numpy as np

from .batching import Batching, Rules
from .plan import NO_PLAN, Plan
from .sizes import SizeTable
from .steady import even_out, steady_count
from .steps import Sharding, close_steps, merge_empty, share_of, spread_empty, whole_steps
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

    @cached_property
    def batching(self) -> Batching:
        return Batching(self.sizes.whole, self.rules)

    @cached_property
    def kept(self) -> Plan:
        """The dataset in its own order."""
        return self.share(self.batching.in_order(np.arange(len(self.sizes))))

    def shuffled(self, seed: int) -> Iterable[Plan]:
        """The dataset in a random order. Every seed gives `num_shuffled` steps."""
        return [self.share(self.batching.shuffled(seed))]

    @property
    def num_shuffled(self) -> int:
        return self.steps_for(self.batching.num_shuffled)

    def drawn(self, order: Plan, grouped: bool, seed: int, steady: bool) -> Plan:
        """All that a sampler drew, or with `grouped` a batch sampler, in `self.steady` batches if it can be.

        Without `steady`, a strategy whose count follows from the length of the order keeps that count.
        """
        if grouped:
            return self.share(self.batching.settle(order))
        count = self.steady if steady or self.count(0, False) is None else 0
        return self.share(even_out(self.batching, order.ids, count, seed))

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
            return self.steps_for(drawn)
        if rules.strategy is not FixedSizeStrategy.PadToMax or rules.over_size is OverSizeStrategy.Skip:
            return None
        return self.steps_for(drawn // slots if rules.drop_last is True else -(-drawn // slots), drawn)

    @cached_property
    def steady(self) -> int:
        """The batches that every epoch under the sampler is to have."""
        return steady_count(self.batching, self._trials())

    def steps_for(self, batches: int, graphs: int | None = None) -> int:
        group = self.sharding.group
        steps = batches // group if self.rules.drop_last else -(-batches // group)
        return steps - (not self._pads and graphs is not None and graphs < steps * group)

    def share(self, plan: Plan) -> Plan:
        """This rank's part of the batches of all."""
        sharding = self.sharding
        if sharding.group > 1:
            plan = whole_steps(plan, sharding.group, bool(self.rules.drop_last))
            plan = spread_empty(plan, sharding) if self._pads else merge_empty(plan, sharding.group)
        return share_of(plan, sharding.rank, sharding.ranks, sharding.repeats)
