"""The tensors of a graph, a batch or any nested value, in one fixed order, and copies that hold others."""

from __future__ import annotations

from typing import Any, Callable, Iterable, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ..formats import format_of
from .tree import fields_in
from .walk import walk

T = TypeVar("T")


def map_leaves(value: T, function: Callable[[Any], object], kind: type = Tensor) -> T:
    """A copy of nested containers and graphs, with `function` applied to each instance of `kind`."""
    return walk(value, lambda leaf, _: function(leaf) if isinstance(leaf, kind) else leaf, kind)


def map_tensors(value: T, function: Callable[[Tensor], object]) -> T:
    """A copy of nested containers and graphs, with `function` applied to each tensor."""
    return map_leaves(value, function)


def tensors_of(value: object) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(value, found.append)
    return found


def with_tensors(value: T, tensors: Iterable[object]) -> T:
    """The inverse of `tensors_of`."""
    remaining = iter(tensors)
    return map_leaves(value, lambda _: next(remaining))


def bytes_of(value: object) -> int:
    """The bytes in the tensors of a sample or a batch of any kind."""
    fields = [found.read(field) if (found := format_of(field)) else field for field in fields_in(value)]
    arrays = [a for field in fields for a in (tensors_of(field) if isinstance(field, (BaseData, dict)) else [field])]
    dense = [a for a in arrays if isinstance(a, np.ndarray) or (isinstance(a, Tensor) and a.layout == torch.strided)]
    return sum(a.nbytes if isinstance(a, np.ndarray) else a.numel() * a.element_size() for a in dense)
