"""The copy kernel: one call runs a program of operations that writes every tensor of a batch.

It works on addresses, and stays in bounds by construction. `_locate` checks that each graph's rows lie
inside its columns and that the batch's rows fit the budget; every operation touches only such rows. With
`NUMBA_BOUNDSCHECK=1` each access is also checked against the true extent of its array.
"""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from ...intrinsics import copy, fetch_add, fill, load, prefetch, store
from ...jit import kernel, subroutine
from ...sources.columnar.widen import RAW, convert

COPY, SHIFT, SHIFT_IN_PLACE, PAD, PAD_INDEX, MASK, ASSIGN, OFFSETS, IDS, COUNTS = range(10)
#: What `assemble` returns.
DONE, OVER_SIZE, BAD_INDEX, BAD_GRAPH, OUT_OF_BOUNDS = range(5)

#: What the kernel knows of a column: its address, its bytes, the bytes of an element, and its code for `convert`.
_ADDRESS, _BYTES, _ELEMENT, _CODE = range(4)
#: In place of a column's bytes: its address is that of a `Scattered`'s table.
SCATTERED = -1

CHECKED = os.environ.get("NUMBA_BOUNDSCHECK") == "1"
#: Graphs lie scattered in memory, so each is requested about this many bytes before it is copied.
_AHEAD_BYTES = 12288


class Op(NamedTuple):
    """One row of a program. A tensor is one or more lanes of rows; `edge_index` is two."""

    kind: int
    output: int
    axis: int
    #: Elements of a lane for each step along the axis.
    span: int = 1
    #: Bytes of an element.
    width: int = 8
    lane: int = 0
    field: int = 0
    #: The axis that an index points into.
    target: int = 0
    #: An index operation takes every `stride`-th element, from `first` on.
    first: int = 0
    stride: int = 1
    #: `PAD`: where its bytes begin among the patterns. `PAD_INDEX`: its place among the ends kept apart.
    start: int = 0
    #: `PAD`: the bytes of its pattern, or 0 for zeros. `PAD_INDEX`: those ends; 0 to stay on the last row.
    length: int = 0


_KIND, _OUTPUT, _AXIS, _SPAN, _WIDTH, _LANE, _FIELD, _TARGET, _FIRST, _STRIDE, _START, _LENGTH = range(12)


@subroutine
def _length(starts: np.ndarray, part_rows: np.ndarray, part: int, axis: int) -> int:
    """The steps of a part's columns along an axis."""
    last = part_rows[part + 1] - 1
    return starts[last, axis] if axis < starts.shape[1] else last - part_rows[part]


@subroutine
def _locate(
    ids: np.ndarray,
    index: np.ndarray,
    starts: np.ndarray,
    part_rows: np.ndarray,
    limits: np.ndarray,
    table: np.ndarray,
) -> int:
    """Fill `table`: by axis, the graphs' offsets in the batch; then those in their columns; then their parts.

    Its last two rows are scratch space.
    """
    axes, count = starts.shape[1], len(ids)
    if count > limits[1, axes]:
        return OVER_SIZE
    for at in range(count):
        if not 0 <= ids[at] < (len(index) if len(index) else len(starts) - 1):
            return BAD_GRAPH
        row = table[2 * axes + 1, at] = index[ids[at]] if len(index) else ids[at]
        prefetch(np.int64(starts.ctypes.data) + 8 * axes * row)
    for axis in range(axes + 1):
        table[axis, 0] = 0
    for at in range(count):
        row, part, end = table[2 * axes + 1, at], 0, len(part_rows) - 1
        while end - part > 1:
            middle = (part + end) // 2
            part, end = (middle, end) if part_rows[middle] <= row else (part, middle)
        for axis in range(axes):
            low, high = starts[row, axis], starts[row + 1, axis]
            if not 0 <= low <= high <= _length(starts, part_rows, part, axis):
                return BAD_GRAPH
            table[axis, at + 1] = table[axis, at] + high - low
            table[axes + 1 + axis, at] = low
        table[axes, at + 1] = at + 1
        table[2 * axes + 1, at] = row - part_rows[part]
        table[2 * axes + 2, at] = part
    for axis in range(axes + 1):
        if table[axis, count] + limits[2, axis] * (limits[1, axes] - count) > limits[1, axis]:
            return OVER_SIZE
        for at in range(count + 1, table.shape[1]):
            table[axis, at] = table[axis, count]
    return DONE


