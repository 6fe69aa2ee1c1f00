"""`StreamPackingSampler`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Iterable, Iterator, List

import numpy as np
from torch.utils.data import Sampler

from ..assembly.unpadded.collators import FunctionCollator
from ..epochs.epochs import Epochs
from ..epochs.order import Order
from ..epochs.pipeline import Pipeline, Recipe
from ..epochs.planned import PlannedPipeline
from ..errors import whole_number
from ..planning.batching import Rules
from ..planning.budget import Budget
from ..planning.plan import totals
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..schema.axes import EDGE, NODE, Axis
from ..sizing import Counts, planned_sizes
from ..sources.opening import open_source
from ..sources.source import Axes, Dataset, Settings, Source


class StreamPackingSampler(Sampler[List[int]]):
    """A batch sampler that takes graphs in order for as long as the next one fits.

    The limits count real graphs, nodes and edges. For a `FixedSizeCollater`, give one graph and one node
    fewer than its options have (two nodes fewer where they have `pos`).

    Args:
        data_source: The dataset.
        max_num_graphs: The most graphs in a batch.
        max_num_nodes: The most nodes: in all, or as a dict by type. `None` sets no limit.
        max_num_edges: Likewise for edges.
        base_sampler: The order of the graphs. By default, the dataset's.
        allow_skip_data: Leave out a graph that is too large by itself, instead of raising `OverSizeError`.
        exclude_keys: Keys that the collater leaves out.
        axes: As for the collater.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import StreamPackingSampler
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> sampler = StreamPackingSampler(graphs, max_num_graphs=7, max_num_nodes=99)
        >>> max(sum(graphs[i].num_nodes for i in batch) for batch in sampler) <= 99
        True
    """

    def __init__(
        self,
        data_source: Dataset,
        max_num_graphs: int,
        max_num_nodes: Counts | None = None,
        max_num_edges: Counts | None = None,
        base_sampler: Iterable[int] | None = None,
        allow_skip_data: bool = False,
        *,
        exclude_keys: Collection[str] | None = None,
        axes: Axes | None = None,
    ) -> None:
        self.data_source, self.base_sampler, self.allow_skip_data = data_source, base_sampler, allow_skip_data
        self.max_num_graphs = whole_number("max_num_graphs", max_num_graphs, 1)
        self.max_num_nodes, self.max_num_edges = max_num_nodes, max_num_edges
        recipe = _Packing(self.max_num_graphs, max_num_nodes, max_num_edges, allow_skip_data)
        source = open_source(data_source, Settings.of(exclude_keys, axes))
        self._epochs = Epochs(recipe, source, Order(sampler=base_sampler), Sharding(), None)

    def __iter__(self) -> Iterator[list[int]]:
        return (step.own_ids.tolist() for step in self._epochs.steps())

    def __len__(self) -> int:
        return len(self._epochs)

    def set_epoch(self, epoch: int) -> None:
        self._epochs.set_epoch(epoch)


@dataclass(frozen=True)
class _Packing(Recipe):
    max_num_graphs: int
    max_num_nodes: Counts | None
    max_num_edges: Counts | None
    allow_skip_data: bool

    def __call__(self, source: Source, order: Order, sharding: Sharding, previous: Pipeline | None) -> Pipeline:
        sizes, known = planned_sizes(source).whole, source.schema.axes if source.schema else ()
        axes, limits, columns = [], [], []
        for kind, given in ((NODE, self.max_num_nodes), (EDGE, self.max_num_edges)):
            for store, limit in given.items() if isinstance(given, dict) else [(None, given)]:
                counted = [at for at, axis in enumerate(known) if axis.kind == kind and store in (None, axis.store)]
                if known and store is not None and not counted:
                    raise ValueError(f"max_num_{kind}s names {store!r}, which the graphs lack.")
                axes.append(_Limit(kind, store))
                columns.append(sizes[:, counted].sum(axis=1))
                limits.append(limit if limit is None else whole_number(axes[-1].setting, limit, 0))
        table = np.stack(columns, axis=1) if columns else sizes[:, :0]
        rows = [total if limit is None else limit for limit, total in zip(limits, totals(table))]
        over_size = OverSizeStrategy.Skip if self.allow_skip_data else OverSizeStrategy.Error
        budget = Budget(axes, rows, self.max_num_graphs + 1)
        advice = "pass allow_skip_data=True to leave it out"
        rules = Rules((budget,), FixedSizeStrategy.StreamPack, over_size, False, source.variation.exact, advice)
        return PlannedPipeline(source, FunctionCollator(list), rules, order, sharding, SizeTable.of(table))


class _Limit(Axis):
    @property
    def setting(self) -> str:
        return f"max_{super().setting}"
