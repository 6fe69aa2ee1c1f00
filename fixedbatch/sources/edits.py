"""Noticing that a dataset has been edited."""

from __future__ import annotations

import math
import pickle
import random
import types
import zlib
from collections import deque
from contextlib import suppress
from functools import partial
from typing import Any, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..schema.dtypes import SHARED

#: A deep watch reads the contents of so many arrays and bytes. Of the rest, it sees edits through torch alone.
_READ_ARRAYS, _READ_BYTES = 4096, 1 << 28
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_ATOMS = {str, bytes, int, float, bool, type(None)}
_METHODS = ("__getitem__", "__getitems__", "__iter__", "__call__", "get", "forward")


class Watch:
    """Remembers some state, to say later whether it has changed. It holds what it saw, so no address is reused.

    Attributes:
        containers: Dicts and lists, whose items are watched for being replaced.
        entries: Single items of dicts, likewise.
        tensors: Watched for edits through torch.
        contents: Arrays, tensors and random generators, watched for any edit.
    """

    def __init__(self) -> None:
        self.containers: list[Any] = []
        self.entries: list[tuple[dict[str, object], str]] = []
        self.tensors: list[Tensor] = []
        self.contents: list[object] = []

    def start(self) -> Watch:
        self._copies = [each.copy() for each in self.containers]
        self._values = [owner.get(key) for owner, key in self.entries]
        self._stamps = self._stamp()
        return self

    def changed(self, generators_only: bool = False) -> bool:
        if generators_only:
            stamps = zip(self.contents, self._stamps[len(self.tensors) :])
            return any(isinstance(each, _GENERATORS) and _contents(each) != before for each, before in stamps)
        try:
            same = self.containers == self._copies  # Python compares items by identity first.
        except (RuntimeError, ValueError):  # It went on to compare a tensor with its replacement.
            return True
        replaced = any(owner.get(key) is not value for (owner, key), value in zip(self.entries, self._values))
        return not same or replaced or self._stamps != self._stamp()

    def restore(self) -> None:
        """Put back the items that the containers had."""
        for container, before in zip(self.containers, self._copies):
            container.clear()
            (container.extend if isinstance(container, (list, deque)) else container.update)(before)

    def __reduce__(self) -> tuple[object, ...]:
        return _nothing, ()

    def _stamp(self) -> list[object]:
        return [*map(_version, self.tensors), *map(_contents, self.contents)]


def _version(tensor: Tensor) -> tuple[object, ...]:
    # Assigning to `data` moves the memory. So does sharing it with a worker, which is no edit.
    address = tensor.layout is torch.strided and not tensor.is_nested and not tensor.is_shared() and tensor.data_ptr()
    return tensor.is_inference() or tensor._version, address, tensor.requires_grad


def _nothing() -> Watch:
    return Watch().start()


def deep_watch(root: object, contents: bool = True, longest: float = math.inf) -> Watch:
    """Watch all that `root` leads to: attributes, items, and the variables that its functions use.

    Of a container with more than `longest` items, the insides of those are left out.
    """
    watch, seen, pending, size = Watch(), set(), deque([root]), 0
    while pending:
        value = pending.popleft()
        if type(value) in _ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, (Tensor, np.ndarray)):
            if isinstance(value, Tensor):
                watch.tensors.append(value)
            if contents and len(watch.contents) < _READ_ARRAYS and (array := _readable(value)) is not None:
                size += array.nbytes
                watch.contents += [value] * (size <= _READ_BYTES)
        elif isinstance(value, _GENERATORS):
            watch.contents += [value] * (not isinstance(value, random.SystemRandom))
        elif isinstance(value, (dict, list, deque, set, tuple)):
            watch.containers += [value] * (not isinstance(value, tuple))
            if len(value) <= longest:
                pending.extend(value.values() if isinstance(value, dict) else value)
        elif not isinstance(value, (type, types.ModuleType, DataLoader)):
            pending.extend(_inside(value, watch))
    return watch.start()


def _inside(value: Any, watch: Watch) -> Iterator[object]:
    if isinstance(value, types.MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, types.FunctionType):
        if not _is_library(value):
            names = [name for name in value.__code__.co_names if name in value.__globals__]
            watch.entries += [(value.__globals__, name) for name in names]
            yield from (value.__globals__[name] for name in names)
            watch.contents += value.__closure__ or ()
            yield from (*_filled(value.__closure__ or ()), value.__defaults__)
    else:
        yield getattr(value, "__dict__", None)
        yield from (getattr(value, name, None) for name in ("func", "args", "keywords") if type(value) is partial)
        if not _is_library(type(value)):
            yield from (getattr(type(value), name, None) for name in _METHODS)


def _is_library(value: object) -> bool:
    return (getattr(value, "__module__", None) or "").split(".")[0] in ("torch", "torch_geometric", "fixedbatch")


def _filled(cells: Iterable[Any]) -> Iterator[object]:
    for cell in cells:
        with suppress(ValueError):  # A variable that is not yet assigned.
            yield cell.cell_contents


def _readable(value: Tensor | np.ndarray) -> np.ndarray | None:
    """The array's values, if they are plain and in memory."""
    if isinstance(value, np.ndarray):
        return None if isinstance(value, np.memmap) or value.dtype.hasobject else value
    plain = value.is_cpu and value.layout is torch.strided and value.dtype in SHARED and not value.is_nested
    return value.detach().resolve_conj().resolve_neg().numpy() if plain else None


def _contents(value: Any) -> object:
    if isinstance(value, (Tensor, np.ndarray)):
        array = _readable(value)
        return array if array is None else zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    if isinstance(value, types.CellType):
        return [each if type(each) in _ATOMS else id(each) for each in _filled([value])]
    return pickle.dumps(value.get_state().numpy() if isinstance(value, torch.Generator) else value)
