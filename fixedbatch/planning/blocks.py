"""Shuffled epochs of very many graphs, of which each rank plans only its own share.

A seeded permutation that can be evaluated anywhere orders all graphs, and is cut into blocks. Each block has a
number of batches that follows from the dataset's totals alone, so a rank knows which blocks hold its batches
without planning the others.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import Iterator

import numpy as np

from ..jit import kernel
from .batching import PROOF_SEED, Batching, Rules
from .plan import Plan, running_total, totals
from .rng import derive_seed
from .sizes import SizeTable
from .steady import even_out
from .steps import Sharding
from .strategies import FixedSizeStrategy, OverSizeStrategy

#: The graphs in a block, at the least. So many that its rows are within a fraction of a percent of their mean.
BLOCK = 1 << 21


class Blocks:
    def __init__(self, sizes: SizeTable, rules: Rules, sharding: Sharding) -> None:
        self._sizes, self._rules, self._sharding, self._budget = sizes, rules, sharding, rules.budgets[-1]
        slots, exactly = self._budget.slots, rules.strategy is FixedSizeStrategy.PadToMax
        count = len(sizes) - len(sizes) % slots * (exactly and rules.drop_last is True)
        blocks = count // BLOCK
        #: Where each block begins in the permutation. All but the last hold whole batches.
        self._starts = np.append(np.arange(blocks) * (count // blocks // slots * slots), count)

    @staticmethod
    def serve(sizes: SizeTable, rules: Rules, sharding: Sharding) -> bool:
        """Whether planning in blocks pays, and keeps all that the rules promise."""
        simple = len(rules.budgets) == 1 and rules.over_size is OverSizeStrategy.Error and not rules.reserve
        if not simple or sharding.ranks == 1 or len(sizes) < 2 * BLOCK:
            return False
        budget, summary = rules.budgets[-1], sizes.summary
        roomy = (
            rules.strategy is not FixedSizeStrategy.PadToMax or (summary.mean * budget.slots <= budget.capacity).all()
        )
        return bool(roomy and (summary.largest <= budget.capacity).all())

    @cached_property
    def _firsts(self) -> np.ndarray:
        """The number of each block's first batch. Their total is a multiple of a step's."""
        graphs, summary, group = np.diff(self._starts), self._sizes.summary, self._sharding.group
        heavy = summary.mean * 1.001 + 5 * summary.deviation / math.sqrt(graphs.min())
        share = float((heavy / np.maximum(self._budget.capacity, 1)).max(initial=0)) * self._looseness
        counts = np.maximum(np.ceil(graphs * share).astype(np.int64), -(-graphs // self._budget.slots))
        counts[-1] += 0 if self._rules.drop_last else -counts.sum() % group
        return running_total(counts)

    @cached_property
    def _looseness(self) -> float:
        """The batches that a packer needs for some graphs, over those that their rows would fill."""
        if self._rules.strategy is FixedSizeStrategy.PadToMax:
            return 1
        sizes = self._sizes.take(permuted(0, BLOCK // 8, len(self._sizes), PROOF_SEED))
        filled = (totals(sizes) / np.maximum(self._budget.capacity, 1)).max(initial=1)
        return 1.002 * Batching(sizes, replace(self._rules, drop_last=False)).num_shuffled / filled

    @property
    def num_steps(self) -> int:
        return int(self._firsts[-1]) // self._sharding.group

    def plans(self, seed: int) -> Iterator[Plan]:
        """This rank's batches, in pieces of whole steps."""
        sharding, firsts, rest = self._sharding, self._firsts, Plan.of_counts(np.zeros(0, dtype=np.int64), [])
        own = self.num_steps * sharding.repeats
        low, high = sharding.rank * own, (sharding.rank + 1) * own
        for block in np.flatnonzero((firsts[1:] > low) & (firsts[:-1] < high)).tolist():
            first, count = int(firsts[block]), int(firsts[block + 1] - firsts[block])
            plan = rest.then(self._plan(block, count, seed).between(max(low - first, 0), min(high - first, count)))
            whole = plan.num_batches // sharding.repeats * sharding.repeats
            rest = plan.between(whole, plan.num_batches)
            yield plan.head(whole)

    def _plan(self, block: int, count: int, seed: int) -> Plan:
        ids = permuted(int(self._starts[block]), int(self._starts[block + 1]), len(self._sizes), seed)
        rules = replace(self._rules, strategy=FixedSizeStrategy.BinPack, drop_last=False)
        plan = even_out(Batching(self._sizes.take(ids), rules), np.arange(len(ids)), count, derive_seed(seed, block))
        if plan.num_batches > count:
            raise self._budget.error(
                f"each of the {count} batches of a block of {len(ids):,} graphs, at best,",
                self._budget.capacity * plan.num_batches // count + 1,
                "let FixedSizeOptions.fit choose a budget",
            )
        return Plan(ids[plan.ids], plan.bounds)


def permuted(low: int, high: int, count: int, seed: int) -> np.ndarray:
    """Places `low` to `high` of a seeded permutation of `range(count)`."""
    ids = np.arange(low, high, dtype=np.int64)
    keys = np.array([derive_seed(seed, turn) for turn in range(4)], dtype=np.uint64)
    _feistel(ids, count, (max(count - 1, 3).bit_length() + 1) // 2, keys)
    return ids


@kernel
def _feistel(ids: np.ndarray, count: int, half: int, keys: np.ndarray) -> None:
    """A Feistel network permutes all numbers of `2 * half` bits. One past `count` goes through it again."""
    shift, mask = np.uint64(half), np.uint64((1 << half) - 1)
    for at in range(len(ids)):
        value = np.uint64(ids[at])
        while True:
            left, right = value >> shift, value & mask
            for key in keys:
                bits = (right + key) * np.uint64(0x9E3779B97F4A7C15)
                bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
                left, right = right, left ^ ((bits >> np.uint64(32)) & mask)
            value = (left << shift) | right
            if value < np.uint64(count):
                break
        ids[at] = np.int64(value)
