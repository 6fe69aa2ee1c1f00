"""Where batches are made: here, in a thread, or in torch's worker processes. They always arrive in order."""

from __future__ import annotations

import multiprocessing
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Callable, Iterator

import torch
from torch.utils.data import DataLoader, get_worker_info

from ..assembly.collator import Batch, Collator
from ..errors import SchemaError
from ..planning.steps import Step
from ..sources.edits import Watch, deep_watch
from ..sources.handles import unshare_files
from ..sources.source import Dataset, Source
from .proxy import Picks, Proxy

_ARGUMENTS = ("pin_memory", "pin_memory_device", "timeout", "worker_init_fn", "persistent_workers")


@dataclass(frozen=True)
class Workers:
    count: int = 0
    #: Further arguments of torch's `DataLoader`.
    arguments: dict[str, Any] = field(default_factory=dict)
    #: Batches that a thread makes ahead, where there are no workers.
    depth: int = 0

    @classmethod
    def of(cls, loader: DataLoader[Any], depth: int) -> Workers:
        names = (*_ARGUMENTS, "multiprocessing_context", "prefetch_factor")
        return cls(loader.num_workers, {name: getattr(loader, name) for name in names}, depth)


class Job:
    """Makes the batch for a step. In a worker, it first catches up with what `worker_init_fn` did."""

    def __init__(self, source: Source, collator: Collator) -> None:
        self.source, self.collator, self._worker = source, collator, False

    def make(self, step: Step) -> Batch:
        if not self._worker and get_worker_info() is not None:
            self._worker, schema = True, self.source.schema
            unshare_files()
            self.source = self.source.refreshed() if self.source.calm else self.source
            if self.source.schema != schema:
                raise SchemaError("worker_init_fn changed the graphs' attributes.\nDo so before making the loader.")
        return self.collator.collate(self.source, step)

    def __call__(self, picks: Picks) -> Batch:
        return self.make(picks.indices)


class _Feed:
    """A batch sampler whose steps are replaced for each epoch, since persistent workers keep their loader."""

    steps: Iterator[Step]

    def __iter__(self) -> Iterator[Step]:
        return map(Step.compact, self.steps)


class Pool:
    """Keeps persistent workers for as long as the dataset that they were given is unchanged."""

    def __init__(self, workers: Workers | None = None) -> None:
        self.workers = workers or Workers()
        #: Seeds the workers' global generators.
        self.generator = torch.Generator()
        self._kept: tuple[object, Workers, Watch, DataLoader[Any]] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Pool, ()

    def for_a_look(self, workers: Workers, count: int) -> Pool:
        arguments = {**workers.arguments, "persistent_workers": False}
        return Pool(replace(workers, count=min(workers.count, count), arguments=arguments, depth=0))

    def run(self, job: Job, steps: Iterator[Step]) -> Iterator[Batch]:
        workers = self.workers
        # Fetching a batch from a worker costs more than making it from columns in memory.
        idle = job.source.instant and job.collator.calm and workers.arguments.get("worker_init_fn") is None
        if (idle or not workers.count) and not workers.arguments.get("pin_memory"):
            batches = map(partial(job.collator.collate, job.source), steps)
            return _ahead(batches, workers.depth) if workers.depth else batches

        def start(loader: DataLoader[Any]) -> None:
            loader.batch_sampler.steps = steps  # type: ignore[union-attr]

        dataset = job.source.dataset
        return self.iterate(job, dataset, start, Proxy(dataset), batch_sampler=_Feed(), collate_fn=job)

    def iterate(
        self, key: object, watched: Dataset, start: Callable[[DataLoader[Any]], None], dataset: Dataset, **how: Any
    ) -> Iterator[Batch]:
        """A pass of a torch loader, which is kept for later passes with the same `key`."""
        kept, workers = self._kept, self.workers
        if kept is not None and kept[:2] == (key, workers) and not kept[2].changed():
            start(kept[3])
            return iter(kept[3])
        self._kept = kept = None
        arguments = {**workers.arguments, **how}
        if workers.count and arguments.get("multiprocessing_context") is None and _overwhelms_a_fork_server(watched):
            arguments["multiprocessing_context"] = "spawn"
        loader = DataLoader(dataset, num_workers=workers.count, generator=self.generator, **arguments)
        start(loader)
        batches = iter(loader)
        if loader.persistent_workers:
            self._kept = key, workers, deep_watch(watched), loader
        return batches


def _overwhelms_a_fork_server(dataset: Dataset) -> bool:
    """From Python 3.14, workers start from a server that takes 256 file descriptors, and each tensor needs one."""
    method = multiprocessing.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]
    return method == "forkserver" and len(deep_watch(dataset, contents=False).tensors) > 200


def _ahead(items: Iterator[Batch], depth: int) -> Iterator[Batch]:
    """The same items, made in a thread up to `depth` before they are asked for."""
    with ThreadPoolExecutor(1, "fixedbatch") as pool:
        coming = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield item
