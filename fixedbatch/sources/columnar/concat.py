"""Concatenating one field's tensors, with the checks that the copy kernel relies on."""

from __future__ import annotations

import math
from functools import partial
from operator import attrgetter, itemgetter

import numpy as np
import torch
from torch import Tensor

from ...intrinsics import copy, load, prefetch, store
from ...jit import kernel
from ...schema.fields import CAT, Field
from .columns import Deferred, as_column

#: From this size on, a second copy of a column costs more than a second look at its pieces.
_LARGE_BYTES = 1 << 18
_dtype, _shape, _is_cpu = attrgetter("dtype"), attrgetter("shape"), attrgetter("is_cpu")
_handle = Tensor._cdata.__get__  # type: ignore[attr-defined]


def require(condition: object) -> None:
    if not condition:
        raise ValueError("the graphs do not match the schema")


def concat(field: Field, pieces: list[Tensor], defer: bool) -> tuple[Tensor | Deferred, list[int]]:
    """The column of a field, and each piece's rows. With `defer`, the column is read once, and soon."""
    first = pieces[0]
    if len(pieces) == 1 and defer and field.form == CAT and first.dim() > field.dim:
        require(first.dtype == field.dtype)
        rows = [first.size(field.dim)]
        return _checked(field, first, rows[0]), rows
    if len(pieces) > 8:
        _warm(np.fromiter(map(_handle, pieces), np.int64, len(pieces)))
    require(set(map(_dtype, pieces)) == {field.dtype})
    if field.form != CAT:
        return _checked(field, torch.stack(pieces), len(pieces)), [1] * len(pieces)
    width = field.width
    if field.targets and field.outer and len(pieces) > 2:
        joined = _concat_indices(field, pieces)
        if joined:
            return joined
    if width > 1:
        rows = [count // width for count in map(Tensor.numel, pieces)]
    else:
        rows = list(map(Tensor.numel, pieces)) if width else [piece.size(field.dim) for piece in pieces]
    total = sum(rows)
    large = defer and not field.outer and total * width * pieces[0].element_size() >= _LARGE_BYTES
    if large and not field.targets and all(_is_simple(piece, field) for piece in pieces):
        return Deferred(partial(torch.cat, pieces)), rows
    if type(pieces[0]) is not Tensor:
        pieces = [as_column(field, piece) for piece in pieces]
    column = torch.cat(pieces, field.dim)
    if total == 0 and column.shape == (0,):
        column = column.reshape(*field.outer, 0, *field.inner)
    return _checked(field, column, total), rows


def _checked(field: Field, column: Tensor, rows: int) -> Tensor:
    require(column.shape == (*field.outer, rows, *field.inner) and column.layout is torch.strided)
    require(column.device == field.device or field.targets)
    return as_column(field, column)


def _is_simple(piece: Tensor, field: Field) -> bool:
    return piece.shape[1:] == field.inner and piece.is_cpu and not (piece.requires_grad or piece.is_sparse)


def _concat_indices(field: Field, pieces: list[Tensor]) -> tuple[Tensor, list[int]] | None:
    """Join tensors like `edge_index` by address. Past dimension 0, `torch.cat` is slow for integers."""
    if set(map(type, pieces)) != {Tensor}:
        return None
    shapes, dim = list(map(_shape, pieces)), field.dim
    if field.inner or dim > 1 or set(map(len, shapes)) != {2} or not all(map(_is_cpu, pieces)):
        return None
    require(set(map(itemgetter(0), shapes)) == {math.prod(field.outer)})
    rows = list(map(itemgetter(1), shapes))
    column = torch.empty((*field.outer, sum(rows)), dtype=field.dtype, device="cpu")
    strides = (rows, [1] * len(rows)) if all(map(Tensor.is_contiguous, pieces)) else zip(*map(Tensor.stride, pieces))
    table = np.array([list(map(Tensor.data_ptr, pieces)), rows, *strides], dtype=np.int64)
    _join_lanes(table, column.size(0), column.size(1), column.element_size(), column.data_ptr())
    return column, rows


@kernel
def _join_lanes(table: np.ndarray, lanes: int, total: int, width: int, to: int) -> None:
    """`table` has each piece's address, length and two strides."""
    for at in range(table.shape[1]):
        for lane in range(lanes):
            here, source = to + lane * total * width, table[0, at] + lane * table[2, at] * width
            if table[3, at] == 1:
                copy(here, source, table[1, at] * width)
            else:  # A transposed list of pairs, as `from_smiles` makes.
                for row in range(table[1, at]):
                    store(here, row, width, load(source, row * table[3, at], width))
        to += table[1, at] * width


@kernel
def _warm(handles: np.ndarray) -> None:
    """Fetch the C++ objects behind tensors together. Waiting for each in turn is most of the cost of a list."""
    for handle in handles:
        for line in range(4):
            prefetch(handle + 64 * line)
    for handle in handles:
        storage = load(handle, 2, 8)  # Only a hint: were this word something else, it would do no harm.
        prefetch(storage)
        prefetch(storage + 64)
