"""The schema and the sizes of what another loader yields."""

from __future__ import annotations

from typing import Any, Collection, Iterable, Iterator, Mapping

import numpy as np
from torch_geometric.data.data import BaseData

from ..planning.plan import Plan, largest
from ..schema import pyg, sampled
from ..schema.axes import EDGE, NODE
from ..schema.fields import CAT, Schema, require_schema
from ..schema.infer import infer
from ..schema.measure import measure
from ..schema.survey import Survey
from .scan import scan


def largest_batch(
    batches: Iterable[Any], loader: Any, exclude: Collection[str], axes: Mapping[Any, str], ragged: Collection[Any] = ()
) -> tuple[Schema, np.ndarray, int]:
    """The schema of some of a loader's batches, their most rows on each axis, and the slots that they need."""
    counts: list[int] = []

    def graphs() -> Iterator[Any]:
        for group in map(sampled.graphs_in, batches):
            counts.append(len(group))
            yield from group

    found = scan(graphs(), None, exclude)
    schema = require_schema(infer(found, {**_attribute_axes(loader, found, axes), **axes}, ragged) if found else None)
    assert found is not None
    return schema, largest(Plan.of_counts(found.ids, counts).loads(measure(found, schema))), max(counts) + 1


def over_epochs(loader: Iterable[Any]) -> Iterator[Any]:
    """A loader's batches, epoch after epoch, until an epoch has none."""
    empty = False
    while not empty:
        empty = True
        for batch in loader:
            empty = False
            yield batch


def parent_of(loader: Any) -> Any:
    """The graph that a loader samples from, if it is one in memory."""
    data = getattr(getattr(loader, "cluster_data", loader), "data", None)
    return data if isinstance(data, BaseData) else None


def _attribute_axes(loader: Any, found: Survey, chosen: Mapping[Any, str]) -> dict[Any, str]:
    """The axes of the attributes that a sampler cuts from its graph, which a few small samples may not show."""
    parent = parent_of(loader)
    axes = {}
    if parent is not None and getattr(loader, "transform", None) is None:
        for field in (seen.field for seen in found.fields() if seen.field.form == CAT):
            store = pyg.stores(parent).get(field.store)
            if store is not None and field.name in store and hasattr(store, "is_node_attr"):
                kind = NODE if store.is_node_attr(field.name) else EDGE if store.is_edge_attr(field.name) else None
                if kind and not field.lookup(chosen) and field.name not in (*sampled.RAGGED, "edge_label_index"):
                    axes[field.store, field.name] = kind
    return axes
