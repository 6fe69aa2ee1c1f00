"""Taking a step apart into its micro-batches."""

from __future__ import annotations

from typing import Any

from .. import pyg
from ..data import paths
from ..data.schema import OBJECT
from .batch import EXTENTS
from .tensors import map_leaves


def micro_batches(step: Any) -> list[Any]:
    """The padded batches that a step holds end to end on dimension 0, as views. A plain batch gives itself."""
    extents = step.__dict__[EXTENTS]
    count, slots = len(extents.tables), step.num_graphs
    batches = []
    for at in range(count):
        batch = map_leaves(step, lambda tensor, at=at: tensor.tensor_split(count)[at])  # type: ignore[misc]
        batch.__dict__[EXTENTS] = extents._replace(tables=extents.tables[at : at + 1])
        held = dict(zip(pyg.stores(batch), pyg.contents(pyg.stores(batch).values())))
        for field in extents.layout.schema.fields:
            if field.form == OBJECT and field.path[0] in held[field.store]:
                values = paths.get(held[field.store], field.path)
                paths.put(held[field.store], field.path, values[at * slots : (at + 1) * slots])
        batches.append(batch)
    return batches
