"""Training steps a second on a GPU: CUDA graphs beside eager PyG with workers."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any, Callable, Iterable

import torch
from torch_geometric.loader import DataLoader

from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader, GraphStore
from fixedbatch.devices import CudaGraphStep, DeviceGather, DevicePrefetcher

from ..datasets import collections, in_memory
from ..timing import print_table, race

PER_BATCH = 127


def contenders(graphs: list[Any], device: str, workers: int) -> dict[str, Callable[[], torch.Tensor]]:
    """For each way to train the same model from the same weights, a job that runs an epoch and returns its losses."""
    dataset, cuda = in_memory(graphs), device == "cuda"

    def trainer() -> Callable[[Any], torch.Tensor]:
        torch.manual_seed(0)
        model = Net(graphs[0].num_node_features, graphs[0].num_edge_features, width=128, layers=4).to(device)
        fast = {"fused": True, "capturable": True} if cuda else {}
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, **fast)

        def train(batch: Any) -> torch.Tensor:
            batch = batch.to(device, non_blocking=cuda)
            optimizer.zero_grad(set_to_none=True)
            loss = squared_error(model(batch), batch)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return train

    def epoch(step: Callable[[Any], torch.Tensor], loader: Iterable[Any]) -> torch.Tensor:
        return torch.stack([step(batch) for batch in loader]).cpu()  # The copy waits for the device.

    def padded() -> DevicePrefetcher:
        return DevicePrefetcher(FixedSizeDataLoader(dataset, PER_BATCH + 1, shuffle=True), device)

    def resident() -> FixedSizeDataLoader:
        return FixedSizeDataLoader(GraphStore.from_dataset(dataset).to(device), PER_BATCH + 1, shuffle=True)

    gather, train = DeviceGather(resident()), trainer()
    pyg = DataLoader(dataset, PER_BATCH, True, num_workers=workers, persistent_workers=workers > 0, pin_memory=cuda)
    return {
        f"PyG, eager, {workers} workers": partial(epoch, trainer(), pyg),
        "fixedbatch, eager": partial(epoch, trainer(), padded()),
        "fixedbatch, CUDA graph": partial(epoch, CudaGraphStep(trainer(), device), padded()),
        "fixedbatch, on the device, eager": partial(epoch, trainer(), resident()),
        "fixedbatch, on the device, gather and step in one CUDA graph": partial(
            epoch, CudaGraphStep(lambda ids: train(gather(ids)), device), gather
        ),
    }


def run(files: list[Path]) -> None:
    if not torch.cuda.is_available():
        print("\nThe cuda_graphs suite needs a GPU, and there is none.")
        return
    for name, graphs in collections(files):
        if "edge_attr" in graphs[0] and graphs[0].y.numel() == 1:
            times = race(contenders(graphs, "cuda", min(8, os.cpu_count() or 1)))
            steps, baseline = -(-len(graphs) // PER_BATCH), next(iter(times.values()))
            print_table(
                f"Training GINE on {name}, {PER_BATCH} graphs a step, on {torch.cuda.get_device_name()}",
                ["Loader and step", "Steps a second", "Times PyG"],
                ([way, f"{steps / spent:,.0f}", f"{baseline / spent:.1f}"] for way, spent in times.items()),
            )
