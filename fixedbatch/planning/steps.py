"""Grouping batches into steps, for micro-batches and for ranks."""

from __future__ import annotations

import heapq

import numpy as np

from .plan import Plan, running_total


def whole_steps(plan: Plan, group: int, drop_last: bool) -> Plan:
    """Make the number of batches a multiple of `group`, by dropping the last few or by splitting them.

    A part of a batch that fits always fits. The step before lends graphs if the last has too few.
    """
    missing = -plan.num_batches % group
    if missing == 0:
        return plan
    if drop_last:
        return plan.head(plan.num_batches - plan.num_batches % group)
    first = plan.num_batches - plan.num_batches % group
    while first > 0 and len(plan.ids) - plan.bounds[first] < plan.num_batches - first + missing:
        first -= 1
    counts = plan.counts[first:].tolist()
    pieces = [1] * len(counts)
    fullest = [(-count, at) for at, count in enumerate(counts)]
    heapq.heapify(fullest)
    for _ in range(missing):
        at = heapq.heappop(fullest)[1]
        pieces[at] += 1
        heapq.heappush(fullest, (-counts[at] / pieces[at], at))
    split = [(count + number) // parts for count, parts in zip(counts, pieces) for number in reversed(range(parts))]
    split.sort(key=lambda count: count == 0)
    return plan._replace(bounds=np.append(plan.bounds[:first], plan.bounds[first] + running_total(split)))


def share_of(plan: Plan, rank: int, ranks: int, repeats: int) -> Plan:
    """One rank's batches: in each step, `repeats` in a row."""
    if ranks == 1:
        return plan
    mine = np.arange(plan.num_batches) // repeats % ranks == rank
    return Plan(plan.ids[np.repeat(mine, plan.counts)], running_total(plan.counts[mine]), plan.skipped)


def close_steps(plan: Plan, group: int) -> tuple[Plan, Plan]:
    """Split the plan of an unfinished stream into whole steps, and the batches that more graphs may change."""
    closed = max(plan.num_batches - group, 0) // group * group
    return plan.head(closed), Plan.of_counts(plan.ids[plan.bounds[closed] :], plan.counts[closed:])
