"""Train a small GNN to predict logP on RDKit's NCI molecules, with batches of one shape."""

from __future__ import annotations

import time
from typing import Any, Iterable

import torch
from molecules import nci_molecules
from torch import Tensor, nn
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_add_pool

from fixedbatch import FixedSizeDataLoader, GraphStore
from fixedbatch.nn import make_static, masked_l1_loss

WIDTH, EPOCHS, BATCH_SIZE = 64, 5, 128


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Embedding(119, WIDTH), nn.Embedding(22, WIDTH)
        self.counts = nn.Linear(8, WIDTH)
        self.layers = nn.ModuleList(
            GINEConv(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)))
            for _ in range(3)
        )
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, batch: Any) -> Tensor:
        x, bonds = self.atoms(batch.x[:, 0]) + self.counts(batch.x[:, 1:].float()), self.bonds(batch.edge_attr[:, 0])
        for layer in self.layers:
            x = layer(x, batch.edge_index, bonds).relu()
        return global_add_pool(self.head(x) / 10, batch.batch, batch.num_graphs).squeeze(1)


def seconds_an_epoch(loader: Iterable[Any]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        for _ in loader:
            pass
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    torch.manual_seed(0)
    graphs = nci_molecules()
    dataset = GraphStore.from_dataset(graphs)
    loader = FixedSizeDataLoader(dataset, batch_size=BATCH_SIZE, shuffle=True)
    print(f"{len(dataset):,} molecules. Every batch is\n{loader.first()}\n\n{loader.report()}\n")

    model = make_static(Model(), loader.first())  # Keeps the padding out of the batch norms.
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(1, EPOCHS + 1):
        total = 0.0
        for batch in loader:
            loss = masked_l1_loss(model(batch), batch.y, batch.graphs_mask)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")

    ours, theirs = seconds_an_epoch(loader), seconds_an_epoch(DataLoader(graphs, BATCH_SIZE - 1, shuffle=True))
    print(f"\nfixedbatch loads {len(graphs) / ours:,.0f} graphs a second,", end=" ")
    print(f"{theirs / ours:.0f} times the {len(graphs) / theirs:,.0f} of PyG's DataLoader.")


if __name__ == "__main__":
    main()
