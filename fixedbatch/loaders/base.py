"""What every loader is: a torch `DataLoader` around `Epochs`."""

from __future__ import annotations

import functools
import itertools
import warnings
from dataclasses import replace
from typing import Any, Callable, Iterable, Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset

from ..assembly.collator import Batch
from ..assembly.native import may_be_native, to_native
from ..epochs.epochs import Epochs
from ..epochs.ledger import Ledger
from ..epochs.order import Order
from ..epochs.pipeline import Recipe
from ..epochs.proxy import Forwarder, Proxy, unwrapped
from ..epochs.ranks import StepOptions, sharding_of
from ..epochs.state import State
from ..epochs.workers import Workers
from ..errors import OverSizeWarning, whole_number
from ..planning.plan import NO_IDS
from ..planning.report import Report
from ..planning.steps import Step
from ..sources.handles import leaving_files_closed
from ..sources.nested.tensors import bytes_of
from ..sources.nested.tree import map_fields
from ..sources.scan import graphs_of, is_indexed, length_of, progress
from ..sources.seeding import Randomness
from ..sources.source import Sample, Source
from ..sources.views import unwrap, view
from .frameworks import Collate, StepSampler

#: The steps that a report looks at, where no epoch has run and no plan tells their sizes.
_REPORTED = 32


