"""The copy kernel: one call runs a program of operations that writes every tensor of a batch.

It works on addresses, and stays in bounds by construction. `_locate` checks that each graph's rows lie
inside its columns and that the batch's rows fit the budget; every operation touches only such rows. With
`NUMBA_BOUNDSCHECK=1` each access is also checked against the true extent of its array.
"""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from ...intrinsics import copy, fill, load, narrow, prefetch, shift_line_2, shift_line_4, shift_line_8, store
from ...jit import kernel, subroutine

COPY, SHIFT, NARROW, PAD, PAD_INDEX, MASK, ASSIGN, OFFSETS, IDS = range(9)
#: What `assemble` returns.
DONE, OVER_SIZE, BAD_INDEX, BAD_GRAPH, OUT_OF_BOUNDS = range(5)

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
    #: `PAD`: where its bytes begin among the patterns. `PAD_INDEX`: how far its cycle is turned.
    start: int = 0
    #: `PAD`: the bytes of its pattern, or 0 for zeros. `PAD_INDEX`: 1 to spread, 0 to stay on the last row.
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
    capacity: np.ndarray,
    table: np.ndarray,
) -> int:
    """Fill `table`: by axis, the graphs' offsets in the batch; then those in their columns; then their parts.

    Its last row is scratch space.
    """
    axes, count = starts.shape[1], len(ids)
    if count > capacity[axes]:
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
        if table[axis, count] > capacity[axis]:
            return OVER_SIZE
        for at in range(count + 1, table.shape[1]):
            table[axis, at] = table[axis, count]
    return DONE


