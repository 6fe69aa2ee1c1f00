"""Grouping graphs into batches, under every strategy and over-size strategy."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Callable

import numpy as np

from .budget import SKIP_ADVICE, Budget, name_graphs
from .packers.binpack import fewest_batches
from .packers.dealing import Dealer, Shuffler
from .packers.greedy import next_fit, shed
from .plan import NO_IDS, Plan, chunks, largest, running_total, totals
from .rng import new_state, permutation
from .shapes import tiered
from .strategies import FixedSizeStrategy, OverSizeStrategy

#: The seed of the plan that proves a budget. `fit` and the loader both find that plan from it.
PROOF_SEED = 0

_BATCH_ADVICE = (
    "pass fixed_size_strategy=FixedSizeStrategy.BinPack to put fewer graphs in such a batch, "
    "or let FixedSizeOptions.fit choose a budget for this strategy and order"
)


@dataclass(frozen=True)
class Rules:
    """What a loader asks of its plans."""

    #: The shapes that a batch may have, from the smallest up.
    budgets: tuple[Budget, ...]
    strategy: FixedSizeStrategy = FixedSizeStrategy.PadToMax
    over_size: OverSizeStrategy = OverSizeStrategy.Error
    #: `True` drops a short batch and a short step, and "step" only the step.
    drop_last: bool | str = False
    #: Otherwise the sizes are estimates: they guide packing, and what fits is left to the collator.
    exact: bool = True
    #: The way out that an `OverSizeError` names, beside a larger budget.
    advice: str = SKIP_ADVICE
    #: Whether this is the default plan, which regroups what does not fit, and adds a `reserve` of room at the
    #: end of an epoch for what may overflow.
    adaptive: bool = False
    reserve: bool = False
    #: Gives the shape that each batch needs, where that does not follow from the budgets.
    needs: Callable[[Plan], np.ndarray] | None = None

    @property
    def capacities(self) -> np.ndarray:
        return np.array([budget.capacity for budget in self.budgets])


class Batching:
    """Turns sizes, as `costs`, into batches. They depend on the sizes, the rules and a seed, and on nothing else."""

    def __init__(self, sizes: np.ndarray, rules: Rules) -> None:
        budget, over_size, exact = rules.budgets[-1], rules.over_size, rules.exact
        self.sizes, self.rules, self.budget, self.strategy = sizes, rules, budget, rules.strategy
        self.over_size, self.drop_last = over_size, rules.drop_last is True
        self._rigid = budget.rigid(over_size) & exact
        self._all_fit = bool((largest(sizes) <= budget.capacity).all())
        # A graph that will be trimmed takes up the whole capacity, and no more.
        self._clipped = sizes if self._all_fit else np.minimum(sizes, budget.capacity)

    def in_order(self, order: np.ndarray, final: bool = True) -> Plan:
        """Plan the graphs in `order`. Unless `final`, more will follow, so no batch is the last."""
        order, skipped = self._admit(order)
        capacity, slots = self.budget.capacity, self.budget.slots
        if self.strategy is FixedSizeStrategy.BinPack:
            plan = fewest_batches(Dealer(self._clipped[order], capacity, slots), PROOF_SEED)
            return Plan(order[plan.ids], plan.bounds, skipped)
        if self.strategy is FixedSizeStrategy.PadToMax:
            plan = chunks(order, slots)
        else:
            plan = next_fit(self._clipped, order, self.rules.capacities, slots)
        if final and self.drop_last and self._tail(plan, self._clipped):
            plan = plan.head(plan.num_batches - 1)
        return self.settle(plan._replace(skipped=skipped))

    def dealt(self, order: np.ndarray, batches: int, seed: int) -> Plan | None:
        """The graphs in `order`, in any order and in exactly so many batches; `None` if they do not fit."""
        order, skipped = self._admit(order)
        if not batches <= len(order) <= batches * self.budget.slots:
            return None
        deal = Dealer(self._clipped[order], self.budget.capacity, self.budget.slots).deal(batches, 0, seed, 2)
        return Plan(order[deal.plan.ids], deal.plan.bounds, skipped) if deal.fits else None

    def shuffled(self, seed: int) -> Plan:
        """Plan the whole dataset in a random order. Every seed gives the same number of batches."""
        shuffler, fits = self._shuffler
        if fits:
            plan = shuffler.draw(seed)
        else:
            plan = shuffler.dealer.deal(shuffler.proof.num_batches, shuffler.tail, seed, 0.25).plan
        ids, skipped = self._admitted
        plan = Plan(ids[plan.ids] if len(skipped) else plan.ids, plan.bounds, skipped)
        plan = plan.head(self.num_shuffled)
        return plan if fits and self._all_fit else self.settle(plan)

    @property
    def num_shuffled(self) -> int:
        """The number of batches in every shuffled plan."""
        shuffler, _ = self._shuffler
        return shuffler.proof.num_batches - (self.drop_last and shuffler.tail > 0)

    def settle(self, plan: Plan) -> Plan:
        """Apply the over-size strategy to batches that are already chosen. Trimming is left for later."""
        if self.rules.adaptive and not self._fits(plan):
            parts = [self._admit(ids) for ids in plan.batches()]
            split = [next_fit(self._clipped, ids, self.budget.capacity, self.budget.slots) for ids, _ in parts]
            ids, counts = (np.concatenate(each) for each in zip(*((part.ids, part.counts) for part in split)))
            return Plan(ids, running_total(counts), np.concatenate([plan.skipped, *(left for _, left in parts)]))
        if plan.num_batches:
            fullest = int(plan.counts.argmax())
            self.budget.check_count(len(plan.batch(fullest)), f"batch {fullest}")
        if not self._rigid.any():
            return plan
        over = np.maximum(plan.loads(self.sizes) - self.budget.capacity, 0) * self._rigid
        if not over.any():
            return plan
        if self.over_size is OverSizeStrategy.Skip:
            kept, left = shed(self.sizes, plan, self.budget.capacity)
            return kept._replace(skipped=np.concatenate([plan.skipped, left]))
        self._admit(plan.ids)
        ids = plan.batch(int(over[:, over.any(axis=0).argmax()].argmax()))
        raise self.budget.error(name_graphs(ids), totals(self.sizes[ids]), _BATCH_ADVICE, self._rigid, len(ids))

    def _fits(self, plan: Plan) -> bool:
        rows = (plan.loads(self._clipped) <= self.budget.capacity).all() and not len(self._admit(plan.ids)[1])
        return bool(rows and plan.counts.max(initial=0) <= self.budget.slots)

    def _admit(self, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split `order` into the graphs that can have a batch, and those that are skipped."""
        if self._all_fit:
            return order, NO_IDS
        over = np.maximum(self.sizes[order] - self.budget.capacity, 0) * self._rigid
        too_large = over.any(axis=1)
        if too_large.any() and self.over_size is not OverSizeStrategy.Skip:
            worst = order[over[:, over.any(axis=0).argmax()].argmax()]
            raise self.budget.error(f"graph {worst}", self.sizes[worst], self.rules.advice, self._rigid)
        return order[~too_large], order[too_large]

    @cached_property
    def _admitted(self) -> tuple[np.ndarray, np.ndarray]:
        return (NO_IDS, NO_IDS) if self._all_fit else self._admit(np.arange(len(self.sizes)))

    def _tail(self, plan: Plan, sizes: np.ndarray) -> int:
        """The graphs in the last batch if it is short, which is if it has room for one more."""
        last = plan.batch(plan.num_batches - 1) if plan.num_batches else NO_IDS
        if len(last) in (0, self.budget.slots):
            return 0
        if self.strategy is FixedSizeStrategy.PadToMax:
            return len(last)
        room = self.budget.capacity - totals(sizes[last])
        return len(last) if any((some <= room).all(axis=1).any() for some in (sizes[:256], sizes)) else 0

    @cached_property
    def _shuffler(self) -> tuple[Shuffler, bool]:
        """What draws the shuffled plans, and whether they are sure to fit."""
        ids, skipped = self._admitted
        sizes = self._clipped[ids] if len(skipped) else self._clipped
        capacity, slots = self.budget.capacity, self.budget.slots
        dealer = Dealer(sizes, capacity, slots)
        if self.strategy is FixedSizeStrategy.BinPack or len(sizes) == 0:
            return Shuffler(dealer, fewest_batches(dealer, PROOF_SEED)), True
        if self.strategy is FixedSizeStrategy.StreamPack:
            proof = next_fit(sizes, permutation(len(sizes), new_state(PROOF_SEED)), capacity, slots)
            return Shuffler(dealer, proof, self._tail(proof, sizes)), True

        batches, tail = -(-len(sizes) // slots), len(sizes) % slots
        if len(self.rules.budgets) > 1 and batches > 1:
            shuffler = tiered(sizes, self.rules.capacities, slots, PROOF_SEED)
            if shuffler is not None:
                return shuffler, True
        attempts = [(dealer, False), (dealer, True)]
        if self._rigid.any() and not self._rigid.all():  # Make room where trimming cannot.
            attempts.append((Dealer(sizes * self._rigid, capacity, slots), True))
        for candidate, use_tail in attempts:
            deal = candidate.deal(batches, tail, PROOF_SEED, 1, use_tail)
            if deal.fits:
                return Shuffler(candidate, deal.plan, tail, use_tail), True
        if self.rules.adaptive:  # The dataset has been edited since the budget was fitted.
            return Shuffler(dealer, fewest_batches(dealer, PROOF_SEED)), True
        if self.over_size is not OverSizeStrategy.Skip and not len(skipped):
            self.settle(deal.plan)  # Refuse now, rather than in the first unlucky epoch.
        return Shuffler(dealer, deal.plan, tail), False
