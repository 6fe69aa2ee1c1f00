"""Small seeded datasets, and the way to the public ones."""

import os
from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from benchmarks.datasets import in_memory, read_npz

__all__ = ["graph", "in_memory", "public_file", "public_graphs", "random_graphs", "typed_graphs"]

DATA = Path(os.environ.get("FIXEDBATCH_DATA", Path(__file__).parents[2] / "shared" / "data"))
WRITES, CITES = ("author", "writes", "paper"), ("paper", "cites", "paper")


def public_file(name):
    path = DATA / f"{name}.npz"
    if not path.exists():
        pytest.skip(f"{path.name} is not in the folder that FIXEDBATCH_DATA names")
    return path


def public_graphs(name):
    return read_npz(public_file(name))


def graph(nodes, edges, seed=0, **more):
    rng = torch.Generator().manual_seed(seed)
    return Data(
        x=torch.randn(nodes, 3, generator=rng),
        edge_index=torch.randint(max(nodes, 1), (2, edges), generator=rng),
        edge_attr=torch.randn(edges, 2, generator=rng),
        y=torch.randn(1, generator=rng),
        **more,
    )


def random_graphs(count, seed=0, most_nodes=20):
    rng = torch.Generator().manual_seed(seed)
    nodes = torch.randint(2, most_nodes + 1, (count,), generator=rng).tolist()
    return [graph(n, int(torch.randint(n, 3 * n, (), generator=rng)), seed * 1000 + i) for i, n in enumerate(nodes)]


def typed_graphs(count, seed=0):
    rng = torch.Generator().manual_seed(seed)
    graphs = []
    for _ in range(count):
        authors, papers, writes, cites = torch.randint(1, 12, (4,), generator=rng).tolist()
        data = HeteroData(y=torch.randn(1, generator=rng))
        data["author"].x = torch.randn(authors, 3, generator=rng)
        data["paper"].x = torch.randn(papers, 5, generator=rng)
        data[WRITES].edge_index = torch.stack([torch.randint(n, (writes,), generator=rng) for n in (authors, papers)])
        data[WRITES].edge_attr = torch.randn(writes, 2, generator=rng)
        data[CITES].edge_index = torch.randint(papers, (2, cites), generator=rng)
        graphs.append(data)
    return graphs
