"""A batch's tensors in one block of bytes, to cross a process boundary or a bus in one piece."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ...sources.nested.tensors import map_leaves, tensors_of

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

    def __init__(self, graph: BaseData, reuse: bool = False) -> None:
        self.size = 0
        #: The block that the tensors are in already, if they were assembled in shared memory.
        self.block: Tensor | None = None
        self._tensors: list[tuple[Tensor, Place]] = []
        shared = [tensor for tensor in tensors_of(graph) if tensor.is_shared() and tensor.is_cpu] if reuse else []
        if shared:
            self.block = torch.empty(0, dtype=torch.uint8).set_(shared[0].untyped_storage())
        self.skeleton = map_leaves(graph, self._place if self.block is None else self._find)

    def write(self, block: Tensor) -> Tensor:
        """Copy the tensors into a `uint8` block of at least `size`, and return it."""
        for tensor, place in self._tensors:
            place.view(block).copy_(tensor)
        return block

    def _find(self, tensor: Tensor) -> Place | Tensor:
        assert self.block is not None
        start, size = tensor.data_ptr() - self.block.data_ptr(), tensor.numel() * tensor.element_size()
        inside = tensor.is_cpu and tensor.is_contiguous() and 0 <= start <= len(self.block) - size
        return Place(start, start + size, tensor.dtype, tuple(tensor.shape)) if inside else tensor

    def _place(self, tensor: Tensor) -> Place | Tensor:
        if type(tensor) is not Tensor or not tensor.is_cpu or tensor.requires_grad or tensor.layout != torch.strided:
            return tensor
        place = Place(self.size, self.size + tensor.numel() * tensor.element_size(), tensor.dtype, tuple(tensor.shape))
        self.size = place.end + -place.end % _ALIGNMENT
        self._tensors.append((tensor, place))
        return place


def unpack(skeleton: BaseData, block: Tensor) -> BaseData:
    """The graph again, with tensors that are views of `block`."""
    return map_leaves(skeleton, lambda place: place.view(block), Place)


def shared_block(size: int) -> Tensor:
    """Uninitialized shared memory. The public `share_memory_` would first copy what is there."""
    return torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(size))
