"""`FixedSizeDataLoader`."""

from __future__ import annotations

import itertools
from functools import partial
from typing import Any, Collection, Iterator, Mapping

from torch.utils.data import DataLoader, IterableDataset

from ..assembly.padder import Style
from ..options import FixedSizeOptions
from ..planning.budget import Budget
from ..planning.fitting import fit_budget
from ..planning.planner import Planner
from ..planning.report import Report
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..schema.fields import require_schema
from ..sources.indexed import key_set
from ..sources.sizing import demand_of, graph_slots
from ..sources.zip_source import open_source
from .advice import suggest
from .collater import GraphPadder
from .extras import Extras
from .ledger import Ledger
from .order import Order
from .parts import Feed, LazyDataset
from .prefetch import ahead, prefetch_depth, use_worker
from .schedule import Schedule
from .step_sampler import StepSampler, rebuildable
from .stream import BatchStream, send
from .stream_passes import StreamPasses, fit_stream
from .team import team_of

_SIZES_ADVICE = "pass upper bounds on the graphs' sizes as sizes=, since they differ from what the loader saw"


class FixedSizeDataLoader(Extras, DataLoader):
    """Loads graphs as PyG batches that all have one shape.

    Args:
        dataset: A dataset, a list or an `IterableDataset`: of graphs, or of nested samples as `collate` takes.
        batch_size: Graph slots, one of which is kept for padding. Defaults to the options' `num_graphs`, or 2.
        shuffle: Whether each epoch has a new random order.
        fixed_size_options: The budget. By default, a tight one that this strategy and order always meet.
        fixed_size_strategy: How graphs are grouped.
        over_size_strategy: What happens to graphs that do not fit.
        add_pad_masks: Whether batches get `nodes_mask`, `edges_mask`, `graphs_mask` and other axes' masks.
        follow_batch: Keys that get `<key>_batch` and `<key>_ptr`, as in PyG.
        exclude_keys: Keys to leave out.
        options: PopTorch's or the emulator's `Options`. Each item is then a step of micro-batches.
        axes: Overrides the axis of a key, as in `{"cell": "graph"}`.
        sizes: Each graph's sizes, or upper bounds on them, which saves the scan of the dataset: a dict such
            as `{"num_nodes": nodes, "num_edges": edges}`, or an array of graphs by axes.
        automatic_padding: In nested samples, tensors of varying shape become `Padded(values, lengths)`. With
            this, all tensors do.
        padding_value: What pads those tensors.
        **kwargs: Arguments of `torch.utils.data.DataLoader`, other than `collate_fn`; and PopTorch's `mode`
            and `async_options`, which ask for prefetching.

    Example:
        >>> loader = FixedSizeDataLoader(graphs, batch_size=16, shuffle=True)
        >>> len({batch.x.shape for batch in loader})
        1
    """

    @rebuildable
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool | None = False,
        fixed_size_options: FixedSizeOptions | None = None,
        fixed_size_strategy: FixedSizeStrategy = FixedSizeStrategy.PadToMax,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        add_pad_masks: bool = True,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        options: Any = None,
        *,
        axes: Mapping[Any, str] | None = None,
        sizes: Any = None,
        automatic_padding: bool | str = False,
        padding_value: float = 0,
        **kwargs: Any,
    ) -> None:
        if kwargs.pop("collate_fn", None) is not None:
            raise ValueError(
                "FixedSizeDataLoader takes no collate_fn, since it pads as it collates.\n"
                "Give the dataset a transform, or call a FixedSizeCollater from your own collate_fn."
            )
        dataset = dataset.__wrapped__ if isinstance(dataset, (LazyDataset, BatchStream)) else dataset
        self.fixed_size_strategy = strategy = FixedSizeStrategy(fixed_size_strategy)
        self.over_size_strategy = OverSizeStrategy(over_size_strategy)
        self.add_pad_masks, self.follow_batch, self.exclude_keys = add_pad_masks, follow_batch, exclude_keys
        self.options, self.axes, self.sizes = options, axes, sizes
        self.padded_batch_size = num_graphs_of(batch_size, fixed_size_options)
        samplers = kwargs.pop("sampler", None), kwargs.pop("batch_sampler", None)
        drop_last, self._depth = kwargs.pop("drop_last", False), prefetch_depth(kwargs)
        rebuilt = getattr(samplers[1], "awaits_loader", None)
        order = rebuilt.order if rebuilt is not None else Order.of(shuffle, *samplers, drop_last, strategy)
        team = team_of(options, order.distributed)
        style = Style(self.over_size_strategy, add_pad_masks, key_set("follow_batch", follow_batch), True, team.repeats)
        style = style._replace(automatic_padding=automatic_padding, padding_value=padding_value)
        self.automatic_padding, self.padding_value, self._ledger = automatic_padding, padding_value, Ledger()
        self._order, self._team, self._edits = order, team, 0
        if isinstance(dataset, IterableDataset):
            self._steps: StepSampler | None = None
            use_worker(kwargs, self._depth)
            self._passes = self._make_passes(dataset, fixed_size_options, style, kwargs.get("num_workers", 0))
            super().__init__(self._passes.stream, None, collate_fn=send, **kwargs)
            return
        schedule = self._make_schedule(dataset, fixed_size_options, style, batch_size, kwargs.get("generator"))
        steps = StepSampler.make(order, self.padded_batch_size) if rebuilt is None else rebuilt
        self._steps = steps.bind(schedule)
        use_worker(kwargs, 0 if schedule.source.calm else self._depth)
        batch_sampler = steps if rebuilt is None else samplers[1]
        super().__init__(LazyDataset(dataset), batch_sampler=batch_sampler, collate_fn=self._feed, **kwargs)
        sampler = next(each for each in (order.distributed, order.sampler, steps.sampler) if each is not None)
        vars(self).update(sampler=sampler, drop_last=order.drop_last)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return self._passes.batches(super().__iter__) if self._steps is None else self._planned_batches(self._steps)

    def __len__(self) -> int:
        return self._passes.count() if self._steps is None else len(self._steps)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch by its number. Without this, epochs count up from 0."""
        target = self.dataset if self._steps is None else self._steps
        if hasattr(target, "set_epoch"):
            target.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, as plain values. All ranks have the same state."""
        return self._passes.state() if self._steps is None else self._steps.schedule.latest_state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next iteration begin with the first batch that had not been delivered at `state_dict`.

        A stream is read again from its start up to that batch.
        """
        (self._passes if self._steps is None else self._steps.schedule).load(state)

    def report(self) -> Report:
        """The fill, the losses and their causes, for the latest epoch, or before any for the first."""
        ledger, strategy = self._ledger, self.fixed_size_strategy
        if self._steps is None:
            return self._passes.report()
        schedule = self._steps.schedule
        plan = None if ledger.seen else (schedule.current() if schedule.latest is None else schedule.latest).plan
        if plan is None:
            return ledger.report_of_batches(schedule.planner.budget, strategy)
        report = ledger.report_of_plan(plan, schedule.source.sizes, schedule.planner.budget, strategy)
        report.suggestion = suggest(report, schedule.source, schedule.planner, self._order)
        return report

    def _make_schedule(
        self, dataset: Any, given: FixedSizeOptions | None, style: Style, batch_size: int | None, generator: Any
    ) -> Schedule:
        order = self._order
        hints = {"ragged": given.extra_sizes, "schema": given.schema} if given else {}
        source = open_source(dataset, self.exclude_keys, self.axes, sizes=self.sizes, **hints)
        if (
            order.distributed is not None
            and order.users is None
            and len(order.distributed.dataset) != len(source.sizes)
        ):
            raise ValueError(
                f"The DistributedSampler is for {len(order.distributed.dataset)} graphs, but the dataset has "
                f"{len(source.sizes)}.\nMake it from the same dataset."
            )
        if given is None:
            if batch_size is None and isinstance(getattr(order.batch_sampler, "batch_size", None), int):
                self.padded_batch_size = order.batch_sampler.batch_size + 1
            schema = require_schema(source.schema)
            demand = demand_of(source, self.fixed_size_strategy, order.shuffle, order.users is not None)
            given = FixedSizeOptions.from_budget(
                schema, fit_budget(schema.axes, [demand], self.padded_batch_size, {}, 1)
            )
        self.fixed_size_options = given.copy()
        feed = self._feed = Feed(source, given, style._replace(advice=_SIZES_ADVICE))
        make_planner = partial(_planner, feed, self.fixed_size_strategy, order.drop_last)
        return Schedule(source, make_planner, order, self._team, generator)

    def _make_passes(self, dataset: Any, given: FixedSizeOptions | None, style: Style, workers: int) -> StreamPasses:
        order = self._order
        if order._replace(drop_last=False) != Order() or self.sizes is not None or self._team.ranks > 1:
            raise ValueError(
                "An IterableDataset sets its own order, so shuffle, samplers, sizes and options.Distributed do "
                "not apply.\nShuffle and shard inside the dataset, or write it to a GraphStore."
            )
        strategy, keys = self.fixed_size_strategy, {"exclude_keys": self.exclude_keys, "axes": self.axes}
        self.fixed_size_options = (
            given.copy() if given else fit_stream(dataset, self.padded_batch_size, strategy, **keys)
        )
        padder = GraphPadder(self.fixed_size_options, style, self.exclude_keys, self.axes if given else None)
        return StreamPasses(dataset, padder, strategy, order.drop_last, workers, given is None)

    def _planned_batches(self, steps: StepSampler) -> Iterator[Any]:
        schedule, ledger = steps.schedule, self._ledger
        epoch = schedule.start()
        ledger.open(observe=not schedule.source.exact or epoch.plan is None)
        columns = schedule.source.columns
        # Fetching a batch from a worker costs more than making it from columns in memory.
        idle = columns is not None and not columns.on_disk and self.worker_init_fn is None
        if (self.num_workers and not idle) or self.pin_memory or self.batch_sampler is not steps:
            steps.started, self._feed.refreshed = epoch, True
            if self._edits != schedule.source.edits:  # Persistent workers hold the dataset as it was.
                self._edits, self._iterator = schedule.source.edits, None
            batches: Iterator[Any] = super().__iter__()
        else:  # Torch's iterator would cost as much as the batch itself.
            batches = itertools.starmap(self._feed.make, epoch.steps())
            batches = ahead(batches, self._depth) if self._depth else batches
        epoch.delivered = epoch.first
        eventful = ledger.observe or self.over_size_strategy is not OverSizeStrategy.Error
        for batch in schedule.during(epoch, batches):
            if epoch.skipped:
                ledger.skip(epoch.skipped)
            if eventful:
                ledger.enter(batch)
            epoch.delivered += 1
            yield batch
        ledger.skip(epoch.skipped)


def num_graphs_of(batch_size: int | None, options: FixedSizeOptions | None) -> int:
    if options is not None and not isinstance(options, FixedSizeOptions):
        raise TypeError(f"fixed_size_options must be a FixedSizeOptions, but is a {type(options).__name__}.")
    if batch_size is None:
        return options.num_graphs if options else 2
    slots = graph_slots("batch_size", batch_size)
    if options and slots != options.num_graphs:
        raise ValueError(
            f"batch_size={slots}, but the options have num_graphs={options.num_graphs}. Both count graph slots.\n"
            "Make them equal, or leave out batch_size."
        )
    return slots


def _planner(feed: Feed, strategy: FixedSizeStrategy, drop_last: bool) -> Planner:
    source = feed.source
    budget = feed.padder.budget if source.schema else Budget((), (), feed.options.num_graphs)
    return Planner(source.sizes, budget, strategy, feed.style.over_size, drop_last, source.exact)
