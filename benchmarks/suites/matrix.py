"""Every source, strategy, kind of graph and batch size, beside PyG's unpadded loader and a plain copy."""

from __future__ import annotations

import os
import tempfile
import warnings
from pathlib import Path
from typing import Any, Iterator

import torch
import torch_geometric.transforms as pyg_transforms
from torch.utils.data import IterableDataset, Subset
from torch_geometric.data import Data
from torch_geometric.data.data import BaseData
from torch_geometric.loader import DataLoader

from fixedbatch import (
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphStore,
    OverSizeStrategy,
    zip_datasets,
)
from fixedbatch.assembly.batch import extents_in

from .. import kinds
from ..datasets import collections, in_memory
from ..timing import epoch, plain_copy, print_table, race, seconds
from .transforms import with_transform

BATCH_SIZES = (8, 128, 2048)
#: Graphs in an epoch at each batch size: enough batches that an epoch's start does not decide the figure.
GRAPHS = {8: 1000, 128: 4000, 2048: 8200}
#: One that changes a value, and one that changes the edges. Both take any kind of graph.
TRANSFORMS = (pyg_transforms.Constant(), pyg_transforms.AddSelfLoops("edge_attr"))
HEADER = ["kind", "source", "batch_size", "workers", *(f"{s.name}: x PyG (x copy)" for s in FixedSizeStrategy), "fill"]


class Stream(IterableDataset):
    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)


class OwnDataset(torch.utils.data.Dataset):
    """A dataset whose own code runs for each item."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Any:
        return self.items[index]


def run(files: list[Path]) -> None:
    """`MATRIX`, in the environment, narrows the run to the rows whose kind it names."""
    name, graphs = next(collections(files))
    graphs = (graphs * 2)[: max(GRAPHS.values())]
    makers = {
        "molecules": lambda: graphs,
        "large": lambda: [kinds.large(seed) for seed in range(1000)] * 3,
        "512 wide": lambda: list(map(kinds.wide, graphs)),
        "heterogeneous": lambda: list(map(kinds.heterogeneous, graphs)),
        "strings": lambda: list(map(kinds.with_strings, graphs)),
        "words": lambda: list(map(kinds.with_words, graphs)),
        "nested": lambda: [(data, other, data.y) for data, other in zip(graphs, reversed(graphs))],
    }
    warnings.simplefilter("ignore")
    chosen = [kind for kind in makers if kind in os.environ.get("MATRIX", kind)]
    print_table(f"{name}: the matrix", HEADER, (row for kind in chosen for row in rows(kind, makers[kind]())))


def sources(items: list[Any], folder: str) -> dict[str, tuple[Any, Any]]:
    """By name, our dataset and PyG's. In place of a store, PyG gets the dataset in memory."""
    fields = [items] if not isinstance(items[0], tuple) else [list(field) for field in zip(*items)]

    def join(convert: Any) -> Any:
        parts = [field if torch.is_tensor(field[0]) else convert(at, field) for at, field in enumerate(fields)]
        return parts[0] if len(parts) == 1 else zip_datasets(*parts)

    dataset = join(lambda at, field: in_memory(field))
    subset = Subset(dataset, torch.randperm(len(items)).tolist())
    same = {
        "in memory": dataset,
        "subset": subset,
        "list": items,
        "own dataset": OwnDataset(items),
        "iterable": Stream(items),
    }
    store = join(lambda at, field: GraphStore.from_dataset(field))
    disk = join(lambda at, field: GraphStore.write(field, Path(folder, str(at)), progress_bar=False))
    found = {name: (source, source) for name, source in same.items()}
    found.update(store=(store, dataset), disk=(disk, dataset))
    for transform in TRANSFORMS if isinstance(items[0], BaseData) else ():
        theirs, label = with_transform(dataset, transform), type(transform).__name__
        found[f"in memory, {label}"] = with_transform(dataset, transform), theirs
        found[f"store, {label}"] = with_transform(store, transform), theirs
    return found


def rows(kind: str, items: list[Any]) -> Iterator[list[Any]]:
    for batch_size in BATCH_SIZES:
        some = items[: GRAPHS[batch_size] // (4 if kind == "large" and batch_size < 2048 else 1)]
        streamed = {
            strategy: FixedSizeOptions.fit(some, batch_size, strategy=strategy, shuffle=False)
            for strategy in FixedSizeStrategy
        }
        with tempfile.TemporaryDirectory() as folder:
            for name, (ours, theirs) in sources(some, folder).items():
                for workers in (0, 1) if name in ("in memory", "own dataset", "disk") else (0,):
                    common = {
                        "shuffle": name != "iterable",
                        "num_workers": workers,
                        "persistent_workers": bool(workers),
                    }
                    loaders = [
                        FixedSizeDataLoader(
                            ours,
                            batch_size,
                            fixed_size_options=streamed[s] if name == "iterable" else None,
                            fixed_size_strategy=s,
                            **common,
                        )
                        for s in FixedSizeStrategy
                    ]
                    yield [
                        kind,
                        name,
                        batch_size,
                        workers,
                        *measure(loaders, DataLoader(theirs, batch_size - 1, **common)),
                    ]
        peer, options = DataLoader(some, batch_size - 1), streamed[FixedSizeStrategy.PadToMax]
        collated = torch.utils.data.DataLoader(some, batch_size - 1, collate_fn=FixedSizeCollater(options, True))
        speed, fill = measure([collated], peer)
        yield [kind, "collater", batch_size, 0, speed, "", "", fill]
        if isinstance(some[0], Data):
            mean = [
                sum(getattr(data, count) for data in some) // len(some) * (batch_size - 1)
                for count in ("num_nodes", "num_edges")
            ]
            tight = FixedSizeOptions(int(mean[0] * 0.9), int(mean[1] * 0.8), batch_size)
            trimmed = FixedSizeDataLoader(
                some, None, False, tight, over_size_strategy=OverSizeStrategy.TrimNodesAndEdges
            )
            speed, fill = measure([trimmed], peer)
            yield [kind, "list, trimmed", batch_size, 0, speed, "", "", fill]


def measure(loaders: list[Any], peer: Any) -> list[str]:
    jobs = {"PyG": epoch(peer), **{f"ours {at}": epoch(loader) for at, loader in enumerate(loaders)}}
    rounds = 3 if seconds(jobs["PyG"]) < 0.2 else 1
    times = race(
        {**jobs, **{f"copy {at}": plain_copy(each) for at, each in enumerate(loaders)}}, rounds=rounds, least=0.01
    )
    spent = [(times[f"ours {at}"], times[f"copy {at}"]) for at in range(len(loaders))]
    nodes = [(each.offsets(0)[0, -1], each.layout.rows[0]) for batch in loaders[0] for each in extents_in(batch)]
    fill = sum(real for real, _ in nodes) / sum(rows for _, rows in nodes)
    return [*(f"{times['PyG'] / ours:.1f} ({ours / copy:.1f})" for ours, copy in spent), f"{fill:.0%}"]
