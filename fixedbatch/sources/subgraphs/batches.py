"""The schema and the sizes of what another loader yields."""

from __future__ import annotations

from typing import Iterable, Iterator, NamedTuple

import numpy as np
from torch_geometric.data.data import BaseData
from torch_geometric.loader import ShaDowKHopSampler

from ...planning.plan import Plan
from ...schema import pyg, sampled
from ...schema.axes import EDGE, NODE
from ...schema.fields import CAT, Schema, require_schema
from ...schema.infer import infer
from ...schema.measure import measure
from ...schema.survey import Survey
from ..scan import scan
from ..source import Axes, Settings


class Trial(NamedTuple):
    """What some of a loader's batches held."""

    schema: Schema
    #: Batches by axes, and the graphs in each batch.
    loads: np.ndarray
    counts: np.ndarray


def try_batches(batches: Iterable[object], loader: object, settings: Settings) -> Trial:
    exclude, axes, ragged = settings.exclude, settings.axes, settings.ragged
    counts: list[int] = []

    def graphs() -> Iterator[BaseData]:
        for group in map(sampled.graphs_in, batches):
            counts.append(len(group))
            yield from group

    found = scan(graphs(), None, exclude)
    schema = require_schema(infer(found, {**_attribute_axes(loader, found, axes), **axes}, ragged) if found else None)
    assert found is not None
    return Trial(schema, Plan.of_counts(found.ids, counts).loads(measure(found, schema)), np.array(counts))


def over_epochs(loader: Iterable[object]) -> Iterator[object]:
    """A loader's batches, epoch after epoch, until an epoch has none."""
    empty = False
    while not empty:
        empty = True
        for batch in loader:
            empty = False
            yield batch


def parent_of(loader: object) -> BaseData | None:
    """The graph that a loader samples from, if it is one in memory."""
    data = getattr(getattr(loader, "cluster_data", loader), "data", None)
    return data if isinstance(data, BaseData) else None


def _attribute_axes(loader: object, found: Survey, chosen: Axes) -> Axes:
    """The axes of the attributes that a sampler cuts from its graph, which a few small samples may not show."""
    parent = parent_of(loader)
    axes = {}
    if parent is not None and getattr(loader, "transform", None) is None and not isinstance(loader, ShaDowKHopSampler):
        for field in (seen.field for seen in found.fields() if seen.field.form == CAT):
            store = pyg.stores(parent).get(field.store)
            if store is not None and field.name in store and hasattr(store, "is_node_attr"):
                kind = NODE if store.is_node_attr(field.name) else EDGE if store.is_edge_attr(field.name) else None
                if kind and not field.lookup(chosen) and field.name not in (*sampled.RAGGED, "edge_label_index"):
                    axes[field.store, field.name] = kind
    return axes
