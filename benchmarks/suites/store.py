"""A store of ten million graphs on disk. It takes some 6 GB in the temporary folder while this runs."""

from __future__ import annotations

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Iterator

import torch
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Data, InMemoryDataset, OnDiskDataset
from torch_geometric.loader import DataLoader

from fixedbatch import FixedSizeDataLoader, GraphStore

from ..datasets import collections, in_memory
from ..timing import PeakMemory, epoch, print_table, race, seconds

GRAPHS, PEER_GRAPHS = 10_000_000, 5_000


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    with tempfile.TemporaryDirectory() as folder:
        print_table(f"{name}, repeated: a store on disk", ["what", "measured"], rows(graphs, Path(folder)))


def rows(graphs: list[Data], folder: Path) -> Iterator[list[str]]:
    times = race(
        {
            "ours": lambda: GraphStore.write(graphs, folder / "small", overwrite=True),
            "PyG": lambda: InMemoryDataset.save(graphs, str(folder / "small.pt")),
        },
        rounds=9,
    )
    yield ["writing a list, x the speed of InMemoryDataset.save", f"{times['PyG'] / times['ours']:.2f}"]

    small = in_memory(graphs)
    many = Subset(ConcatDataset([small] * (GRAPHS // len(graphs) + 1)), range(GRAPHS))
    spent = seconds(lambda: GraphStore.write(many, folder / "large", progress_bar=False))
    size = sum(file.stat().st_size for file in (folder / "large").rglob("*.npy"))
    yield [f"writing {GRAPHS:,} graphs, {size / 1e9:.1f} GB", f"{spent:.0f} s"]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        opening, first, rate, peak = fresh.submit(read, folder / "large").result()
    yield ["opening, in a new process", f"{opening:.2f} s"]
    yield ["then the first shuffled batch", f"{first:.1f} s"]
    yield ["private memory at its peak", f"{peak / 1e9:.2f} GB"]
    yield ["a warm shuffled epoch, graphs a second", f"{rate:,.0f}"]

    peer = OnDiskDataset(str(folder / "peer"), log=False)
    peer.extend(graphs[:PEER_GRAPHS])
    peers = {
        "the collection alone, in memory": (
            FixedSizeDataLoader(GraphStore.from_dataset(small), 128, shuffle=True),
            len(small),
        ),
        "the same, as an InMemoryDataset": (FixedSizeDataLoader(small, 128, shuffle=True), len(small)),
        "PyG's OnDiskDataset": (DataLoader(peer, 127, shuffle=True), len(peer)),
    }
    for label, (loader, count) in peers.items():
        yield [f"x the speed of {label}", f"{rate * race({label: epoch(loader)})[label] / count:.2f}"]
    resident = FixedSizeDataLoader(in_ram(GraphStore.open(folder / "large")), 128, shuffle=True)
    next(iter(resident))
    yield ["x the speed of all the graphs in memory", f"{rate * seconds(epoch(resident)) / GRAPHS:.2f}"]


def in_ram(store: Any) -> GraphStore:
    columns = store.columns
    return GraphStore(
        type(columns)(columns.schema, [[each.clone() for each in columns.parts[0]]], columns.starts.copy())
    )


def read(path: Path) -> tuple[float, float, float, int]:
    torch.set_num_threads(1)
    with PeakMemory() as memory:
        start = time.perf_counter()
        store = GraphStore.open(path)
        opened = time.perf_counter()
        loader = FixedSizeDataLoader(store, 128, shuffle=True)
        batches = iter(loader)
        next(batches)
        first = time.perf_counter()
        epoch(batches)()
        rate = GRAPHS / seconds(epoch(loader))
    return opened - start, first - opened, rate, memory.peak
