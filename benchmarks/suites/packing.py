"""Batch counts against their lower bound, and the cost of planning."""

from __future__ import annotations

import tracemalloc
from pathlib import Path
from typing import Any, Iterator

import numpy as np

from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy
from fixedbatch.planning import pack

from ..datasets import collections, holds, in_memory
from ..peers import JraphLoader
from ..timing import print_table, race, seconds

RECORD_CAPACITY = (222, 502)


def run(files: list[Path]) -> None:
    pack([2, 2, 2], 3)
    for path in (path for path in files if holds(path, "count")):
        print_table(f"{path.stem}: capacity {RECORD_CAPACITY}", ["seed", "packs", "seconds"], record(path))
    for number, (name, graphs) in enumerate(collections(files)):
        dataset = in_memory(graphs)
        sizes = np.stack([dataset.slices[key].diff().numpy() for key in ("x", "edge_index")], axis=1)
        header = ["x largest", "budget", "bound", "BinPack", "StreamPack", "jraph", "edge fill", "seconds to fit"]
        print_table(f"{name}: batches at a node budget", header, counts(graphs, dataset, sizes))
        if number == 0:
            print_table(f"{name}: an epoch's plan, 128 slots", ["strategy", "µs a graph"], plan_costs(dataset))
            print_table(f"{name}, repeated: pack", ["graphs", "capacity", "over bound", "seconds", "MB"], scale(sizes))


def record(path: Path) -> Iterator[list[Any]]:
    with np.load(path) as file:
        sizes = np.repeat(np.stack([file["num_nodes"], file["num_edges"]], axis=1), file["count"], axis=0)
    for seed in range(10):
        packs: list[Any] = []
        spent = seconds(lambda: packs.extend(pack(sizes, RECORD_CAPACITY, seed=seed)))
        yield [seed, len(packs), f"{spent:.2f}"]


def counts(graphs: list[Any], dataset: Any, sizes: np.ndarray) -> Iterator[list[Any]]:
    packer = FixedSizeStrategy.BinPack
    for factor in (1.1, 2, 8):
        nodes = int(factor * sizes[:, 0].max())
        spent = seconds(lambda: FixedSizeOptions.fit(dataset, num_nodes=nodes, strategy=packer))
        options = FixedSizeOptions.fit(dataset, num_nodes=nodes, strategy=packer)
        bins, stream = (FixedSizeDataLoader(dataset, None, True, options, s) for s in (packer, "StreamPack"))
        batches = [sum(1 for _ in loader) for loader in (bins, stream, JraphLoader(graphs, options))]
        bound = -(-sizes[:, 0].sum() // (nodes - 1))  # From the given axis alone, whatever `fit` chose.
        budget = nodes, options.num_edges, options.num_graphs
        yield [factor, budget, bound, *batches, f"{bins.report().fill['edges']:.1%}", f"{spent:.2f}"]


def plan_costs(dataset: Any) -> Iterator[list[Any]]:
    for strategy in FixedSizeStrategy:
        steps = FixedSizeDataLoader(dataset, 128, True, None, strategy).batch_sampler
        spent = race({"plan": lambda: next(iter(steps))})["plan"]
        yield [strategy.name, f"{spent / len(dataset) * 1e6:.3f}"]


def scale(sizes: np.ndarray) -> Iterator[list[Any]]:
    capacities = [(sizes.mean(axis=0) * 128).astype(int), sizes.max(axis=0)]
    for capacity in capacities:
        for count in (1_000_000, 10_000_000):
            many = np.resize(sizes, (count, 2))
            spent = seconds(lambda: pack(many, capacity))
            tracemalloc.start()
            packs = len(pack(many, capacity))
            peak = tracemalloc.get_traced_memory()[1] + many.nbytes
            tracemalloc.stop()
            excess = packs / np.ceil(many.sum(axis=0) / capacity).max() - 1
            yield [f"{count:,}", tuple(capacity.tolist()), f"{excess:.2%}", f"{spent:.2f}", f"{peak / 1e6:.0f}"]
