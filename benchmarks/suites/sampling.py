"""What padding adds to neighbour sampling."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.typing import WITH_PYG_LIB

from fixedbatch import FixedSizeNeighborLoader, FixedSizeOptions, OverSizeStrategy, PaddedLoader

from ..datasets import holds
from ..timing import epoch, print_table, race


def run(files: list[Path]) -> None:
    if not WITH_PYG_LIB:
        print(
            "\nSampling needs pyg-lib: `.ci/side samplers; .envs/samplers/bin/python -m benchmarks --suites sampling`"
        )
        return
    header = ["graph", "seeds", "ms a batch, PyG", "FixedSizeNeighborLoader adds", "PaddedLoader adds", "node fill"]
    print_table("Neighbour sampling, fan-outs 10 and 10", header, rows(files))


def networks(files: list[Path]) -> Iterator[tuple[str, Data]]:
    for path in (path for path in files if holds(path, "train_mask")):
        with np.load(path) as file:
            x, edge_index, y = (torch.from_numpy(file[key]) for key in ("x", "edge_index", "y"))
        yield path.stem, Data(x=x.float(), edge_index=edge_index.long(), y=y.long())
    nodes = 200_000
    yield (
        "random",
        Data(x=torch.rand(nodes, 100), edge_index=torch.randint(nodes, (2, 15 * nodes)), y=torch.zeros(nodes)),
    )


def rows(files: list[Path]) -> Iterator[list[Any]]:
    for name, data in networks(files):
        for seeds in (32, 512):
            nodes = torch.randperm(data.num_nodes)[: 20 * seeds]
            arguments = {"num_neighbors": [10, 10], "input_nodes": nodes, "batch_size": seeds, "shuffle": True}
            plain = NeighborLoader(data, **arguments)
            padding = {
                "fixed_size_options": FixedSizeOptions.from_loader(plain, 300),
                "over_size_strategy": OverSizeStrategy.TrimNodesAndEdges,
            }
            fixed, padded = FixedSizeNeighborLoader(data, **arguments, **padding), PaddedLoader(plain, **padding)
            times = race({"plain": epoch(plain), "fixed": epoch(fixed), "padded": epoch(padded)}, rounds=7)
            added = [f"{times[key] / times['plain'] - 1:+.0%}" for key in ("fixed", "padded")]
            yield [
                name,
                seeds,
                f"{times['plain'] / len(plain) * 1e3:.2f}",
                *added,
                f"{fixed.report().fill['nodes']:.0%}",
            ]
