"""A loader's batch sampler and `collate_fn`, in the shape that Lightning, Accelerate and torchdata expect.

Those libraries build a loader of their own from the two and the dataset, and get the same batches.
"""

from __future__ import annotations

import sys
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Callable, Iterator, List, Sequence

import numpy as np
import torch
from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from ..assembly.collator import Batch
from ..assembly.native import may_be_native, to_native
from ..epochs.epochs import Epochs
from ..epochs.pipeline import Pipeline
from ..epochs.planned import PlannedPipeline
from ..epochs.proxy import Picks
from ..epochs.state import State
from ..epochs.workers import Job
from ..planning.steps import Step
from ..sources.edits import Watch, deep_watch
from ..sources.source import Sample

if TYPE_CHECKING:
    from .base import Loader

#: By `id`, each batch sampler's batches that are waiting for their tokens to come back from a worker.
_SHELVES: weakref.WeakValueDictionary[int, StepSampler] = weakref.WeakValueDictionary()


class Indices(List[int]):
    """The dataset indices of one step, with all that it takes to collate them."""

    step: Step

    def __bool__(self) -> bool:
        return True  # Accelerate would take an empty step for none.


class Made(Indices):
    """A step that is collated already. A worker gets only a token for it, which turns into the batch on return."""

    batch: Batch
    owner: StepSampler

    def __reduce__(self) -> tuple[Any, ...]:
        self.owner.shelf[id(self)] = self
        return _Token, (id(self.owner), id(self))


class _Token:
    def __init__(self, owner: int, key: int) -> None:
        self.batch, self._place = self, (owner, key)

    def __reduce__(self) -> tuple[Any, ...]:
        return _take, self._place


def _take(owner: int, key: int) -> Batch:
    made = _SHELVES[owner].shelf.pop(key, None) if owner in _SHELVES else None
    return made.batch if made is not None else None  # Without one, its pass has been given up.


class Collate:
    """Collates the steps of its loader's batch sampler, or else any list of samples."""

    def __init__(self, pipeline: Pipeline, samples: Callable[[list[Sample]], Batch] | None = None) -> None:
        self._job: Job | None = pipeline.job if isinstance(pipeline, PlannedPipeline) else None
        self._repeats = pipeline.sharding.repeats
        self._native = may_be_native(pipeline.collator)
        self.samples = samples

    def of(self, pipeline: Pipeline) -> Collate:
        return Collate(pipeline, self.samples)

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        return to_native(self._collate(samples)) if self._native else self._collate(samples)

    def _collate(self, samples: Sequence[Sample]) -> Batch:
        job = self._job
        if isinstance(samples, Picks):
            if isinstance(samples.indices, (Made, _Token)):
                return samples.indices.batch
            if job is not None and samples.dataset is job.source.dataset:
                if isinstance(samples.indices, Indices):
                    return job.make(samples.indices.step)
                return job.make(Step.of(np.array(samples.indices) % max(len(job.source.sizes), 1), self._repeats))
        if self.samples is None:
            raise ValueError("This collate_fn takes only what its own loader's dataset gives.")
        return self.samples(list(samples))


