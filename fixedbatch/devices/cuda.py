"""Feeding a GPU: one transfer a batch, and a training step replayed as a CUDA graph."""

from __future__ import annotations

from collections import deque
from typing import Any, Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ..assembly.memory.block import Packing, unpack
from ..assembly.statics import difference, signature, static_part
from ..errors import whole_number
from ..sources.nested.tensors import map_leaves, map_tensors, tensors_of, with_tensors


class DevicePrefetcher:
    """Yields a loader's batches on a device. Each crosses in one pinned transfer, on a side stream.

    Args:
        loader: Yields batches on the host. It needs no `pin_memory=True`, which would copy each once more.
        device: Where they go. Without CUDA there is no stream and no pinning, and the rest is the same.
        ahead: Batches that are on their way while one is in use.

    Example:
        >>> batches = DevicePrefetcher(FixedSizeDataLoader(graphs, batch_size=8), "cpu")
        >>> sum(int(batch.graphs_mask.sum()) for batch in batches)
        100
    """

    def __init__(self, loader: Iterable[Any], device: torch.device | str = "cuda", ahead: int = 1) -> None:
        self.loader: Any = loader
        self.device, self.ahead = torch.device(device), whole_number("ahead", ahead, 0)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._state: dict[str, Any] | None = None

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[Any]:
        waiting: deque[tuple[Any, ...]] = deque()
        for batch in self.loader:
            waiting.append(self._send(batch))
            if len(waiting) > self.ahead:
                yield self._receive(*waiting.popleft())
        while waiting:
            yield self._receive(*waiting.popleft())
        self._state = None

    def state_dict(self) -> dict[str, Any]:
        """The loader's state as of the last batch handed out. Its own `state_dict` counts those read ahead."""
        return self._state or self.loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = None
        self.loader.load_state_dict(state)

    def _send(self, batch: Any) -> tuple[Any, ...]:
        if not isinstance(batch, BaseData):
            raise TypeError(f"The loader must yield graphs or batches, but gave a {type(batch).__name__}.")
        packing, stream = Packing(batch), self._stream
        # Torch lends a pinned block again only once the transfer from it has ended.
        block = packing.write(torch.empty(packing.size, dtype=torch.uint8, pin_memory=stream is not None))
        with torch.cuda.stream(stream):
            block = block.to(self.device, non_blocking=stream is not None)
        state = self.loader.state_dict() if hasattr(self.loader, "state_dict") else None
        return packing.skeleton, block, stream.record_event() if stream else None, state

    def _receive(self, skeleton: Any, block: Tensor, arrival: Any, state: dict[str, Any] | None) -> Any:
        self._state = state
        if arrival is not None:
            current = torch.cuda.current_stream(self.device)
            current.wait_event(arrival)
            block.record_stream(current)
        # Without `data`, the views would share one version counter, and a write to one would upset autograd for all.
        batch = unpack(skeleton, block)
        return map_leaves(batch, lambda tensor: (tensor if tensor.requires_grad else tensor.data).to(self.device))


class CudaGraphStep:
    """Calls `function(batch)` as one CUDA graph: a whole training step for the price of one launch.

    The first `warmup` calls run eagerly, as capture requires. They are real steps: every call has its effect
    exactly once. From then on Python does not run, so the function must not read a tensor's values, and Adam
    needs `capturable=True`. The results are copies, which later calls leave alone.

    Args:
        function: Takes a batch, and returns tensors, in any nesting of tuples, lists and dicts.
        device: Where it runs. Without CUDA every call is eager, on the same fixed inputs and with the same checks.
        warmup: Eager calls before the capture.

    Example:
        >>> count = CudaGraphStep(lambda batch: batch.graphs_mask.sum(), "cpu")
        >>> int(sum(map(count, FixedSizeDataLoader(graphs, batch_size=8))))
        100
    """

    def __init__(self, function: Callable[[Any], Any], device: torch.device | str = "cuda", warmup: int = 3) -> None:
        self.function, self.device = function, torch.device(device)
        self._eager_calls = whole_number("warmup", warmup, 1)
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self._signature: dict[str, Any] | None = None
        self._inputs: list[Tensor] = []
        self._graph: Any = None
        self._outputs: Any = None

    def __call__(self, batch: Any) -> Any:
        self._fill(batch)
        if self._stream is None:
            self._run(batch)
        elif self._eager_calls:
            self._eager_calls -= 1
            current = torch.cuda.current_stream(self.device)
            self._stream.wait_stream(current)
            with torch.cuda.stream(self._stream):
                self._run(batch)
            current.wait_stream(self._stream)
        else:
            if self._graph is None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=self._stream):
                    self._run(batch)
                self._graph = graph
            self._graph.replay()
        return map_tensors(self._outputs, torch.clone)

    def _fill(self, batch: Any) -> None:
        now, tensors = signature(batch, "batch"), tensors_of(batch)
        if self._signature is None:
            self._signature, self._inputs = now, [torch.empty_like(each, device=self.device) for each in tensors]
        if change := difference(self._signature, now):
            raise ValueError(
                f"A CUDA graph replays the first batch's shapes, but {change}.\n"
                "Give every loader the same fixed_size_options, or make a CudaGraphStep for each."
            )
        for target, source in zip(self._inputs, tensors):
            target.data.copy_(source.detach(), non_blocking=self._stream is not None)

    def _run(self, batch: Any) -> None:
        outputs = self.function(with_tensors(static_part(batch), self._inputs))
        self._outputs = map_tensors(outputs, Tensor.detach)
