"""Large batches on two threads and from a worker, and `unpad` on batches small and large."""

from __future__ import annotations

from pathlib import Path
from typing import Callable, Iterator

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from fixedbatch import FixedSizeDataLoader, GraphStore, unpad
from fixedbatch.sources.nested.tensors import bytes_of

from .. import kinds
from ..datasets import collections
from ..timing import epoch, print_table, race


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    large, wide = [kinds.large(seed) for seed in range(2000)], list(map(kinds.wide, graphs[:4000]))
    header = [
        "kind",
        "batch_size",
        "MB",
        "two threads / one",
        "the same for a copy",
        "a worker: x PyG",
        "a persistent one",
    ]
    cases = [("large", large, 32), ("large", large, 128), ("512 wide", wide, 128), ("512 wide", wide, 512)]
    print_table(f"{name}: large batches", header, ([kind, size, *speed(some, size)] for kind, some, size in cases))
    cases = [(name, graphs, 8), (name, graphs, 128), ("large", large, 128)]
    print_table("unpad", ["kind", "batch_size", "µs", "x Batch.from_data_list"], (unpadding(*case) for case in cases))


def on_threads(count: int, job: Callable[[], None]) -> Callable[[], None]:
    def threaded() -> None:
        torch.set_num_threads(count)
        job()
        torch.set_num_threads(1)

    return threaded


def speed(graphs: list[Data], batch_size: int) -> Iterator[str]:
    loader = FixedSizeDataLoader(GraphStore.from_dataset(graphs), batch_size, shuffle=True)
    source = torch.ones(len(loader), bytes_of(loader.first()), dtype=torch.uint8)
    target = source[0].clone()

    def copy() -> None:
        for piece in source:
            target.copy_(piece)

    yield f"{len(target) / 1e6:.0f}"
    for job in (epoch(loader), copy):  # One after the other, since torch's threads spin for a while after a copy.
        times = race({"one": on_threads(1, job), "two": on_threads(2, job)})
        yield f"{times['one'] / times['two']:.2f}"
    for persistent in (False, True):
        common = {"shuffle": True, "num_workers": 1, "persistent_workers": persistent}
        ours, theirs = FixedSizeDataLoader(graphs, batch_size, **common), DataLoader(graphs, batch_size - 1, **common)
        times = race({"ours": epoch(ours), "PyG": epoch(theirs)}, rounds=1)
        yield f"{times['PyG'] / times['ours']:.1f}"


def unpadding(kind: str, graphs: list[Data], batch_size: int) -> list[object]:
    batch = FixedSizeDataLoader(graphs, batch_size).first()
    some = graphs[: int(batch.graphs_mask.sum())]
    times = race({"ours": lambda: unpad(batch), "PyG": lambda: Batch.from_data_list(some)})
    return [kind, batch_size, f"{times['ours'] * 1e6:.0f}", f"{times['PyG'] / times['ours']:.0f}"]
