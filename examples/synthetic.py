"""A task that needs no download, and a model for it, shared by the examples for each device."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.nn import GINEConv, global_mean_pool

from fixedbatch.nn import masked_mse_loss


def synthetic_graphs(count: int) -> list[Data]:
    """Graphs of 5 to 30 nodes. The label is the mean of what arrives at each node, so the edges matter."""
    rng, graphs = torch.Generator().manual_seed(0), []
    for nodes in torch.randint(5, 31, (count,), generator=rng).tolist():
        edges = int(torch.randint(nodes, 3 * nodes, (), generator=rng))
        x, edge_attr = torch.rand(nodes, 3, generator=rng), torch.rand(edges, 2, generator=rng)
        edge_index = torch.randint(nodes, (2, edges), generator=rng)
        y = (x[edge_index[0], 0] + edge_attr[:, 0]).sum().view(1) / nodes
        graphs.append(Data(x=x, edge_index=edge_index, edge_attr=edge_attr, y=y))
    return graphs


class Net(nn.Module):
    """A GINE network that predicts one number for each graph slot."""

    def __init__(self, node_features: int = 3, edge_features: int = 2, width: int = 32, layers: int = 2) -> None:
        super().__init__()
        self.embed, self.head = nn.Linear(node_features, width), nn.Linear(width, 1)
        self.convs = nn.ModuleList(GINEConv(nn.Linear(width, width), edge_dim=edge_features) for _ in range(layers))

    def forward(self, batch: Any) -> Tensor:
        x = self.embed(batch.x.float())
        for conv in self.convs:
            x = conv(x, batch.edge_index, batch.edge_attr.float()).relu()
        # Without `size`, PyG would read the number of graphs from the data.
        return self.head(global_mean_pool(x, batch.batch, size=batch.num_graphs)).squeeze(1)


def squared_error(out: Tensor, batch: Any) -> Tensor:
    """The mean over the real graphs. Indexing by the mask would give a shape that depends on the data."""
    y = batch.y.view_as(out)
    return masked_mse_loss(out, y, batch.graphs_mask) if "graphs_mask" in batch else nn.functional.mse_loss(out, y)
