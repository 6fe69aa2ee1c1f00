"""The kernel for the padding that depends on a batch's real rows: species, and the length of pad edges."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...intrinsics import copy, load, store
from ...jit import kernel, subroutine
from .gather import repeat

#: Pad edges are doubled in length at most so often, whatever infinities a structure holds.
MOST_DOUBLINGS = 40


class Place(NamedTuple):
    """One row of the kernel's table: a tensor of the batch."""

    output: int = -1
    axis: int = 0
    #: Elements in a row, and the bytes of each. Those are negative for shifts that are integers.
    span: int = 0
    width: int = 8
    action: int = 0


_OUTPUT, _AXIS, _SPAN, _WIDTH, _ACTION = range(5)
#: The table begins with these, which give the edges' lengths. Cells are there only if the shifts count them.
POSITIONS, EDGES, SHIFTS, CELLS = range(4)
#: What is done to the pad rows of each later one. The action of `SHIFTS` is their sign.
COPY_FIRST, STRETCH = range(2)


@subroutine
def _number(base: int, at: int, width: int) -> float:
    word = load(base, at, abs(width))
    if width < 0:
        return np.float64(word << (64 + 8 * width) >> (64 + 8 * width))
    return np.float64(np.int64(word).view(np.float64) if width == 8 else np.int32(word).view(np.float32))


@subroutine
def _point(base: int, row: int, width: int) -> tuple[float, float, float]:
    return _number(base, 3 * row, width), _number(base, 3 * row + 1, width), _number(base, 3 * row + 2, width)


@subroutine
def _address(place: np.ndarray, outputs: np.ndarray, micro: int) -> int:
    return outputs[place[_OUTPUT], 0] + micro * outputs[place[_OUTPUT], 1] if place[_OUTPUT] >= 0 else 0


@subroutine
def _is_zero(address: int, size: int) -> bool:
    bits = 0
    for at in range(size // 4):
        bits |= load(address, at, 4) & 0x7FFFFFFF
    return bits == 0


@subroutine
def _diagonal(positions: int, low: int, high: int, width: int) -> float:
    """The square of the longest distance that so many points could have."""
    total = 0.0
    for column in range(3):
        least = most = _number(positions, 3 * low + column, width)
        for row in range(low + 1, high):
            value = _number(positions, 3 * row + column, width)
            least, most = min(least, value), max(most, value)
        total += (most - least) ** 2
    return total


@subroutine
def _longest(
    places: np.ndarray, outputs: np.ndarray, micro: int, table: np.ndarray, rows: np.ndarray, graph: int, enough: float
) -> float:
    """The square of the length of a graph's longest edge, or any number below `enough` if that is."""
    positions, edges = _address(places[POSITIONS], outputs, micro), _address(places[EDGES], outputs, micro)
    shifts, cells = _address(places[SHIFTS], outputs, micro), _address(places[CELLS], outputs, micro)
    nodes, links = table[places[POSITIONS, _AXIS]], table[places[EDGES, _AXIS]]
    low, high, width, size = links[graph], links[graph + 1], places[POSITIONS, _WIDTH], places[SHIFTS, _WIDTH]
    if shifts and size > 0 and _is_zero(shifts + 3 * low * size, 3 * (high - low) * size):
        shifts = 0
    if low == high or (not shifts and _diagonal(positions, nodes[graph], nodes[graph + 1], width) < enough):
        return 0.0
    a, b, c = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
    if cells:
        each = places[CELLS, _WIDTH]
        a, b, c = _point(cells, 3 * graph, each), _point(cells, 3 * graph + 1, each), _point(cells, 3 * graph + 2, each)
    longest, lane, sign = 0.0, rows[places[EDGES, _AXIS]], places[SHIFTS, _ACTION]
    for edge in range(low, high):
        source = _point(positions, load(edges, edge, places[EDGES, _WIDTH]), width)
        target = _point(positions, load(edges, lane + edge, places[EDGES, _WIDTH]), width)
        u, v, w = _point(shifts, edge, size) if shifts else (0.0, 0.0, 0.0)
        x = target[0] - source[0] + sign * (u * a[0] + v * b[0] + w * c[0])
        y = target[1] - source[1] + sign * (u * a[1] + v * b[1] + w * c[1])
        z = target[2] - source[2] + sign * (u * a[2] + v * b[2] + w * c[2])
        square = x * x + y * y + z * z
        longest = square if square > longest else longest
    return longest


@subroutine
def _stretch(address: int, count: int, width: int, factor: float) -> None:
    for at in range(count):
        value = _number(address, at, width) * factor
        word = np.float64(value).view(np.int64) if width == 8 else np.int64(np.float32(value).view(np.int32))
        store(address, at, width, word)


@kernel
def finish(
    places: np.ndarray,
    spacing: float,
    rows: np.ndarray,
    outputs: np.ndarray,
    tables: np.ndarray,
    ids: np.ndarray,
    bounds: np.ndarray,
    known: np.ndarray,
) -> None:
    """Mend the padding of what `gather.assemble` has written, with its `outputs`, `tables`, `ids` and `bounds`.

    Args:
        spacing: The length of a pad edge. It is doubled until no real edge is as long.
        rows: The budget by axis.
        known: By graph, 1 more than the doublings that it calls for, or 0 until that has been measured.
    """
    for micro in range(len(tables)):
        table, count, doublings = tables[micro], bounds[micro + 1] - bounds[micro], 0
        for graph in range(count if places[POSITIONS, _OUTPUT] >= 0 else 0):
            name = ids[bounds[micro] + graph]
            if not known[name]:
                longest, needed = _longest(places, outputs, micro, table, rows, graph, spacing**2), 0
                while needed < MOST_DOUBLINGS and longest >= (spacing * (1 << needed)) ** 2:
                    needed += 1
                known[name] = 1 + needed
            doublings = max(doublings, known[name] - 1)
        for place in places[CELLS + 1 :]:
            base, step = _address(place, outputs, micro), place[_SPAN] * place[_WIDTH]
            real, pads = table[place[_AXIS], count], rows[place[_AXIS]] - table[place[_AXIS], count]
            if place[_ACTION] == COPY_FIRST and real and pads:
                copy(base + real * step, base, step)
                repeat(base + real * step, step, pads * step)
            elif place[_ACTION] == STRETCH and doublings:
                _stretch(base + real * step, pads * place[_SPAN], place[_WIDTH], 1 << doublings)
