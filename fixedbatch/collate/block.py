"""A batch's tensors in one block of bytes, to cross a process boundary or a bus in one piece."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..data.tensors import map_leaves

_ALIGNMENT = 64


class Place(NamedTuple):
    start: int
    end: int
    dtype: torch.dtype
    shape: tuple[int, ...]

    def view(self, block: Tensor) -> Tensor:
        return block[self.start : self.end].view(self.dtype).view(self.shape)


class Packing:
    """Lays out the host tensors of a graph that need no gradient. `skeleton` has a `Place` for each."""

    def __init__(self, graph: Any) -> None:
        self.size = 0
        self._tensors: list[tuple[Tensor, Place]] = []
        self.skeleton = map_leaves(graph, self._place)

    def write(self, block: Tensor) -> Tensor:
        """Copy the tensors into a `uint8` block of at least `size`, and return it."""
        for tensor, place in self._tensors:
            place.view(block).copy_(tensor)
        return block

    def _place(self, tensor: Tensor) -> Any:
        if type(tensor) is not Tensor or not tensor.is_cpu or tensor.requires_grad or tensor.layout != torch.strided:
            return tensor
        place = Place(self.size, self.size + tensor.numel() * tensor.element_size(), tensor.dtype, tuple(tensor.shape))
        self.size = place.end + -place.end % _ALIGNMENT
        self._tensors.append((tensor, place))
        return place


def unpack(skeleton: Any, block: Tensor, copy: bool) -> Any:
    """The graph again, with tensors that are copies or else views of `block`."""
    return map_leaves(skeleton, lambda place: place.view(block).clone() if copy else place.view(block), Place)