@subroutine
def _share(offsets: np.ndarray, count: int, piece: int, pieces: int) -> tuple[int, int, int, int]:
    """The rows that one piece of the work covers, and the graphs that hold them."""
    low, high, first, end = offsets[count] * piece // pieces, offsets[count] * (piece + 1) // pieces, 0, count
    while first < end and offsets[first + 1] <= low:
        first += 1
    while first < end and offsets[end - 1] >= high:
        end -= 1
    return low, high, first, end


@subroutine
def _shift_in_place(op: np.ndarray, to: int, share: tuple[int, int, int, int], table: np.ndarray) -> int:
    """Shift one component of rows that have been copied. Returns the first graph with a bad index, or -1."""
    (low, high, first, end), offsets, shifts = share, table[op[_AXIS]], table[op[_TARGET]]
    for at in range(first, end):
        start, stop = max(offsets[at], low) * op[_SPAN], min(offsets[at + 1], high) * op[_SPAN]
        for place in range(start + op[_FIRST], stop, op[_STRIDE]):
            value = load(to, place, op[_WIDTH])
            if not 0 <= value < shifts[at + 1] - shifts[at]:
                return at
            store(to, place, op[_WIDTH], value + shifts[at])
    return -1


@subroutine
def _gather(
    op: np.ndarray,
    to: int,
    share: tuple[int, int, int, int],
    columns: np.ndarray,
    starts: np.ndarray,
    part_rows: np.ndarray,
    table: np.ndarray,
) -> int:
    """Run a `COPY` or a `SHIFT`. Returns the first graph with a bad index, -1 for none, or -2 if out of bounds."""
    axis, field, span, lane, width = op[_AXIS], op[_FIELD], op[_SPAN], op[_LANE], op[_WIDTH]
    (low, high, first, end), axes, shifts, checks = share, starts.shape[1] + 1, table[op[_TARGET]], op[_KIND] == SHIFT
    offsets, origins, parts = table[axis], table[axes + axis], table[2 * axes]
    sources, lengths, first = table[2 * axes + 1], table[2 * axes + 2], max(first, 0)  # So Numba tests no sign.
    part = base = size = step = skipped = code = -1
    for at in range(first, end):
        if parts[at] != part:
            part = parts[at]
            base, size = columns[part, field, _ADDRESS], columns[part, field, _BYTES]
            step = span * columns[part, field, _ELEMENT]
            skipped = lane * _length(starts, part_rows, part, axis)
        start = max(offsets[at], low)
        skip, length = (start - offsets[at]) * step, (min(offsets[at + 1], high) - start) * step
        if size == SCATTERED:
            local = table[2 * axes - 1, at]
            sources[at] = load(base, 4 * local, 8) + lane * load(base, 4 * local + 1, 8) + skip
        else:
            skip += (skipped + origins[at]) * step
            if CHECKED and skip + length > size:
                return -2
            sources[at] = base + skip
        lengths[at] = length
    soon, ahead, part, start = np.uint64(first), 0, -1, low
    for at in range(first, end):
        while np.int64(soon) < end and (np.int64(soon) <= at + 1 or ahead < _AHEAD_BYTES):
            line, stop = sources[soon] & -64, sources[soon] + min(lengths[soon], _AHEAD_BYTES)
            while line < stop:
                prefetch(line)
                line += 64
            ahead += lengths[soon] + 64
            soon += np.uint64(1)
        ahead -= lengths[at] + 64
        if parts[at] != part:
            part = parts[at]
            code = columns[part, field, _CODE]
        stop, rows = min(offsets[at + 1], high), shifts[at + 1] - shifts[at]
        here, count, start = to + start * span * width, (stop - start) * span, stop
        if lengths[at] == 0:  # It has no rows, or else torch copies this column.
            continue
        if code == RAW:
            copy(here, sources[at], lengths[at])
        elif (convert(code, here, sources[at], count, shifts[at] * checks, rows - 1) or rows == 0) and checks:
            return at
    return -1


