"""PopTorch's loaders, for samples of any kind. Those for graphs are in `fixedbatch.ipu.geometric`."""

from __future__ import annotations

import itertools
from typing import Any, Generic, Iterable, Iterator, Mapping, Sequence, Sized, TypeVar

import torch
from torch.utils.data import Dataset, DistributedSampler, IterableDataset

from ...epochs.ranks import sharding_of
from ...errors import whole_number
from .enums import DataLoaderMode, SharingStrategy
from .errors import require, require_type
from .options import Options
from .streams import flatten

T = TypeVar("T")


class DataLoader(torch.utils.data.DataLoader):
    """Torch's loader, with as many batches of `batch_size` in a step as the options ask for.

    It drops a short last step unless told otherwise. The asynchronous modes give the same steps, made in turn.
    """

    def __init__(
        self,
        options: Options,
        dataset: Dataset[Any],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        num_workers: int = 0,
        drop_last: bool = True,
        persistent_workers: bool | None = None,
        auto_distributed_partitioning: bool = True,
        mode: DataLoaderMode = DataLoaderMode.Sync,
        async_options: Mapping[str, object] | None = None,
        rebatched_worker_size: int | None = None,
        batch_sampler: Iterable[list[int]] | None = None,
        **kwargs: Any,
    ) -> None:
        require_type("options", options, Options)
        require_type("mode", mode, DataLoaderMode)
        options._freeze()
        repeats, size = sharding_of(options).repeats, getattr(batch_sampler, "batch_size", batch_size)
        self.options, self.combinedBatchSize = options, None if size is None else size * repeats
        #: A batch sampler makes micro-batches, which are joined afterwards.
        self._joined, self._drops = 1 if batch_sampler is None else repeats, drop_last
        self._hosts = options.Distributed.numProcesses if auto_distributed_partitioning else 1
        if self._hosts > 1:
            ordered = batch_sampler or kwargs.get("sampler") or isinstance(dataset, IterableDataset)
            require(
                not ordered, "A sampler or a stream cannot be partitioned.\nSet auto_distributed_partitioning=False."
            )
            require(not shuffle or options.exists("random_seed"), "Hosts shuffle alike only with Options.randomSeed.")
            kwargs["sampler"], shuffle = (
                _Share(dataset, options, bool(shuffle), drop_last and self.combinedBatchSize),
                None,
            )
        if batch_sampler is None:
            kwargs.update(batch_size=self.combinedBatchSize, drop_last=drop_last and size is not None)
        else:
            require(batch_size == 1 and not shuffle, "batch_sampler excludes batch_size and shuffle.")
        persistent = num_workers > 0 if persistent_workers is None else persistent_workers
        kwargs.update(num_workers=num_workers, persistent_workers=persistent)
        super().__init__(dataset, shuffle=shuffle, batch_sampler=batch_sampler, **kwargs)

    def __len__(self) -> int:
        steps, rest = divmod(super().__len__(), self._joined)
        return steps + bool(rest and not self._drops)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches = super().__iter__()
        return batches if self._joined == 1 else self._steps(batches)

    def _steps(self, batches: Iterator[object]) -> Iterator[object]:
        while parts := [flatten({"batch": batch}) for batch in itertools.islice(batches, self._joined)]:
            if len(parts) == self._joined or not self._drops:
                yield parts[0].holding(map(torch.cat, zip(*(part.tensors.values() for part in parts))))["batch"]

    def terminate(self) -> None:
        """There is no process to end."""


class _Share(DistributedSampler):
    """One host's stretch of an order that all hosts share. With a `step`, all have the same number of whole steps."""

    def __init__(self, dataset: Any, options: Options, shuffle: bool, step: int | None) -> None:
        hosts, host = options.Distributed.numProcesses, options.Distributed.processId
        super().__init__(dataset, hosts, host, shuffle, options.random_seed if shuffle else 0)
        self._count, self._generator = len(dataset), torch.Generator().manual_seed(self.seed)
        self._used = self._count - self._count % (step * hosts) if step else self._count

    def __len__(self) -> int:
        return self._used // self.num_replicas + (self.rank < self._used % self.num_replicas)

    def __iter__(self) -> Iterator[int]:
        order = torch.randperm(self._count, generator=self._generator) if self.shuffle else torch.arange(self._count)
        return iter(order[: self._used].tensor_split(self.num_replicas)[self.rank].tolist())


class AsynchronousDataAccessor(Generic[T]):
    """The items of a loader or a dataset, made in turn rather than ahead. `rebatched_size` cuts them anew."""

    def __init__(
        self,
        dataset: Iterable[T],
        buffer_size: int = 3,
        miss_sleep_time_in_ms: float = 0.1,
        load_indefinitely: bool = True,
        early_preload: bool = False,
        sharing_strategy: SharingStrategy = SharingStrategy.ForkServer,
        rebatched_size: int | None = None,
    ) -> None:
        require_type("sharing_strategy", sharing_strategy, SharingStrategy)
        whole_number("buffer_size", buffer_size, 1)
        self.rebatched_size = None if rebatched_size is None else whole_number("rebatched_size", rebatched_size, 2)
        self._dataset = dataset
        self._items: Iterator[T] = iter(())

    def __len__(self) -> int:
        if not isinstance(self._dataset, Sized):
            raise TypeError(f"A {type(self._dataset).__name__} has no length.")
        size = self.rebatched_size
        return len(self._dataset) * getattr(self._dataset, "batch_size", 1) // size if size else len(self._dataset)

    def __iter__(self) -> Iterator[T]:
        self._items = self._rebatched(self.rebatched_size) if self.rebatched_size else iter(self._dataset)
        return self

    def __next__(self) -> T:
        return next(self._items)

    def _rebatched(self, size: int) -> Iterator[T]:
        rest: Sequence[torch.Tensor] = ()
        for flat in (flatten({"batch": batch}) for batch in self._dataset):
            tensors = list(flat.tensors.values())
            rest = list(map(torch.cat, zip(rest, tensors))) if rest else tensors
            while len(rest[0]) >= size:
                yield flat.holding(tensor[:size] for tensor in rest)["batch"]
                rest = [tensor[size:] for tensor in rest]
        if rest and len(rest[0]) and not getattr(self._dataset, "drop_last", False):
            yield flat.holding(rest)["batch"]

    def terminate(self) -> None:
        """There is no process to end."""
