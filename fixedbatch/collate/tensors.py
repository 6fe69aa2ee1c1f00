"""The tensors of a graph or a batch, in one fixed order, and copies that hold others in their place."""

from __future__ import annotations

import copy
from typing import Any, Callable, Iterable

from torch import Tensor

from .. import pyg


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
