"""One rank of 1,024 over 100 million graphs, whose sizes are in a mapped file of 400 MB."""

from __future__ import annotations

import multiprocessing
import pickle
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from torch.utils.data import Dataset, DistributedSampler
from torch_geometric.data import Data

from fixedbatch import FixedSizeDataLoader, FixedSizeOptions

from ..datasets import collections
from ..timing import PeakMemory, print_table

GRAPHS, RANKS, DISTINCT = 100_000_000, 1_024, 4_000


class Repeated(Dataset):
    def __init__(self, graphs: list[Data]) -> None:
        self.graphs = graphs

    def __len__(self) -> int:
        return GRAPHS

    def __getitem__(self, index: int) -> Data:
        return self.graphs[index % len(self.graphs)]


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    sizes = np.array([(data.num_nodes, data.num_edges) for data in graphs[:DISTINCT]], dtype=np.int16)
    pickled = pickle.dumps([data.clone() for data in graphs[:DISTINCT]])
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        np.save(path := Path(folder, "sizes.npy"), np.resize(sizes, (GRAPHS, 2)))
        header = ["first batch, s", "private memory at its peak, GB", "before the loader, GB", "steps", "node fill"]
        print_table(
            f"{name}, repeated: rank 500 of {RANKS:,}", header, [fresh.submit(one_rank, pickled, path).result()]
        )


def one_rank(pickled: bytes, path: Path) -> list[str]:
    graphs = pickle.loads(pickled)
    dataset, options = Repeated(graphs), FixedSizeOptions.fit(graphs, 128)
    with PeakMemory() as memory:
        before, start = memory.now(), time.perf_counter()
        sampler = DistributedSampler(dataset, RANKS, 500)
        loader = FixedSizeDataLoader(
            dataset, fixed_size_options=options, sampler=sampler, sizes=np.load(path, mmap_mode="r")
        )
        next(batches := iter(loader))
        first = time.perf_counter() - start
        fill = np.mean([batch.nodes_mask.float().mean() for batch in batches])
    return [f"{first:.1f}", f"{memory.peak / 1e9:.2f}", f"{before / 1e9:.2f}", f"{len(loader):,}", f"{fill:.1%}"]
