"""Timing contenders side by side, and printing tables."""

from __future__ import annotations

import statistics
import threading
import time
from typing import Any, Callable, Iterable, Mapping, Sequence

import numpy as np
import psutil

from fixedbatch.sources.nested.tensors import bytes_of


def seconds(job: Callable[[], Any]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def race(jobs: Mapping[str, Callable[[], Any]], rounds: int = 3, least: float = 0.1) -> dict[str, float]:
    """The median time of each job, after one warm-up. Jobs take turns, so that drift affects all alike.

    In each round, a quick job is repeated until it has run for `least` seconds.
    """
    for job in jobs.values():
        job()
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            spent = [seconds(job)]
            while sum(spent) < least:
                spent.append(seconds(job))
            times[name].append(statistics.median(spent))
    return {name: statistics.median(spent) for name, spent in times.items()}


def epoch(loader: Iterable[Any]) -> Callable[[], None]:
    """A job that goes through a loader as a training loop does, holding one batch while the next is made."""

    def job() -> None:
        for _ in loader:
            pass

    return job


def plain_copy(loader: Any) -> Callable[[], None]:
    """A job that copies an epoch's bytes, in batch-sized pieces from a buffer as large as all of them."""
    sizes = [bytes_of(batch) for batch in loader]
    source, target = np.ones((len(sizes), sizes[0]), dtype=np.uint8), np.empty(sizes[0], dtype=np.uint8)

    def job() -> None:
        for piece in source:
            np.copyto(target, piece)

    return job


class PeakMemory:
    """Samples this process's private memory, in bytes, while its block runs."""

    def __enter__(self) -> PeakMemory:
        self.peak, self._done = self.now(), threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *error: object) -> None:
        self._done.set()

    @staticmethod
    def now() -> int:
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    def _watch(self) -> None:
        while not self._done.wait(0.02):
            self.peak = max(self.peak, self.now())


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a Markdown table, row by row as they are measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