@subroutine
def repeat(to: int, written: int, total: int) -> None:
    """Extend the `written` bytes at `to` to `total` by repeating them."""
    while written < total:
        more = min(written, total - written)
        copy(to + written, to, more)
        written += more


@subroutine
def _pad_index(op: np.ndarray, to: int, count: int, real: int, rows: int) -> None:
    """Spread `count` pad elements evenly over the target's pad rows, in rising order.

    Ends that are kept apart point at neighbouring rows, so each misses a few at the start or the end.
    """
    gap = min(op[_LENGTH], rows - real) - 1
    low, spread = (real + op[_START] % (gap + 1), rows - real - gap) if op[_LENGTH] else (rows - 1, 1)
    bits = 62
    while spread >> (62 - bits):
        bits -= 1
    slope = ((spread << bits) + count - 1) // max(count, 1)  # In fixed point, since a division for each is slow.
    if op[_WIDTH] == 8 and op[_STRIDE] == 1:
        for at in range(count):
            store(to, at, 8, low + min(at * slope >> bits, spread - 1))
    else:
        for at in range(count):
            store(to, op[_FIRST] + at * op[_STRIDE], op[_WIDTH], low + min(at * slope >> bits, spread - 1))


@subroutine
def _assign(to: int, offsets: np.ndarray, count: int, rows: int, seated: int) -> None:
    """Write each row's graph. The first `seated` pad rows have a free slot each, and the rest have the last."""
    at = 0
    for graph in range(count + 1):
        end, slot = (offsets[graph + 1], graph) if graph < count else (rows, len(offsets) - 1)
        # Whole groups of 32 spare a hard-to-predict loop; the next graph overwrites what is too much.
        while at < end and at + 32 <= rows:
            for place in range(32):
                store(to, at + place, 8, slot)
            at += 32
        for place in range(at, end):
            store(to, place, 8, slot)
        at = end
    for place in range(seated):
        store(to, offsets[count] + place, 8, count + place)


