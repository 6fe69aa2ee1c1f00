"""`DenseDataLoader`."""

from __future__ import annotations

from typing import Any, Collection

import numpy as np
import torch
from torch_geometric.data import Data

from ..assembly.collator import Batch, Collator
from ..assembly.unpadded.dense import DenseStacker, SparseDensifier
from ..epochs.proxy import unwrapped
from ..epochs.ranks import StepOptions
from ..errors import SchemaError, whole_number
from ..planning.plan import largest
from ..planning.steps import Step
from ..schema.fields import Schema
from ..sources.columnar.columns import Columns
from ..sources.handles import leaving_files_closed
from ..sources.nested.tensors import map_tensors
from ..sources.opening import SampleSource, open_source
from ..sources.scan import graphs_of, is_indexed, progress
from ..sources.seeding import seeded
from ..sources.source import Axes, Dataset, Settings, Source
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
        options: PopTorch's or the emulator's `Options`. Each item is then a step of micro-batches.
        **kwargs: Arguments of `torch.utils.data.DataLoader`, other than `collate_fn`.

    Example:
        >>> DenseDataLoader(graphs, batch_size=8).first().adj.shape
        torch.Size([8, 20, 20, 2])
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        num_nodes: int | None = None,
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
        nodes, settings = num_nodes and whole_number("num_nodes", num_nodes, 1), Settings.of(exclude_keys, axes)
        with seeded(0), leaving_files_closed(dataset):
            first = dataset[0] if len(dataset) else Data()
            dense = isinstance(first, Data) and "edge_index" not in first
            stacker = _stacker(dataset, slots, nodes, settings.exclude) if dense else None
        source = SampleSource(dataset) if stacker else open_source(dataset, settings)
        if stacker is None and not isinstance(source.schema, Schema):
            raise SchemaError("DenseDataLoader takes graphs, not nested samples.\nUse FixedSizeDataLoader.")
        collator = DenseCollator(
            slots, nodes or (stacker.nodes if stacker else int(largest(source.sizes.whole)[0])), stacker
        )
        if stacker is None:  # Refuse now what has no dense form.
            SparseDensifier(source.schema, 1, 1)  # type: ignore[arg-type]
        self._set_up_like_torch(source, collator, batch_size, shuffle, options, kwargs)


class DenseCollator(Collator):
    """Without a stacker, it makes sparse graphs dense."""

    def __init__(self, slots: int, nodes: int, stacker: DenseStacker | None) -> None:
        self.slots, self.nodes, self._stacker = slots, nodes, stacker
        self.pads = stacker is None or stacker.shapes is not None
        self._densifier: SparseDensifier | None = None

    def collate(self, source: Source, step: Step) -> Batch:
        ids = step.own_ids.astype(np.int64) % max(len(source.sizes), 1)
        if len(ids) > self.slots and self.pads:
            raise ValueError(f"A batch has {len(ids)} graphs, but batch_size={self.slots}.\nRaise batch_size.")
        if len(ids) == 0:
            empty = map_tensors(self.collate(source, Step.of(np.zeros(1, dtype=np.int64))), torch.zeros_like)
            empty.graph_ids -= 1
            return empty
        if self._stacker is not None:
            return self._stacker.stack(source.fetch(ids, step.seed), ids)
        seed = 0 if source.calm else int(torch.randint(2**62, ()))  # As in PyG, the global generator decides.
        columns, places, *_ = source.read(Step.of(ids, 1, seed))
        assert isinstance(columns, Columns)
        if self._densifier is None or self._densifier.schema is not columns.schema:
            self._densifier = SparseDensifier(columns.schema, self.slots, self.nodes)
        return self._densifier.densify(columns, places, ids)


def _stacker(dataset: Dataset, slots: int, nodes: int | None, exclude: Collection[str]) -> DenseStacker:
    shapes: dict[str, list[torch.Size]] = {}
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
