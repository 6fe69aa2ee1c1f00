"""Data-parallel training: `torchrun --nproc-per-node=2 examples/ddp.py [weights.pt]`."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DistributedSampler
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE, global_mean_pool

from fixedbatch import FixedSizeDataLoader

BATCH_SIZE, EPOCHS, RATE = 16, 3, 0.1


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gnn = GraphSAGE(3, 16, num_layers=2, out_channels=1)

    def forward(self, batch: Any) -> Tensor:
        return global_mean_pool(self.gnn(batch.x, batch.edge_index), batch.batch, batch.num_graphs).squeeze(1)


def make_graphs_and_model() -> tuple[list[Data], Model]:
    torch.manual_seed(0)
    features = [torch.randn(nodes, 3).double() for nodes in torch.randint(3, 20, (217,)).tolist()]
    graphs = [Data(x, torch.randint(len(x), (2, 2 * len(x))), y=x.mean(dim=0)[:1] + 1) for x in features]
    return graphs, Model().double()


def train() -> None:
    graphs, model = make_graphs_and_model()
    loader = FixedSizeDataLoader(graphs, BATCH_SIZE, sampler=DistributedSampler(graphs))
    parallel = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for epoch in range(EPOCHS):
        total = 0.0
        for batch in loader:
            # Ranks may hold different numbers of real graphs. DDP averages their gradients, so each divides
            # its sum by the mean count: then every graph weighs the same.
            real = batch.graphs_mask.sum()
            distributed.all_reduce(real)
            errors = (parallel(batch) - batch.y) ** 2 * batch.graphs_mask
            loss = errors.sum() * distributed.get_world_size() / real
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        if distributed.get_rank() == 0:
            print(f"epoch {epoch + 1}: loss {total / len(loader):.4f}")
    if distributed.get_rank() == 0 and sys.argv[1:]:
        torch.save(model.state_dict(), sys.argv[1])


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train()  # The DDP wrapper must be gone before its process group is, or gloo may hang at exit.
    distributed.barrier()
    distributed.destroy_process_group()
