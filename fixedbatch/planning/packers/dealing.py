"""Random plans with a given number of batches. Every strategy shuffles through this module."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..plan import Plan, largest, running_total, totals
from ..rng import new_state, permutation
from . import swaps


class Deal(NamedTuple):
    plan: Plan
    #: The axes on which some batch is still over its capacity.
    overflows: np.ndarray

    @property
    def fits(self) -> bool:
        return not self.overflows.any()


class Tiers(NamedTuple):
    """For batches of several shapes, the largest first."""

    #: The graphs that begin one batch each.
    heads: np.ndarray
    #: Batches by axes: the rows that each has less than the capacity.
    handicap: np.ndarray


class Dealer:
    """Deals shuffled graphs into batches of at most `slots`, then swaps until each fits."""

    def __init__(self, sizes: np.ndarray, capacity: np.ndarray, slots: int, tiers: Tiers | None = None) -> None:
        self.sizes, self.capacity, self.slots, self._tiers = sizes, capacity, slots, tiers
        self.total = totals(sizes)

    def deal(self, batches: int, tail: int, seed: int, effort: float = 1, use_tail: bool = False) -> Deal:
        """Deal evenly, but for `tail` graphs that make a short last batch.

        The short batch relieves no other unless `use_tail` says so, since it would collect the large graphs.
        """
        state = new_state(seed)
        order = permutation(len(self.sizes), state)
        body = batches - (tail > 0)
        if tail and body:
            self._steer_tail(order, body, tail, state)
        count = np.diff(np.arange(body + 1) * (len(order) - tail) // max(body, 1))
        width = np.full(body, min(self.slots, 2 * count.max(initial=0) + 4))
        if tail:
            count, width = np.append(count, tail), np.append(width, tail)

        if self._tiers is not None:
            heads = self._tiers.heads
            order = np.insert(order[~np.isin(order, heads)], np.arange(len(heads)) * (self.slots - 1), heads)
        axes = len(self.capacity)
        dealt = np.zeros((len(order) + 1, axes), dtype=np.int64)
        np.take(self.sizes, order, axis=0, out=dealt[:-1], mode="clip")
        first, start = running_total(count), running_total(width)
        rows = np.arange(len(order))
        load = Plan(rows, first).loads(dealt) + self._handicap
        movable = start[-1] > len(order)
        cells = np.zeros(start[-1], dtype=np.uint32)
        cells[_occupied(count, width) if movable else slice(None)] = rows
        del rows
        weight = np.maximum(1, 2**24 // np.maximum(self.capacity, 1))
        visits = int(effort * (min(2_000 + 40 * len(order), 400_000) + len(order) * 2 // 3))
        scratch = np.zeros((axes + 1, batches + 1), dtype=np.int64), np.zeros(axes + 1, dtype=np.int64)
        partners = batches if use_tail else body
        swaps.balance(dealt, cells, start, count, load, self.capacity, weight, partners, visits, state, *scratch)
        del dealt
        if movable:
            cells = cells[_occupied(count, width)]
        return Deal(Plan.of_counts(order[cells], count), largest(load) > self.capacity)

    def reshuffle(self, plan: Plan, tail: int, seed: int) -> Plan:
        """Draw a plan that fits from one that does. Unlike a deal, this cannot fail."""
        state = new_state(seed)
        order = permutation(len(self.sizes), state)
        twin = np.empty_like(order)
        twin[np.lexsort(self.sizes.T)] = order[np.lexsort(self.sizes[order].T)]
        ids = twin[plan.ids]
        batch_of = np.repeat(np.arange(plan.num_batches), plan.counts)
        swaps.stir(self.sizes, ids, batch_of, plan.loads(self.sizes) + self._handicap, self.capacity, state)
        place = np.arange(plan.num_batches)
        body = plan.num_batches - (tail > 0)
        place[:body] = permutation(body, state)
        return Plan.of_counts(ids[np.argsort(place[batch_of], kind="stable")], plan.counts[np.argsort(place)])

    @property
    def _handicap(self) -> np.ndarray | int:
        return 0 if self._tiers is None else self._tiers.handicap

    def tail_shortfall(self, tail: int) -> np.ndarray:
        """How many rows `tail` random graphs may plausibly have below their mean."""
        below, deviation = self._spread
        return np.minimum(tail * below, 3 * deviation * np.sqrt(tail))

    @cached_property
    def _spread(self) -> tuple[np.ndarray, np.ndarray]:
        columns = self.sizes.T
        return np.array([c.mean() - c.min() for c in columns]), np.array([c.std() for c in columns])

    def _steer_tail(self, order: np.ndarray, body: int, tail: int, state: np.ndarray) -> None:
        # A light short batch leaves more for the others than a tight budget holds. Mending only the light
        # ones would make it heavy on average, so where that can happen it is always brought to the mean.
        share = self.total * (tail / len(order))
        slack = body * self.capacity.astype(float) - (self.total - share)
        tight = self.tail_shortfall(tail) > 0.75 * slack
        if tight.any():
            tolerance = np.where(tight, np.maximum(np.minimum(slack / 4, share / 50), 0.5), np.inf)
            swaps.steer(self.sizes, order, tail, totals(self.sizes[order[-tail:]]) - share, tolerance, state)


def _occupied(count: np.ndarray, width: np.ndarray) -> np.ndarray:
    runs = np.stack([count, width - count], axis=1).ravel()
    return np.repeat(np.tile([True, False], len(count)), runs)


class Shuffler:
    """Draws a new plan for each seed, with as many batches as `proof`, a plan that fits."""

    def __init__(self, dealer: Dealer, proof: Plan, tail: int = 0, use_tail: bool = False) -> None:
        self.dealer, self.proof, self.tail, self.use_tail = dealer, proof, tail, use_tail

    def draw(self, seed: int) -> Plan:
        if self.proof.num_batches == 0:
            return self.proof
        deal = self.dealer.deal(self.proof.num_batches, self.tail, seed, 2, self.use_tail)
        return deal.plan if deal.fits else self.dealer.reshuffle(self.proof, self.tail, seed)
