"""How full batches are with default options, in each use; and what that buys in an evaluation pass."""

from __future__ import annotations

import copy
import random
from pathlib import Path
from typing import Any, Callable, Iterator

import numpy as np
import torch
from torch.utils.data import Sampler, SubsetRandomSampler, WeightedRandomSampler
from torch_geometric import loader as loaders
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GIN, global_add_pool
from torch_geometric.typing import WITH_PYG_LIB

from fixedbatch import FixedSizeDataLoader, PaddedLoader
from fixedbatch.assembly.batch import extents_in

from .. import kinds
from ..datasets import collections, in_memory
from ..peers import JraphLoader
from ..timing import print_table, race
from .sampling import networks

EPOCHS = 3


def run(files: list[Path]) -> None:
    if WITH_PYG_LIB:
        print_table("Fill of sampled subgraphs", ["graph", "sampler", "fill"], subgraph_rows(files))
        return
    named = dict(collections(files))
    named["skewed"] = [kinds.skewed(seed) for seed in range(3000)]
    datasets = {name: in_memory(graphs) for name, graphs in named.items()}
    rows = ([use, *(f"{measure(dataset):.1%}" for dataset in datasets.values())] for use, measure in USES.items())
    print_table("Fill with default options, at 32 slots unless named", ["use", *datasets], rows)
    header = ["data", "seconds", "x as fast as PadToMax", "x as fast as PyG"]
    print_table("An evaluation pass of a 3-layer GIN", header, (evaluation(*each) for each in datasets.items()))
    print("\nThe rows for subgraphs need pyg-lib: run this suite again with .envs/samplers/bin/python.")


def fill(loader: Any, epochs: int = EPOCHS) -> float:
    """The lesser of nodes and edges, over all types and whole epochs."""
    real, rows = np.zeros(2), np.zeros(2)
    for _ in range(epochs):
        length, count = len(loader), 0
        for batch in loader:
            count += 1
            (extents,) = extents_in(batch)
            for at, axis in enumerate(extents.layout.schema.axes):
                if axis.kind != "extra":
                    real[int(axis.kind == "edge")] += extents.offsets(0)[at, -1]
                    rows[int(axis.kind == "edge")] += extents.layout.rows[at]
        assert count == length
    return float((real / rows).min())


