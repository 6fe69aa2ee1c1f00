"""Copies of a user's sampler, which can be iterated without moving it."""

from __future__ import annotations

import copy
import itertools
import random
import types
from collections import deque
from typing import Any, Iterator, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torch_geometric.data.data import BaseData

from .clock import copy_of
from .proxy import unwrapped

T = TypeVar("T")
_SHARED = (Dataset, BaseData, torch.nn.Module, type, types.ModuleType, types.FunctionType, types.MethodType)


class OneShot:
    """An iterator as a sampler. Its copies give what it has yet to give."""

    def __init__(self, items: Iterator[object]) -> None:
        self.items = items

    def __iter__(self) -> Iterator[object]:
        return self.items


def detached(sampler: T, seed: int | None = None) -> T:
    """A copy that shares the datasets. Its random generators stand where the sampler's do, or else have `seed`."""
    return _copy(sampler, seed, {}, 0)


def _copy(value: Any, seed: int | None, memo: dict[int, object], depth: int) -> Any:
    if id(value) in memo:
        return memo[id(value)]
    if unwrapped(value) is not value:  # A loader's `dataset`, which may pass for a list.
        return value
    result: Any = value
    if isinstance(value, torch.Generator):
        result = copy_of(value) if seed is None else torch.Generator(value.device).manual_seed(seed)
    elif type(value) in (random.Random, np.random.RandomState):
        result = copy.deepcopy(value) if seed is None else type(value)(seed % 2**32)
    elif isinstance(value, np.random.Generator):
        result = copy.deepcopy(value) if seed is None else np.random.default_rng(seed)
    elif type(value) in (np.ndarray, Tensor):  # A sampler may shuffle its own array in place.
        result = value.clone() if isinstance(value, Tensor) else value.copy()
    elif isinstance(value, (list, dict, set, deque)):
        result = memo[id(value)] = copy.copy(value)
        if isinstance(value, (list, dict)) and _holds_more(value) and depth < 8:
            for key in list(value) if isinstance(value, dict) else range(len(value)):
                result[key] = _copy(_forked(value, key), seed, memo, depth + 1)
    elif hasattr(value, "__dict__") and not isinstance(value, _SHARED) and depth < 8:
        result = memo[id(value)] = object.__new__(type(value)) if _is_plain(value) else value
        for name in list(vars(value)) if result is not value else ():
            vars(result)[name] = _copy(_forked(vars(value), name), seed, memo, depth + 1)
    memo[id(value)] = result
    memo[-id(value)] = value  # Keeps its address from being reused.
    return result


def _holds_more(container: list[object] | dict[object, object]) -> bool:
    first = next(iter(container.values() if isinstance(container, dict) else container), 0)
    return len(container) < 64 or not isinstance(first, (int, float, str, *_SHARED))


def _is_plain(value: object) -> bool:
    return type(value).__new__ is object.__new__ or isinstance(value, torch.utils.data.Sampler)


def _forked(owner: Any, key: object) -> object:
    """The value at `key`. An iterator cannot be copied, so it is split in two, and the owner keeps one."""
    if isinstance(owner[key], Iterator) and not hasattr(owner[key], "__dict__"):
        owner[key], fork = itertools.tee(owner[key])
        return fork
    return owner[key]
