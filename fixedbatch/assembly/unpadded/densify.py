"""The collator of dense batches, and the number of node rows that each batch gets."""

from __future__ import annotations

from typing import Collection

import numpy as np
import torch

from ...planning.plan import Plan
from ...planning.shapes import shapes_for_loads
from ...planning.steps import Step
from ...schema.fields import Schema
from ...sizing import planned_sizes
from ...sources.columnar.columns import Columns
from ...sources.nested.tensors import map_tensors
from ...sources.scan import graphs_of, progress
from ...sources.source import Dataset, Source
from ..collator import Batch, Collator
from .dense import DenseStacker, SparseDensifier


class DenseScan:
    """The nodes of graphs that are dense already, and the shapes of their tensors."""

    def __init__(self, dataset: Dataset, exclude: Collection[str]) -> None:
        self.exclude = exclude
        self.counts: list[int] = []
        self.shapes: dict[str, list[torch.Size]] = {}
        for graph in progress(graphs_of(dataset), len(dataset), "Scanning", None):
            self.counts.append(graph.num_nodes or 0)
            for key, value in graph.items():
                if isinstance(value, torch.Tensor) and value.dim() and key not in exclude:
                    self.shapes.setdefault(key, []).append(value.shape)

    def stacker(self, slots: int, nodes: int) -> DenseStacker:
        counts = self.counts
        if set(counts) <= {nodes} and all(len(set(seen)) == 1 for seen in self.shapes.values()):
            return DenseStacker(None, slots, nodes, self.exclude)
        padded = {}
        for key, seen in self.shapes.items():
            # Where all graphs have as many nodes, a width may equal that by chance: only `adj` has two such dimensions.
            dims = len(seen[0]) if len(set(counts)) > 1 else 2 if key == "adj" else 1
            padded[key] = tuple(
                nodes if dim < dims and list(sizes) == counts else max(sizes) for dim, sizes in enumerate(zip(*seen))
            )
        return DenseStacker(padded, slots, nodes, self.exclude)


class DenseCollator(Collator):
    """Without a `scan`, it makes sparse graphs dense. `widths` are the node rows of its shapes."""

    def __init__(self, source: Source, slots: int, nodes: int | None, scan: DenseScan | None) -> None:
        self.slots, self._scan = slots, scan
        self.widths = [nodes or int(self.counts(source).max(initial=1))]
        self._makers: dict[tuple[int, Schema | None], DenseStacker | SparseDensifier] = {}
        top = self._maker(self.widths[0], source.schema if isinstance(source.schema, Schema) else None)
        self.pads = isinstance(top, SparseDensifier) or top.shapes is not None

    def counts(self, source: Source) -> np.ndarray:
        """Each graph's nodes."""
        return np.array(self._scan.counts, dtype=np.int64) if self._scan else planned_sizes(source).whole[:, 0]

    def widest(self, source: Source, plan: Plan) -> np.ndarray:
        widest = np.zeros(plan.num_batches, dtype=np.int64)
        np.maximum.at(widest, np.repeat(np.arange(plan.num_batches), plan.counts), self.counts(source)[plan.ids])
        return widest

    def add_shapes(self, widest: np.ndarray, count: int) -> None:
        """For batches whose largest graphs are like these. An adjacency matrix costs the square of its width."""
        smaller = shapes_for_loads(widest[:, None], np.array(self.widths), count, power=2)
        self.widths = sorted({*(int(each[0]) for each in smaller if 0 < each[0] < self.widths[-1]), *self.widths})

    def needs(self, source: Source, plan: Plan) -> np.ndarray:
        return np.searchsorted(self.widths[:-1], self.widest(source, plan))

    def collate(self, source: Source, step: Step) -> Batch:
        ids, width = step.own_ids.astype(np.int64) % max(len(source.sizes), 1), self.widths[step.shape]
        if len(ids) > self.slots and self.pads:
            raise ValueError(f"A batch has {len(ids)} graphs, but batch_size={self.slots}.\nRaise batch_size.")
        if len(ids) == 0:
            some = Step.of(np.argsort(self.counts(source))[:1])._replace(shape=step.shape)
            empty = map_tensors(self.collate(source, some), torch.zeros_like)
            empty.graph_ids -= 1
            return empty
        if self._scan is not None:
            return self._maker(width, None).stack(source.fetch(ids, step.seed), ids)  # type: ignore[union-attr]
        seed = 0 if source.calm else int(torch.randint(2**62, ()))  # As in PyG, the global generator decides.
        columns, places, *_ = source.read(Step.of(ids, 1, seed))
        assert isinstance(columns, Columns)
        return self._maker(width, columns.schema).densify(columns, places, ids)  # type: ignore[union-attr]

    def _maker(self, width: int, schema: Schema | None) -> DenseStacker | SparseDensifier:
        if (maker := self._makers.get((width, schema))) is None:
            maker = SparseDensifier(schema, self.slots, width) if schema else self._scan.stacker(self.slots, width)  # type: ignore[union-attr]
            self._makers[width, schema] = maker
        return maker
