"""The kernel that decides which rows a trimmed batch keeps.

The rows of all axes are numbered end to end. Each candidate draws a time of removal, and a row that points
at another goes no later than that one does. Trimming takes the earliest moment at which an axis fits.
"""

from __future__ import annotations

import numpy as np

from ...intrinsics import load, store
from ...jit import allocating_kernel, allocating_subroutine
from ...planning.rng import draw

#: The columns of `links`. A link is one component of an index field, such as the sources of the edges.
AXIS, UNIT, TARGET, ADDRESS, STRIDE, WIDTH = range(6)
_NEVER = 2**62


@allocating_subroutine
def _ranks(count: int, state: np.ndarray) -> np.ndarray:
    ranks = np.empty(count, np.int64)
    for at in range(count):
        other = draw(state, at + 1)
        ranks[at] = ranks[other]
        ranks[other] = at
    return ranks


@allocating_subroutine
def _mix(one: int, other: int) -> int:
    bits = (one * 0x2545F4914F6CDD1D + other) * 0x369DEA0F31A53F85
    return (bits ^ (bits >> 29)) * 0x2545F4914F6CDD1D >> 20


@allocating_subroutine
def _protect(
    safe: np.ndarray,
    base: np.ndarray,
    starts: np.ndarray,
    capacity: np.ndarray,
    anchors: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    state: np.ndarray,
) -> None:
    """Add to the seeds: what a graph-level index names, a node of each graph, and all that those point at."""
    for at in range(len(source)):
        safe[target[at]] |= source[at] == len(safe) - 1
    graphs = len(starts) - 1
    for graph in range(graphs):
        anchored = False
        for axis in anchors:
            low, high, has = base[axis] + starts[graph, axis], base[axis] + starts[graph + 1, axis], False
            for row in range(low, high):
                has |= safe[row]
            # Each type keeps a node of each graph too, if it has the room.
            if high > low and not has and (capacity[axis] >= graphs or not anchored):
                has = safe[low + draw(state, high - low)] = True
            anchored |= has
    grown = True
    while grown:
        grown = False
        for at in range(len(source)):
            if safe[source[at]] and not safe[target[at]]:
                grown = safe[target[at]] = True


@allocating_subroutine
def _time_edges(
    time: np.ndarray,
    axis: int,
    base: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    target: np.ndarray,
    state: np.ndarray,
) -> None:
    """Give an edge and its reverse one time, also across a type and its mirror image."""
    count, mirror, signature = base[axis + 1] - base[axis], -1, 0
    for at in range(count):
        signature += _mix(target[ends[axis, 0] + at], target[ends[axis, 1] + at])
    for other in range(len(ends)):
        if other != axis and ends[other, 0] >= 0 and base[other + 1] - base[other] == count:
            reverse = 0
            for at in range(count):
                reverse += _mix(target[ends[other, 1] + at], target[ends[other, 0] + at])
            mirror = other if reverse == signature else mirror
    ranks, most = _ranks(count * (1 + (mirror >= 0)), state), 0
    for graph in range(len(starts) - 1):
        most = max(most, starts[graph + 1, axis] - starts[graph, axis])
    # For one graph at a time, so that it stays in the cache: a hash table by an edge's two ends. Each entry
    # heads, for each direction, a stack of the edges that still lack a reverse.
    table, below, used = np.empty((4 * most + 8, 4), np.int64), np.empty(len(time), np.int64), 0
    for graph in range(len(starts) - 1):
        size = 8
        while size < 2 * (starts[graph + 1, axis] - starts[graph, axis]):
            size *= 2
        for slot in range(size):
            table[slot, 0] = -1
        for each in (axis, mirror):
            for at in range(starts[graph, each], starts[graph + 1, each] if each >= 0 else 0):
                row, one, other = base[each] + at, target[ends[each, 0] + at], target[ends[each, 1] + at]
                low, high, way = min(one, other), max(one, other), 2 + (one < other)
                slot = _mix(low, high) & (size - 1)
                while table[slot, 0] >= 0 and (table[slot, 0] != low or table[slot, 1] != high):
                    slot = (slot + 1) & (size - 1)
                if table[slot, 0] < 0:
                    table[slot, 0], table[slot, 1], table[slot, 2], table[slot, 3] = low, high, -1, -1
                back = way if one == other and each == mirror else 5 - way
                if table[slot, back] >= 0:
                    time[row], table[slot, back] = time[table[slot, back]], below[table[slot, back]]
                else:
                    time[row], below[row], table[slot, way] = ranks[used], table[slot, way], row
                    used += 1


