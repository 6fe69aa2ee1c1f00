"""Feeding a device with one transfer a batch."""

from __future__ import annotations

import ctypes
from collections import deque
from functools import lru_cache
from typing import Any, Generic, Iterable, Iterator, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..assembly.collator import Batch
from ..epochs.state import State
from ..errors import whole_number
from ..loaders.base import Loader
from ..sources.nested.tensors import tensors_of, with_tensors

T = TypeVar("T")

_ALIGNMENT = 64


class _Place(NamedTuple):
    """Where a tensor lies in a block: in bytes, and as the arguments of `as_strided` on a view of its dtype."""

    start: int
    size: int
    dtype: torch.dtype
    view: tuple[torch.Size, tuple[int, ...], int]


class _Transfer(NamedTuple):
    batch: Batch
    tensors: list[Tensor]
    #: `None` for a tensor that crosses by itself.
    places: list[_Place | None]
    block: Tensor
    arrival: torch.cuda.Event | None
    earlier_state: State | None


class DevicePrefetcher(Generic[T]):
    """Yields a loader's batches on a device. Each crosses in one pinned transfer, on a side stream.

    Args:
        loader: Yields graphs, or tensors and graphs in any nesting. It needs no `pin_memory=True`, which would
            copy each once more.
        device: Where they go. Without CUDA there is no stream and no pinning, and the rest is the same.
        ahead: Batches that are on their way while one is in use.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.devices import DevicePrefetcher
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> batches = DevicePrefetcher(FixedSizeDataLoader(graphs, batch_size=8), "cpu")
        >>> sum(int(batch.graphs_mask.sum()) for batch in batches)
        100
    """

    def __init__(self, loader: Iterable[T], device: torch.device | str = "cuda", ahead: int = 1) -> None:
        self.loader: Any = loader
        self.device, self.ahead = torch.device(device), whole_number("ahead", ahead, 0)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._waiting: deque[_Transfer] = deque()

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[T]:
        waiting = self._waiting = deque()
        # This library's loaders can count back. Any other has to be asked for its state after each batch.
        asked = hasattr(self.loader, "state_dict") and not isinstance(self.loader, Loader)
        state = self.loader.state_dict() if asked else None
        try:
            for batch in self.loader:
                waiting.append(self._send(batch, state))
                state = self.loader.state_dict() if asked else None
                if len(waiting) > self.ahead:
                    yield self._receive(waiting.popleft())
        except Exception:  # An error comes in its place, after the batches before it.
            while waiting:
                yield self._receive(waiting.popleft())
            raise
        while waiting:
            yield self._receive(waiting.popleft())

    def state_dict(self) -> State:
        """The loader's state as of the last batch handed out. Its own `state_dict` counts those read ahead."""
        if isinstance(self.loader, Loader):
            return self.loader.state_dict(undelivered=len(self._waiting))
        return (self._waiting and self._waiting[0].earlier_state) or self.loader.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.loader.load_state_dict(state)
        self._waiting = deque()

    def _send(self, batch: T, state: State | None) -> _Transfer:
        tensors, stream = tensors_of(batch), self._stream
        if not tensors:
            raise TypeError(f"The loader must yield graphs or tensors, but gave a {type(batch).__name__} without any.")
        places, size = _lay_out(tuple([(t.dtype, t.shape) if _is_plain(t) else None for t in tensors]))
        # Torch lends a pinned block again only once the transfer from it has ended.
        block = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=stream is not None)
        address = block.data_ptr()
        for tensor, place in zip(tensors, places):
            if place:
                source = tensor.contiguous()
                ctypes.memmove(address + place.start, source.data_ptr(), place.size)
        if stream is None:
            return _Transfer(batch, tensors, places, block.to(self.device), None, state)
        with torch.cuda.stream(stream):
            block = block.to(self.device, non_blocking=True)
        return _Transfer(batch, tensors, places, block, stream.record_event(), state)

    def _receive(self, transfer: _Transfer) -> T:
        batch, tensors, places, block, arrival, _ = transfer
        if arrival is not None:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(arrival)
            block.record_stream(stream)
        typed = {dtype: block.view(dtype) for dtype in {place.dtype for place in places if place}}
        # Without `data`, the views would share one version counter, and a write to one would upset autograd for all.
        moved = [typed[p.dtype].as_strided(*p.view).data if p else t.to(self.device) for t, p in zip(tensors, places)]
        return with_tensors(batch, moved)


def _is_plain(tensor: Tensor) -> bool:
    """Whether its bytes on the host are all that there is to it."""
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    return type(tensor) is Tensor and tensor.is_cpu and tensor.layout == torch.strided and not special


@lru_cache(maxsize=64)
def _lay_out(specs: tuple[tuple[torch.dtype, torch.Size] | None, ...]) -> tuple[list[_Place | None], int]:
    """The place of each tensor, and the size of the block."""
    places: list[_Place | None] = []
    start = 0
    for spec in specs:
        if spec is None:
            places.append(None)
            continue
        like = torch.empty(spec[1], dtype=spec[0], device="meta")
        size = like.numel() * like.element_size()
        places.append(_Place(start, size, like.dtype, (like.shape, like.stride(), start // like.element_size())))
        start += size + -size % _ALIGNMENT
    return places, max(start, _ALIGNMENT)
