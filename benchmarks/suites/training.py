"""What `make_static` costs in an eager step, and what loading costs in an epoch of training."""

from __future__ import annotations

import copy
import time
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import Any, Callable, Iterable

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GINEConv, global_add_pool

from fixedbatch import FixedSizeDataLoader, unpad
from fixedbatch.nn import make_static, masked_form, masked_mse_loss

from ..datasets import collections, in_memory
from ..timing import epoch, print_table, race, seconds

GRAPHS_IN_A_BATCH = 127


class GINE(nn.Module):
    """Three layers, 64 wide, with a batch norm in each, for graphs like `example`."""

    def __init__(self, example: Data, width: int = 64) -> None:
        super().__init__()
        self.nodes = nn.Linear(example.num_node_features, width)
        self.edges = nn.Linear(example.num_edge_features, width)
        self.convs = nn.ModuleList(
            GINEConv(nn.Sequential(nn.Linear(width, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, width)))
            for _ in range(3)
        )
        self.head = nn.Linear(width, example.y.numel())

    def forward(self, batch: Any) -> Tensor:
        x, edges = self.nodes(batch.x.float()), self.edges(batch.edge_attr.float())
        for conv in self.convs:
            x = conv(x, batch.edge_index, edges).relu()
        return self.head(global_add_pool(x, batch.batch, batch.num_graphs))


def stepper(model: nn.Module, optimizer: torch.optim.Optimizer | None = None) -> Callable[[Any], None]:
    """A function that takes one optimizer step on a batch, padded or not."""
    optimizer = optimizer or torch.optim.Adam(model.parameters())

    def step(batch: Any) -> None:
        out = model(batch)
        mask = batch.graphs_mask if hasattr(batch, "graphs_mask") else torch.ones(len(out), dtype=torch.bool)
        optimizer.zero_grad()
        masked_mse_loss(out, batch.y.view_as(out), mask).backward()
        optimizer.step()

    return step


def run(files: list[Path]) -> None:
    for name, graphs in collections(files):
        if graphs[0].edge_attr is None:
            continue
        torch.manual_seed(0)
        dataset, model = in_memory(graphs), GINE(graphs[0])
        ours = FixedSizeDataLoader(dataset, GRAPHS_IN_A_BATCH + 1, shuffle=True)
        _steps(name, model, list(islice(ours, 4)))
        _epochs(name, model, ours, DataLoader(dataset, GRAPHS_IN_A_BATCH, shuffle=True))


def _steps(name: str, model: nn.Module, batches: list[Any]) -> None:
    def job(model: nn.Module, batches: list[Any], form: Any = nullcontext) -> Callable[[], None]:
        step = stepper(model)

        def steps() -> None:
            with form():
                for batch in batches:
                    step(batch)

        return steps

    jobs = {
        "original, padded": job(copy.deepcopy(model), batches),
        "original, unpadded": job(copy.deepcopy(model), [unpad(batch) for batch in batches]),
        "static, sliced": job(make_static(copy.deepcopy(model), batches[0]), batches),
        "static, masked": job(make_static(copy.deepcopy(model), batches[0]), batches, masked_form),
    }
    times = race(jobs, rounds=31, least=0)
    rows = [
        (key, f"{spent / len(batches) * 1e3:.2f}", f"{spent / times['original, padded'] - 1:+.1%}")
        for key, spent in times.items()
    ]
    print_table(f"An eager training step of a GINE on {name}", ["model and batch", "ms", "against the first"], rows)
    print(f"\nConverting it takes {seconds(lambda: make_static(model, batches[0])):.2f} s.")


def _epochs(name: str, model: nn.Module, ours: Any, pygs: Any) -> None:
    epoch(pygs)()  # Its first epoch fills the dataset's cache.
    static = make_static(copy.deepcopy(model), next(iter(ours)))
    times = {"PyG's loader": _train(copy.deepcopy(model), pygs), "fixedbatch, make_static": _train(static, ours)}
    base = times["PyG's loader"][0]
    rows = [(key, f"{all_:.2f}", f"{load / all_:.1%}", f"{base / all_:.2f}") for key, (all_, load) in times.items()]
    print_table(f"A training epoch of that GINE on {name}", ["loader", "seconds", "spent loading", "speed-up"], rows)


def _train(model: nn.Module, loader: Iterable[Any], epochs: int = 3) -> tuple[float, float]:
    """The median epoch's seconds, and those of them that passed outside the steps."""
    step, found = stepper(model), []
    for _ in range(epochs):
        start, stepping = time.perf_counter(), 0.0
        for batch in loader:
            before = time.perf_counter()
            step(batch)
            stepping += time.perf_counter() - before
        whole = time.perf_counter() - start
        found.append((whole, whole - stepping))
    return sorted(found)[epochs // 2]
