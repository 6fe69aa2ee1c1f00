"""Recognizing the tensors of a list of graphs from one epoch to the next.

Asking torch for the dtype, shape, strides and address of every tensor is most of the cost of a list. So the answers
are kept, with a checksum of the C++ object that they came from, and are used only while that checksum holds.
No value is kept, so an edit of any kind shows at once.

Where that object keeps what is found by trial, once in each process. If a trial fails, nothing is recalled.
"""

from __future__ import annotations

import ctypes
from functools import lru_cache
from typing import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ...intrinsics import load, prefetch
from ...jit import kernel, subroutine

#: What is known of a tensor: its address, its bytes from lane to lane and from element to element, and its rows.
ADDRESS, LANE, STEP, ROWS = range(4)
#: Beside that, the checksum, and where its Python object, its C++ object and its storage were.
_CHECKSUM, _OBJECT, _HANDLE, _STORAGE = range(4, 8)
#: Beyond this many dimensions, the shape lies outside the C++ object.
MOST_DIMENSIONS = 5
_handle = Tensor._cdata.__get__  # type: ignore[attr-defined]


class Recall:
    """What was found of one field's tensors, by the index of their graph."""

    def __init__(self) -> None:
        self._table = np.zeros((0, 8), dtype=np.int64)

    def __reduce__(self) -> tuple[object, ...]:
        return Recall, ()

    def warm(self, ids: np.ndarray) -> None:
        """Start to fetch all that `find` will touch. Waiting for each object in turn takes several times as long."""
        _warm_tensors(self._table, ids)

    def find(self, ids: np.ndarray, tensors: list[Tensor]) -> np.ndarray | None:
        """What `keep` was given, if each tensor is still as it was then."""
        found, words = np.empty((len(ids), 4), dtype=np.int64), _words()
        return found if words and _find(self._table, ids, handles(tensors), *words, found) else None

    def keep(self, ids: np.ndarray, tensors: list[Tensor], found: np.ndarray) -> None:
        if words := _words():
            table = self._table = _grown(self._table, ids)
            table[ids, :_CHECKSUM], table[ids, _OBJECT] = found, _addresses(tensors)
            _sign(table, ids, handles(tensors), *words)


class Trail:
    """Where the Python objects were that lead to each graph's attributes. These are only ever prefetched."""

    def __init__(self) -> None:
        self._table = np.zeros((0, 0), dtype=np.int64)

    def __reduce__(self) -> tuple[object, ...]:
        return Trail, ()

    def warm(self, ids: np.ndarray) -> bool:
        """Start to fetch them. Returns whether all these graphs have been seen."""
        return _warm_objects(self._table, ids)

    def keep(self, ids: np.ndarray, objects: list[Sequence[object]], dicts: list[Sequence[dict[str, object]]]) -> None:
        """Each list has an entry for each of `ids`."""
        headers = np.array([*map(_addresses, dicts), *map(_addresses, objects)])
        width = len(headers) + 4 * len(dicts)
        table = self._table = _grown(self._table.reshape(-1, width), ids)
        _note_objects(table, ids, headers, len(dicts))


def handles(tensors: list[Tensor]) -> np.ndarray:
    """The addresses of their C++ objects."""
    return np.fromiter(map(_handle, tensors), np.int64, len(tensors))


def _addresses(objects: Sequence[object]) -> np.ndarray:
    return np.fromiter(map(id, objects), np.int64, len(objects))


