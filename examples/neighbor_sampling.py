"""Node classification with neighbour sampling and static batches. Needs pyg-lib or torch-sparse."""

from __future__ import annotations

import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import stochastic_blockmodel_graph

from fixedbatch import FixedSizeNeighborLoader
from fixedbatch.nn import masked_cross_entropy

torch.manual_seed(0)
CLASSES, MEMBERS = 4, 500
y = torch.arange(CLASSES).repeat_interleave(MEMBERS)
edge_index = stochastic_blockmodel_graph([MEMBERS] * CLASSES, 0.001 + 0.015 * torch.eye(CLASSES))
data = Data(x=torch.eye(CLASSES)[y] + torch.randn(len(y), CLASSES), edge_index=edge_index, y=y)
train = torch.rand(len(y)) < 0.5

loaders = [FixedSizeNeighborLoader(data, [8, 4], nodes, batch_size=64, shuffle=True) for nodes in (train, ~train)]
model = GraphSAGE(CLASSES, 32, num_layers=2, out_channels=CLASSES)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(1, 4):
    total = 0.0
    for batch in loaders[0]:
        loss = masked_cross_entropy(model(batch.x, batch.edge_index), batch.y, batch.seeds_mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loaders[0]):.3f}")

with torch.no_grad():
    right = sum(((model(b.x, b.edge_index).argmax(dim=1) == b.y) & b.seeds_mask).sum() for b in loaders[1])
print(f"test accuracy {right / (~train).sum():.1%}")
