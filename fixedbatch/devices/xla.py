"""Letting torch_xla's loaders move a batch, pass on an error, and leave a loader's state true."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Iterator

import torch
from torch import Tensor
from torch_xla.distributed.parallel_loader import ParallelLoader
from torch_xla.utils.utils import DataWrapper

from ..assembly.collator import Batch
from ..epochs.epochs import Run
from ..loaders.base import Loader
from ..sources.nested.tensors import tensors_of, with_tensors


class _BatchWrapper(DataWrapper):
    def get_tensors(self) -> list[Tensor]:
        return tensors_of(self)

    def from_tensors(self, tensors: list[Tensor]) -> _BatchWrapper:
        return with_tensors(self, tensors)


def register(cls: type) -> None:
    # torch_xla asks `isinstance` of a plain class, so only a base will do. It goes last, behind PyG's `__init__`.
    if not issubclass(cls, DataWrapper):
        cls.__bases__ += (_BatchWrapper,)
    _put_relays_in()


class _Relay:
    """One pass over a loader, between the thread that reads ahead and the training loop."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._error: Exception | None = None
        #: The pass as the thread has read it, and as the loop has received it.
        self._runs: tuple[Run, Run] | None = None

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        epochs = self._loader._epochs
        try:
            for batch in self._loader:
                if self._runs is None and (read := epochs.latest):
                    self._runs = read, replace(read, position=read.epoch.start.position, finished=False)
                    epochs._saved = self._runs[1]
                yield batch
        except Exception as error:
            self._error = error

    def hand_over(self, batch: Batch | None) -> Batch | None:
        """`None` is the end of the pass."""
        if batch is None and self._error:
            raise self._error
        if self._runs:
            read, received = self._runs
            received.position += batch is not None
            received.finished = read.finished and received.position == read.position
            received.open = batch is not None
        return batch


@functools.lru_cache(maxsize=None)
def _put_relays_in() -> None:
    """`ParallelLoader` has no hook for either, and drops its thread's errors. Other loaders pass as before."""
    start, next_item = ParallelLoader.__init__, ParallelLoader.next_item

    @functools.wraps(start)
    def start_relayed(self: ParallelLoader, cpu_loader: object, *args: object, **kwargs: object) -> None:
        self._relay = _Relay(cpu_loader) if isinstance(cpu_loader, Loader) else None
        start(self, cpu_loader if self._relay is None else self._relay, *args, **kwargs)

    @functools.wraps(next_item)
    def next_relayed(self: ParallelLoader, device: torch.device) -> Batch | None:
        relay, batch = getattr(self, "_relay", None), next_item(self, device)
        return batch if relay is None else relay.hand_over(batch)

    ParallelLoader.__init__, ParallelLoader.next_item = start_relayed, next_relayed
