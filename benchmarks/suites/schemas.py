"""Heterogeneous graphs, and graphs with a further axis, beside PyG's loader."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator

from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from fixedbatch import FixedSizeDataLoader

from .. import kinds
from ..datasets import collections, in_memory
from ..timing import epoch, print_table, race

GRAPHS = 10_000


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    print_table(f"{name}: other schemas", ["kind", "x PyG, InMemoryDataset", "x PyG, list"], rows(graphs[:GRAPHS]))


def rows(plain: list[Data]) -> Iterator[list[Any]]:
    for convert in (kinds.heterogeneous, kinds.with_faces, kinds.with_triplets):
        graphs, ratios = list(map(convert, plain)), []
        for dataset in (in_memory(graphs), graphs):
            ours, theirs = FixedSizeDataLoader(dataset, 128, shuffle=True), DataLoader(dataset, 127, shuffle=True)
            times = race({"ours": epoch(ours), "PyG": epoch(theirs)})
            ratios.append(f"{times['PyG'] / times['ours']:.1f}")
        yield [convert.__name__, *ratios]
