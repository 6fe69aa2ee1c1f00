"""Graphs as dense tensors: one row of the batch for each graph."""

from __future__ import annotations

from typing import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.data import BaseData

from ...errors import OverSizeError, SchemaError
from ...schema.axes import EDGE, NODE
from ...schema.fields import CAT, GRAPHS, OBJECT, Schema
from ...sources.columnar.columns import Columns
from ...sources.nested.tree import split
from ..memory.buffers import Buffers
from ..padding import neutral_value
from .exact import ExactAssembler
from .nested import collate_plain
from .sequences import pad_tensors

_MASKS = ("mask", "graphs_mask", "graph_ids")


def _finish(attributes: Mapping[str, object], counts: Tensor, ids: np.ndarray, slots: int, nodes: int) -> Batch:
    graph_ids, sizes = torch.full((slots,), -1), torch.zeros(slots, dtype=torch.int64)
    graph_ids[: len(ids)], sizes[: len(ids)] = torch.from_numpy(ids), counts
    mask = attributes.get("mask", torch.arange(nodes) < sizes.unsqueeze(1))  # The graphs may have been padded before.
    return _as_batch({**attributes, **dict(zip(_MASKS, (mask, graph_ids >= 0, graph_ids)))}, slots)


def _as_batch(attributes: Mapping[str, object], count: int) -> Batch:
    batch = Batch()
    for key, value in attributes.items():
        batch[key] = value
    batch._num_graphs = count
    return batch


def _check_nodes(counts: Sequence[int] | np.ndarray, ids: np.ndarray, nodes: int) -> None:
    if max(counts) > nodes:
        at = int(np.argmax(counts))
        raise OverSizeError(f"graph {ids[at]} has {counts[at]} nodes, but num_nodes={nodes}.\nRaise num_nodes.")


class SparseDensifier:
    """Scatters graphs with an `edge_index` into `x` [B, N, F], `adj` [B, N, N, ...] and masks."""

    def __init__(self, schema: Schema, slots: int, nodes: int) -> None:
        self.schema, self.slots, self.nodes = schema, slots, nodes
        kinds = [axis.kind for axis in schema.axes] + [None]
        for field in schema.fields:
            odd = field.name != "edge_index" and (field.targets or field.outer or len(field.path) > 1)
            if odd or kinds[field.axis] not in (NODE, EDGE, None) or field.name in ("adj", *_MASKS):
                raise SchemaError(f"{field.label} has no place in a dense batch.\nLeave it out with exclude_keys.")
        if issubclass(schema.data_class, HeteroData) or kinds[:1] != [NODE] or not schema.stores[0].assigned:
            raise SchemaError("A dense batch needs graphs with one type of node.\nConvert them with to_homogeneous().")
        self._assembler = ExactAssembler(schema, (), fresh=False)
        self._fields = [field for field in schema.fields if field.form != OBJECT and field.name != "edge_index"]
        on_edges = [field.name for field in self._fields if kinds[field.axis] == EDGE]
        self._weight = next((name for name in ("edge_attr", "edge_weight") if name in on_edges), None)
        leading = {NODE: (nodes,), EDGE: (nodes, nodes), None: ()}
        shapes = [
            (slots, *leading[kinds[f.axis]], *([f.unit] if f.axis == GRAPHS and f.form == CAT else []), *f.inner)
            for f in self._fields
        ]
        dtypes = [field.dtype for field in self._fields]
        if self._weight is None and EDGE in kinds:
            shapes, dtypes = [*shapes, (slots, nodes, nodes)], [*dtypes, torch.float32]
        self._kinds, self._buffers = kinds, Buffers(shapes, dtypes, 1)

    def densify(self, columns: Columns, places: np.ndarray, ids: np.ndarray) -> Batch:
        _check_nodes(columns.sizes(places)[:, 0], ids, self.nodes)
        batch = self._assembler.assemble(columns, places, ids)
        device, graph = batch.batch.device, batch.batch
        local = torch.arange(len(graph), device=device) - batch.ptr[graph]
        where = {NODE: graph * self.nodes + local}
        if "edge_index" in batch:
            source, target = batch.edge_index.long()
            where[EDGE] = where[NODE][source] * self.nodes + local[target]
        attributes, tensors = {}, [tensor.zero_().to(device) for tensor in self._buffers.lend()[0]]
        for field, dense in zip(self._fields, tensors):
            kind, value = self._kinds[field.axis], batch[field.name]
            if kind is None:
                dense[: len(ids)] = value.view(len(ids), *dense.shape[1:])
            else:  # Parallel edges add up, as in `ToDense`.
                dense.flatten(0, 1 + (kind == EDGE)).index_put_((where[kind],), value, accumulate=kind == EDGE)
            if neutral := neutral_value(field.name, field.dtype):
                dense[len(ids) :] = neutral
            attributes["adj" if field.name == self._weight else field.name] = dense
        for adjacency in tensors[len(self._fields) :]:
            adjacency.view(-1).index_put_((where[EDGE],), adjacency.new_ones(()), accumulate=True)
            attributes["adj"] = adjacency
        for field in (field for field in self.schema.fields if field.form == OBJECT):
            attributes[field.name] = batch[field.name] + [None] * (self.slots - len(ids))
        result = _finish(attributes, batch.ptr.diff().cpu(), ids, self.slots, self.nodes)
        return result if device.type == "cpu" else result.to(device)


class DenseStacker:
    """Stacks graphs that are dense already. Given `shapes` by key, it pads them to those and to the slots."""

    def __init__(
        self, shapes: dict[str, tuple[int, ...]] | None, slots: int, nodes: int, exclude: Collection[str]
    ) -> None:
        self.shapes, self.slots, self.nodes, self.exclude = shapes, slots, nodes, exclude

    def stack(self, graphs: Sequence[BaseData], ids: np.ndarray) -> Batch:
        samples = [{key: value for key, value in sorted(graph.items()) if key not in self.exclude} for graph in graphs]
        tree, fields = split(samples, ids.tolist())
        counts = [graph.num_nodes for graph in graphs] if self.shapes else []
        _check_nodes(counts or [0], ids, self.nodes)
        batched = []
        for (name, kind), values in zip(tree.fields(), fields):
            if self.shapes and name in self.shapes:
                value = pad_tensors(values, name, ids.tolist(), 0, self.shapes[name]).values
            else:
                value = collate_plain(name, kind, values, ids.tolist())
            if self.shapes and len(ids) < self.slots:
                more = self.slots - len(ids)
                value = (
                    value + [None] * more
                    if isinstance(value, list)
                    else torch.cat([value, value.new_full((more, *value.shape[1:]), neutral_value(name, value.dtype))])
                )
            batched.append(value)
        attributes = tree.build(iter(batched))
        if not self.shapes:
            return _as_batch(attributes, len(graphs))
        return _finish(attributes, torch.tensor(counts), ids, self.slots, self.nodes)
