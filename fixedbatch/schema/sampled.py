"""What PyG's samplers put on a subgraph, which follows none of its rules for batching."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import BaseData

from ..errors import SchemaError
from . import pyg
from .axes import StoreKey

SEEDS = "seeds_mask"
#: Python numbers that differ from batch to batch.
COUNTS = ("batch_size", "num_sampled_nodes", "num_sampled_edges")
#: Node indices that run along their first dimension, and that heterogeneous graphs keep beside the nodes.
TRIPLETS = ("src_index", "dst_pos_index", "dst_neg_index", "root_n_id")
#: These have a row for each seed or label.
RAGGED = ("input_id", "seed_time", "edge_label", "edge_label_time", *TRIPLETS)


def graphs_in(item: object) -> list[BaseData]:
    """The graphs in something that a loader yields, with seeds marked and varying counts taken off."""
    if isinstance(item, Batch) and hasattr(item, "_slice_dict"):
        return item.to_data_list()
    if isinstance(item, Batch) and "root_n_id" in item and "ptr" in item and "edge_index" in item:
        return _ego_graphs(item)
    if isinstance(item, (list, tuple)) and item and all(isinstance(each, BaseData) for each in item):
        return list(item)
    if not isinstance(item, BaseData) or isinstance(item, Batch):
        raise SchemaError(
            f"The loader yields a {type(item).__name__}, which cannot be taken apart into graphs.\n"
            "Make it yield a Data, a HeteroData, a list of them, or a Batch from Batch.from_data_list."
        )
    return [_mark_seeds(copy.copy(item))] if is_sampled(item) else [item]


def _ego_graphs(batch: Batch) -> list[BaseData]:
    """ShaDow's batch as a graph around each root. Its edges are sorted by source, and `y` has a row for each root."""
    ptr, roots, held = batch.ptr, batch.root_n_id, pyg.attributes(batch)[None]
    nodes, edges = ptr.diff(), torch.searchsorted(batch.edge_index[0].contiguous(), ptr).diff()
    local = batch.edge_index - ptr[:-1].repeat_interleave(edges)
    pieces = {
        "edge_index": local.split(edges.tolist(), dim=1),
        "root_n_id": (roots - ptr[:-1]).split(1),
        SEEDS: torch.zeros(int(ptr[-1]), dtype=torch.bool).index_fill_(0, roots, True).split(nodes.tolist()),
    }
    for key, value in ((key, value) for key, value in held.items() if key not in (*pieces, "batch", "ptr")):
        rows = len(value) if isinstance(value, Tensor) and value.dim() else None
        cuts = [nodes, edges][:: -1 if "edge" in key else 1]
        cut = (
            torch.ones_like(nodes)
            if key == "y" and rows == len(roots)
            else next((c for c in cuts if c.sum() == rows), None)
        )
        pieces[key] = [value] * len(roots) if cut is None else value.split(cut.tolist())
    blank = pyg.blank_state(Data)
    each = zip(nodes.tolist(), *pieces.values())
    return [pyg.new_graph(Data, blank, {None: dict(zip(pieces, rest), num_nodes=count)}) for count, *rest in each]


def is_sampled(graph: BaseData) -> bool:
    return any("input_id" in held for held in pyg.contents(pyg.stores(graph).values()))


def _mark_seeds(graph: BaseData) -> Any:
    stores = pyg.stores(graph)
    held = pyg.attributes(graph)

    def mark(key: StoreKey, rows: Tensor | slice) -> None:
        if SEEDS not in held[key]:
            like = held[key].get("n_id")
            count, device = (stores[key].num_nodes, None) if like is None else (len(like), like.device)
            held[key][SEEDS] = torch.zeros(count, dtype=torch.bool, device=device)
        held[key][SEEDS][rows] = True

    if any(SEEDS in attributes for attributes in held.values()):
        raise SchemaError(f"The graph has an attribute {SEEDS!r}, which marks the seeds.\nRename it.")
    for key, attributes in held.items():
        if "batch_size" in attributes:
            mark(key, slice(attributes["batch_size"]))
        elif "input_id" in attributes and "edge_label_index" in attributes:
            ends = (key[0], key[2]) if isinstance(key, tuple) else (key, key)
            for end, rows in zip(ends, attributes["edge_label_index"]):
                mark(end, rows)
        for name in TRIPLETS:
            if name in attributes:
                mark(key, attributes[name].flatten())
        for name in COUNTS:
            attributes.pop(name, None)
    return graph
