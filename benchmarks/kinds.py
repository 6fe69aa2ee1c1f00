"""Other kinds of graph, made from the structure of real ones."""

from __future__ import annotations

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import remove_self_loops, to_undirected


def heterogeneous(data: Data) -> HeteroData:
    """Atoms and bonds as two node types, joined by three edge types."""
    typed = HeteroData(y=data.y)
    typed["atom"].x = data.x
    typed["bond"].x = torch.ones(data.num_edges, 3) if data.edge_attr is None else data.edge_attr
    ends = torch.stack([data.edge_index[0], torch.arange(data.num_edges)])
    typed["atom", "near", "atom"].edge_index = data.edge_index
    typed["atom", "starts", "bond"].edge_index = ends
    typed["bond", "leaves", "atom"].edge_index = ends.flip(0)
    return typed


def with_faces(data: Data) -> Data:
    return Data(**data.to_dict(), face=torch.randint(data.num_nodes, (3, data.num_edges // 3)))


class TripletData(Data):
    def __inc__(self, key: str, value: torch.Tensor, *args: object, **kwargs: object) -> object:
        return self.edge_index.size(1) if key == "triplet_index" else super().__inc__(key, value, *args, **kwargs)


def with_triplets(data: Data) -> Data:
    """Pairs of edges that meet at a node: a further axis that points into the edges."""
    source, target = data.edge_index
    pairs = ((target[:, None] == source) & (source[:, None] != target)).nonzero()[: 4 * data.num_edges]
    return TripletData(**data.to_dict(), triplet_index=pairs.t().contiguous())


def wide(data: Data) -> Data:
    return Data(x=torch.rand(data.num_nodes, 512), edge_index=data.edge_index, y=data.y)


def with_strings(data: Data) -> Data:
    return Data(**data.to_dict(), name=f"graph of {data.num_nodes}", source="benchmark")


def with_words(data: Data) -> Data:
    """A list of strings, with one for each node."""
    return Data(
        **data.to_dict(), words=[f"word {number}" for number in torch.randint(20_000, (data.num_nodes,)).tolist()]
    )


def large(seed: int) -> Data:
    """A graph with a heavy-tailed size, of some 1,400 nodes on average."""
    rng = torch.Generator().manual_seed(seed)
    nodes = int(torch.randn((), generator=rng).mul(0.8).exp() * 1000) + 2
    edge_index = torch.randint(nodes, (2, 5 * nodes), generator=rng)
    return Data(x=torch.rand(nodes, 8, generator=rng), edge_index=edge_index, y=torch.zeros(1))


def skewed(seed: int) -> Data:
    """A small graph whose size is log-normal, and whose density varies threefold."""
    rng = torch.Generator().manual_seed(seed)
    nodes = int(torch.randn((), generator=rng).mul(0.9).exp() * 20) + 2
    edge_index = torch.randint(nodes, (2, int(nodes * (1.5 + 3 * torch.rand((), generator=rng)))), generator=rng)
    return Data(x=torch.rand(nodes, 8, generator=rng), edge_index=edge_index, y=torch.zeros(1))


def power_law(nodes: int) -> Data:
    """An undirected graph with a few hubs."""
    rng = torch.Generator().manual_seed(0)
    ends = (torch.rand(2, 5 * nodes, generator=rng) ** torch.tensor([[1], [3]]) * nodes).long()
    edge_index = to_undirected(remove_self_loops(torch.randperm(nodes, generator=rng)[ends])[0])
    return Data(x=torch.rand(nodes, 16, generator=rng), edge_index=edge_index, y=torch.zeros(nodes))
