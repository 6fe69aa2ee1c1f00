"""What a compiled program may see of its inputs, and whether two calls can share one program."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ..sources.nested.walk import DROP, walk
from .batch import EXTENTS


class Spec(NamedTuple):
    """All that a compiler knows of a tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype

    def __repr__(self) -> str:
        return f"a {self.dtype} tensor of shape {list(self.shape)}"


def static_part(graph: BaseData) -> BaseData:
    """A shallow copy with only tensors and numbers. A tracer would freeze the rest at the first batch's values."""
    result = walk(graph, lambda leaf, _: leaf if isinstance(leaf, (Tensor, int, float)) else DROP)
    result.__dict__.pop(EXTENTS, None)
    return result


def leaves(value: object, name: str) -> list[tuple[str, object]]:
    """Each tensor and plain value in nested containers and graphs, with the expression that reaches it.

    The tensors come in the order of `tensors_of`. Of a graph, only its `static_part` counts.
    """
    found: list[tuple[str, object]] = []
    static = walk(value, lambda leaf, _: static_part(leaf) if isinstance(leaf, BaseData) else leaf, BaseData)
    walk(static, lambda leaf, at: found.append((str(at), leaf)), name=name)
    return found


def signature(value: object, name: str) -> dict[str, object]:
    """By name, the `Spec` of each tensor and each plain value itself."""
    return {
        at: Spec(tuple(leaf.shape), leaf.dtype) if isinstance(leaf, Tensor) else leaf
        for at, leaf in leaves(value, name)
    }


def difference(first: dict[str, object], now: dict[str, object]) -> str | None:
    """The first change between two signatures, in words."""
    for name in [*first, *now]:
        if name not in first or name not in now:
            return f"{name} is {'new' if name in now else 'missing'}"
        if first[name] is not now[name] and (type(first[name]) is not type(now[name]) or first[name] != now[name]):
            return f"{name} was {first[name]!r}, and is now {now[name]!r}"
    # Tensors are matched by position, so two of one shape would change places unnoticed.
    return next((f"{name} has moved" for name, before in zip(now, first) if name != before), None)
