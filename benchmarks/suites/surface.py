"""The smaller interfaces: the replay buffer, `PaddedLoader`, a growing collater, and what surrounds the kernel."""

from __future__ import annotations

from collections import deque
from itertools import cycle, islice
from pathlib import Path
from typing import Iterator

from torch_geometric import loader as pyg
from torch_geometric.data import Data

from fixedbatch import ExperienceReplay, FixedSizeCollater, FixedSizeOptions, PaddedLoader

from ..datasets import collections, in_memory
from ..timing import epoch, print_table, race


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    header = ["cache_size", "PyG's loader over a deque, µs", "unpadded, µs", "padded, µs"]
    print_table(f"{name}: a replay update of one graph, then a batch of 32", header, replay(graphs))
    print_table(f"{name}: PaddedLoader around PyG's DataLoader", ["batch_size", "x its speed"], padded(graphs))
    print_table(f"{name}: a collater on one graph", ["fixed, µs", "growing, µs", "PyG's, µs"], growing(graphs))


def replay(graphs: list[Data]) -> Iterator[list[str]]:
    options = FixedSizeOptions.fit(graphs, 33)
    for size in (1_000, 100_000):
        plain, new = deque(islice(cycle(graphs), size), maxlen=size), cycle(graphs)
        loaders = {
            "PyG": (plain.extend, pyg.DataLoader(plain, 32, shuffle=True)),
            "unpadded": ((buffer := ExperienceReplay(size, 32)).update, buffer),
            "padded": ((static := ExperienceReplay(size, fixed_size_options=options)).update, static),
        }
        for each in (buffer, static):
            each.update(plain)
        jobs = {
            key: lambda add=add, it=it, new=new: (add([next(new)]), next(iter(it)))
            for key, (add, it) in loaders.items()
        }
        yield [f"{size:,}", *(f"{spent * 1e6:,.0f}" for spent in race(jobs).values())]


def padded(graphs: list[Data]) -> Iterator[list[str]]:
    dataset = in_memory(graphs[:4096])
    for size in (8, 128, 1024):
        inner = pyg.DataLoader(dataset, size, shuffle=True)
        times = race({"ours": epoch(PaddedLoader(inner)), "PyG": epoch(inner)})
        yield [f"{size:,}", f"{times['PyG'] / times['ours']:.1f}"]


def growing(graphs: list[Data]) -> Iterator[list[str]]:
    options, one = FixedSizeOptions.fit(graphs, 2), graphs[:1]
    collaters = [FixedSizeCollater(options), FixedSizeCollater(options, grow=True), pyg.DataLoader(one).collate_fn]
    times = race({str(at): lambda each=each: each(one) for at, each in enumerate(collaters)})
    yield [f"{spent * 1e6:.0f}" for spent in times.values()]