@subroutine
def _complete(op: np.ndarray, to: int, table: np.ndarray, count: int, limits: np.ndarray, names: np.ndarray) -> None:
    """Run an operation that reads no column and no pattern."""
    kind, axis, span, graphs = op[_KIND], op[_AXIS], op[_SPAN], limits.shape[1] - 1
    budget, per_slot, target = limits[0], limits[2], op[_TARGET]
    free = budget[graphs] - 1 - count
    real, rows = table[axis, count], budget[axis]
    if kind == PAD_INDEX:
        pads, first = (rows - real) * span // op[_STRIDE], table[target, count] + per_slot[target] * free
        _pad_index(op, to + real * span * op[_WIDTH], pads, first, budget[target])
    elif kind == COUNTS:
        for at in range(count, rows - 1):
            store(to, at, op[_WIDTH], per_slot[target])
        store(to, rows - 1, op[_WIDTH], budget[target] - table[target, count] - per_slot[target] * free)
    elif kind == MASK:
        fill(to, 1, real)
        fill(to + real, 0, rows - real)
    elif kind == IDS:
        for at in range(rows):
            store(to, at, 8, names[at] if at < count else -1)
    elif kind == OFFSETS:
        for at in range(budget[graphs]):
            store(to, at, 8, span * (at if axis == graphs else table[axis, at] + per_slot[axis] * max(at - count, 0)))
        store(to, budget[graphs], 8, span * rows)
    elif axis == graphs:
        for at in range(rows * span):
            store(to, at, 8, at // span)
    else:
        _assign(to, table[axis], count, rows, per_slot[axis] * free)


@subroutine
def _pad(op: np.ndarray, to: int, steps: int, patterns: np.ndarray, piece: int, pieces: int) -> None:
    """Write one piece of `steps` of padding. A piece begins where the pattern does."""
    total, period = steps * op[_SPAN] * op[_WIDTH], max(op[_LENGTH], 1)
    periods = (total + period - 1) // period
    low, high = periods * piece // pieces * period, min(periods * (piece + 1) // pieces * period, total)
    if op[_LENGTH] == 0:
        fill(to + low, 0, high - low)
    elif low < high:
        copy(to + low, np.int64(patterns.ctypes.data) + op[_START], min(period, high - low))
        repeat(to + low, period, high - low)


@kernel
def assemble(
    program: np.ndarray,
    patterns: np.ndarray,
    limits: np.ndarray,
    ids: np.ndarray,
    names: np.ndarray,
    bounds: np.ndarray,
    index: np.ndarray,
    starts: np.ndarray,
    part_rows: np.ndarray,
    columns: np.ndarray,
    outputs: np.ndarray,
    tables: np.ndarray,
    counters: int,
    pieces: int,
) -> int:
    """Write one batch for each of `tables`, from the graphs `ids[bounds[k]:bounds[k + 1]]`.

    Args:
        limits: By axis, with the graph slots last: the budget, the room in a full batch, and `Axis.per_slot`.
        names: What `graph_ids` says for each of `ids`.
        index, starts, part_rows: See `Columns`.
        columns: By part and field, the four numbers that describe a column.
        outputs: The address of each output, and its bytes for one micro-batch.
        tables: Receives each micro-batch's offsets; see `_locate`.
        counters, pieces: Each micro-batch is written in `pieces`. If threads share the call, each with `tables` of
            its own, `counters` is the address of the pieces finished, and then of those taken in each micro-batch.

    Returns:
        `DONE`, or a fault in the low three bits. Above those, `BAD_INDEX` has the position in `ids` times
        the length of the program, plus the operation.
    """
    budget = limits[0]
    for micro in range(len(tables)):
        table, low, count = tables[micro], bounds[micro], bounds[micro + 1] - bounds[micro]
        status = _locate(ids[low : low + count], index, starts, part_rows, limits, table)
        if status != DONE:
            return status
        piece = fetch_add(counters + 8 * (1 + micro), 1) if counters else 0
        while piece < pieces:
            for number in range(len(program)):
                op, bad = program[number], -1
                kind, output, axis, lane = op[_KIND], op[_OUTPUT], op[_AXIS], op[_LANE]
                step, real, rows = op[_SPAN] * op[_WIDTH], table[axis, count], budget[axis]
                to = outputs[output, 0] + micro * outputs[output, 1] + lane * rows * step
                if CHECKED and kind != OFFSETS and (real > rows or (lane + 1) * rows * step > outputs[output, 1]):
                    return OUT_OF_BOUNDS
                if kind <= SHIFT:
                    bad = _gather(op, to, _share(table[axis], count, piece, pieces), columns, starts, part_rows, table)
                elif kind == SHIFT_IN_PLACE:
                    bad = _shift_in_place(op, to, _share(table[axis], count, piece, pieces), table)
                elif kind == PAD and op[_STRIDE] == 1:
                    _pad(op, to + real * step, rows - real, patterns, piece, pieces)
                elif (output + lane) % pieces != piece:  # The rest is done whole, and in order for each lane.
                    continue
                elif kind == PAD:
                    _pad(op, to + real * step, rows - real, patterns, 0, 1)
                else:
                    _complete(op, to, table, count, limits, names[low:])
                if bad != -1:
                    return BAD_INDEX | ((low + bad) * len(program) + number) << 3 if bad >= 0 else OUT_OF_BOUNDS
            if not counters:
                break
            fetch_add(counters, 1)
            piece = fetch_add(counters + 8 * (1 + micro), 1)
    return DONE
