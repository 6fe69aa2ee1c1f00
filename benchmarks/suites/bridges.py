"""What the host pays for each bridge: the prefetcher, `to_jraph` and the emulator, on small and large batches."""

from __future__ import annotations

import copy
from importlib.util import find_spec
from pathlib import Path
from typing import Callable, Iterator

import torch
from torch_geometric.data import Batch, Data, InMemoryDataset

import fixedbatch
from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader
from fixedbatch.devices import DevicePrefetcher
from fixedbatch.ipu import emulator

from ..datasets import collections, in_memory
from ..timing import epoch, print_table, race

GRAPHS = 8192


class NetWithLoss(Net):
    def forward(self, batch: Batch) -> torch.Tensor:
        return emulator.identity_loss(squared_error(super().forward(batch), batch), "none")


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    print_table(
        f"{name}: microseconds a batch, on the host",
        ["Slots", "Loading", "`DevicePrefetcher` adds", "`batch.clone()`", "`to_jraph`"],
        transfers(in_memory(graphs[:GRAPHS])),
    )
    if "edge_attr" in graphs[0] and graphs[0].y.numel() == 1:
        print_table(
            f"{name}: microseconds a micro-batch of GINE, in the emulator and in a plain loop",
            ["Slots", "Width", "Device iterations", "Training", "x plain", "Inference", "x plain"],
            (emulation(graphs, *case) for case in [(8, 16, 1), (8, 16, 16), (128, 128, 1), (128, 128, 4)]),
        )


def transfers(dataset: InMemoryDataset) -> Iterator[list[object]]:
    """The prefetcher runs with the CPU as its device, so this is all of its work but the streams and the transfer."""
    for slots in (8, 128, 1024):
        loader = FixedSizeDataLoader(dataset, slots, shuffle=True)
        batches = [next(iter(loader))] * len(loader)  # A batch that has just been made is in the cache.
        jobs = {"load": epoch(loader), "both": epoch(DevicePrefetcher(loader, "cpu"))}
        jobs["clone"] = each(Data.clone, batches)
        if find_spec("jraph"):
            jobs["jraph"] = each(fixedbatch.to_jraph, batches)
        times = {job: 1e6 * spent / len(loader) for job, spent in race(jobs).items()}
        times["both"] -= times["load"]
        yield [slots, *(f"{times[job]:,.0f}" if job in times else "" for job in ("load", "both", "clone", "jraph"))]


def emulation(graphs: list[Data], slots: int, width: int, iterations: int) -> list[object]:
    options = emulator.Options().deviceIterations(iterations)
    step = next(iter(FixedSizeDataLoader(graphs[:GRAPHS], slots, shuffle=True, options=options)))
    batches, sizes = fixedbatch.micro_batches(step), (graphs[0].num_node_features, graphs[0].num_edge_features)
    plain, model = Net(*sizes, width=width), NetWithLoss(*sizes, width=width)
    optimizer = torch.optim.Adam(plain.parameters(), lr=1e-4)
    trainer = emulator.trainingModel(model, options, emulator.optim.Adam(model.parameters(), lr=1e-4))
    predictor = emulator.inferenceModel(copy.deepcopy(plain).eval(), options)

    def train(batch: Batch) -> None:
        optimizer.zero_grad()
        squared_error(plain(batch), batch).backward()
        optimizer.step()

    jobs = {"train": each(trainer, [step]), "plain train": each(train, batches)}
    jobs.update({"predict": each(predictor, [step]), "plain predict": each(torch.no_grad()(plain.__call__), batches)})
    times, row = race(jobs), [slots, width, iterations]
    for job in ("train", "predict"):
        row += [f"{1e6 * times[job] / iterations:,.0f}", f"{times[job] / times[f'plain {job}']:.2f}"]
    return row


def each(function: Callable[[Batch], object], batches: list[Batch]) -> Callable[[], None]:
    def job() -> None:
        for batch in batches:
            function(batch)

    return job