class Loader(DataLoader):
    """A subclass chooses a source, a recipe and an order, and passes them to `_set_up`. It has no loop of its own."""

    #: How many batches `limit_mem_size` left out of the latest pass.
    num_left_out = 0

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = _rebuildable(cls.__init__)  # type: ignore[method-assign]

    def _set_up(
        self,
        source: Source,
        recipe: Recipe,
        order: Order,
        options: StepOptions,
        arguments: dict[str, Any],
        collate: Callable[[list[Sample]], Batch] | None = None,
    ) -> None:
        """`arguments` are torch's and PopTorch's. `collate` is for samples that someone else has read."""
        order.check(source)
        self._depth = _prefetch_depth(arguments)
        self._epochs = epochs = Epochs(recipe, source, order, sharding_of(options), arguments.get("generator"))
        calm = source.calm and epochs.pipeline.collator.calm
        if self._depth and not calm and not arguments.get("num_workers"):
            # The user's code must not run in a thread, where it would share the model's random state.
            arguments.update(num_workers=1, prefetch_factor=self._depth)
        # A stream is given a face that can be indexed, since libraries share out such a loader by whole batches.
        face = Forwarder(source.dataset) if isinstance(source.dataset, IterableDataset) else Proxy(source.dataset)
        DataLoader.__init__(self, face, batch_sampler=(), collate_fn=Collate(epochs.pipeline, collate), **arguments)  # type: ignore[arg-type]
        self._expose(StepSampler.of(self))

    def _expose(self, steps: StepSampler, wrapped: object = None) -> None:
        """Set the attributes that other libraries read."""
        order, self._steps, steps.relays = self._epochs.order, steps, isinstance(self.collate_fn, Collate)
        sampler = order.distributed or (None if order.grouped else order.sampler)
        sampler = steps.sampler if sampler is None else sampler
        vars(self).update(
            batch_sampler=steps if wrapped is None else wrapped, sampler=sampler, drop_last=order.drop_last
        )

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if self.batch_sampler is not self._steps:  # Lightning's wrapper for prediction must see the indices.
            return super().__iter__()
        return self._handed_back(self._epochs.batches(self._workers))

    def _handed_back(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return map(to_native, batches) if may_be_native(self._epochs.pipeline.collator) else batches

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._expose(StepSampler.of(self))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_steps", "batch_sampler", "sampler")}

    def __len__(self) -> int:
        return len(self._epochs)

    @property
    def _workers(self) -> Workers:
        return Workers.of(self, self._depth)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch by its number. Without this, epochs count up from 0."""
        self._epochs.set_epoch(epoch)

    def state_dict(self, undelivered: int = 0) -> State:
        """Where the loader stands, as plain values.

        Args:
            undelivered: Batches that a prefetcher has taken from the loader, but has not yet handed on.
        """
        return self._epochs.state_dict(undelivered)

    def load_state_dict(self, state: State) -> None:
        """Make the next pass begin with the first batch that had not been delivered at `state_dict`."""
        self._epochs.load_state_dict(state)
        self._expose(self._steps, self.batch_sampler)

    def peek(self, count: int | None = None) -> Iterator[Batch]:
        """The batches of the next pass, or the first `count` of them, without moving the loader or any generator."""
        return self._handed_back(self._peek(count))

    def _peek(self, count: int | None) -> Iterator[Batch]:
        source, workers = self._epochs.current().source, self._workers
        # Only a stream's batches depend on the number of its workers.
        pool = self._epochs.pool.for_a_look(workers, 0 if source.ordered is None else workers.count)
        with leaving_files_closed(None if source.calm else source.dataset):
            batches = itertools.islice(self._epochs.upcoming().batches(pool), count)
            yield from Randomness(None).iterate(batches) if self._epochs.order.like_torch else batches

    def extremes(self, most: int = 200) -> Iterator[Batch]:
        """Like `peek(most)`, as PyG's; but where the plan tells which they are, the first and the most padded steps."""
        pipeline, epoch = self._epochs.current(), self._epochs.upcoming()
        plan, source = epoch.plan, pipeline.source
        if plan is None or not plan.num_batches or not pipeline.direct or not source.sizes.take(NO_IDS).shape[1]:
            yield from self._peek(most)
            return
        loads = np.column_stack([plan.loads(source.sizes.whole), plan.counts])
        least = np.where(plan.counts[:, None] > 0, loads, loads.max() + 1).argmin(axis=0) // pipeline.sharding.repeats
        steps = enumerate(pipeline.sharding.steps(plan, 0))
        yield from self._collated(step for number, step in steps if number < 2 or number in least)

    def _collated(self, steps: Iterable[Step]) -> list[Batch]:
        source, collator = self._epochs.pipeline.source, self._epochs.pipeline.collator
        with leaving_files_closed(None if source.calm else source.dataset), Randomness(None).running(last=True):
            return [collator.collate(source, step) for step in steps]

    def __call__(
        self,
        device: torch.device | str | None = None,
        f: Callable[[Batch], Batch] | None = None,
        send_to_device_before_apply: bool = True,
        limit_mem_size: int | None = None,
    ) -> Iterator[Batch]:
        """Iterate, with each batch moved to `device` and passed through `f`, in the order that you choose.

        Batches of more than `limit_mem_size` bytes are left out, counted in `num_left_out`, and warned of.
        """
        return self._applied(iter(self), device, f, send_to_device_before_apply, limit_mem_size)

    def first(
        self,
        device: torch.device | str | None = None,
        f: Callable[[Batch], Batch] | None = None,
        send_to_device_before_apply: bool = True,
        limit_mem_size: int | None = None,
    ) -> Batch:
        """The batch that the next pass will begin with. Looking at it changes nothing.

        It takes the arguments that calling the loader does.
        """
        for batch in self._applied(self.peek(), device, f, send_to_device_before_apply, limit_mem_size):
            return batch
        raise IndexError("The loader has no batches, so it has no first.")

    def _applied(
        self,
        batches: Iterator[Batch],
        device: object,
        f: Callable[[Batch], Batch] | None,
        first: bool,
        limit: int | None,
    ) -> Iterator[Batch]:
        limit = limit if limit is None else whole_number("limit_mem_size", limit, 0)

        def move(batch: Batch) -> Batch:
            return map_fields(batch, lambda field: field.to(device) if hasattr(field, "to") else field)

        steps = [step for step in (None if device is None else move, f) if step is not None]
        self.num_left_out = 0
        for batch in batches:
            if limit is not None and bytes_of(batch) > limit:
                self.num_left_out += 1
                if self.num_left_out == 1:
                    message = f"A batch of {bytes_of(batch):,} bytes is over limit_mem_size={limit:,}, and is left out."
                    warnings.warn(f"{message} loader.num_left_out counts them.", OverSizeWarning, stacklevel=2)
                continue
            for step in steps if first else reversed(steps):
                batch = step(batch)
            yield batch

    def mem_sizes(self) -> torch.Tensor:
        """The bytes in the tensors of each graph, or of each sample, of the dataset."""
        dataset = unwrapped(self.dataset)
        columns = view(unwrap(dataset), (), {}) if is_indexed(dataset) and len(dataset) else None
        if columns is not None:
            return torch.from_numpy(columns.bytes())
        with Randomness(None).running(last=True), leaving_files_closed(dataset):
            samples = progress(graphs_of(dataset), length_of(dataset), "Measuring", None)
            return torch.tensor(list(map(bytes_of, samples)), dtype=torch.int64)

    def _report(self) -> Report:
        epochs, ledger = self._epochs, self._epochs.ledger
        pipeline, epoch = (epochs.latest.pipeline, epochs.latest.epoch) if epochs.latest else (epochs.current(), None)
        rules, source = pipeline.rules, pipeline.source
        if not ledger.seen and source.schema and source.sizes.take(NO_IDS).shape[1]:
            plan = (epoch or epochs.upcoming()).plan
            if plan is not None:
                return ledger.report_of_plan(plan, source.sizes.whole, pipeline.collator.budgets, rules.strategy)  # type: ignore[attr-defined]
        if not ledger.seen:
            ledger = Ledger(quiet=True)
            ledger.open(observe=True)
            for batch in self._peek(_REPORTED):
                ledger.enter(batch)
        return ledger.report_of_batches(source.schema.axes if source.schema else (), rules.strategy)


def _rebuildable(init: Callable[..., None]) -> Callable[..., None]:
    """Lightning shards a loader by calling its constructor again, with a new batch sampler. That makes a copy."""

    @functools.wraps(init)
    def wrapper(self: Loader, *args: object, **kwargs: Any) -> None:
        steps: StepSampler | None = getattr(kwargs.get("batch_sampler"), "rebuilding", None)
        if steps is None:
            init(self, *args, **kwargs)
            return
        original, sampler = steps.loader, steps.asked
        vars(self).update({name: value for name, value in vars(original).items() if not name.startswith("__pl")})
        epochs = original._epochs
        order = replace(epochs.order, drop_last=epochs.order.drop_last if steps.drop_last else False)
        if isinstance(sampler, DistributedSampler) and sampler is not original.sampler:
            order = replace(order, distributed=sampler, shuffle=sampler.shuffle and order.sampler is None)
        self._epochs = Epochs(epochs.recipe, epochs.current().source, order, epochs.unsharded, self.generator)
        self.collate_fn = (
            original.collate_fn.of(self._epochs.pipeline)
            if isinstance(original.collate_fn, Collate)
            else original.collate_fn
        )
        self._expose(steps.bind(self), kwargs["batch_sampler"])

    return wrapper


def _prefetch_depth(arguments: dict[str, Any]) -> int:
    """Take `mode` and `async_options` out of a loader's arguments, and say how many steps to make ahead."""
    mode, settings = arguments.pop("mode", None), arguments.pop("async_options", None)
    name = "Async" if mode is None and settings else "Sync" if mode is None else getattr(mode, "name", mode)
    if name not in ("Sync", "Async", "AsyncRebatched"):
        raise ValueError(f"mode={mode!r} is no DataLoaderMode.\nChoose Sync, Async or AsyncRebatched.")
    return 0 if name == "Sync" else max(1, (settings or {}).get("buffer_size", 2))
