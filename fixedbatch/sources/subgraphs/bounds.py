"""Sizes that the subgraphs of PyG's samplers cannot exceed."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch_geometric import loader as loaders
from torch_geometric.data import HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.sampler import NeighborSampler

from ...schema import pyg
from ...schema.axes import EDGE, NODE, StoreKey
from ...schema.fields import Schema
from .batches import parent_of


def safe_load(loader: object, schema: Schema, seen: np.ndarray, size: int) -> np.ndarray | None:
    """Rows by axis that no sample of `size` seeds exceeds. `seen` stands for the axes of seeds and labels."""
    counts = _counts(loader, size)
    if counts is None:
        return None
    return np.array([counts.get((axis.kind, axis.store), rows) for axis, rows in zip(schema.axes, seen.tolist())])


def _counts(loader: Any, size: int) -> dict[tuple[str, StoreKey], int] | None:
    parent = parent_of(loader)
    if parent is None or getattr(loader, "transform", None) or getattr(loader, "transform_sampler_output", None):
        return None
    if isinstance(loader, loaders.ClusterLoader):
        partition = loader.cluster_data.partition
        nodes, edges = partition.partptr.diff(), partition.indptr[partition.partptr].diff()
        return {(NODE, None): _top(nodes, size), (EDGE, None): _top(edges, size)}
    if not parent.edge_stores or any("edge_index" not in store for store in parent.edge_stores):
        return None
    graph = _Graph(parent)
    if isinstance(loader, (loaders.NodeLoader, loaders.LinkLoader)):
        sampler = getattr(loader, "node_sampler", None) or loader.link_sampler
        return graph.fan_out(sampler, _seeds(loader, size)) if type(sampler) is NeighborSampler else graph.induced({})
    if isinstance(loader, loaders.RandomNodeLoader):
        return graph.induced(dict.fromkeys(graph.nodes, size))
    if isinstance(loader, loaders.GraphSAINTSampler):
        roots = loader._batch_size
        reach = {loaders.GraphSAINTNodeSampler: 1, loaders.GraphSAINTEdgeSampler: 2}.get(type(loader))
        reach = loader.walk_length + 1 if type(loader) is loaders.GraphSAINTRandomWalkSampler else reach
        return graph.induced({None: roots * reach} if reach else {})
    return None


def _seeds(loader: loaders.NodeLoader | loaders.LinkLoader, size: int) -> dict[StoreKey, int]:
    kind = loader.input_data.input_type
    if isinstance(loader, loaders.NodeLoader):
        return {kind: size}
    negatives = loader.neg_sampling
    extra = int(np.ceil(size * negatives.amount)) if negatives else 0
    source, target = (kind[0], kind[2]) if kind else (None, None)
    seeds = {source: size + extra * bool(negatives and negatives.is_binary())}
    seeds[target] = seeds.get(target, 0) + size + extra
    return seeds


def _top(values: torch.Tensor, count: int) -> int:
    return int(values.topk(min(count, len(values))).values.sum())


class _Graph:
    def __init__(self, data: BaseData) -> None:
        stores = pyg.stores(data)
        typed = isinstance(data, HeteroData)
        self.nodes = {key: stores[key].num_nodes or 0 for key in (data.node_types if typed else [None])}
        self.ends = {key: (key[0], key[2]) for key in data.edge_types} if typed else {None: (None, None)}
        #: For each edge type, each target's edges. Samplers follow edges backwards.
        self.degree = {key: torch.bincount(stores[key].edge_index[1].cpu()) for key in self.ends}

    def induced(self, most: dict[StoreKey, int]) -> dict[tuple[str, StoreKey], int]:
        """A subgraph on at most so many nodes of each type."""
        nodes = {key: min(count, most.get(key, count)) for key, count in self.nodes.items()}
        edges = {key: _top(self.degree[key], nodes[target]) for key, (_, target) in self.ends.items()}
        return self._by_axis(nodes, edges)

    def fan_out(self, sampler: NeighborSampler, seeds: dict[StoreKey, int]) -> dict[tuple[str, StoreKey], int]:
        typed = None not in self.ends
        fans = (
            sampler.num_neighbors.get_values(list(self.ends)) if typed else {None: sampler.num_neighbors.get_values()}
        )
        nodes = {key: seeds.get(key, 0) for key in self.nodes}
        edges, frontier = dict.fromkeys(self.ends, 0), dict(nodes)
        for hop in range(sampler.num_neighbors.num_hops):
            reached = dict.fromkeys(self.nodes, 0)
            for key, (source, target) in self.ends.items():
                count = self._draws(sampler, key, fans[key][hop], frontier[target])
                edges[key] += count
                reached[source] += count
            frontier = reached if sampler.disjoint else {key: min(n, self.nodes[key]) for key, n in reached.items()}
            nodes = {key: count + frontier[key] for key, count in nodes.items()}
        if not sampler.disjoint:
            # A node is expanded once, unless it is a seed more than once.
            nodes = {key: min(count, self.nodes[key] + seeds.get(key, 0)) for key, count in nodes.items()}
            for key, (_, target) in self.ends.items():
                most = -1 if min(fans[key], default=0) < 0 else max(fans[key], default=0)
                again = self._draws(sampler, key, most, seeds.get(target, 0), True)
                edges[key] = min(edges[key], self._draws(sampler, key, most, self.nodes[target]) + again)
        if sampler.subgraph_type.value == "induced":
            edges = {key: _top(self.degree[key], nodes[target]) for key, (_, target) in self.ends.items()}
        elif sampler.subgraph_type.value == "bidirectional":
            back = {
                key: sum(edges[o] for o, ends in self.ends.items() if ends[::-1] == self.ends[key]) for key in edges
            }
            edges = {key: count + back[key] for key, count in edges.items()}
        return self._by_axis(nodes, edges)

    def _draws(self, sampler: NeighborSampler, key: StoreKey, fan: int, nodes: int, repeated: bool = False) -> int:
        """The most edges drawn for so many nodes."""
        degree = self.degree[key]
        if fan >= 0:
            degree = (degree > 0) * fan if sampler.replace else degree.clamp(max=fan)
        return nodes * _top(degree, 1) if repeated or sampler.disjoint else _top(degree, nodes)

    @staticmethod
    def _by_axis(nodes: dict[StoreKey, int], edges: dict[StoreKey, int]) -> dict[tuple[str, StoreKey], int]:
        return {**{(NODE, key): n for key, n in nodes.items()}, **{(EDGE, key): n for key, n in edges.items()}}
