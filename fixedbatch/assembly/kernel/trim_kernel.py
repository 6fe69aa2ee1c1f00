"""The kernel that decides which rows a trimmed batch keeps.

The rows of all axes are numbered end to end. Each candidate gets a time of removal, and a row that points
at another goes no later than that one does. Trimming takes the earliest moment at which an axis fits.
An edge's time is a hash of its two ends, so its reverse has the same time without being looked for.
"""

from __future__ import annotations

import numpy as np

from ...intrinsics import copy, load, store
from ...jit import allocating_kernel, allocating_subroutine, kernel, subroutine
from ...planning.rng import draw
from ...sources.columnar.widen import ADDRESS, STRIDE

#: The columns of `links`. A link is one component of an index field, such as the sources of the edges.
#: `aims[FIRST:END]` has the row that it points at from each row of its axis.
AXIS, TARGET, FIRST, END = range(4)
_NEVER = 2**32 - 1
#: Linking rows draw one of `2**_BITS` times. Those that tie at the last moment draw again.
_BITS = 10


@subroutine
def _hash(one: int, other: int, salt: int) -> np.uint32:
    """The same for either order. It keeps to 32 bits, so that a loop over it becomes vector code."""
    word = np.uint32
    bits = word(word(min(one, other) * word(0x9E3779B1) + word(salt)) ^ word(max(one, other) * word(0x85EBCA6B)))
    bits = word(word(bits ^ (bits >> word(16))) * word(0x7FEB352D))
    return word(word(bits ^ (bits >> word(15))) * word(0x846CA68B))


@allocating_subroutine
def _aims(aims: np.ndarray, links: np.ndarray, link: int) -> np.ndarray:
    return aims[links[link, FIRST] : links[link, END]]


@subroutine
def _set(values: np.ndarray, value: int) -> None:
    for at in range(len(values)):
        values[at] = value


@subroutine
def _count(values: np.ndarray, value: int) -> int:
    count = np.uint32(0)
    for at in range(len(values)):
        count = np.uint32(count + np.uint32(values[at] == np.uint32(value)))
    return int(np.int64(count))


@subroutine
def _total(flags: np.ndarray) -> np.int64:
    total = np.int64(0)
    for at in range(len(flags)):
        total += np.int64(flags[at])
    return total


@allocating_subroutine
def _protect(
    safe: np.ndarray,
    base: np.ndarray,
    starts: np.ndarray,
    capacity: np.ndarray,
    anchors: np.ndarray,
    links: np.ndarray,
    aims: np.ndarray,
    state: np.ndarray,
) -> None:
    """Add to the seeds: what a graph-level index names, a node of each graph, and all that those point at."""
    for link in range(len(links)):
        if links[link, AXIS] < 0:
            for row in _aims(aims, links, link):
                safe[row] = 1
    graphs = len(starts) - 1
    for graph in range(graphs):
        anchored = False
        for axis in anchors:
            low, high = base[axis] + starts[graph, axis], base[axis] + starts[graph + 1, axis]
            has = bool(_total(safe[low:high]))
            # Each type keeps a node of each graph too, if it has the room.
            if high > low and not has and (capacity[axis] >= graphs or not anchored):
                safe[low + draw(state, high - low)], has = 1, True
            anchored |= has
    grown = True
    while grown:
        grown = False
        for link in range(len(links)):
            axis = links[link, AXIS]
            if axis >= 0 and _total(safe[base[axis] : base[axis + 1]]):
                for at, row in enumerate(_aims(aims, links, link)):
                    if safe[base[axis] + at] and not safe[row]:
                        safe[row], grown = 1, True


@allocating_subroutine
def _follow(
    values: np.ndarray, changed: np.ndarray, among: np.ndarray, base: np.ndarray, links: np.ndarray, aims: np.ndarray
) -> None:
    """Lower each value on the axes `among` to that of any row that it points at, starting from the `changed` axes."""
    pending, theirs = True, np.empty(2048, values.dtype)
    while pending:
        pending = False
        for target in range(len(changed)):
            if not changed[target]:
                continue
            changed[target] = 0
            for link in range(len(links)):
                axis = links[link, AXIS]
                if links[link, TARGET] == target and axis >= 0 and among[axis]:
                    own, rows, moved = values[base[axis] : base[axis + 1]], _aims(aims, links, link), False
                    for low in range(0, len(rows), len(theirs)):  # In two loops, of which the second is vector code.
                        mine, some = own[low : low + len(theirs)], rows[low : low + len(theirs)]
                        for at in range(len(some)):
                            theirs[at] = values[some[at]]
                        for at in range(len(some)):
                            moved |= theirs[at] < mine[at]
                            mine[at] = min(mine[at], theirs[at])
                    changed[axis] |= moved
                    pending |= moved


