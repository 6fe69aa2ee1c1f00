"""Another loader as a source: its items, such as seeds or clusters, are planned, and it turns them into graphs."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, Sequence

import numpy as np
from torch.utils.data import DataLoader
from torch_geometric import loader as loaders
from torch_geometric.data.data import BaseData

from ...planning.plan import running_total
from ...planning.sizes import SizeTable
from ...planning.steps import Step
from ...schema import pyg
from ...schema.fields import Schema
from ...schema.sampled import graphs_in
from ..columnar.columns import Columns
from ..columnar.reader import Reader
from ..edits import Watch
from ..scan import fetch, is_indexed
from ..seeding import seeded
from ..source import Dataset, Reading, Sample, Source, Variation
from .batches import parent_of
from .neighbors import Neighborhoods

_STOCK = (DataLoader, loaders.NodeLoader, loaders.LinkLoader)


def can_be_planned(loader: object) -> bool:
    """Whether a loader is a torch one that only samples indices, and collates the items at those."""
    iterators = [getattr(cls, "_get_iterator") for cls in _STOCK]  # noqa: B009
    if not isinstance(loader, DataLoader) or type(loader).__iter__ is not DataLoader.__iter__:
        return False
    return is_indexed(loader.dataset) and type(loader)._get_iterator in iterators


def batches_graphs(loader: object) -> bool:
    """Whether a loader is PyG's ordinary one, whose items are the graphs themselves."""
    return isinstance(loader, loaders.DataLoader) and loader.batch_sampler is not None


class SubgraphSource(Source):
    """With no `loader`, each item of `dataset` is a whole batch."""

    variation = Variation(exact=False)
    schema: Schema | None

    def __init__(self, dataset: Dataset, loader: Any, schema: Schema | None, exclude: frozenset[str]) -> None:
        self.dataset, self.loader, self.schema, self._exclude = dataset, loader, schema, exclude
        self.sizes, self.calm = SizeTable.without_axes(len(dataset)), loader is None
        self._reader = schema and Reader(schema, exclude)
        self._direct = Neighborhoods(loader, schema) if schema and Neighborhoods.serves(loader, schema) else None
        self._watch = Watch()
        if self._direct:
            self._watch.containers += pyg.attributes(parent_of(loader)).values()
            self._watch.entries += [(vars(loader), name) for name in ("data", "transform", "transform_sampler_output")]
        self._watch.start()

    def refreshed(self) -> Source:
        same = len(self.dataset) == len(self.sizes) and not self._watch.changed()
        return self if same else SubgraphSource(self.dataset, self.loader, self.schema, self._exclude)

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        return ids.tolist()

    def sample(self, ids: Sequence[int], seed: int) -> list[BaseData]:
        """The graphs of the batch that the loader makes of some items."""
        loader = self.loader
        with nullcontext() if self.calm else seeded(seed):
            items = fetch(self.dataset, ids)
            if not items or batches_graphs(loader):
                return items and graphs_in(items)
            item = (
                items[0]
                if loader is None
                else loader.collate_fn(items if loader.batch_sampler is not None else items[0])
            )
            return graphs_in(item if getattr(loader, "filter_per_worker", True) else loader.filter_fn(item))

    def read(self, step: Step) -> Reading:
        groups = [step.ids[low:high].tolist() for low, high in zip(step.bounds, step.bounds[1:])]
        if self._direct is None or not any(groups):
            return self.reading([self.sample(ids, step.seed + at) for at, ids in enumerate(groups)], groups)
        parts = []
        for at, ids in enumerate(groups):
            with seeded(step.seed + at):
                parts += [self._direct.sample(ids)] if ids else []
        bounds, names = running_total([bool(ids) for ids in groups]), np.array([ids[0] for ids in groups if ids])
        return Reading(Columns.concat(parts), np.arange(len(parts)), bounds, names)

    def reading(self, batches: Sequence[Sequence[BaseData]], groups: Sequence[Sequence[int]]) -> Reading:
        """For the graphs of each micro-batch, and the items that they came from, which name them."""
        assert self._reader
        graphs = [graph for batch in batches for graph in batch]
        each = [ids if len(ids) == len(batch) else [*ids[:1]] * len(batch) for batch, ids in zip(batches, groups)]
        names = np.array([name for ids in each for name in ids], dtype=np.int64)
        columns = self._reader.read(graphs, names, defer=True)
        return Reading(columns, np.arange(len(graphs)), running_total([*map(len, batches)]), names)
