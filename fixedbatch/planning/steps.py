"""Grouping batches into steps, for micro-batches and for ranks."""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import Iterator, NamedTuple

import numpy as np

from .plan import Plan, running_total


class Step(NamedTuple):
    """One item of a loader, and all that a worker needs to make it."""

    #: Micro-batch `k` holds `ids[bounds[k]:bounds[k + 1]]`. The steps of a plan share one array.
    ids: np.ndarray
    bounds: np.ndarray
    #: The number of its budget; by default the largest.
    shape: int = -1
    seed: int = 0

    @classmethod
    def of(cls, ids: np.ndarray, repeats: int = 1, seed: int = 0) -> Step:
        """Some graphs, spread evenly over the micro-batches."""
        return cls(ids, np.arange(repeats + 1) * len(ids) // repeats, -1, seed)

    @property
    def own_ids(self) -> np.ndarray:
        return self.ids[self.bounds[0] : self.bounds[-1]]

    def compact(self) -> Step:
        """The same step without the rest of its plan."""
        return self._replace(ids=self.own_ids, bounds=self.bounds - self.bounds[0])


@dataclass(frozen=True)
class Sharding:
    """How batches are shared among the micro-batches of a step, and among ranks."""

    #: Micro-batches in a step, and the updates of the weights that they make.
    repeats: int = 1
    iterations: int = 1
    rank: int = 0
    ranks: int = 1
    #: The seed that all ranks share, where one was given.
    seed: int | None = None

    @property
    def group(self) -> int:
        """Batches in one step of all ranks together."""
        return self.repeats * self.ranks

    @property
    def shared(self) -> bool:
        """Whether the order must follow from a seed that other ranks have too."""
        return self.seed is not None or self.ranks > 1

    def steps(self, plan: Plan, seed: int, done: int = 0) -> Iterator[Step]:
        """The steps of this rank's plan, which follows `done` earlier steps of the epoch."""
        ids, bounds, repeats, group = plan.ids, plan.bounds, self.repeats, self.group
        seed += self.rank * repeats + done * group
        shapes = plan.shapes.tolist() or [-1] * plan.num_batches
        for at in range(0, plan.num_batches, repeats):
            seed += group
            yield Step(ids, bounds[at : at + repeats + 1], shapes[at], seed)


def whole_steps(plan: Plan, group: int, drop_last: bool) -> Plan:
    """Make the number of batches a multiple of `group`, by dropping the last few or by splitting them."""
    short = plan.num_batches % group
    if drop_last or not short:
        return plan.head(plan.num_batches - short)
    return split_last(plan, group - short, plan.num_batches - short)


def split_last(plan: Plan, more: int, first: int) -> Plan:
    """Make `more` batches by splitting the fullest from batch `first` on, or earlier ones if those have too few graphs.

    A part of a batch that fits always fits. Batches that stay empty come last.
    """
    if more <= 0:
        return plan
    while first > 0 and len(plan.ids) - plan.bounds[first] < plan.num_batches - first + more:
        first -= 1
    counts = plan.counts[first:].tolist()
    if not counts:
        return plan._replace(bounds=np.append(plan.bounds, np.repeat(plan.bounds[-1], more)))
    pieces = [1] * len(counts)
    fullest = [(-count, at) for at, count in enumerate(counts)]
    heapq.heapify(fullest)
    for _ in range(more):
        at = heapq.heappop(fullest)[1]
        pieces[at] += 1
        heapq.heappush(fullest, (-counts[at] / pieces[at], at))
    split = [(count + number) // parts for count, parts in zip(counts, pieces) for number in reversed(range(parts))]
    split.sort(key=lambda count: count == 0)
    return plan._replace(bounds=np.append(plan.bounds[:first], plan.bounds[first] + running_total(split)))


def spread_empty(plan: Plan, sharding: Sharding) -> Plan:
    """Move the empty batches at the end to where each update of the weights still has a graph, if they can be."""
    counts = plan.counts
    empty = plan.num_batches - len(np.trim_zeros(counts, "b"))
    if not empty:
        return plan
    slot = np.arange(plan.num_batches) % sharding.group
    leads = (slot < sharding.repeats) & (slot % (sharding.repeats // sharding.iterations) == 0)
    filled = np.ones(plan.num_batches, dtype=bool)
    filled[np.argsort(~leads, kind="stable")[-empty:]] = False
    spread = np.zeros_like(counts)
    spread[filled] = counts[:-empty]
    return plan._replace(bounds=running_total(spread))


def merge_empty(plan: Plan, group: int) -> Plan:
    """Where a batch cannot be padded, none can be empty: the graphs of the last step join the step before."""
    if plan.num_batches == 0 or plan.counts[-1]:
        return plan
    first = plan.num_batches - 2 * group
    if first < 0:
        raise ValueError(
            f"{len(plan.ids)} samples are too few for {group} ranks, and this loader does not pad.\n"
            "Use fewer ranks, or FixedSizeDataLoader."
        )
    last = plan.bounds[first] + Step.of(plan.ids[plan.bounds[first] :], group).bounds
    return plan._replace(bounds=np.append(plan.bounds[:first], last))


def share_of(plan: Plan, rank: int, ranks: int, repeats: int) -> Plan:
    """One rank's batches: in each step, `repeats` in a row."""
    if ranks == 1:
        return plan
    mine = np.arange(plan.num_batches) // repeats % ranks == rank
    shapes = plan.shapes[mine] if len(plan.shapes) else plan.shapes
    return Plan(plan.ids[np.repeat(mine, plan.counts)], running_total(plan.counts[mine]), plan.skipped, shapes)


def close_steps(plan: Plan, group: int) -> tuple[Plan, Plan]:
    """Split the plan of an unfinished stream into whole steps, and the batches that more graphs may change."""
    closed = max(plan.num_batches - group, 0) // group * group
    return plan.head(closed), plan.between(closed, plan.num_batches)
