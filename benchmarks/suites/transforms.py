"""Datasets with PyG's transforms, and augmentations of a whole batch beside their per-graph twins in PyG."""

from __future__ import annotations

import copy
import time
from pathlib import Path
from typing import Any, Callable, Iterator

import torch
import torch_geometric.transforms as pyg_transforms
from torch.utils.data import Subset
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader as PygLoader
from torch_geometric.utils import dropout_edge, mask_feature

from fixedbatch import DataLoader, FixedSizeDataLoader, GraphStore, transforms

from ..datasets import collections, in_memory
from ..timing import epoch, print_table, race

PER_BATCH = 127
#: Graphs in an epoch. PyG takes a tenth of a millisecond for each.
GRAPHS = 4064


def with_transform(dataset: Any, transform: Callable[[Any], Any]) -> Any:
    twin = copy.copy(dataset)
    twin.transform = transform
    return twin


def to_float(data: Data) -> Data:
    data.x = data.x.float()
    return data


def first_target(data: Data) -> Data:
    data.y = data.y[..., :1]
    return data


def drop_edges(data: Data) -> Data:
    data.edge_index, kept = dropout_edge(data.edge_index, 0.2, force_undirected=True)
    if "edge_attr" in data:
        data.edge_attr = data.edge_attr[kept]
    return data


def mask_features(data: Data) -> Data:
    data.x = mask_feature(data.x, 0.2)[0]
    return data


class Timed:
    """Adds up the time inside the user's code."""

    def __init__(self, function: Callable[[Data], Data]) -> None:
        self.function, self.spent = function, 0.0

    def __call__(self, data: Data) -> Data:
        start = time.perf_counter()
        data = self.function(data)
        self.spent += time.perf_counter() - start
        return data


def run(files: list[Path]) -> None:
    for name, graphs in collections(files):
        graphs = [graphs[at * len(graphs) // GRAPHS] for at in range(GRAPHS)]
        header = ["transform", "source", "PyG, µs a graph", "ours", "x PyG", "µs a graph beside the transform"]
        print_table(f"{name}: a dataset's transform", header, per_graph(graphs))
        header = ["augmentation", "PyG, µs a batch", "batch_transform", "x PyG"]
        print_table(f"{name}: a batch_transform on a GraphStore", header, per_batch(graphs))


def per_graph(graphs: list[Data]) -> Iterator[list[str]]:
    dataset, store = in_memory(graphs), GraphStore.from_dataset(graphs)
    order = torch.randperm(len(graphs)).tolist()
    sources: dict[str, Callable[[Any], Any]] = {
        "in memory": lambda each: FixedSizeDataLoader(with_transform(dataset, each), PER_BATCH + 1, shuffle=True),
        "store": lambda each: FixedSizeDataLoader(with_transform(store, each), PER_BATCH + 1, shuffle=True),
        "subset": lambda each: FixedSizeDataLoader(
            Subset(with_transform(dataset, each), order), PER_BATCH + 1, shuffle=True
        ),
        "ordinary DataLoader": lambda each: DataLoader(with_transform(dataset, each), PER_BATCH, shuffle=True),
    }
    light = {"x.float()": to_float, "y[..., :1]": first_target}
    real = {type(each).__name__: each for each in (pyg_transforms.Constant(), pyg_transforms.ToUndirected())}
    for label, transform in {**light, **real}.items():
        chosen = sources if transform is to_float else {"in memory": sources["in memory"]}
        peer = PygLoader(with_transform(dataset, transform), PER_BATCH, shuffle=True)
        times = race({"PyG": epoch(peer), **{name: epoch(make(transform)) for name, make in chosen.items()}})
        for name, make in chosen.items():
            spent = [times["PyG"], times[name]]
            beside = _beside(make, Timed(getattr(transform, "forward", transform))) / len(graphs)
            each = [f"{seconds / len(graphs) * 1e6:.1f}" for seconds in spent]
            yield [label, name, *each, f"{spent[0] / spent[1]:.1f}", f"{beside * 1e6:.1f}"]


def _beside(make: Callable[[Any], Any], timed: Timed) -> float:
    """The median time of an epoch, less that inside the transform."""
    job, found = epoch(make(timed)), []
    for _ in range(3):
        timed.spent, start = 0.0, time.perf_counter()
        job()
        found.append(time.perf_counter() - start - timed.spent)
    return sorted(found)[1]


def per_batch(graphs: list[Data]) -> Iterator[list[str]]:
    """Graphs without positions are given random ones, for the transforms that need them."""
    placed = [data if "pos" in data else Data(**data.to_dict(), pos=torch.randn(data.num_nodes, 3)) for data in graphs]
    twins = {
        "RandomRotate(180)": (transforms.RandomRotate(180), pyg_transforms.RandomRotate(180), placed),
        "RandomRotate(), against PyG's about three axes": (
            transforms.RandomRotate(),
            pyg_transforms.Compose([pyg_transforms.RandomRotate(180, axis) for axis in range(3)]),
            placed,
        ),
        "RandomJitter(0.1)": (transforms.RandomJitter(0.1), pyg_transforms.RandomJitter(0.1), placed),
        "DropEdges(0.2)": (transforms.DropEdges(0.2), drop_edges, graphs),
        "MaskFeatures(0.2)": (transforms.MaskFeatures(0.2), mask_features, graphs),
    }
    for label, (ours, theirs, some) in twins.items():
        peer = PygLoader(with_transform(in_memory(some), theirs), PER_BATCH, shuffle=True)
        loader = FixedSizeDataLoader(GraphStore.from_dataset(some), PER_BATCH + 1, shuffle=True, batch_transform=ours)
        times = race({"PyG": epoch(peer), "ours": epoch(loader)})
        each = [f"{seconds / len(peer) * 1e6:,.0f}" for seconds in times.values()]
        yield [label, *each, f"{times['PyG'] / times['ours']:.1f}"]
