"""What a compiled program may see of its inputs, and whether two calls can share one program."""

from __future__ import annotations

import copy
from typing import Any, Iterator, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ..schema import pyg
from .batch import EXTENTS


class Spec(NamedTuple):
    """All that a compiler knows of a tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    def __repr__(self) -> str:
        return f"a {self.dtype} tensor of shape {list(self.shape)}"


def static_part(graph: Any) -> Any:
    """A shallow copy with only tensors and numbers. A tracer would freeze the rest at the first batch's values."""
    result = copy.copy(graph)
    result.__dict__.pop(EXTENTS, None)
    for held in pyg.contents(pyg.stores(result).values()):
        kept = _static_values(held)
        held.clear()
        held.update(kept)
    return result


def _static_values(values: dict[Any, Any]) -> dict[Any, Any]:
    kept: dict[Any, Any] = {}
    for key, value in values.items():
        if type(value) is dict:
            kept[key] = _static_values(value)
        elif isinstance(value, (Tensor, int, float)) or (type(value) is list and value and torch.is_tensor(value[0])):
            kept[key] = value
    return kept


def leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each tensor and plain value in nested containers and graphs, with the expression that reaches it.

    A graph's tensors come in the order of `tensors_of`. Only its `static_part` counts.
    """
    if isinstance(value, BaseData):
        for key, held in pyg.attributes(value).items():
            for attribute, inside in _static_values(held).items():
                yield from leaves(inside, f"{name}.{attribute}" if key is None else f"{name}[{key!r}].{attribute}")
    elif isinstance(value, (dict, list, tuple)):
        for at, inside in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inside, f"{name}[{at!r}]")
    else:
        yield name, value


def signature(value: Any, name: str) -> dict[str, Any]:
    """By name, the `Spec` of each tensor and each plain value itself."""
    return {
        at: Spec(tuple(leaf.shape), leaf.dtype) if isinstance(leaf, Tensor) else leaf
        for at, leaf in leaves(value, name)
    }


def difference(first: dict[str, Any], now: dict[str, Any]) -> str | None:
    """The first change between two signatures, in words."""
    for name in [*first, *now]:
        if name not in first or name not in now:
            return f"{name} is {'new' if name in now else 'missing'}"
        if first[name] is not now[name] and (type(first[name]) is not type(now[name]) or first[name] != now[name]):
            return f"{name} was {first[name]!r}, and is now {now[name]!r}"
    # Tensors are matched by position, so two of one shape would change places unnoticed.
    return next((f"{name} has moved" for name, before in zip(now, first) if name != before), None)
