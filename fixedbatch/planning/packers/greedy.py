"""Packers that decide in one pass. Each needs every graph to fit a batch by itself."""

from __future__ import annotations

import numpy as np

from ...jit import kernel, subroutine
from ..plan import Plan


def next_fit(sizes: np.ndarray, order: np.ndarray, capacity: np.ndarray, slots: int) -> Plan:
    """Keep the order, and close a batch when the next graph does not fit.

    Given several capacities, from the smallest up, each batch takes the one that it fills best.
    """
    bounds, capacities = np.zeros(len(order) + 1, dtype=np.int64), np.array(capacity, dtype=np.int64, ndmin=2)
    batches = _next_fit(sizes, order, capacities, slots, np.zeros_like(capacities[0]), bounds)
    return Plan(order, bounds[: batches + 1].copy())


def shed(sizes: np.ndarray, plan: Plan, capacity: np.ndarray) -> tuple[Plan, np.ndarray]:
    """Take out of each batch the graphs that do not fit beside those before them, and return both."""
    keep = np.zeros(len(plan.ids), dtype=bool)
    counts = np.zeros(plan.num_batches, dtype=np.int64)
    _shed(sizes, plan.ids, plan.bounds, capacity, np.zeros_like(capacity), keep, counts)
    return Plan.of_counts(plan.ids[keep], counts), plan.ids[~keep]


def largest_first(sizes: np.ndarray, capacity: np.ndarray, slots: int) -> Plan:
    """Fill one batch after another, each time with about the largest graph that still fits."""
    scale = 1.0 / np.maximum(capacity, 1)
    bulk = (sizes * scale).sum(axis=1)
    order = np.argsort(-bulk, kind="stable")
    picks, bounds = np.zeros_like(order), np.zeros(len(order) + 1, dtype=np.int64)
    skip = np.arange(len(order) + 1)
    room = np.zeros_like(capacity)
    batches = _largest_first(sizes[order], bulk[order], scale, capacity, slots, room, skip, picks, bounds)
    return Plan(order[picks], bounds[: batches + 1].copy())


@subroutine
def _refill(room: np.ndarray, capacity: np.ndarray) -> None:
    for axis in range(len(room)):
        room[axis] = capacity[axis]


@subroutine
def _place(sizes: np.ndarray, graph: int, room: np.ndarray) -> bool:
    """Take the graph's rows out of `room`, if they fit."""
    for axis in range(len(room)):
        if sizes[graph, axis] > room[axis]:
            return False
    for axis in range(len(room)):
        room[axis] -= sizes[graph, axis]
    return True


@kernel
def _next_fit(
    sizes: np.ndarray, order: np.ndarray, capacities: np.ndarray, slots: int, room: np.ndarray, bounds: np.ndarray
) -> int:
    batches = 0
    while bounds[batches] < len(order):
        start, best = bounds[batches], -1.0
        bounds[batches + 1] = start + 1
        for capacity in capacities:
            _refill(room, capacity)
            end = start
            while end < len(order) and end - start < slots and _place(sizes, order[end], room):
                end += 1
            fill = 1.0
            for axis in range(len(room)):
                fill = min(fill, 1 - room[axis] / capacity[axis]) if capacity[axis] > 1 else fill
            if end > start and fill >= best - 0.02:  # At nearly the same fill, the larger shape makes fewer steps.
                best, bounds[batches + 1] = max(best, fill), end
        batches += 1
    return batches


@kernel
def _shed(
    sizes: np.ndarray,
    ids: np.ndarray,
    bounds: np.ndarray,
    capacity: np.ndarray,
    room: np.ndarray,
    keep: np.ndarray,
    counts: np.ndarray,
) -> None:
    for batch in range(len(counts)):
        _refill(room, capacity)
        for at in range(bounds[batch], bounds[batch + 1]):
            keep[at] = _place(sizes, ids[at], room)
            counts[batch] += keep[at]


@subroutine
def _first_unused(skip: np.ndarray, at: int) -> int:
    while skip[at] != at:
        skip[at] = skip[skip[at]]
        at = skip[at]
    return at


@kernel
def _largest_first(
    sizes: np.ndarray,
    bulk: np.ndarray,
    scale: np.ndarray,
    capacity: np.ndarray,
    slots: int,
    room: np.ndarray,
    skip: np.ndarray,
    picks: np.ndarray,
    bounds: np.ndarray,
) -> int:
    graphs = len(bulk)
    placed = batches = 0
    while placed < graphs:
        _refill(room, capacity)
        at, stride = _first_unused(skip, 0), 1
        while at < graphs and placed - bounds[batches] < slots:
            if _place(sizes, at, room):
                picks[placed] = at
                placed += 1
                skip[at] = at + 1
                left = 1e-9
                for axis in range(len(room)):
                    left += room[axis] * scale[axis]
                end = graphs
                while at < end:  # Bisect for the first graph that is no bulkier than the room left.
                    middle = (at + end) // 2
                    at, end = (middle + 1, end) if bulk[middle] > left else (at, middle)
                stride = 1
            else:  # The right bulk on the wrong axis. Growing strides bound the search.
                at = min(at + stride, graphs)
                stride += 1 + stride // 4
            at = _first_unused(skip, at)
        batches += 1
        bounds[batches] = placed
    return batches