class StepSampler:
    """Yields the dataset indices of each step.

    Lightning shards a loader by calling `type(batch_sampler)(sampler, batch_size=..., drop_last=...)`, and
    passes the result to the loader's constructor. So each loader has a subclass of its own, which knows it.

    Accelerate wraps a batch sampler, and keeps every n-th step. Each wrapper gets the steps of its own rank,
    n times each, so that the ranks are level and it has nothing to even out.
    """

    _of: Callable[[], Loader]
    #: Whether the loader's `collate_fn` is ours, and so can pass on a batch that is made here.
    relays = True

    def __init__(self, sampler: object = None, batch_size: None = None, drop_last: bool = False) -> None:
        self.loader, self.asked, self.drop_last = type(self)._of(), sampler, drop_last
        #: Survives in Lightning's wrapper for prediction, which copies the attributes.
        self.rebuilding: StepSampler | None = self

    @classmethod
    def of(cls, loader: Loader) -> StepSampler:
        subclass = type("StepSampler", (StepSampler,), {"_of": weakref.ref(loader)})
        return subclass(None, drop_last=bool(loader._epochs.order.drop_last)).bind(loader)

    def bind(self, loader: Loader) -> StepSampler:
        self.rebuilding, self._epochs, self._workers = None, loader._epochs, loader._workers
        del self.loader  # The loader holds this, and its workers should end as soon as it is dropped.
        order, self._first = loader._epochs.order, loader._epochs.pipeline
        streamed = self._first.source.ordered is not None
        self._handle: Any = (_Sharded if streamed else _Shuffled if order.shuffle else _Ordered)(self, loader.generator)
        self._sampler: Any = self._handle
        self._recipe = loader._epochs.recipe
        self._ranks: dict[object, Epochs] = {}
        self._watch: Watch | None = None
        self._edited = False
        self.shelf: dict[int, Made] = {}
        _SHELVES[id(self)] = self
        return self

    @property
    def batch_size(self) -> None:
        """Steps vary in length. Accelerate's wrapper reads this as it is made, on all ranks at once."""
        self._for(sys._getframe(1).f_locals.get("self"))

    @property
    def sampler(self) -> object:
        return self._sampler

    @sampler.setter
    def sampler(self, seedable: Any) -> None:
        """Accelerate's seedable sampler brings the seed, and keeps the epoch's number."""
        self._sampler, wrappers, self._ranks = seedable, list(self._ranks), {}
        for wrapper in wrappers or [None]:
            self._for(wrapper)

    def set_epoch(self, epoch: int) -> None:
        for epochs in [self._epochs, *self._ranks.values()]:
            epochs.set_epoch(epoch)

    def __len__(self) -> int:
        epochs, ranks = self._for(sys._getframe(1).f_locals.get("self"))
        return len(epochs) * ranks

    def __iter__(self) -> Iterator[Indices]:
        epochs, ranks = self._for(sys._getframe(1).f_locals.get("self"))
        steps = StepIterator(epochs, self._steps)
        return steps if ranks == 1 else (step for step in steps for _ in range(ranks))

    def _for(self, caller: Any) -> tuple[Epochs, int]:
        """The epochs for whoever asks, and the number of ranks among which it shares them."""
        wrapper = (
            caller if getattr(caller, "batch_sampler", None) is self and hasattr(caller, "process_index") else None
        )
        seedable, own = None if self._sampler is self._handle else self._sampler, self._epochs
        if wrapper is None and seedable is None:
            return own, 1
        rank, ranks = (wrapper.process_index, wrapper.num_processes) if wrapper is not None else (0, 1)
        if wrapper not in self._ranks:
            # Accelerate keeps the handle's generator level on all ranks, if it has given it one.
            generator = self._handle.generator
            seed = seedable.initial_seed if seedable else own.sharding.seed if generator else own.sharding.seed or 0
            sharding = replace(own.sharding, rank=own.sharding.rank * ranks + rank, ranks=own.sharding.ranks * ranks)
            order = replace(own.order, distributed=None)
            epochs = Epochs(own.recipe, own.current().source, order, replace(sharding, seed=seed), generator, seedable)
            self._ranks[wrapper] = epochs
        return self._ranks[wrapper], ranks

    def _steps(self, epochs: Epochs) -> Iterator[Indices]:
        pipeline = epochs.current()
        if self._workers.arguments["persistent_workers"]:
            self._edited |= self._watch is not None and self._watch.changed()
            self._watch = self._watch or deep_watch(pipeline.source.dataset)
        # Someone else's workers hold the dataset as it was, and cannot pass graphs from one step to another.
        if (
            pipeline.direct
            and pipeline.source is self._first.source
            and epochs.recipe is self._recipe
            and not self._edited
        ) or not self.relays:
            for step in epochs.steps():
                indices = Indices(step.own_ids.tolist())
                indices.step = step.compact()
                yield indices
            return
        self.shelf.clear()
        for batch in epochs.batches(self._workers):
            made = Made(_ids_in(batch))
            made.batch, made.owner = batch, self
            yield made


def _ids_in(batch: Batch) -> list[int]:
    ids = getattr(batch, "graph_ids", None)
    return ids[ids >= 0].tolist() if isinstance(ids, torch.Tensor) else []


class StepIterator(Iterator[Indices]):
    """Starts its epoch when its first step is asked for, not at `iter()`. torchdata saves its state."""

    def __init__(self, epochs: Epochs, steps: Callable[[Epochs], Iterator[Indices]]) -> None:
        self._epochs, self._steps, self._begun = epochs, steps(epochs), False

    def __next__(self) -> Indices:
        self._begun = True
        return next(self._steps)

    def state_dict(self) -> State:
        return self._epochs.state_dict() if self._begun else self._epochs.next_state()

    def load_state_dict(self, state: State) -> None:
        """Go on with the saved epoch, even if nothing is left of it. The next iterator starts the next."""
        self._epochs.load_state_dict(state)
        if state.get("finished"):
            self._steps = iter(())


class _Handle:
    """Stands where a sampler would, for libraries that set its epoch or give all ranks one generator."""

    replacement, _num_samples = False, None

    def __init__(self, steps: StepSampler, generator: torch.Generator | None) -> None:
        self._steps, self.data_source, self.generator = weakref.ref(steps), steps._first.source.dataset, generator

    def set_epoch(self, epoch: int) -> None:
        steps = self._steps()
        if steps is not None:
            steps.set_epoch(epoch)


class _Shuffled(_Handle, RandomSampler):  # type: ignore[misc]
    pass


class _Ordered(_Handle, SequentialSampler):  # type: ignore[misc]
    pass


class _Sharded(_Handle, DistributedSampler):
    """Tells Lightning to leave a stream alone, since it may shard itself."""
