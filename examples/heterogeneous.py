"""A heterogeneous model on static batches: predict the mean score of the papers that authors wrote."""

from __future__ import annotations

import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, global_mean_pool, to_hetero

from fixedbatch import FixedSizeDataLoader, FixedSizeStrategy
from fixedbatch.nn import masked_mse_loss


def make_graph() -> HeteroData:
    authors, papers = torch.randint(2, 12, (2,)).tolist()
    data = HeteroData()
    data["author"].x, data["paper"].x = torch.ones(authors, 1), torch.randn(papers, 1)
    writes = torch.stack([torch.arange(authors), torch.randint(papers, (authors,))])
    data["author", "writes", "paper"].edge_index = writes
    data["paper", "written_by", "author"].edge_index = writes.flip(0)
    data.y = data["paper"].x[writes[1]].mean(dim=0)
    return data


torch.manual_seed(0)
graphs = [make_graph() for _ in range(600)]
loader = FixedSizeDataLoader(graphs, batch_size=32, shuffle=True, fixed_size_strategy=FixedSizeStrategy.BinPack)
print(loader.report())

model = to_hetero(GraphSAGE(1, 16, num_layers=2, out_channels=1), graphs[0].metadata())
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(1, 5):
    total = 0.0
    for batch in loader:
        authors = model(batch.x_dict, batch.edge_index_dict)["author"]
        prediction = global_mean_pool(authors, batch["author"].batch, batch.num_graphs).squeeze(1)
        loss = masked_mse_loss(prediction, batch.y, batch.graphs_mask)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        total += loss.item()
    print(f"epoch {epoch}: loss {total / len(loader):.4f}")
