"""What PyG's samplers put on a subgraph, which follows none of its rules for batching."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from ..errors import SchemaError
from . import pyg
from .axes import StoreKey

SEEDS = "seeds_mask"
#: Python numbers that differ from batch to batch.
COUNTS = ("batch_size", "num_sampled_nodes", "num_sampled_edges")
#: Node indices that run along their first dimension, and that heterogeneous graphs keep beside the nodes.
TRIPLETS = ("src_index", "dst_pos_index", "dst_neg_index")
#: These have a row for each seed or label.
RAGGED = ("input_id", "seed_time", "edge_label", "edge_label_time", *TRIPLETS)


def graphs_in(item: object) -> list[BaseData]:
    """The graphs in something that a loader yields, with seeds marked and varying counts taken off."""
    if isinstance(item, Batch) and hasattr(item, "_slice_dict"):
        return item.to_data_list()
    if isinstance(item, (list, tuple)) and item and all(isinstance(each, BaseData) for each in item):
        return list(item)
    if not isinstance(item, BaseData) or isinstance(item, Batch):
        raise SchemaError(
            f"The loader yields a {type(item).__name__}, which cannot be taken apart into graphs.\n"
            "Make it yield a Data, a HeteroData, a list of them, or a Batch from Batch.from_data_list."
        )
    return [_mark_seeds(copy.copy(item))] if is_sampled(item) else [item]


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