@allocating_subroutine
def _mirror(axis: int, ends: np.ndarray, links: np.ndarray, aims: np.ndarray) -> int:
    """The axis that has just the reverses of this one's edges, or -1."""
    for other in range(len(ends) if ends[axis, 0] >= 0 else 0):
        if other == axis or ends[other, 0] < 0 or links[ends[axis, 0], TARGET] != links[ends[other, 1], TARGET]:
            continue
        one, two = _aims(aims, links, ends[axis, 0]), _aims(aims, links, ends[axis, 1])
        back, forth, balance = _aims(aims, links, ends[other, 1]), _aims(aims, links, ends[other, 0]), np.int64(0)
        if len(back) == len(one):
            for at in range(len(one)):
                balance += np.int64(_hash(one[at], two[at], one[at])) - np.int64(_hash(back[at], forth[at], back[at]))
            if balance == 0:
                return other
    return -1


@allocating_subroutine
def _moment(time: np.ndarray, alive: np.ndarray, times: int, excess: int) -> tuple[int, int]:
    """The first time by which `excess` rows are gone, and how many of them are left to go at that time."""
    gone = np.zeros(times + 1, np.int32)
    for at in range(len(time)):
        gone[min(time[at], np.uint32(times))] += alive[at]
    for moment in range(times):
        if gone[moment] >= excess:
            return moment, excess
        excess -= gone[moment]
    return times, excess


@subroutine
def _remove(time: np.ndarray, alive: np.ndarray, end: int) -> None:
    for at in range(len(time)):
        alive[at] &= time[at] >= np.uint32(end)


