"""A batch's tensors in one block of bytes, to cross a process boundary or a bus in one piece."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ...sources.nested.tensors import map_leaves
from .shared import SharedBlock, is_packable

_ALIGNMENT = 64


class Place(NamedTuple):
    start: int
    end: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    #: Whether it is in the `SharedBlock` that it was assembled in.
    lent: bool = False

    def view(self, block: Tensor) -> Tensor:
        return block[self.start : self.end].view(self.dtype).view(self.shape)


class Packing:
    """Lays out the host tensors of a graph that need no gradient. `skeleton` has a `Place` for each.

    Those that lie in `lender` stay there.
    """

    def __init__(self, graph: BaseData, lender: SharedBlock | None = None) -> None:
        self.size, self._lender = 0, lender
        self._tensors: list[tuple[Tensor, Place]] = []
        self.skeleton = map_leaves(graph, self._place)

    def write(self, block: Tensor) -> Tensor:
        """Copy the tensors into a `uint8` block of at least `size`, and return it."""
        for tensor, place in self._tensors:
            place.view(block).copy_(tensor)
        return block

    def _place(self, tensor: Tensor) -> Place | Tensor:
        if not is_packable(tensor):
            return tensor
        size, start = tensor.numel() * tensor.element_size(), self._lender.offset(tensor) if self._lender else None
        if start is not None:
            return Place(start, start + size, tensor.dtype, tuple(tensor.shape), lent=True)
        place = Place(self.size, self.size + size, tensor.dtype, tuple(tensor.shape))
        self.size = place.end + -place.end % _ALIGNMENT
        self._tensors.append((tensor, place))
        return place
