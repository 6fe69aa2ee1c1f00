"""Sizes that the subgraphs of PyG's samplers cannot exceed."""

from __future__ import annotations

from typing import Any, Collection

import numpy as np
import torch
from torch_geometric import loader as loaders
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NeighborSampler

from ..planning.plan import largest
from ..schema import pyg
from ..schema.axes import EDGE, NODE
from ..schema.fields import Schema
from ..sources.batches import parent_of
from ..sources.indexed import Source
from ..sources.scan import length_of


def steady_seeds(loader: Any) -> int | None:
    """The number of seeds in a batch, if every batch has as many."""
    size = getattr(loader, "batch_size", None)
    count = length_of(getattr(loader, "sampler", None))
    if not isinstance(loader, loaders.NodeLoader) or size is None or count is None:
        return None
    return size if loader.drop_last or count % size == 0 else count if count < size else None


def safe_load(
    loader: Any, schema: Schema, seen: np.ndarray, graphs: int, exclude: Collection[str]
) -> tuple[np.ndarray, int] | None:
    """Rows by axis and graph slots that no batch exceeds, given what the first, full batches had."""
    if isinstance(loader, loaders.DataLoader) and loader.batch_size and length_of(loader.dataset):
        source = Source(loader.dataset, exclude, schema=schema)
        return (largest(source.sizes) * loader.batch_size, loader.batch_size + 1) if source.schema == schema else None
    counts = _counts(loader)
    if counts is None:
        return None
    load = [counts.get((axis.kind, axis.store), rows) for axis, rows in zip(schema.axes, seen.tolist())]
    return np.array(load, dtype=np.int64), graphs


def _counts(loader: Any) -> dict[tuple[str, Any], int] | None:
    parent = parent_of(loader)
    if parent is None or getattr(loader, "transform", None) or getattr(loader, "transform_sampler_output", None):
        return None
    if isinstance(loader, loaders.ClusterLoader) and loader.batch_size:
        partition = loader.cluster_data.partition
        nodes, edges = partition.partptr.diff(), partition.indptr[partition.partptr].diff()
        return {(NODE, None): _top(nodes, loader.batch_size), (EDGE, None): _top(edges, loader.batch_size)}
    if not parent.edge_stores or any("edge_index" not in store for store in parent.edge_stores):
        return None
    graph = _Graph(parent)
    if isinstance(loader, (loaders.NodeLoader, loaders.LinkLoader)):
        sampler = getattr(loader, "node_sampler", None) or loader.link_sampler
        if not loader.batch_size:
            return None
        return graph.fan_out(sampler, _seeds(loader)) if type(sampler) is NeighborSampler else graph.induced({})
    if isinstance(loader, loaders.RandomNodeLoader):
        return graph.induced(dict.fromkeys(graph.nodes, loader.batch_size or 0))
    if isinstance(loader, loaders.GraphSAINTSampler):
        roots = loader._batch_size
        reach = {loaders.GraphSAINTNodeSampler: 1, loaders.GraphSAINTEdgeSampler: 2}.get(type(loader))
        reach = loader.walk_length + 1 if type(loader) is loaders.GraphSAINTRandomWalkSampler else reach
        return graph.induced({None: roots * reach} if reach else {})
    return None


def _seeds(loader: Any) -> dict[Any, int]:
    kind, size = loader.input_data.input_type, loader.batch_size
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
    def __init__(self, data: Any) -> None:
        stores = pyg.stores(data)
        typed = isinstance(data, HeteroData)
        self.nodes = {key: stores[key].num_nodes or 0 for key in (data.node_types if typed else [None])}
        self.ends = {key: (key[0], key[2]) for key in data.edge_types} if typed else {None: (None, None)}
        #: For each edge type, each target's edges. Samplers follow edges backwards.
        self.degree = {key: torch.bincount(stores[key].edge_index[1].cpu()) for key in self.ends}

    def induced(self, most: dict[Any, int]) -> dict[tuple[str, Any], int]:
        """A subgraph on at most so many nodes of each type."""
        nodes = {key: min(count, most.get(key, count)) for key, count in self.nodes.items()}
        edges = {key: _top(self.degree[key], nodes[target]) for key, (_, target) in self.ends.items()}
        return self._by_axis(nodes, edges)

    def fan_out(self, sampler: Any, seeds: dict[Any, int]) -> dict[tuple[str, Any], int]:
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

    def _draws(self, sampler: Any, key: Any, fan: int, nodes: int, repeated: bool = False) -> int:
        """The most edges drawn for so many nodes."""
        degree = self.degree[key]
        if fan >= 0:
            degree = (degree > 0) * fan if sampler.replace else degree.clamp(max=fan)
        return nodes * _top(degree, 1) if repeated or sampler.disjoint else _top(degree, nodes)

    @staticmethod
    def _by_axis(nodes: dict[Any, int], edges: dict[Any, int]) -> dict[tuple[str, Any], int]:
        return {**{(NODE, key): n for key, n in nodes.items()}, **{(EDGE, key): n for key, n in edges.items()}}
