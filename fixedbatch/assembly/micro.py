"""Taking a step apart into its micro-batches."""

from __future__ import annotations

from functools import partial

from torch import Tensor

from ..schema import paths, pyg
from ..schema.fields import OBJECT
from ..sources.nested.tensors import T, map_leaves
from ..sources.nested.tree import map_fields
from .batch import EXTENTS, FixedSizeBatch, extents_in


def micro_batches(step: T) -> list[T]:
    """The padded batches that a step holds end to end on dimension 0, as views. A plain batch gives itself.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, ipu, micro_batches
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> step = FixedSizeDataLoader(graphs, batch_size=8, options=ipu.Options().deviceIterations(3)).first()
        >>> len(step.graphs_mask), [len(batch.graphs_mask) for batch in micro_batches(step)]
        (24, [8, 8, 8])
    """
    found = extents_in(step)
    if not found:
        raise TypeError(f"Expected a step of graphs from a fixed-size loader, but got a {type(step).__name__}.")
    count, slots = len(found[0].tables), found[0].layout.budget.num_graphs
    return [map_fields(step, partial(_part, at, count, slots)) for at in range(count)]


def _part(at: int, count: int, slots: int, field: object) -> object:
    if isinstance(field, Tensor):
        return field.tensor_split(count)[at]
    if not isinstance(field, FixedSizeBatch):
        return field[at * slots : (at + 1) * slots] if isinstance(field, list) else field
    batch, extents = map_leaves(field, partial(_part, at, count, slots)), field.__dict__[EXTENTS]
    batch.__dict__[EXTENTS] = extents._replace(tables=extents.tables[at : at + 1])
    held = pyg.attributes(batch)
    for each in extents.layout.schema.fields:
        if each.form == OBJECT and each.path[0] in held[each.store]:
            paths.put(held[each.store], each.path, _part(at, count, slots, paths.get(held[each.store], each.path)))
    return batch
