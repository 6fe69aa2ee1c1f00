"""`DenseDataLoader`."""

from __future__ import annotations

from typing import Any, Collection

import numpy as np
from torch_geometric.data import Data

from ..assembly.collator import Batch
from ..assembly.unpadded.densify import DenseCollator, DenseScan
from ..epochs.proxy import unwrapped
from ..epochs.ranks import StepOptions
from ..errors import SchemaError, whole_number
from ..planning.budget import Budget
from ..planning.plan import chunks
from ..planning.report import Report
from ..planning.rng import new_state, permutation
from ..planning.steps import Step
from ..planning.strategies import FixedSizeStrategy
from ..schema.axes import NODE, Axis
from ..schema.fields import Schema
from ..sizing import checked_shapes
from ..sources.handles import leaving_files_closed
from ..sources.opening import SampleSource, open_source
from ..sources.scan import is_indexed
from ..sources.seeding import seeded
from ..sources.source import Axes, Dataset, Settings
from .frameworks import Collate
from .plain import UnpaddedLoader


class DenseDataLoader(UnpaddedLoader):
    """Batches with one row for each graph, for dense layers.

    Dense graphs of equal shape are stacked, as by PyG's loader of this name. Graphs with an `edge_index`, or
    of unequal size, become `x` [B, N, F], `adj` [B, N, N] with the dimensions of `edge_attr` after those,
    `mask` [B, N], `graphs_mask` and `graph_ids`. B and N are then the same in every batch.

    Args:
        batch_size: B. All of its slots hold real graphs, but in the last batch.
        num_nodes: N. By default, the nodes of the largest graph.
        max_shapes: N takes up to this many values, the least that holds each batch.
        options: PopTorch's or the emulator's `Options`. Each item is then a step of micro-batches.
        **kwargs: Arguments of `torch.utils.data.DataLoader`, other than `collate_fn`.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import DenseDataLoader
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> DenseDataLoader(graphs, batch_size=8, num_nodes=20).first().adj.shape
        torch.Size([8, 20, 20])
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        num_nodes: int | None = None,
        max_shapes: int = 1,
        exclude_keys: Collection[str] | None = None,
        axes: Axes | None = None,
        options: StepOptions = None,
        **kwargs: Any,
    ) -> None:
        dataset = unwrapped(dataset)
        if not is_indexed(dataset) or not isinstance(kwargs.pop("collate_fn", None), (type(None), Collate)):
            raise ValueError("DenseDataLoader needs a dataset that can be indexed, and takes no collate_fn.")
        self.num_nodes, self.exclude_keys, self.axes = num_nodes, exclude_keys, axes
        slots = whole_number("batch_size", getattr(kwargs.get("batch_sampler"), "batch_size", batch_size), 1)
        nodes, settings = (
            None if num_nodes is None else whole_number("num_nodes", num_nodes, 1),
            Settings.of(exclude_keys, axes),
        )
        shapes, self.max_shapes = checked_shapes(max_shapes, options), max_shapes
        with seeded(0), leaving_files_closed(dataset):
            first = dataset[0] if len(dataset) else Data()
            scan = (
                DenseScan(dataset, settings.exclude) if isinstance(first, Data) and "edge_index" not in first else None
            )
        source = SampleSource(dataset) if scan else open_source(dataset, settings)
        if scan is None and not isinstance(source.schema, Schema):
            raise SchemaError("DenseDataLoader takes graphs, not nested samples.\nUse FixedSizeDataLoader.")
        self._collator = collator = DenseCollator(source, slots, nodes, scan)
        if shapes > 1 and collator.pads:
            order = np.arange(len(source.sizes))
            drawn = shuffle or kwargs.get("sampler") is not None or kwargs.get("batch_sampler") is not None
            orders = [permutation(len(order), new_state(seed)) for seed in range(8)] if drawn else [order]
            collator.add_shapes(
                np.concatenate([collator.widest(source, chunks(each, slots)) for each in orders]), shapes - 1
            )
        needs = collator.needs if len(collator.widths) > 1 else None
        self._set_up_like_torch(source, collator, batch_size, shuffle, options, kwargs, needs=needs)

    def examples(self) -> list[Batch]:
        """One batch of each shape, from the smallest up, to compile on beforehand. Making them changes nothing."""
        collator = self._collator
        if len(collator.widths) == 1:
            return [self.first()]
        smallest = np.argsort(collator.counts(self._epochs.current().source))[:1]
        return self._collated(Step.of(smallest)._replace(shape=shape) for shape in range(len(collator.widths)))

    def report(self) -> Report:
        """How much of the node rows is real, in the latest epoch, or before any in the first."""
        epochs, collator = self._epochs, self._collator
        pipeline, epoch = (
            (epochs.latest.pipeline, epochs.latest.epoch) if epochs.latest else (epochs.current(), epochs.upcoming())
        )
        if epoch.plan is None:
            raise RuntimeError("This loader's sampler is read only as batches come, so there is no plan to report on.")
        budgets = [Budget([Axis(NODE)], [collator.slots * width], collator.slots + 1) for width in collator.widths]
        sizes = collator.counts(pipeline.source)[:, None]
        return epochs.ledger.report_of_plan(
            epoch.plan._replace(ids=epoch.plan.ids % len(sizes)), sizes, budgets, FixedSizeStrategy.PadToMax
        )
