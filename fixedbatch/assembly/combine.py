"""Steps from a collater of your own choice."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np
import torch
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from ..errors import whole_number
from ..schema import paths, pyg
from ..schema.fields import OBJECT
from ..sources.nested.tensors import tensors_of, with_tensors
from .batch import EXTENTS, Extents
from .statics import difference, signature


class CombinedBatchingCollater:
    """A `collate_fn` that collates every `mini_batch_size` graphs and concatenates the batches on dimension 0.

    `FixedSizeDataLoader(..., options=...)` makes the same steps in one pass, and pads the last.

    Args:
        collater: Makes a batch of one fixed shape from a list of graphs.
        mini_batch_size: Real graphs in a micro-batch. By default the whole list is one.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import CombinedBatchingCollater, FixedSizeCollater, FixedSizeOptions
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> collater = FixedSizeCollater(FixedSizeOptions(num_nodes=100, num_edges=400, num_graphs=4))
        >>> CombinedBatchingCollater(collater, mini_batch_size=3)(list(graphs[:6])).edge_index.shape
        torch.Size([4, 400])
    """

    def __init__(self, collater: Callable[[Sequence[BaseData]], Batch], mini_batch_size: int | None = None) -> None:
        self.collater = collater
        self.mini_batch_size = None if mini_batch_size is None else whole_number("mini_batch_size", mini_batch_size, 1)

    def __call__(self, batch: Sequence[BaseData]) -> Batch:
        size = self.mini_batch_size or len(batch)
        if not batch or len(batch) % size:
            raise ValueError(
                f"{len(batch)} graphs do not make whole micro-batches of mini_batch_size={size}.\n"
                "Pass drop_last=True to the loader, or use FixedSizeDataLoader(options=...), which pads the last step."
            )
        parts = [self.collater(batch[start : start + size]) for start in range(0, len(batch), size)]
        first = signature(parts[0], "batch")
        for number, part in enumerate(parts):
            if change := difference(first, signature(part, "batch")):
                raise ValueError(f"In micro-batch {number}, {change}.\nPad them with a FixedSizeCollater.")
        step = with_tensors(parts[0], map(torch.cat, zip(*map(tensors_of, parts))))
        if EXTENTS in vars(step):
            _join_host_values(step, parts)
        return step


def _join_host_values(step: Batch, parts: list[Batch]) -> None:
    """Give the step what `micro_batches` needs beside the tensors."""
    layout = vars(step)[EXTENTS].layout
    vars(step)[EXTENTS] = Extents(layout, np.concatenate([vars(part)[EXTENTS].tables for part in parts]))
    for field in layout.schema.fields:
        if field.form == OBJECT:
            target, *sources = pyg.contents(pyg.stores_of_type([step, *parts], field.store))
            paths.put(target, field.path, [value for source in sources for value in paths.get(source, field.path)])
