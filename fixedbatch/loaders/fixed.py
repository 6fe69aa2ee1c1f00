"""`FixedSizeDataLoader`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Collection, Iterator

import numpy as np
from torch.utils.data import IterableDataset

from ..assembly.batch import extents_in
from ..assembly.collator import Batch, PaddedCollator
from ..assembly.native import to_native
from ..assembly.padder import Padding
from ..epochs.order import Order
from ..epochs.proxy import unwrapped
from ..epochs.ranks import StepOptions
from ..options import FixedSizeOptions
from ..planning.budget import costs
from ..planning.report import Report
from ..planning.steps import Step
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..sizing import checked_shapes, graph_slots
from ..sources.opening import open_source
from ..sources.scan import length_of
from ..sources.source import Axes, Dataset, Settings, Sizes, Source, key_set
from ..sources.streams import StreamSource
from .advice import with_advice
from .base import Loader
from .collater import ListCollater
from .frameworks import Collate, StepSampler
from .recipes import PaddedRecipe

_SIZES_ADVICE = "pass upper bounds on the graphs' sizes as sizes=, since they differ from what the loader saw"

_STREAM_ADVICE = "pass fixed_size_strategy=StreamPack, which closes a batch before it overflows"


class FixedSizeDataLoader(Loader):
    """Loads graphs as PyG batches that all have one shape.

    Args:
        dataset: A dataset, a list or an `IterableDataset`: of graphs, or of nested samples as `collate` takes.
        batch_size: Graph slots, one of which is kept for padding. Defaults to the options' `num_graphs`, or 2.
        shuffle: Whether each epoch has a new random order.
        fixed_size_options: The budget. By default, a tight one that this strategy and order always meet.
        fixed_size_strategy: How graphs are grouped. With options it defaults to `PadToMax`. With neither, the
            loader takes the plan that fills batches best and keeps your order.
        over_size_strategy: What happens to graphs that do not fit.
        add_pad_masks: Whether batches get `nodes_mask`, `edges_mask`, `graphs_mask` and other axes' masks.
        follow_batch: Keys that get `<key>_batch` and `<key>_ptr`, as in PyG.
        exclude_keys: Keys to leave out.
        options: PopTorch's or the emulator's `Options`. Each item is then a step of micro-batches.
        max_shapes: Batches come in up to this many shapes, so that a few large graphs do not swell them all.
        batch_transform: Called on each padded batch, under the step's seed. See `fixedbatch.transforms`.
        axes: Overrides the axis of a key, as in `{"cell": "graph"}`.
        sizes: Each graph's sizes, or upper bounds on them, which saves the scan of the dataset: a dict such
            as `{"num_nodes": nodes, "num_edges": edges}`, or an array of graphs by axes.
        automatic_padding: In nested samples, tensors of varying shape become `Padded(values, lengths)`. With
            this, all tensors do.
        padding_value: What pads those tensors.
        **kwargs: Arguments of `torch.utils.data.DataLoader`, other than `collate_fn`; and PopTorch's `mode`
            and `async_options`, which ask for prefetching.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> loader = FixedSizeDataLoader(graphs, batch_size=16, shuffle=True)
        >>> len({batch.x.shape for batch in loader})
        1
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = None,
        shuffle: bool | None = False,
        fixed_size_options: FixedSizeOptions | None = None,
        fixed_size_strategy: FixedSizeStrategy | None = None,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        add_pad_masks: bool = True,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        options: StepOptions = None,
        *,
        max_shapes: int = 1,
        batch_transform: Callable[[Batch], Batch] | None = None,
        axes: Axes | None = None,
        sizes: Sizes | None = None,
        automatic_padding: bool | str = False,
        padding_value: float = 0,
        **kwargs: Any,
    ) -> None:
        if kwargs.pop("collate_fn", None) is not None:
            raise ValueError(
                "FixedSizeDataLoader takes no collate_fn, since it pads as it collates.\n"
                "Give the dataset a transform, or call a FixedSizeCollater from your own collate_fn."
            )
        dataset, order = unwrapped(dataset), Order.of(shuffle, kwargs)
        slots, given = num_graphs_of(batch_size, fixed_size_options), fixed_size_options and fixed_size_options.copy()
        strategy = None if fixed_size_strategy is None else FixedSizeStrategy(fixed_size_strategy)
        if strategy is None and given is not None and not given.adaptive:
            strategy = FixedSizeStrategy.PadToMax
        if order.grouped and strategy not in (None, FixedSizeStrategy.PadToMax):
            raise ValueError(
                f"batch_sampler chooses the batches, so {strategy} cannot.\n"
                "Pass sampler instead, or use FixedSizeStrategy.PadToMax."
            )
        checked_shapes(len(given.smaller_shapes) + 1 if given else 1, options)
        self.max_shapes, self.batch_transform = checked_shapes(max_shapes, options), batch_transform
        self.over_size_strategy = over_size = OverSizeStrategy(over_size_strategy)
        self.add_pad_masks, self.follow_batch, self.exclude_keys = add_pad_masks, follow_batch, exclude_keys
        self.options, self.axes, self.sizes = options, axes, sizes
        self.automatic_padding, self.padding_value = automatic_padding, padding_value
        follow, settings = key_set("follow_batch", follow_batch), replace(Settings.of(exclude_keys, axes), sizes=sizes)
        padding = Padding(over_size, add_pad_masks, follow, True, 1, _SIZES_ADVICE, automatic_padding, padding_value)
        if isinstance(dataset, IterableDataset):
            source: Source = _open_stream(dataset, settings, given)
            strategy = strategy or (FixedSizeStrategy.StreamPack if given else FixedSizeStrategy.PadToMax)
            padding = padding._replace(advice=_STREAM_ADVICE)
            if given is None:
                keys = {"exclude_keys": exclude_keys, "axes": axes, "max_shapes": max_shapes}
                given = FixedSizeOptions.fit(dataset, slots, strategy=strategy, **keys)  # type: ignore[arg-type]
                settings = replace(settings, axes={})
        else:
            known = replace(settings, ragged=given.extra_sizes, schema=given.schema) if given else settings
            source = self._open(dataset, known)
        stated = None if order.grouped and batch_size is None and given is None else slots
        padding, workers = padding._replace(transform=batch_transform), kwargs.get("num_workers", 0)
        self._set_up(
            source,
            PaddedRecipe(given, stated, strategy, padding, settings, max_shapes, workers),
            order,
            options,
            kwargs,
        )

    def _open(self, dataset: Dataset, settings: Settings) -> Source:
        return open_source(dataset, settings)

    def _expose(self, steps: StepSampler, wrapped: object = None) -> None:
        super()._expose(steps, wrapped)
        collator = self._epochs.pipeline.collator
        assert isinstance(collator, PaddedCollator) and isinstance(self.collate_fn, Collate)
        self.fixed_size_options, self.collate_fn.samples = collator.options.copy(), ListCollater(collator)
        self.fixed_size_strategy = self._epochs.pipeline.rules.strategy
        self.padded_batch_size = collator.options.num_graphs

    def report(self) -> Report:
        """The fill, the losses and their causes, for the latest epoch, or before any for the first."""
        return with_advice(self._report(), self._epochs.pipeline, self._epochs.order, self.options is None)

    def examples(self) -> list[Batch]:
        """One batch of each shape, from the smallest up, to compile on beforehand. Making them changes nothing."""
        pipeline = self._epochs.current()
        source, budgets = pipeline.source, pipeline.rules.budgets
        if len(self.fixed_size_options.smaller_shapes) == 0 or (len(budgets) == 1 and source.ordered is None):
            return [self.first()]
        if source.ordered is not None:
            shapes = {tuple(extents_in(batch)[0].layout.rows): batch for batch in self._peek(200)}
            return [to_native(shapes[rows]) for rows in sorted(shapes)]
        sizes = costs(budgets[-1].axes, source.sizes.whole)
        small = np.argsort((sizes / np.maximum(source.sizes.summary.largest, 1)).max(axis=1))[: budgets[-1].slots]
        fitting = [(sizes[small].cumsum(axis=0) <= budget.capacity).all(axis=1) for budget in budgets]
        steps = (Step.of(small[fits])._replace(shape=shape) for shape, fits in enumerate(fitting))
        return list(map(to_native, self._collated(steps)))


def _open_stream(dataset: Dataset, settings: Settings, given: FixedSizeOptions | None) -> Source:
    if settings.sizes is not None:
        raise ValueError("An IterableDataset sets its own order, so sizes do not apply.\nLeave them out.")
    if given is None and (length_of(dataset) is None or isinstance(dataset, Iterator)):
        raise ValueError(
            "A budget cannot be derived from a stream that may be endless or readable only once.\nPass "
            "fixed_size_options, such as FixedSizeOptions.from_dataset(dataset, batch_size, sample_limit=1000)."
        )
    return StreamSource(dataset, scanned=given is None)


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
