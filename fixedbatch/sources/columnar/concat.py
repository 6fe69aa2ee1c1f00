"""Concatenating one field's tensors, with the checks that the copy kernel relies on."""

from __future__ import annotations

import math
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from ...intrinsics import copy, load, prefetch, store
from ...jit import kernel
from ...planning.plan import NO_IDS
from ...schema.dtypes import INDEX_DTYPES, item_size
from ...schema.fields import CAT, CPU, Field
from .columns import Scattered, as_column
from .narrow import new_column
from .recall import ADDRESS, LANE, MOST_DIMENSIONS, ROWS, STEP, Recall, handles

#: From this size on, a second copy of a column costs more than a second look at its pieces.
_LARGE_BYTES = 1 << 18
_dtype, _shape, _is_cpu = attrgetter("dtype"), attrgetter("shape"), attrgetter("is_cpu")
_requires_grad = attrgetter("requires_grad")


def require(condition: object) -> None:
    if not condition:
        raise ValueError("the graphs do not match the schema")


def concat(
    field: Field, pieces: list[Tensor], defer: bool, recall: Recall | None = None, ids: np.ndarray = NO_IDS
) -> tuple[Tensor | Scattered, list[int]]:
    """The column of a field, and each piece's rows.

    With `defer`, the column is read once, and soon. `recall` may know the pieces, by the `ids` of their graphs.
    """
    found = recall.find(ids, pieces) if recall else None
    if found is not None and (field.dtype in INDEX_DTYPES or not any(map(_requires_grad, pieces))):
        return _by_address(field, pieces, found, defer), found[:, ROWS].tolist()
    first = pieces[0]
    if len(pieces) == 1 and defer and field.form == CAT and first.dim() > field.dim:
        require(first.dtype == field.dtype)
        rows = [first.size(field.dim)]
        return _checked(field, first, rows[0]), rows
    if len(pieces) > 8:
        _warm(handles(pieces))
    require(set(map(_dtype, pieces)) == {field.dtype})
    width = field.width
    if field.form != CAT:
        rows = [1] * len(pieces)
    elif width > 1:
        rows = [count // width for count in map(Tensor.numel, pieces)]
    else:
        rows = list(map(Tensor.numel, pieces)) if width else [piece.size(field.dim) for piece in pieces]
    total = sum(rows)
    large = defer and total * width * item_size(field.dtype) >= _LARGE_BYTES
    if recall or large or (_is_matrix(field) and len(pieces) > 2):
        found = _locate(field, pieces, rows)
        if found is not None:
            if recall and len(field.shape(0)) <= MOST_DIMENSIONS:
                recall.keep(ids, pieces, found)
            return _by_address(field, pieces, found, defer), rows
    if field.form != CAT:
        return _checked(field, torch.stack(pieces), total), rows
    if type(first) is not Tensor:
        pieces = [as_column(field, piece) for piece in pieces]
    column = torch.cat(pieces, field.dim)
    if total == 0 and column.shape == (0,):
        column = column.reshape(*field.outer, 0, *field.inner)
    return _checked(field, column, total), rows


def _checked(field: Field, column: Tensor, rows: int) -> Tensor:
    require(column.shape == (*field.outer, rows, *field.inner) and column.layout is torch.strided)
    require(column.device == field.device or field.targets)
    return as_column(field, column)


def _is_matrix(field: Field) -> bool:
    """Whether it is like `edge_index`. Past dimension 0, `torch.cat` is slow."""
    return field.dim == 1 and not field.inner and item_size(field.dtype) <= 8


def _locate(field: Field, pieces: list[Tensor], rows: list[int]) -> np.ndarray | None:
    """Where each piece lies, in the columns that `Recall` keeps; `None` unless a kernel may read them all."""
    if field.device != CPU or set(map(type, pieces)) != {Tensor} or not all(map(_is_cpu, pieces)):
        return None
    shapes = {n: (*field.outer, n, *field.inner) if field.form == CAT else field.inner for n in set(rows)}
    if list(map(_shape, pieces)) != list(map(shapes.__getitem__, rows)):
        return None
    if field.dtype not in INDEX_DTYPES and (any(map(_requires_grad, pieces)) or any(map(Tensor.is_neg, pieces))):
        return None
    if field.dtype.is_complex and any(map(Tensor.is_conj, pieces)):
        return None
    found, size = np.empty((len(pieces), 4), dtype=np.int64), item_size(field.dtype)
    found[:, ADDRESS], found[:, ROWS] = list(map(Tensor.data_ptr, pieces)), rows
    if all(map(Tensor.is_contiguous, pieces)):
        found[:, LANE], found[:, STEP] = found[:, ROWS] * (math.prod(field.inner) * size), size
    elif _is_matrix(field):  # A transposed list of pairs, as `from_smiles` makes.
        found[:, LANE], found[:, STEP] = np.array([*zip(*map(Tensor.stride, pieces))]) * size
    else:
        return None
    return found


def _by_address(field: Field, pieces: list[Tensor], found: np.ndarray, defer: bool) -> Tensor | Scattered:
    size = item_size(field.dtype)
    if defer and (not field.outer or (found[:, STEP] == size).all()):
        return Scattered(pieces, found)
    column = new_column((*field.outer, int(found[:, ROWS].sum()), *field.inner), field.dtype)
    _join_lanes(found, math.prod(field.outer), math.prod(field.inner), size, column.data_ptr())
    return column


@kernel
def _join_lanes(found: np.ndarray, lanes: int, across: int, size: int, to: int) -> None:
    for piece in found:
        for line in range(0, min(lanes * piece[ROWS] * across * size, 1024), 64):
            prefetch(piece[ADDRESS] + line)
    for lane in range(lanes):
        for piece in found:
            source, count = piece[ADDRESS] + lane * piece[LANE], piece[ROWS] * across
            if piece[STEP] == size:
                copy(to, source, count * size)
            else:
                for at in range(count):
                    store(to, at, size, load(source + at * piece[STEP], 0, size))
            to += count * size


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
