"""DGL's graphs. Their padded batches are PyG's, which `to_dgl` converts."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch_geometric.data.data import BaseData

from ...errors import SchemaError
from ...schema.axes import EDGE, NODE, StoreKey
from ...schema.pyg import Attributes
from ...schema.roles import Role, Roles
from .format import GraphFormat, new_graph


def _read(graph: Any) -> BaseData:
    if graph.is_block:
        raise SchemaError("a DGL block has two sets of nodes of one type.\nConvert it with dgl.block_to_graph.")
    typed = graph.canonical_etypes != [("_N", "_E", "_N")] or graph.ntypes != ["_N"]
    attributes: Attributes = {None: {}}
    roles: dict[StoreKey, dict[str, Role]] = {None: {}}
    for name in graph.ntypes:
        key, features = name if typed else None, dict(graph.nodes[name].data)
        attributes[key] = {**features, "num_nodes": graph.num_nodes(name)}
        roles[key] = dict.fromkeys(features, Role(NODE))
    for name in graph.canonical_etypes:
        key = name if typed else None
        held, known = attributes.setdefault(key, {}), roles.setdefault(key, {})
        held["edge_index"] = torch.stack(graph.edges(etype=name))
        for feature, value in graph.edges[name].data.items():
            while feature in held:  # Nodes and edges share one namespace in a `Data`.
                feature = f"edge_{feature}"
            held[feature], known[feature] = value, Role(EDGE)
    return new_graph(attributes, {key: Roles(known) for key, known in roles.items()})


CLASS = "dgl.DGLGraph"
FORMAT = GraphFormat(_read, collate=lambda graphs: sys.modules["dgl"].batch(list(graphs)), name="dgl")
