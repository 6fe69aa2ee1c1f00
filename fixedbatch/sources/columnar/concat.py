"""Concatenating one field's tensors, with the checks that the copy kernel relies on."""

from __future__ import annotations

import itertools
import math
from operator import attrgetter, itemgetter
from typing import Sequence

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
_MANY_FIELDS = 7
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


class JointRecall:
    """Recalls the tensors of many fields at once, which is far quicker than field by field. It is false for few."""

    def __init__(self, fields: dict[int, Field]) -> None:
        self._keys = {
            at: f.path[0] for at, f in fields.items() if not f.path[1:] and len(f.shape(0)) <= MOST_DIMENSIONS
        }
        self._recall, self._places = Recall(), np.arange(len(self._keys))[:, None]

    def __bool__(self) -> bool:
        return len(self._keys) >= _MANY_FIELDS

    def warm(self, ids: np.ndarray) -> None:
        self._recall.warm(self._slots(ids))

    def find(self, ids: np.ndarray, held: list[dict[str, Tensor]]) -> dict[int, tuple[Scattered, list[int]]]:
        """By field, what `concat` would give with `defer`; nothing, unless each tensor is as it was."""
        pieces = list(map(list, zip(*map(itemgetter(*self._keys.values()), held))))
        tensors = list(itertools.chain.from_iterable(pieces))
        found = self._recall.find(self._slots(ids), tensors)
        if found is None or any(map(_requires_grad, tensors)):
            return {}
        found = found.reshape(len(pieces), len(ids), -1)
        addresses = itertools.count(found.ctypes.data, found.strides[0])
        return dict(zip(self._keys, zip(map(Scattered, pieces, found, addresses), found[:, :, ROWS].tolist())))

    def keep(self, ids: np.ndarray, columns: Sequence[object]) -> None:
        """`columns` are what `concat` gave, by field. A field that it had to copy is left to it from now on."""
        own = {at: column for at in self._keys if isinstance(column := columns[at], Scattered)}
        if len(own) < len(self._keys):
            self._keys = {at: self._keys[at] for at in own}
            self._recall, self._places = Recall(), self._places[: len(own)]
        if own:
            tensors = [piece for column in own.values() for piece in column.pieces]
            self._recall.keep(self._slots(ids), tensors, np.concatenate([column.table for column in own.values()]))

    def _slots(self, ids: np.ndarray) -> np.ndarray:
        return (ids * len(self._places) + self._places).ravel()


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
        return Scattered(pieces, found, found.ctypes.data)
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