@allocating_subroutine
def _ties(
    time: np.ndarray, moment: int, one: np.ndarray, other: np.ndarray, images: np.ndarray, salt: int
) -> np.ndarray:
    """The rows whose time is `moment`, with a finer one.

    The k-th of parallel edges to one periodic image shares it with the k-th reverse to the opposite image.
    """
    size, found = 4 * _count(time, moment) + 1, 0
    ties, seen = np.empty((size // 4, 2), np.int64), np.zeros((size, 3), np.int64)
    for low in range(0, len(time), 64):  # Few blocks hold one, and counting is vector code.
        for at in range(low, min(low + 64, len(time)) if _count(time[low : low + 64], moment) else 0):
            if time[at] != moment:
                continue
            key, image = (np.int64(one[at]) << 32) + np.int64(other[at]), images[at] if len(images) else 0
            shared = abs(image) if one[at] == other[at] else image if one[at] < other[at] else -image
            slot = _hash(one[at], other[at], ~salt + shared) % size
            while seen[slot, 1] and (seen[slot, 0] != key or seen[slot, 2] != image):
                slot = (slot + 1) % size
            seen[slot, 0], seen[slot, 1], seen[slot, 2] = key, seen[slot, 1] + 1, image
            ties[found, 0], ties[found, 1] = at, _hash(one[at], other[at], salt + shared + seen[slot, 1] * 0x61C88647)
            found += 1
    return ties


@allocating_subroutine
def _cut_links(
    axis: int,
    excess: int,
    time: np.ndarray,
    alive: np.ndarray,
    safe: np.ndarray,
    changed: np.ndarray,
    base: np.ndarray,
    ends: np.ndarray,
    links: np.ndarray,
    aims: np.ndarray,
    images: np.ndarray,
    salt: int,
) -> None:
    """Remove `excess` edges, each with its reverse, also from a type that mirrors theirs."""
    moment = last = 0
    for each in (axis, _mirror(axis, ends, links, aims)):
        if each < 0:
            return
        one, other = _aims(aims, links, ends[each, 0]), _aims(aims, links, ends[each, 1])
        low, high = base[each], base[each + 1]
        own, left, kept = time[low:high], alive[low:high], safe[low:high]
        for at in range(len(own)):
            own[at] = (_hash(one[at], other[at], salt) >> np.uint32(32 - _BITS)) | (np.uint32(kept[at]) << _BITS)
        if each == axis:
            moment, excess = _moment(own, left, 1 << _BITS, excess)
        _remove(own, left, moment)
        ties, changed[each] = (
            _ties(own, moment if moment < 1 << _BITS else _NEVER, one, other, images[low:high], salt),
            1,
        )
        for bit in range(31 if each == axis else -1, -1, -1):
            gone = 0
            for at in range(len(ties)):
                gone += np.int64(left[ties[at, 0]]) * (ties[at, 1] < last + (1 << bit))
            last += (gone < excess) << bit
        for at in range(len(ties)):
            left[ties[at, 0]] &= ties[at, 1] > last


@allocating_kernel
def cut(
    links: np.ndarray,
    aims: np.ndarray,
    images: np.ndarray,
    ends: np.ndarray,
    phases: np.ndarray,
    anchors: np.ndarray,
    capacity: np.ndarray,
    starts: np.ndarray,
    safe: np.ndarray,
    last_first: bool,
    state: np.ndarray,
    time: np.ndarray,
    kept: np.ndarray,
    new_starts: np.ndarray,
) -> None:
    """Choose the rows to keep. Each link's kept rows are moved up in `aims`, and become indices within their graph.

    Args:
        images: Empty, or for each row a number for the periodic image that it reaches. Its reverse has the negative.
        ends: For each axis of edges, its two links; otherwise -1.
        phases: Each is an axis to make fit; by axis, whether its rows are candidates; and whether it points there.
        anchors: The axes of which each graph keeps a row.
        safe: For each row whether it is a seed.
        last_first: Whether nodes go from the last on, rather than at random.
        time: Scratch space, with an entry for each row.
        kept, new_starts: Receive the rows that are left, axis after axis, and the graphs' offsets among them.
    """
    graphs, axes = len(starts) - 1, starts.shape[1]
    base, changed, every = np.zeros(axes + 1, np.int64), np.zeros(axes, np.int64), np.zeros(axes, np.int64)
    for axis in range(axes):
        base[axis + 1], every[axis] = base[axis] + starts[graphs, axis], 1
    _protect(safe, base, starts, capacity, anchors, links, aims, state)
    alive = np.empty(len(safe), np.uint8)
    _set(alive, 1)
    for phase in phases:
        axis, candidates, among = phase[0], phase[1 : 1 + axes], phase[1 + axes :]
        excess = _total(alive[base[axis] : base[axis + 1]]) - capacity[axis]
        if excess <= 0:
            continue
        if candidates[axis] and ends[axis, 0] >= 0:
            _cut_links(axis, excess, time, alive, safe, changed, base, ends, links, aims, images, draw(state, 1 << 31))
        else:
            times = 0
            for each in range(axes):
                times += candidates[each] * (base[each + 1] - base[each])
            ranks, drawn = np.empty(times, np.uint32), 0
            for at in range(times):
                other = np.uint32(at if last_first else draw(state, at + 1))
                ranks[at] = ranks[other]
                ranks[other] = times - 1 - at
            for each in range(axes):
                own, changed[each] = time[base[each] : base[each + 1]], candidates[each]
                if candidates[each]:
                    for at in range(len(own)):
                        own[at] = _NEVER if safe[base[each] + at] else ranks[drawn + at]
                    drawn += len(own)
                elif among[each]:
                    _set(own, _NEVER)
            _follow(time, changed, among, base, links, aims)
            moment, _ = _moment(time[base[axis] : base[axis + 1]], alive[base[axis] : base[axis + 1]], times, excess)
            for each in range(axes):
                changed[each] = candidates[each]
                if candidates[each]:
                    _remove(time[base[each] : base[each + 1]], alive[base[each] : base[each + 1]], moment + 1)
        _follow(alive, changed, every, base, links, aims)

    count = np.uint64(0)
    for axis in range(axes):
        every[axis] = count  # From here on, where each axis begins in `kept`.
        for graph in range(graphs):
            new_starts[graph, axis], low = np.int64(count) - every[axis], starts[graph, axis]
            left = alive[base[axis] + low : base[axis] + starts[graph + 1, axis]]
            for at in range(len(left)):
                kept[count] = low + at
                count += np.uint64(left[at])
        new_starts[graphs, axis] = np.int64(count) - every[axis]
    for link in range(len(links)):
        target = links[link, TARGET]
        for graph in range(0 if changed[target] else graphs):
            for at in range(new_starts[graph, target], new_starts[graph + 1, target]):
                time[base[target] + kept[every[target] + at]] = at - new_starts[graph, target]
        changed[target] = 1
    place = 0
    for link in range(len(links)):
        axis, rows, to = links[link, AXIS], _aims(aims, links, link), aims[place:]
        chosen = kept[every[axis] : every[axis] + new_starts[graphs, axis]]
        for at in range(len(rows) if axis < 0 else 0):
            to[at] = time[rows[at]]
        for at in range(0 if axis < 0 else len(chosen)):
            to[at] = time[rows[chosen[at]]]
        place += len(rows) if axis < 0 else len(chosen)


@kernel
def select_rows(
    runs: np.ndarray, lanes: int, size: int, starts: np.ndarray, new_starts: np.ndarray, kept: np.ndarray, to: int
) -> None:
    """Copy the `kept` rows, of `size` bytes each, out of some graphs' runs. The offsets are those of one axis."""
    word = 8 if size % 8 == 0 else 4 if size % 4 == 0 else 1
    for lane in range(lanes):
        for graph in range(runs.shape[1]):
            source = runs[ADDRESS, graph] + lane * runs[STRIDE, graph] - starts[graph] * size
            rows = kept[new_starts[graph] : new_starts[graph + 1]]
            if size == word:
                for at in range(len(rows)):
                    store(to, at, word, load(source, rows[at], word))
            else:
                first = 0
                for at in range(1, len(rows) + 1):
                    if at == len(rows) or rows[at] != rows[at - 1] + 1:  # Neighbours are copied together.
                        copy(to + first * size, source + rows[first] * size, (at - first) * size)
                        first = at
            to += len(rows) * size