def _grown(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
    missing = int(ids.max()) + 1 - len(table)
    return np.pad(table, ((0, max(missing, len(table) // 8)), (0, 0))) if missing > 0 else table


_EDITS: tuple[Callable[[Tensor], object], ...] = (
    Tensor.t_,
    lambda tensor: tensor.unsqueeze_(2),
    lambda tensor: tensor.resize_(2, 3),
    lambda tensor: tensor.as_strided_((3, 3), (4, 1)),
    lambda tensor: tensor.as_strided_((3, 3), (3, 1), 1),
    lambda tensor: tensor.untyped_storage().resize_(4096),
    lambda tensor: setattr(tensor, "data", tensor.data.view(torch.int64)),
    lambda tensor: setattr(tensor, "data", tensor.data.conj()),
    lambda tensor: setattr(tensor, "data", tensor.data.clone()),
)


@lru_cache(maxsize=None)
def _words() -> tuple[int, int, int] | None:
    """The word of a tensor that points at its storage, the end of those that describe it, and its storage's address."""

    def place(value: int, address: int, words: int) -> int:
        return next(at for at in range(words) if ctypes.c_int64.from_address(address + 8 * at).value == value)

    def shows(edit: Callable[[Tensor], object], words: tuple[int, int, int]) -> bool:
        tensor = torch.zeros(16, dtype=torch.complex64, device="cpu").resize_(3, 3)
        table, ids, found = np.zeros((1, 8), dtype=np.int64), np.zeros(1, dtype=np.int64), np.empty((1, 4), np.int64)
        _sign(table, ids, handles([tensor]), *words)
        before = _find(table, ids, handles([tensor]), *words, found)
        edit(tensor)
        return before and not _find(table, ids, handles([tensor]), *words, found)

    try:
        tensor = torch.zeros(37, 41, device="cpu")
        storage = tensor.untyped_storage()._cdata
        first, last = place(storage, _handle(tensor), 6), place(tensor.numel(), _handle(tensor), 24)
        trials = ((first, end, place(tensor.data_ptr(), storage, 6)) for end in range(last + 2, last + 5))
        return next(words for words in trials if all(shows(edit, words) for edit in _EDITS))
    except (AttributeError, RuntimeError, StopIteration):
        return None


@subroutine
def _mix(word: int, place: int) -> int:
    bits = (word + place * 0x369DEA0F31A53F85) * 0x2545F4914F6CDD1D
    return (bits ^ (bits >> 32)) * 0x2545F4914F6CDD1D


@subroutine
def _checksum(known: np.ndarray, handle: int, first: int, end: int, data: int) -> int:
    storage = load(handle, first, 8)
    total = _mix(load(storage, data, 8) if storage else 0, end)
    for at in range(first, end):
        total += _mix(load(handle, at, 8), at)
    for at in range(_CHECKSUM):  # So that an entry that another thread is writing is not taken.
        total += _mix(known[at], -at)
    return total


@kernel
def _sign(table: np.ndarray, ids: np.ndarray, handles: np.ndarray, first: int, end: int, data: int) -> None:
    for at in range(len(ids)):
        known = table[ids[at]]
        known[_CHECKSUM] = _checksum(known, handles[at], first, end, data)
        known[_HANDLE], known[_STORAGE] = handles[at], load(handles[at], first, 8)


@kernel
def _find(
    table: np.ndarray, ids: np.ndarray, handles: np.ndarray, first: int, end: int, data: int, found: np.ndarray
) -> bool:
    for at in range(len(ids)):
        if not 0 <= ids[at] < len(table):
            return False
        for column in range(_CHECKSUM):
            found[at, column] = table[ids[at], column]
        if table[ids[at], _CHECKSUM] != _checksum(found[at], handles[at], first, end, data):
            return False
    return True


@kernel
def _warm_tensors(table: np.ndarray, ids: np.ndarray) -> None:
    for graph in ids:
        prefetch(np.int64(table.ctypes.data) + 64 * graph + _OBJECT * 8)
        prefetch(np.int64(table.ctypes.data) + 64 * graph)
    for graph in ids:
        if 0 <= graph < len(table):
            prefetch(table[graph, _OBJECT])
            prefetch(table[graph, _OBJECT] + 16)
            prefetch(table[graph, _STORAGE] + 16)
            for line in range(4):
                prefetch(table[graph, _HANDLE] + 63 * line)


@kernel
def _note_objects(table: np.ndarray, ids: np.ndarray, headers: np.ndarray, dicts: int) -> None:
    for at in range(len(ids)):
        row = table[ids[at]]
        for each in range(len(headers)):
            row[each] = headers[each, at] + (32 if each < dicts else -24)
        for each in range(dicts):  # In CPython, these two words of a dict point at its keys and its values.
            keys, place = load(headers[each, at], 4, 8), len(headers) + 4 * each
            row[place], row[place + 1], row[place + 2] = keys, keys + 64, keys + 128
            row[place + 3] = load(headers[each, at], 5, 8) or headers[each, at]


@kernel
def _warm_objects(table: np.ndarray, ids: np.ndarray) -> bool:
    for graph in ids:
        for column in range(0, table.shape[1] + 7, 8):
            prefetch(np.int64(table.ctypes.data) + 8 * (table.shape[1] * graph + column))
    for graph in ids:
        if not 0 <= graph < len(table) or not table[graph, 0]:
            return False
        for address in table[graph]:
            prefetch(address)
    return True
