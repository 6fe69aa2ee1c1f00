"""TorchDrug's graphs and molecules. Their padded batches are PyG's."""

from __future__ import annotations

from typing import Any

from torch_geometric.data.data import BaseData

from ...schema.axes import EDGE, GRAPH, NODE
from ...schema.roles import Role, Roles
from .format import GraphFormat, new_graph


def _read(graph: Any) -> BaseData:
    edges = graph.edge_list
    held = {"edge_index": edges[:, :2].t(), "edge_weight": graph.edge_weight, "num_nodes": int(graph.num_node)}
    if edges.size(1) > 2:
        held["edge_type"] = edges[:, 2]
    known = {}
    for key, value in graph.data_dict.items():
        kinds = graph.meta_dict[key]
        axis = next((kind for kind in (NODE, EDGE, GRAPH) if kind in kinds), None)
        value = value.to_dense() if value.is_sparse else value
        held[key] = value.unsqueeze(0) if axis == GRAPH else value
        known[key] = Role(axis, next((kind.split()[0] for kind in kinds if kind.endswith(" reference")), None))
    return new_graph({None: held}, {None: Roles(known)})


CLASS = "torchdrug.data.Graph"
FORMAT = GraphFormat(_read, collate=lambda graphs: graphs[0].pack(graphs), name="torchdrug")
