"""Datasets side by side."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch.utils.data import Subset

from ..planning.sizes import SizeTable
from ..planning.steps import Step
from ..schema.fields import require_schema
from .columnar.columns import Columns
from .examine import AnySchema
from .nested.schema import SampleColumns, SampleSchema
from .nested.tree import GRAPH, Tree
from .source import Dataset, Reading, Sample, Source, Variation


class ZipDataset(torch.utils.data.Dataset):
    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.datasets = tuple(datasets)
        len(self)

    def __len__(self) -> int:
        lengths = [len(dataset) for dataset in self.datasets]
        if len(set(lengths)) != 1:
            raise ValueError(
                f"zip_datasets needs datasets of one length, but theirs are {lengths}.\nCut them to match."
            )
        return lengths[0]

    def __getitem__(self, index: int) -> tuple[Sample, ...]:
        return tuple(dataset[index] for dataset in self.datasets)


def zip_datasets(*datasets: Dataset) -> ZipDataset:
    """A dataset of tuples, one item from each dataset. Loaders give a tuple of aligned batches for it.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, zip_datasets
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> pairs = zip_datasets(graphs[:50], graphs[50:])
        >>> left, right = FixedSizeDataLoader(pairs, batch_size=8, shuffle=True).first()
        >>> torch.equal(left.graph_ids, right.graph_ids)
        True
    """
    return ZipDataset(datasets)


def zipped_parts(dataset: Dataset) -> tuple[Dataset, ...] | None:
    """The datasets side by side in `dataset`, which may be a `Subset` of them, so that each can be viewed."""
    if type(dataset) is Subset:
        parts = zipped_parts(dataset.dataset)
        return parts and tuple(Subset(part, dataset.indices) for part in parts)
    return dataset.datasets if type(dataset) is ZipDataset else None


class ZipSource(Source):
    """Reads each of the datasets in its own quickest way."""

    def __init__(self, dataset: Dataset, parts: Sequence[Source]) -> None:
        self.dataset, self._parts = dataset, parts
        self.sizes = SizeTable.of(np.hstack([part.sizes.whole for part in parts]))
        self.calm, self.variation = all(part.calm for part in parts), Variation.joined(parts)
        schemas = [require_schema(part.schema) for part in parts]
        each = [one if isinstance(one, SampleSchema) else SampleSchema(Tree(GRAPH), [one]) for one in schemas]
        tree = Tree(tuple, tuple(range(len(each))), tuple(schema.tree for schema in each))
        self.schema = SampleSchema(tree, [field for schema in each for field in schema.fields])

    def refreshed(self) -> Source:
        len(self.dataset)
        parts = [part.refreshed() for part in self._parts]
        return self if parts == self._parts else ZipSource(self.dataset, parts)

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        return list(zip(*(part.fetch(ids, seed + (at << 40)) for at, part in enumerate(self._parts))))

    def read(self, step: Step) -> Reading:
        fields: list[object] = []
        ids = step.own_ids
        for at, part in enumerate(self._parts):
            columns, places, *_ = part.read(step._replace(seed=step.seed + (at << 40)))
            if isinstance(columns, Columns) and places is step.ids:  # These are the whole dataset's.
                columns = columns.select(ids) if len(ids) else Columns.empty(columns.schema)
            fields += columns.fields if isinstance(columns, SampleColumns) else [columns]
        return Reading.whole(SampleColumns(fields, len(ids)), step)


def schemas_of_parts(schema: AnySchema | None, count: int) -> Sequence[AnySchema | None]:
    """A schema of tuples, taken apart."""
    if not isinstance(schema, SampleSchema) or len(schema.tree.children) != count:
        return [None] * count
    fields = iter(schema.fields)
    parts = [SampleSchema(tree, [next(fields) for _ in tree.fields()]) for tree in schema.tree.children]
    return [part.graphs[""] if part.tree.kind == GRAPH else part for part in parts]
