"""Whole shuffled epochs beside PyG, jraph and a plain copy; then fill, randomness and start-up."""

from __future__ import annotations

import tempfile
import time
import tracemalloc
from pathlib import Path
from typing import Any, Iterator
from unittest import mock

import numpy as np
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from fixedbatch import FixedSizeDataLoader, GraphStore
from fixedbatch.assembly.kernel import gather as kernels
from fixedbatch.ipu import emulator
from fixedbatch.sources.nested.tensors import bytes_of

from ..datasets import collections, in_memory
from ..peers import JraphLoader
from ..timing import epoch, plain_copy, print_table, race, seconds


def run(files: list[Path]) -> None:
    for name, graphs in collections(files):
        dataset = in_memory(graphs)
        header = ["source", "batch_size", "graphs a second", "µs a batch", "x PyG", "x jraph", "x a copy's time"]
        with tempfile.TemporaryDirectory() as folder:
            disk = GraphStore.write(dataset, folder)
            print_table(f"{name}: speed", header, speed(graphs, dataset, disk))
            wide, narrow = sum(map(bytes_of, graphs)), sum(file.stat().st_size for file in Path(folder).rglob("*.npy"))
        print(f"\nPyG's tensors take {wide / 1e6:.1f} MB, and the store {narrow / 1e6:.1f} MB.")
        header = ["batch_size", "node fill", "edge fill", "meetings / chance", "short batch / mean", "ms to make", "KB"]
        print_table(f"{name}: batches", header, (quality(dataset, batch_size) for batch_size in (32, 128)))


def speed(graphs: list[Data], dataset: Any, disk: GraphStore) -> Iterator[list[Any]]:
    store = GraphStore.from_dataset(graphs)
    for batch_size in (128, 32):
        sources = {"InMemoryDataset": dataset, "GraphStore": store, "GraphStore on disk": disk, "list": graphs}
        ours = {name: FixedSizeDataLoader(source, batch_size, shuffle=True) for name, source in sources.items()}
        ours["InMemoryDataset, steps of 16"] = FixedSizeDataLoader(
            dataset, batch_size, shuffle=True, options=emulator.Options().deviceIterations(16)
        )
        jobs = {name: epoch(loader) for name, loader in ours.items()}
        jobs["PyG"] = epoch(DataLoader(dataset, batch_size - 1, shuffle=True))
        jobs["PyG list"] = epoch(DataLoader(graphs, batch_size - 1, shuffle=True))
        jobs["jraph"] = epoch(JraphLoader(graphs, ours["list"].fixed_size_options))
        jobs["copy"] = plain_copy(ours["list"])
        times = race(jobs)
        kernel = kernel_seconds(ours["GraphStore"])
        for name in ours:
            spent, pyg = times[name], times["PyG list" if name == "list" else "PyG"]
            ratios = [f"{ratio:.1f}" for ratio in (pyg / spent, times["jraph"] / spent, spent / times["copy"])]
            yield [name, batch_size, f"{len(graphs) / spent:,.0f}", f"{spent / len(ours['list']) * 1e6:.0f}", *ratios]
        yield [
            "the kernel alone, on a GraphStore",
            batch_size,
            "",
            f"{kernel / len(ours['list']) * 1e6:.0f}",
            "",
            "",
            f"{kernel / times['copy']:.1f}",
        ]


def kernel_seconds(loader: Any) -> float:
    """The time that an epoch spends inside the copy kernel."""
    assemble, spent = kernels.assemble, []

    def timed(*arguments: Any) -> int:
        start = time.perf_counter()
        status = assemble(*arguments)
        spent.append(time.perf_counter() - start)
        return status

    with mock.patch.object(kernels, "assemble", timed):
        for _ in range(5):
            epoch(loader)()
    return sum(spent) / 5


def quality(dataset: Any, batch_size: int, epochs: int = 100) -> list[Any]:
    making = seconds(lambda: FixedSizeDataLoader(dataset, batch_size, shuffle=True))
    tracemalloc.start()
    loader = FixedSizeDataLoader(dataset, batch_size, shuffle=True)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    masks = [(batch.nodes_mask.float().mean(), batch.edges_mask.float().mean()) for batch in loader][:-1]
    plans = [[np.array(ids) for ids in loader.batch_sampler] for _ in range(epochs)]
    nodes = dataset.slices["x"].diff().numpy()
    short = np.mean([nodes[plan[-1]].mean() for plan in plans]) / nodes.mean()
    meetings = np.mean([meetings_over_chance(*pair) for pair in zip(plans[:20], plans[1:])])
    fills = [f"{fill:.2%}" for fill in np.mean(masks, axis=0)]
    return [batch_size, *fills, f"{meetings:.2f}", f"{short:.2f}", f"{making * 1e3:.0f}", f"{held / 1e3:,.0f}"]


def meetings_over_chance(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    """Pairs that share a batch in both epochs, over the number that independent shuffles would give."""
    counts = np.array([len(ids) for ids in first])
    graphs, pairs = counts.sum(), (counts * (counts - 1)).sum()
    labels = [np.repeat(np.arange(len(counts)), counts)[np.argsort(np.concatenate(plan))] for plan in (first, second)]
    both = np.unique(labels[0] * len(counts) + labels[1], return_counts=True)[1]
    return float((both * (both - 1)).sum() / (pairs / graphs * pairs / (graphs - 1)))
