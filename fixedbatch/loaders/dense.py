"""`DenseDataLoader`."""

from __future__ import annotations

from typing import Any, Collection, Iterator, Mapping, Sequence

import numpy as np
import torch
from torch_geometric.data import Data

from ..assembly.unpadded.dense import DenseStacker, SparseDensifier
from ..errors import SchemaError, whole_number
from ..schema.fields import Schema
from ..sources.indexed import Source, key_set
from ..sources.scan import graphs_of, is_indexed, progress
from ..sources.seeding import seeded
from .extras import Extras
from .parts import LazyDataset, Picks


class DenseDataLoader(Extras, torch.utils.data.DataLoader):
    """Batches with one row for each graph, for dense layers.

    Dense graphs of equal shape are stacked, as by PyG's loader of this name. Graphs with an `edge_index`, or
    of unequal size, become `x` [B, N, F], `adj` [B, N, N] with the dimensions of `edge_attr` after those,
    `mask` [B, N], `graphs_mask` and `graph_ids`. B and N are then the same in every batch.

    Args:
        batch_size: B. All of its slots hold real graphs, but in the last batch.
        num_nodes: N. By default, the nodes of the largest graph.
        **kwargs: Arguments of `torch.utils.data.DataLoader`, other than `collate_fn`.

    Example:
        >>> DenseDataLoader(graphs, batch_size=8).first().adj.shape
        torch.Size([8, 20, 20, 2])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        num_nodes: int | None = None,
        exclude_keys: Collection[str] | None = None,
        axes: Mapping[Any, str] | None = None,
        **kwargs: Any,
    ) -> None:
        dataset = dataset.__wrapped__ if isinstance(dataset, LazyDataset) else dataset
        if not is_indexed(dataset) or not isinstance(kwargs.pop("collate_fn", None), (type(None), _DenseFeed)):
            raise ValueError("DenseDataLoader needs a dataset that can be indexed, and takes no collate_fn.")
        self.num_nodes, self.exclude_keys, self.axes = num_nodes, exclude_keys, axes
        slots = whole_number("batch_size", getattr(kwargs.get("batch_sampler"), "batch_size", batch_size), 1)
        nodes = num_nodes if num_nodes is None else whole_number("num_nodes", num_nodes, 1)
        self._feed = _DenseFeed(dataset, slots, nodes, key_set("exclude_keys", exclude_keys), axes)
        super().__init__(LazyDataset(dataset), batch_size, shuffle, collate_fn=self._feed, **kwargs)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._feed.source is not None:
            self._feed.source.refresh()
        return super().__iter__()


class _DenseFeed:
    def __init__(self, dataset: Any, slots: int, nodes: int | None, exclude: Collection[str], axes: Any) -> None:
        self.source: Source | None = None
        self.slots = slots
        with seeded(0):
            first = dataset[0] if len(dataset) else Data()
            if isinstance(first, Data) and "edge_index" not in first:
                self._stacker = _stacker(dataset, slots, nodes, exclude)
                return
        self.source = Source(dataset, exclude, axes)
        if not isinstance(self.source.schema, Schema):
            raise SchemaError("DenseDataLoader takes graphs, not nested samples.\nUse FixedSizeDataLoader.")
        self._densifier = SparseDensifier(self.source.schema, slots, nodes or int(self.source.sizes[:, 0].max()))

    def __call__(self, picks: Sequence[Any]) -> Any:
        if not isinstance(picks, Picks) or len(picks) > self.slots:
            raise ValueError(f"This collate_fn takes up to {self.slots} graphs, from its own loader's dataset.")
        source, ids = self.source, np.array(picks.indices, dtype=np.int64) % len(picks.dataset)
        if source is None:
            return self._stacker.stack(picks.read(), ids)
        if source.schema is not self._densifier.schema and isinstance(source.schema, Schema):
            self._densifier = SparseDensifier(source.schema, self.slots, self._densifier.nodes)
        if source.columns is not None:
            return self._densifier.densify(source.columns, ids, ids)
        return self._densifier.densify(source.read(ids, int(torch.randint(2**62, ()))), np.arange(len(ids)), ids)


def _stacker(dataset: Any, slots: int, nodes: int | None, exclude: Collection[str]) -> DenseStacker:
    shapes: dict[str, list[Any]] = {}
    counts = []
    for graph in progress(graphs_of(dataset), len(dataset), "Scanning", None):
        counts.append(graph.num_nodes or 0)
        for key, value in graph.items():
            if isinstance(value, torch.Tensor) and value.dim() and key not in exclude:
                shapes.setdefault(key, []).append(value.shape)
    nodes = nodes or max(counts, default=1)
    if set(counts) <= {nodes} and all(len(set(seen)) == 1 for seen in shapes.values()):
        return DenseStacker(None, slots, nodes, exclude)
    padded = {}
    for key, seen in shapes.items():
        # Where all graphs have as many nodes, a width may equal that by chance: only `adj` has two node dimensions.
        dims = len(seen[0]) if len(set(counts)) > 1 else 2 if key == "adj" else 1
        padded[key] = tuple(
            nodes if dim < dims and list(sizes) == counts else max(sizes) for dim, sizes in enumerate(zip(*seen))
        )
    return DenseStacker(padded, slots, nodes, exclude)