@subroutine
def _shift(op: np.ndarray, to: int, source: int, size: int, offset: int, limit: int) -> bool:
    """Copy `size` bytes of indices, adding `offset`. Returns whether all were in `range(limit)`."""
    width, bad = op[_WIDTH], size if limit == 0 else 0
    if op[_STRIDE] > 1 or width == 1:
        for at in range(op[_FIRST], size // width, op[_STRIDE]):
            value = load(source, at, width)
            bad |= not 0 <= value < limit
            store(to, at, width, value + offset)
        return bad == 0
    for at in range(0, size, 64):
        left = min(size - at, 64)
        if width == 8:
            bad |= shift_line_8(to + at, source + at, left >> 3, offset, limit - 1)
        elif width == 4:
            bad |= shift_line_4(to + at, source + at, left >> 2, offset, limit - 1)
        else:
            bad |= shift_line_2(to + at, source + at, left >> 1, offset, limit - 1)
    return bad == 0


@subroutine
def _gather(
    op: np.ndarray,
    to: int,
    count: int,
    columns: np.ndarray,
    starts: np.ndarray,
    part_rows: np.ndarray,
    table: np.ndarray,
) -> int:
    """Run a `COPY` or a `SHIFT`. Returns the place of the first graph with a bad index, or -1."""
    axis, field, target, step = op[_AXIS], op[_FIELD], op[_TARGET], op[_SPAN] * op[_WIDTH]
    axes = starts.shape[1] + 1
    offsets, origins, parts, sources = table[axis], table[axes + axis], table[2 * axes], table[2 * axes + 1]
    for at in range(count):
        base = columns[parts[at], field, 0]
        skip = (op[_LANE] * _length(starts, part_rows, parts[at], axis) + origins[at]) * step
        if CHECKED and base and skip + (offsets[at + 1] - offsets[at]) * step > columns[parts[at], field, 1]:
            return count
        sources[at] = base + skip if base else 0  # Without an address, the caller copies the column itself.
    soon = 0
    for at in range(count):
        while soon < count and (
            soon <= at + 1 or (offsets[soon] - offsets[at]) * step + 64 * (soon - at) < _AHEAD_BYTES
        ):
            line, end = (
                sources[soon] & -64,
                sources[soon] + min((offsets[soon + 1] - offsets[soon]) * step, _AHEAD_BYTES),
            )
            while line < end:
                prefetch(line)
                line += 64
            soon += 1
        here, size = to + offsets[at] * step, (offsets[at + 1] - offsets[at]) * step
        if sources[at] == 0:
            continue
        if op[_KIND] == COPY:
            copy(here, sources[at], size)
        elif not _shift(op, here, sources[at], size, table[target, at], table[target, at + 1] - table[target, at]):
            return at
    return -1


@subroutine
def _repeat(to: int, written: int, total: int) -> None:
    """Extend the `written` bytes at `to` to `total` by repeating them."""
    while written < total:
        more = min(written, total - written)
        copy(to + written, to, more)
        written += more


@subroutine
def _pad_index(op: np.ndarray, to: int, count: int, real: int, rows: int) -> None:
    """Point `count` pad elements at the target's pad rows in turn, starting from its last."""
    width, first, stride = op[_WIDTH], op[_FIRST], op[_STRIDE]
    cycle = rows - real if op[_LENGTH] else 1
    turn = op[_START] % cycle
    written = min(count, cycle) if stride == 1 else count
    for at in range(written):
        store(to, first + at * stride, width, rows - 1 - turn)
        turn = turn + 1 if turn + 1 < cycle else 0
    _repeat(to, written * width, count * width)


@subroutine
def _assign(to: int, offsets: np.ndarray, count: int, rows: int) -> None:
    """Write each row's graph. Pad rows belong to the last slot."""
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
) -> int:
    """Write one batch for each of `tables`, from the graphs `ids[bounds[k]:bounds[k + 1]]`.

    Args:
        limits: Rows 0 and 1 are the budget and the capacity, by axis, with the graph slots last.
        names: What `graph_ids` says for each of `ids`.
        index, starts, part_rows: See `Columns`.
        columns: The address and the bytes of each part's columns.
        outputs: The address of each output, and its bytes for one micro-batch.
        tables: Receives each micro-batch's offsets; see `_locate`.

    Returns:
        `DONE`, or a fault in the low three bits. Above those, `BAD_INDEX` has the position in `ids` times
        the length of the program, plus the operation.
    """
    budget, graphs = limits[0], limits.shape[1] - 1
    for micro in range(len(tables)):
        table, low, count = tables[micro], bounds[micro], bounds[micro + 1] - bounds[micro]
        status = _locate(ids[low : low + count], index, starts, part_rows, limits[1], table)
        if status != DONE:
            return status
        for number in range(len(program)):
            op = program[number]
            kind, output, axis, span, lane = op[_KIND], op[_OUTPUT], op[_AXIS], op[_SPAN], op[_LANE]
            step, real, rows = span * op[_WIDTH], table[axis, count], budget[axis]
            to = outputs[output, 0] + micro * outputs[output, 1] + lane * rows * step
            if CHECKED and kind != OFFSETS and (real > rows or (lane + 1) * rows * step > outputs[output, 1]):
                return OUT_OF_BOUNDS
            if kind <= SHIFT:
                bad = _gather(op, to, count, columns, starts, part_rows, table)
                if bad >= 0:
                    return BAD_INDEX | ((low + bad) * len(program) + number) << 3 if bad < count else OUT_OF_BOUNDS
            elif kind == NARROW:
                for at in range(count):
                    narrow(
                        to + 4 * at, columns[table[2 * graphs + 2, at], op[_FIELD], 0] + 8 * table[2 * graphs + 1, at]
                    )
            elif kind == PAD and op[_LENGTH] == 0:
                fill(to + real * step, 0, (rows - real) * step)
            elif kind == PAD:
                written = min(op[_LENGTH], (rows - real) * step)
                copy(to + real * step, np.int64(patterns.ctypes.data) + op[_START], written)
                _repeat(to + real * step, written, (rows - real) * step)
            elif kind == PAD_INDEX:
                _pad_index(
                    op,
                    to + real * step,
                    (rows - real) * span // op[_STRIDE],
                    table[op[_TARGET], count],
                    budget[op[_TARGET]],
                )
            elif kind == MASK:
                fill(to, 1, real)
                fill(to + real, 0, rows - real)
            elif kind == IDS:
                for at in range(rows):
                    store(to, at, 8, names[low + at] if at < count else -1)
            elif kind == OFFSETS:
                for at in range(budget[graphs]):
                    store(to, at, 8, span * (at if axis == graphs else table[axis, at]))
                store(to, budget[graphs], 8, span * rows)
            elif axis == graphs:
                for at in range(rows * span):
                    store(to, at, 8, at // span)
            else:
                _assign(to, table[axis], count, rows)
    return DONE