@allocating_subroutine
def _remove(
    alive: np.ndarray, time: np.ndarray, low: int, high: int, excess: int, source: np.ndarray, target: np.ndarray
) -> None:
    """Remove rows in order of time, until `excess` of the rows from `low` to `high` are gone."""
    moved = True
    while moved:
        moved = False
        for at in range(len(source)):
            if time[target[at]] < time[source[at]]:
                time[source[at]], moved = time[target[at]], True
    gone, moment = np.zeros(len(time), np.int64), -1
    for row in range(low, high):
        if alive[row] and time[row] < _NEVER:
            gone[time[row]] += 1
    while excess > 0 and moment + 1 < len(gone):
        moment += 1
        excess -= gone[moment]
    for row in range(len(alive)):
        alive[row] &= time[row] > moment


@allocating_kernel
def cut(
    links: np.ndarray,
    ends: np.ndarray,
    phases: np.ndarray,
    anchors: np.ndarray,
    capacity: np.ndarray,
    starts: np.ndarray,
    safe: np.ndarray,
    last_first: bool,
    state: np.ndarray,
    kept: np.ndarray,
    new_starts: np.ndarray,
) -> int:
    """Choose the rows to keep, and renumber in place the indices that point at them.

    Args:
        ends: For each axis of edges, its two links; otherwise -1.
        phases: Each row is an axis to make fit, then for every axis whether its rows are candidates.
        anchors: The axes of which each graph keeps a row.
        safe: For each row whether it is a seed, and one entry more, which stands for the graphs.
        last_first: Whether nodes go from the last on, rather than at random.
        kept, new_starts: Receive the rows that are left, axis after axis, and the graphs' offsets among them.

    Returns:
        -1, or if an index is out of range, its graph times the number of links, plus its link.
    """
    graphs, axes, rows = len(starts) - 1, starts.shape[1], len(safe) - 1
    base, first = np.zeros(axes + 1, np.int64), np.zeros(len(links) + 1, np.int64)
    for axis in range(axes):
        base[axis + 1] = base[axis] + starts[graphs, axis]
    for at in range(len(links)):
        first[at + 1] = first[at] + (
            graphs * links[at, UNIT] if links[at, AXIS] < 0 else starts[graphs, links[at, AXIS]]
        )
    source, target, owner = np.empty(first[-1], np.int64), np.empty(first[-1], np.int64), np.empty(first[-1], np.int64)
    for at in range(len(links)):
        axis, aim, row = links[at, AXIS], links[at, TARGET], 0
        for graph in range(graphs):
            while row < ((graph + 1) * links[at, UNIT] if axis < 0 else starts[graph + 1, axis]):
                value = load(links[at, ADDRESS], row * links[at, STRIDE], links[at, WIDTH])
                if not 0 <= value < starts[graph + 1, aim] - starts[graph, aim]:
                    return graph * len(links) + at
                owner[first[at] + row] = base[aim] + starts[graph, aim]
                source[first[at] + row] = rows if axis < 0 else base[axis] + row
                target[first[at] + row] = owner[first[at] + row] + value
                row += 1
    for axis in range(axes):
        for end in range(2 if ends[axis, 0] >= 0 else 0):
            ends[axis, end] = first[ends[axis, end]]
    _protect(safe, base, starts, capacity, anchors, source, target, state)

    alive, time = np.empty(rows + 1, np.bool_), np.empty(rows + 1, np.int64)
    for row in range(rows + 1):
        alive[row] = True
    for phase in phases:
        axis, excess = phase[0], -capacity[phase[0]]
        for row in range(base[axis], base[axis + 1]):
            excess += alive[row]
        if excess <= 0:
            continue
        by_pairs, drawn = phase[1 + axis] and ends[axis, 0] >= 0, 0
        for each in range(0 if by_pairs else axes):
            drawn += phase[1 + each] * (base[each + 1] - base[each])
        ranks = _ranks(drawn, state)
        time[rows] = _NEVER
        for each in range(axes):
            for row in range(base[each], base[each + 1]):
                time[row] = _NEVER
                if phase[1 + each] and not by_pairs:
                    drawn -= 1
                    time[row] = drawn if last_first else ranks[drawn]
        if by_pairs:
            _time_edges(time, axis, base, starts, ends, target, state)
        for row in range(rows):
            time[row] = _NEVER if safe[row] else time[row]
        _remove(alive, time, base[axis], base[axis + 1], excess, source, target)

    before, count = time, 0
    for axis in range(axes):
        left = count
        for graph in range(graphs):
            new_starts[graph, axis] = count - left
            for row in range(starts[graph, axis], starts[graph + 1, axis]):
                before[base[axis] + row], kept[count] = count, row
                count += alive[base[axis] + row]
        new_starts[graphs, axis] = count - left
    for at in range(len(links)):
        for place in range(first[at], first[at + 1]):
            value = before[target[place]] - before[owner[place]]
            store(links[at, ADDRESS], (place - first[at]) * links[at, STRIDE], links[at, WIDTH], value)
    return -1
