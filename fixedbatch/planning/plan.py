"""A plan: an epoch's batches, as dataset indices."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import numpy as np

from ..jit import kernel

NO_IDS = np.zeros(0, dtype=np.int64)


class Plan(NamedTuple):
    """Batch `b` is `ids[bounds[b]:bounds[b + 1]]`."""

    ids: np.ndarray
    bounds: np.ndarray
    skipped: np.ndarray = NO_IDS
    #: The number of each batch's budget, where there are several.
    shapes: np.ndarray = NO_IDS

    @classmethod
    def of_counts(cls, ids: np.ndarray, counts: Sequence[int] | np.ndarray) -> Plan:
        return cls(ids, running_total(counts))

    @property
    def num_batches(self) -> int:
        return len(self.bounds) - 1

    @property
    def counts(self) -> np.ndarray:
        return np.diff(self.bounds)

    def batch(self, number: int) -> np.ndarray:
        return self.ids[self.bounds[number] : self.bounds[number + 1]]

    def batches(self) -> list[np.ndarray]:
        bounds = self.bounds.tolist()
        return [self.ids[low:high] for low, high in zip(bounds, bounds[1:])]

    def head(self, num_batches: int) -> Plan:
        return Plan(self.ids[: self.bounds[num_batches]], self.bounds[: num_batches + 1], self.skipped)

    def between(self, low: int, high: int) -> Plan:
        bounds = self.bounds[low : high + 1]
        return Plan(self.ids[bounds[0] : bounds[-1]], bounds - bounds[0])

    def then(self, other: Plan) -> Plan:
        return Plan.of_counts(np.append(self.ids, other.ids), np.append(self.counts, other.counts))

    def loads(self, sizes: np.ndarray) -> np.ndarray:
        """The real rows of each batch on each axis."""
        loads = np.zeros((self.num_batches, sizes.shape[1]), dtype=np.int64)
        _add_up(sizes, self.ids, self.bounds, loads)
        return loads


NO_PLAN = Plan(NO_IDS, np.zeros(1, dtype=np.int64))


def running_total(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """Offsets from lengths, along the first dimension: one row longer, starting at zero."""
    counts = np.asarray(counts, dtype=np.int64)
    totals = np.zeros((len(counts) + 1, *counts.shape[1:]), dtype=np.int64)
    np.cumsum(counts, axis=0, out=totals[1:])
    return totals


def totals(sizes: np.ndarray) -> np.ndarray:
    """The sum on each axis. NumPy reduces a tall, narrow matrix many times faster column by column."""
    return np.array([column.sum() for column in sizes.T], dtype=np.int64)


def largest(sizes: np.ndarray) -> np.ndarray:
    """The maximum on each axis."""
    return np.array([column.max(initial=0) for column in sizes.T], dtype=np.int64)


def chunks(order: np.ndarray, slots: int) -> Plan:
    """Batches of exactly `slots` graphs, then the remainder."""
    return Plan(order, np.append(np.arange(0, len(order), slots), len(order)))


@kernel
def _add_up(sizes: np.ndarray, ids: np.ndarray, bounds: np.ndarray, loads: np.ndarray) -> None:
    for batch in range(len(loads)):
        for at in range(bounds[batch], bounds[batch + 1]):
            for axis in range(sizes.shape[1]):
                loads[batch, axis] += sizes[ids[at], axis]
