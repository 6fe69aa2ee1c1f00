"""A training step replayed as a CUDA graph."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any, Callable, Generic, TypeVar

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ..assembly.batch import extents_in
from ..assembly.collator import Batch
from ..assembly.statics import difference, signature, static_part
from ..errors import whole_number
from ..sources.nested.tensors import map_leaves, map_tensors, tensors_of, with_tensors
from ..sources.nested.walk import walk

R = TypeVar("R")

#: In the default mode a capture fails if any other thread, such as a loader's pinning thread, allocates meanwhile.
_CAPTURE: dict[str, Any] = {"capture_error_mode": "thread_local"} if torch.__version__ >= "2.1" else {}


@dataclass
class _Capture:
    """What belongs to one shape."""

    signature: dict[str, object]
    inputs: list[Tensor]
    eager_calls: int
    graph: torch.cuda.CUDAGraph | None = None
    outputs: Any = None


class CudaGraphStep(Generic[R]):
    """Calls `function(batch)` as one CUDA graph: a whole training step for the price of one launch.

    Each budget gets a graph of its own. Its first `warmup` calls run eagerly, as capture requires. They are real
    steps: every call has its effect exactly once. From then on Python does not run, so the function must not read
    a tensor's values, and Adam needs `capturable=True`. The results are copies, which later calls leave alone.

    Args:
        function: Takes a batch, and returns tensors, in any nesting of tuples, lists, dicts, dataclasses and graphs.
        device: Where it runs. Without CUDA every call is eager, on the same fixed inputs and with the same checks.
        warmup: Eager calls before each capture. `DistributedDataParallel` needs 11.
        max_shapes: The most graphs to capture, since each keeps the memory of a whole step.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.devices import CudaGraphStep
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> count = CudaGraphStep(lambda batch: batch.graphs_mask.sum(), "cpu")
        >>> int(sum(map(count, FixedSizeDataLoader(graphs, batch_size=8))))
        100
    """

    def __init__(
        self, function: Callable[[Batch], R], device: torch.device | str = "cuda", warmup: int = 11, max_shapes: int = 8
    ) -> None:
        self.function, self.device = function, torch.device(device)
        self.warmup, self.max_shapes = whole_number("warmup", warmup, 1), whole_number("max_shapes", max_shapes, 1)
        #: The side stream of warm-up and capture, on which to make a `DistributedDataParallel`. `None` without CUDA.
        self.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        #: By the rows of each padded graph in a batch.
        self._captures: dict[tuple[tuple[int, ...], ...], _Capture] = {}

    def __call__(self, batch: object) -> R:
        tensors = tensors_of(batch)
        capture, stream = self._capture_for(batch, tensors), self.stream
        for target, source in zip(capture.inputs, tensors):
            target.copy_(source.detach(), non_blocking=stream is not None)
        if stream is None:
            self._run(capture, batch)
        elif capture.eager_calls:
            capture.eager_calls -= 1
            current = torch.cuda.current_stream(self.device)
            stream.wait_stream(current)
            with torch.cuda.stream(stream):
                self._run(capture, batch)
            current.wait_stream(stream)
        else:
            if capture.graph is None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=stream, **_CAPTURE):
                    self._run(capture, batch)
                capture.graph = graph
            capture.graph.replay()
        return map_tensors(capture.outputs, torch.clone)

    def _capture_for(self, batch: object, tensors: list[Tensor]) -> _Capture:
        budget, now = tuple(tuple(extents.layout.rows) for extents in extents_in(batch)), signature(batch, "batch")
        if budget not in self._captures:
            if len(self._captures) == self.max_shapes:
                raise ValueError(
                    f"This batch has a budget of its own, after {self.max_shapes} others: "
                    f"{difference(next(iter(self._captures.values())).signature, now)}.\n"
                    "Give the loaders the same fixed_size_options, or raise max_shapes."
                )
            inputs = [torch.empty_like(tensor, device=self.device) for tensor in tensors]
            self._captures[budget] = _Capture(now, inputs, self.warmup)
        capture = self._captures[budget]
        if change := difference(capture.signature, now):
            raise ValueError(
                f"A CUDA graph replays the shapes of its first batch, but {change}.\n"
                "Pad the batches with a fixed-size loader, and give those of one budget the same keys."
            )
        return capture

    def _run(self, capture: _Capture, batch: object) -> None:
        # Each run gets tensors of its own on the fixed memory, so that none inherits `requires_grad` or a gradient.
        fixed = with_tensors(map_leaves(batch, static_part, BaseData), [tensor.data for tensor in capture.inputs])
        capture.outputs = walk(self.function(fixed), _detached, name="result")


def _detached(leaf: object, name: str | None) -> object:
    if isinstance(leaf, Tensor):
        return leaf.detach()
    if leaf is None or isinstance(leaf, (numbers.Number, str)):
        return leaf
    raise TypeError(
        f"{name} is a {type(leaf).__name__}, and any tensor in it would be overwritten by the next call.\n"
        "Return tensors, in tuples, lists, dicts or dataclasses."
    )
