"""The tensors of a graph or a batch, in one fixed order, and copies that hold others in their place."""

from __future__ import annotations

import copy
from typing import Any, Callable, Iterable

import numpy as np
import torch
from torch import Tensor

from ...schema import pyg
from ..formats.convert import adopt, library_of
from .tree import fields_in


def map_leaves(graph: Any, function: Callable[[Any], Any], kind: type = Tensor) -> Any:
    """A shallow copy with `function` applied to each instance of `kind`, inside dicts and lists too."""

    def visit(value: Any) -> Any:
        if isinstance(value, kind):
            return function(value)
        if type(value) is dict:
            return {key: visit(inside) for key, inside in value.items()}
        if type(value) is list and value and isinstance(value[0], kind):
            return [visit(inside) for inside in value]
        return value

    result = copy.copy(graph)
    for held in pyg.contents(pyg.stores(result).values()):
        held.update(visit(held))
    return result


def tensors_of(graph: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_leaves(graph, found.append)
    return found


def with_tensors(graph: Any, tensors: Iterable[Any]) -> Any:
    """The inverse of `tensors_of`."""
    remaining = iter(tensors)
    return map_leaves(graph, lambda _: next(remaining))


def bytes_of(value: Any) -> int:
    """The bytes in the tensors of a sample or a batch of any kind."""
    fields = [adopt([field])[0] for field in fields_in(value)]
    arrays = [array for field in fields for array in (tensors_of(field) if library_of(field) else [field])]
    dense = [a for a in arrays if isinstance(a, np.ndarray) or (isinstance(a, Tensor) and a.layout == torch.strided)]
    return sum(a.nbytes if isinstance(a, np.ndarray) else a.numel() * a.element_size() for a in dense)
