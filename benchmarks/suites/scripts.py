"""A whole training epoch of an ordinary PyG script, before and after `prepare`."""

from __future__ import annotations

import copy
import os
import statistics
from pathlib import Path
from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader

from fixedbatch import prepare

from ..datasets import collections, in_memory
from ..timing import print_table, seconds
from .training import GINE

BATCH_SIZE = 128


def script(model: torch.nn.Module, loader: Any) -> Callable[[], float]:
    """A job that trains for one epoch, as PyG's examples do."""
    optimizer = torch.optim.Adam(model.parameters())

    def train() -> float:
        model.train()
        total = 0.0
        for data in loader:
            data = data.to("cpu")
            optimizer.zero_grad()
            out = model(data)
            loss = F.mse_loss(out, data.y.view_as(out).nan_to_num())
            loss.backward()
            optimizer.step()
            total += loss.item() * data.num_graphs
        return total / len(loader.dataset)

    return train


def run(files: list[Path]) -> None:
    """`MODES=eager` or `MODES=compiled` in the environment runs one half."""
    for name, graphs in collections(files):
        if graphs[0].edge_attr is None:
            continue
        torch.manual_seed(0)
        model, loader = GINE(graphs[0]), DataLoader(in_memory(graphs), BATCH_SIZE, shuffle=True)
        for mode in os.environ.get("MODES", "eager compiled").split():
            compiled, plain = mode == "compiled", copy.deepcopy(model)
            jobs = {"before": script(torch.compile(plain, dynamic=True) if compiled else plain, loader)}
            line = seconds(lambda: jobs.update(after=script(*prepare(copy.deepcopy(model), loader, compile=compiled))))
            first = {key: seconds(job) for key, job in jobs.items()}
            turns = [{key: seconds(job) for key, job in jobs.items()} for _ in range(3)]
            times = {key: statistics.median(turn[key] for turn in turns) for key in jobs}
            rows = [
                (key, f"{first[key]:.2f}", f"{times[key]:.2f}", f"{times['before'] / times[key]:.2f}") for key in jobs
            ]
            header = ["the line", "first epoch, s", "later epochs, s", "speed-up"]
            print_table(f"A script that trains a GINE on {name}, {mode}", header, rows)
            print(f"\nThe line itself takes {line:.2f} s.")
