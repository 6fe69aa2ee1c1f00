"""Kernels that exchange graphs between batches.

Batch `b` holds the rows `cells[start[b]:start[b] + count[b]]` of `sizes`, and may grow up to `start[b + 1]`.
Overflow is the weighted sum, over axes, of a batch's rows past the capacity.
"""

from __future__ import annotations

import numpy as np

from ...jit import kernel, subroutine
from ..rng import draw

#: Exchanges weighed in one visit to a pair of batches.
_TRIES = 24
#: Partners come from this many neighbours. Batches are in random order, so near ones serve as well as
#: any, and they are in the processor's cache.
_WINDOW = 512


@subroutine
def _over(rows: int, capacity: int) -> int:
    return rows - capacity if rows > capacity else 0


@kernel
def balance(
    sizes: np.ndarray,
    cells: np.ndarray,
    start: np.ndarray,
    count: np.ndarray,
    load: np.ndarray,
    capacity: np.ndarray,
    weight: np.ndarray,
    partners: int,
    effort: int,
    state: np.ndarray,
    lists: np.ndarray,
    lengths: np.ndarray,
) -> bool:
    """Swap and move graphs until no batch overflows, or about `effort` visits are spent.

    Only the first `partners` batches take graphs from others. The last row of `sizes` is zero and stands
    for an empty slot. `lists` (axes + 1 by batches) and `lengths` (axes + 1) are scratch space.
    """
    batches, axes = load.shape
    nothing = np.int64(len(sizes) - 1)
    least, patience, give_up = -1, effort // 4, 0
    while True:
        # List `axis` holds the batches with room on that axis, and the last list those that overflow.
        for axis in range(axes + 1):
            lengths[axis] = 0
        total = 0
        for batch in range(batches):
            excess = 0
            for axis in range(axes):
                excess += weight[axis] * _over(load[batch, axis], capacity[axis])
                lists[axis, lengths[axis]] = batch
                lengths[axis] += (load[batch, axis] < capacity[axis]) & (batch < partners)
            lists[axes, lengths[axes]] = batch
            lengths[axes] += excess > 0
            total += excess
        if total == 0:
            return True
        if least < 0 or total < least - least // 64:
            least, give_up = total, effort - patience
        if effort <= 0 or effort < give_up or partners == 0:
            return False
        effort -= 1 + batches // 32
        visits = 2 + batches // (8 * lengths[axes])

        for turn in range(lengths[axes]):
            batch = lists[axes, turn]
            for _ in range(visits):
                excess, worst, most = 0, 0, 0
                for axis in range(axes):
                    part = weight[axis] * _over(load[batch, axis], capacity[axis])
                    excess += part
                    if part > most:
                        worst, most = axis, part
                if excess == 0:
                    break
                effort -= 1
                roomy = lengths[worst]
                if roomy > 0 and draw(state, 8) > 0:
                    other = lists[worst, (turn * roomy // lengths[axes] + draw(state, _WINDOW)) % roomy]
                else:  # A full partner cannot absorb overflow, but can carry it out of a dead end.
                    other = (batch + draw(state, _WINDOW)) % partners
                if other == batch:
                    continue
                before = excess
                for axis in range(axes):
                    before += weight[axis] * _over(load[other, axis], capacity[axis])
                choices = count[other] + (start[other] + count[other] < start[other + 1] and count[batch] > 1)
                best, mine, theirs = before + 1, -1, -1
                for _ in range(_TRIES):
                    here, there = start[batch] + draw(state, count[batch]), draw(state, choices)
                    given = np.int64(cells[here])
                    taken = np.int64(cells[start[other] + there]) if there < count[other] else nothing
                    after = 0
                    for axis in range(axes):
                        change = sizes[given, axis] - sizes[taken, axis]
                        after += weight[axis] * (
                            _over(load[batch, axis] - change, capacity[axis])
                            + _over(load[other, axis] + change, capacity[axis])
                        )
                    if after < best:
                        best, mine, theirs = after, here, there
                        if after <= before - excess:
                            break
                if mine < 0:
                    continue
                given, taken = np.int64(cells[mine]), nothing
                if theirs < count[other]:
                    taken = cells[mine] = np.int64(cells[start[other] + theirs])
                else:
                    count[batch] -= 1
                    count[other] += 1
                    cells[mine] = cells[start[batch] + count[batch]]
                cells[start[other] + theirs] = given
                for axis in range(axes):
                    change = sizes[given, axis] - sizes[taken, axis]
                    load[batch, axis] -= change
                    load[other, axis] += change


@kernel
def steer(
    sizes: np.ndarray, order: np.ndarray, tail: int, gap: np.ndarray, tolerance: np.ndarray, state: np.ndarray
) -> None:
    """Swap graphs in and out of the last `tail` of `order` until `gap`, their surplus of rows, is small."""
    body = len(order) - tail
    for _ in range(4096 + 64 * tail):
        here, there = body + draw(state, tail), draw(state, body)
        before = after = 0.0
        for axis in range(len(gap)):
            change = sizes[order[there], axis] - sizes[order[here], axis]
            before += max(abs(gap[axis]) / tolerance[axis] - 1.0, 0.0)
            after += max(abs(gap[axis] + change) / tolerance[axis] - 1.0, 0.0)
        if before == 0.0:
            return
        if after < before:
            for axis in range(len(gap)):
                gap[axis] += sizes[order[there], axis] - sizes[order[here], axis]
            order[here], order[there] = order[there], order[here]


@kernel
def stir(
    sizes: np.ndarray,
    ids: np.ndarray,
    batch_of: np.ndarray,
    load: np.ndarray,
    capacity: np.ndarray,
    state: np.ndarray,
) -> None:
    """Make random swaps in a plan, each only if both batches still fit."""
    for _ in range(20_000 + 4 * len(ids)):
        here, there = draw(state, len(ids)), draw(state, len(ids))
        one, other = batch_of[here], batch_of[there]
        fits = True
        for axis in range(len(capacity)):
            change = sizes[ids[here], axis] - sizes[ids[there], axis]
            fits &= max(load[one, axis] - change, load[other, axis] + change) <= capacity[axis]
        if fits:
            for axis in range(len(capacity)):
                change = sizes[ids[here], axis] - sizes[ids[there], axis]
                load[one, axis] -= change
                load[other, axis] += change
            ids[here], ids[there] = ids[there], ids[here]
