"""The test error that a GINE with batch norms reaches on `esol`, by loader, over five seeds."""

from __future__ import annotations

import statistics
from pathlib import Path
from typing import Any

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from fixedbatch import FixedSizeDataLoader, FixedSizeStrategy
from fixedbatch.nn import make_static

from ..datasets import collections, in_memory
from ..timing import print_table
from .training import GINE, stepper

SEEDS, EPOCHS, GRAPHS_IN_A_BATCH, MOST_GRAPHS = range(5), 60, 31, 1200
LOADERS = {"PyG's loader": None, "PadToMax": FixedSizeStrategy.PadToMax, "BinPack": FixedSizeStrategy.BinPack}


def run(files: list[Path]) -> None:
    for name, graphs in collections([path for path in files if path.stem == "esol"]):
        order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(0))[:MOST_GRAPHS]
        graphs, held_out = [graphs[at] for at in order], len(order) // 5
        rows = (_row(key, strategy, graphs[held_out:], graphs[:held_out]) for key, strategy in LOADERS.items())
        print_table(f"Test RMSE on {name} after {EPOCHS} epochs", ["loader", "mean", "deviation", "by seed"], rows)


def _row(key: str, strategy: FixedSizeStrategy | None, train: list[Data], test: list[Data]) -> list[str]:
    errors = [_error(strategy, train, test, seed) for seed in SEEDS]
    each = " ".join(f"{error:.3f}" for error in errors)
    return [key, f"{statistics.mean(errors):.3f}", f"{statistics.stdev(errors):.3f}", each]


def _error(strategy: FixedSizeStrategy | None, train: list[Data], test: list[Data], seed: int) -> float:
    """Train, then evaluate the original model on the unpadded test set."""
    torch.manual_seed(seed)
    trained = model = GINE(train[0])
    loader: Any = DataLoader(train, GRAPHS_IN_A_BATCH, shuffle=True)
    if strategy is not None:
        loader = FixedSizeDataLoader(in_memory(train), GRAPHS_IN_A_BATCH + 1, True, fixed_size_strategy=strategy)
        trained = make_static(model, next(iter(loader)))
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    schedule, step = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS), stepper(trained, optimizer)
    for _ in range(EPOCHS):
        for batch in loader:
            step(batch)
        schedule.step()
    batch = Batch.from_data_list(test)
    with torch.no_grad():
        return float((model.eval()(batch).view_as(batch.y) - batch.y).square().mean().sqrt())
