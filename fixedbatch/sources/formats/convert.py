"""DGL's and TorchDrug's graphs as PyG's. Neither library is imported unless the user has done so."""

from __future__ import annotations

import sys
from typing import Any, Callable, Sequence

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from ...errors import SchemaError
from ...schema import pyg
from ...schema.axes import EDGE, NODE
from ...schema.pyg import Attributes
from ...schema.survey import ROLES

_BLANK = {cls: pyg.blank_state(cls) for cls in (Data, HeteroData)}


def library_of(item: object) -> str | None:
    """Which library's graph this is: "pyg", "dgl" or "torchdrug"."""
    if isinstance(item, BaseData):
        return "pyg"
    for library, module, name in (("dgl", "dgl", "DGLGraph"), ("torchdrug", "torchdrug.data", "Graph")):
        if isinstance(item, getattr(sys.modules.get(module), name, ())):
            return library
    return None


def adopt(graphs: Sequence[object]) -> Sequence[BaseData]:
    """The graphs as PyG's, sharing their features."""
    if not graphs or library_of(graphs[0]) in ("pyg", None):
        return graphs
    return [_CONVERTERS.get(library_of(graph), lambda same: same)(graph) for graph in graphs]


def native_batch(graphs: Sequence[Any]) -> object:
    """DGL's or TorchDrug's own batch."""
    return sys.modules["dgl"].batch(list(graphs)) if library_of(graphs[0]) == "dgl" else graphs[0].pack(graphs)


def _from_dgl(graph: Any) -> BaseData:
    if graph.is_block:
        raise SchemaError("A DGL block has two sets of nodes of one type.\nConvert it with dgl.block_to_graph.")
    typed = graph.canonical_etypes != [("_N", "_E", "_N")] or graph.ntypes != ["_N"]
    attributes: Attributes = {None: {}}
    roles: Attributes = {None: {}}
    for name in graph.ntypes:
        key, features = name if typed else None, dict(graph.nodes[name].data)
        attributes[key] = {**features, "num_nodes": graph.num_nodes(name)}
        roles[key] = dict.fromkeys(features, (NODE, None))
    for name in graph.canonical_etypes:
        key = name if typed else None
        held, known = attributes.setdefault(key, {}), roles.setdefault(key, {})
        held["edge_index"] = torch.stack(graph.edges(etype=name))
        for feature, value in graph.edges[name].data.items():
            while feature in held:  # Nodes and edges share one namespace in a `Data`.
                feature = f"edge_{feature}"
            held[feature], known[feature] = value, (EDGE, None)
    return _graph(HeteroData if typed else Data, attributes, roles)


def _from_torchdrug(graph: Any) -> BaseData:
    edges = graph.edge_list
    held = {"edge_index": edges[:, :2].t(), "edge_weight": graph.edge_weight, "num_nodes": int(graph.num_node)}
    if edges.size(1) > 2:
        held["edge_type"] = edges[:, 2]
    known = {}
    for key, value in graph.data_dict.items():
        kinds = graph.meta_dict[key]
        axis = next((kind for kind in (NODE, EDGE, "graph") if kind in kinds), None)
        target = next((kind.split()[0] for kind in kinds if kind.endswith(" reference")), None)
        value = value.to_dense() if value.is_sparse else value
        held[key] = value.unsqueeze(0) if axis == "graph" else value
        count = target and (1 if target == "graph" else int(getattr(graph, f"num_{target}")))
        known[key] = axis, NODE if target == NODE else count
    return _graph(Data, {None: held}, {None: known})


def _graph(cls: type, attributes: Attributes, roles: Attributes) -> BaseData:
    graph = pyg.new_graph(cls, _BLANK[cls], attributes)
    for key, store in pyg.stores(graph).items():
        vars(store)[ROLES] = roles[key]
    return graph


_CONVERTERS: dict[str | None, Callable[[object], BaseData]] = {"dgl": _from_dgl, "torchdrug": _from_torchdrug}
