"""From a `NeighborLoader`'s sampled indices straight to columns.

PyG would gather the features into a `Data`, which padding would copy again. Here they are gathered once.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.loader import NeighborLoader

from ...schema import pyg
from ...schema.axes import EDGE, NODE, StoreKey
from ...schema.fields import CAT, GRAPHS, Field, Schema
from ...schema.sampled import SEEDS
from ..columnar.columns import Columns, Deferred
from .batches import parent_of

#: Narrower rows are as quickly copied twice.
_WIDE_ELEMENTS = 16
_FROM_SAMPLER = ("edge_index", "n_id", "e_id", "batch", "input_id", "seed_time", SEEDS)
_NONE = torch.zeros(0, dtype=torch.int64)


class Neighborhoods:
    """The samples of a loader that `serves` accepts, as columns of one graph each."""

    def __init__(self, loader: NeighborLoader, schema: Schema) -> None:
        self.loader, self.schema = loader, schema
        self._sources = [_source(field, loader.data) for field in schema.fields]

    @staticmethod
    def serves(loader: NeighborLoader, schema: Schema) -> bool:
        """Whether each field is either the sampler's, or plain rows of the graph that is sampled."""
        if type(loader) is not NeighborLoader or parent_of(loader) is None:
            return False
        if loader.transform or loader.transform_sampler_output:
            return False
        return all(_is_plain(field, schema, _source(field, loader.data)) for field in schema.fields)

    def sample(self, places: list[int]) -> Columns:
        """For the seeds at these places of the loader's input."""
        sample = self.loader.node_sampler.sample_from_nodes(self.loader.input_data[places])
        order, seeds = self.loader.node_sampler.edge_permutation, sample.metadata[0]
        ids = []
        for axis in self.schema.axes:
            if axis.kind == EDGE:
                edges, permutation = _of_type(sample.edge, axis.store), _of_type(order, axis.store)
                ids.append(permutation.index_select(0, edges) if permutation.numel() else edges)
            else:
                ids.append(_of_type(sample.node, axis.store) if axis.kind == NODE else seeds)
        sizes = [each.numel() for each in ids]

        values: list[Tensor | Deferred] = []
        for field, source in zip(self.schema.fields, self._sources):
            name, rows = field.path[0], ids[field.axis]
            if name == "edge_index":
                value = torch.stack([_of_type(sample.row, field.store), _of_type(sample.col, field.store)])
            elif source is not None and field.width >= _WIDE_ELEMENTS:
                values.append(Deferred(partial(torch.index_select, source, 0, rows)))
                continue
            elif source is not None:
                value = source.index_select(0, rows)
            elif name == SEEDS:
                value = torch.from_numpy(np.arange(sizes[field.axis]) < seeds.numel())
            elif name == "batch":
                value = _of_type(sample.batch, field.store)
            else:
                value = sample.metadata[1] if name == "seed_time" else rows
            if value.shape != field.shape(sizes[field.axis]):
                raise RuntimeError(f"The sampler gave {field.label} the shape {list(value.shape)}, unlike before.")
            values.append((value if value.dtype == field.dtype else value.to(field.dtype)).contiguous())
        return Columns(self.schema, [values], np.array([[0] * len(sizes), sizes]))


def _of_type(value: Tensor | dict[StoreKey, Tensor] | None, key: StoreKey) -> Tensor:
    value = value.get(key) if isinstance(value, dict) else value
    return _NONE if value is None else value


def _source(field: Field, parent: object) -> Any:
    return pyg.stores(parent).get(field.store, {}).get(field.name)


def _is_plain(field: Field, schema: Schema, source: object) -> bool:
    if field.form != CAT or field.axis == GRAPHS or field.device.type != "cpu":
        return False
    kind = schema.axes[field.axis].kind
    if kind == EDGE and not any((other.name, other.axis) == ("e_id", field.axis) for other in schema.fields):
        return False
    if source is None or field.name == "edge_index":
        return field.name in _FROM_SAMPLER
    return (
        kind in (NODE, EDGE)
        and field.name not in _FROM_SAMPLER
        and type(source) is Tensor
        and not (field.outer or field.targets or source.requires_grad)
        and (source.dtype, source.shape[1:], source.device) == (field.dtype, field.inner, field.device)
    )
