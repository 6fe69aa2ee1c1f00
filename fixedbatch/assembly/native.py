"""Handing a padded batch back in the form of the library that its graphs came from."""

from __future__ import annotations

from typing import Any

from ..schema import pyg
from ..schema.fields import Schema
from ..sources.formats import GraphFormat, format_named
from ..sources.nested.tree import fields_in, map_fields
from .batch import EXTENTS, FixedSizeBatch
from .collator import Collator, PaddedCollator


def to_native(batch: Any) -> Any:
    """A padded batch, or each in a nested one, as its `GraphFormat` writes it. Anything else is left as it is.

    Loaders and collaters do this themselves, last of all. They leave a step of several micro-batches as PyG's, so
    this is for what `micro_batches` gives.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, micro_batches, to_native
        >>> from fixedbatch.ipu.emulator import Options
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> samples = [{"x": graph.x, "edge_index": graph.edge_index} for graph in graphs]
        >>> step = FixedSizeDataLoader(samples, batch_size=8, options=Options().deviceIterations(2)).first()
        >>> [type(to_native(batch)) for batch in micro_batches(step)]
        [<class 'dict'>, <class 'dict'>]
    """
    if isinstance(batch, FixedSizeBatch):
        return _one(batch)
    return map_fields(batch, _one) if any(_format(field) for field in fields_in(batch)) else batch


def may_be_native(collator: Collator) -> bool:
    """Whether `to_native` could change its batches. A stream's schema may be known only to the workers."""
    if not isinstance(collator, PaddedCollator) or (schema := collator.schema) is None:
        return isinstance(collator, PaddedCollator)
    return any(each.format for each in ([schema] if isinstance(schema, Schema) else schema.graphs.values()))


def _format(batch: object) -> GraphFormat | None:
    extents = vars(batch).get(EXTENTS) if isinstance(batch, FixedSizeBatch) else None
    name = extents and len(extents.tables) == 1 and extents.layout.schema.format
    format = format_named(name) if name else None
    return format if format and format.write else None


def _one(batch: object) -> object:
    format = _format(batch)
    return batch if format is None else format.to_batch(dict(pyg.attributes(batch)[None]))
