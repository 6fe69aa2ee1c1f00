"""What a new process pays before its first batch, with and without compiled kernels on disk."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from ..datasets import collections, in_memory
from ..timing import print_table

PROGRAM = """
import sys, time, torch, torch_geometric
dataset = torch.load(sys.argv[1], weights_only=False)
times = [time.perf_counter()]
import fixedbatch
times.append(time.perf_counter())
loader = fixedbatch.FixedSizeDataLoader(dataset, 128, shuffle=True)
times.append(time.perf_counter())
next(iter(loader))
times.append(time.perf_counter())
print(*(later - earlier for earlier, later in zip(times, times[1:])))
"""


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    with tempfile.TemporaryDirectory() as folder:
        torch.save(in_memory(graphs), Path(folder, "dataset.pt"))

        def start() -> list[float]:
            command = [sys.executable, "-c", PROGRAM, str(Path(folder, "dataset.pt"))]
            output = subprocess.check_output(command, env={**os.environ, "NUMBA_CACHE_DIR": folder})
            return [*map(float, output.split())]

        runs = {
            "none": torch.tensor(start()),
            "on disk": torch.tensor([start() for _ in range(3)]).median(dim=0).values,
        }
    rows = ([cache, *(f"{spent:.2f}" for spent in times.tolist())] for cache, times in runs.items())
    print_table(
        f"{name}: seconds at start-up", ["kernels", "import, after PyG", "making the loader", "first batch"], rows
    )