class Rotating(Sampler):
    """A sampler of the user's own: a new order of blocks of ten in each epoch."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        starts = random.sample(range(0, self.count, 10), -(-self.count // 10))
        return (at for start in starts for at in range(start, min(start + 10, self.count)))


def drop_edges(data: Data) -> Data:
    return data.edge_subgraph(torch.rand(data.num_edges) < 0.8)


def add_edges(data: Data) -> Data:
    more = torch.randint(data.num_nodes, (2, random.randint(0, data.num_edges // 2)))
    return Data(x=data.x, edge_index=torch.cat([data.edge_index, more], dim=1), y=data.y)


def drop_nodes(data: Data) -> Data:
    return data.subgraph(torch.rand(data.num_nodes) < random.uniform(0.6, 1))


def transformed(transform: Callable[[Data], Data]) -> Callable[[Any], float]:
    def measure(dataset: Any) -> float:
        dataset = copy.copy(dataset[:: len(dataset) // 8000 + 1])
        dataset.transform = transform
        return fill(FixedSizeDataLoader(dataset, 32, shuffle=True), 1)

    return measure


def jraph_fill(dataset: Any) -> float:
    """Of `dynamically_batch`, in dataset order and at our budget."""
    options = FixedSizeDataLoader(dataset, 32).fixed_size_options
    peer = JraphLoader(list(dataset), options)
    batches = sum(1 for _ in peer.batch(iter(peer.graphs), *peer.budget))
    return min(dataset._data.num_nodes / options.num_nodes, dataset._data.num_edges / options.num_edges) / batches


def with_giant(dataset: Any) -> float:
    graphs = list(dataset[:: len(dataset) // 8000 + 1])
    giant = loaders.DataLoader(graphs * 2, 1000).collate_fn((graphs * 2)[:1000])
    giant = Data(**{key: giant[key][:1] if key == "y" else giant[key] for key in graphs[0].keys()})  # noqa: SIM118
    return fill(FixedSizeDataLoader([*graphs, giant], 32, shuffle=True, max_shapes=3), 1)


def sampled(make: Callable[[int], Any]) -> Callable[[Any], float]:
    return lambda dataset: fill(FixedSizeDataLoader(dataset, 32, sampler=make(len(dataset))), 10)


USES: dict[str, Callable[[Any], float]] = {
    "`shuffle=True`": lambda dataset: fill(FixedSizeDataLoader(dataset, 32, shuffle=True)),
    "`shuffle=False`": lambda dataset: fill(FixedSizeDataLoader(dataset, 32), 1),
    "the same, `PadToMax`": lambda dataset: fill(FixedSizeDataLoader(dataset, 32, fixed_size_strategy="PadToMax"), 1),
    "the same, jraph": jraph_fill,
    "`WeightedRandomSampler`": sampled(lambda n: WeightedRandomSampler(torch.rand(n) + 0.1, n)),
    "`ImbalancedSampler`": sampled(lambda n: loaders.ImbalancedSampler((torch.arange(n) % 10 == 0).long())),
    "`SubsetRandomSampler`": sampled(lambda n: SubsetRandomSampler(range(0, n, 2))),
    "a sampler of your own": sampled(Rotating),
    "dropping a fifth of the edges": transformed(drop_edges),
    "adding up to half as many edges": transformed(add_edges),
    "dropping up to 40% of the nodes": transformed(drop_nodes),
    "4 slots": lambda dataset: fill(FixedSizeDataLoader(dataset, 4, shuffle=True), 1),
    "4 slots, `max_shapes=3`": lambda dataset: fill(FixedSizeDataLoader(dataset, 4, shuffle=True, max_shapes=3), 1),
    "8 slots, `max_shapes=3`": lambda dataset: fill(FixedSizeDataLoader(dataset, 8, shuffle=True, max_shapes=3), 1),
    "8 slots in order, `max_shapes=3`": lambda dataset: fill(FixedSizeDataLoader(dataset, 8, max_shapes=3), 1),
    "a giant of 1,000 graphs, `max_shapes=3`": with_giant,
}


def evaluation(name: str, dataset: Any) -> list[str]:
    model = GIN(dataset.num_features, 64, 3).eval()

    def job(loader: Any) -> Callable[[], None]:
        @torch.no_grad()
        def evaluate() -> None:
            for batch in loader:
                global_add_pool(model(batch.x.float(), batch.edge_index), batch.batch, batch.num_graphs)

        return evaluate

    padded = FixedSizeDataLoader(dataset, 32, fixed_size_strategy="PadToMax")
    jobs = {"ours": FixedSizeDataLoader(dataset, 32), "padded": padded, "PyG": loaders.DataLoader(dataset, 31)}
    times = race({key: job(loader) for key, loader in jobs.items()}, rounds=1)
    return [name, f"{times['ours']:.2f}", *(f"{times[key] / times['ours']:.2f}" for key in ("padded", "PyG"))]


def subgraph_rows(files: list[Path]) -> Iterator[list[str]]:
    for name, data in networks(files):
        data = data if data.num_nodes < 10_000 else kinds.power_law(20_000)
        typed = HeteroData({"a": {"x": data.x}, ("a", "to", "a"): {"edge_index": data.edge_index}})
        shuffled, links = {"batch_size": 256, "shuffle": True}, data.edge_index[:, ::2][:, :20_000]
        makers: dict[str, Callable[[], Any]] = {
            "neighbours": lambda: loaders.NeighborLoader(data, [10, 10], **shuffled),
            "all neighbours": lambda: loaders.NeighborLoader(data, [-1], **shuffled),
            "neighbours, in order": lambda: loaders.NeighborLoader(data, [10, 10], batch_size=256),
            "links": lambda: loaders.LinkNeighborLoader(data, [10, 10], links, neg_sampling="binary", **shuffled),
            "GraphSAINT": lambda: loaders.GraphSAINTRandomWalkSampler(data, 200, 3, num_steps=10, log=False),
            "random nodes": lambda: loaders.RandomNodeLoader(data, 5, shuffle=True),
            "clusters": lambda: loaders.ClusterLoader(
                loaders.ClusterData(data, 64, log=False), batch_size=8, shuffle=True
            ),
            "HGT": lambda: loaders.HGTLoader(typed, [256, 256], "a", **shuffled),
            "ShaDow": lambda: loaders.ShaDowKHopSampler(data, 2, 5, **shuffled),
        }
        for sampler, make in makers.items():
            yield [name if data.num_nodes < 10_000 else "power law", sampler, f"{fill(PaddedLoader(make())):.1%}"]
