"""Python objects in columns, and copies of them that a batch may own."""

from __future__ import annotations

import copy
from contextlib import suppress
from itertools import cycle
from operator import getitem
from typing import Any

import numpy as np

CONTAINERS = (list, tuple, dict, set, bytearray, np.ndarray)
_ATOMS = {str, bytes, int, float, bool, type(None)}


class Objects:
    """A column that makes copies of its entries more quickly than `copies` can."""

    @staticmethod
    def fresh(columns: list[Any], rows: np.ndarray) -> list[object]:
        """Like `entries`, for columns that are all of this class."""
        raise NotImplementedError


class FlatLists(Objects):
    """Lists of strings or numbers, which nothing else can edit."""

    def __init__(self, values: list[list[object]]) -> None:
        known: dict[str, str] = {}  # Equal strings become one object, which saves memory and stays in the cache.
        self._values = [tuple(known.setdefault(v, v) if type(v) is str else v for v in each) for each in values]

    @staticmethod
    def fresh(columns: list[FlatLists], rows: np.ndarray) -> list[object]:
        return list(map(list, map(getitem, cycle([column._values for column in columns]), rows.tolist())))


def compacted(values: list[Any]) -> FlatLists | list[object]:
    return FlatLists(values) if set(map(type, values)) == {list} and _are_flat(values) else values


def entries(columns: list[Any], rows: np.ndarray) -> list[object]:
    """The entries `rows`, of one column or of one each. Containers and arrays are copies."""
    kinds = set(map(type, columns))
    if not any(issubclass(kind, Objects) for kind in kinds):
        return copies(list(map(getitem, cycle(columns), rows.tolist())))
    if len(kinds) == 1:
        return columns[0].fresh(columns, rows)
    return [entries([column], row)[0] for column, row in zip(columns, rows[:, None])]


def copies(values: list[Any]) -> list[object]:
    """The values, with a deep copy in place of each container or array."""
    kinds = set(map(type, values))
    if kinds <= _ATOMS:
        return values
    if kinds in ({list}, {tuple}) and _are_flat(values):
        return list(map(kinds.pop(), values))
    return [copy.deepcopy(value) if isinstance(value, CONTAINERS) else value for value in values]


def _are_flat(sequences: list[Any]) -> bool:
    with suppress(TypeError):
        list(map("".join, sequences))  # The quickest test that every item is a string.
        return True
    return all(_ATOMS.issuperset(map(type, each)) for each in sequences)
