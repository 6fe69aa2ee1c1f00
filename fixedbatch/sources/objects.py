"""Datasets that are read graph by graph: lists, and those that run the user's code."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from typing import Callable, Sequence

import numpy as np

from ..planning.packers.binpack import as_sizes
from ..planning.plan import largest
from ..planning.sizes import SizeTable
from ..planning.steps import Step
from .edits import deep_watch
from .examine import AnySchema, Hints, examine, reader_for
from .handles import leaving_files_closed
from .scan import fetch, graphs_of, is_indexed, length_of
from .seeding import Randomness, seeded
from .source import Dataset, Reading, Sample, Settings, Sizes, Source, Variation

#: Graphs read to freeze a schema without a scan, or to see whether sizes are random.
SAMPLE = 64
#: Further reads where the dataset draws random numbers.
_PROBED = 1024
#: The most graphs whose given sizes are copied.
_COPIED = 1 << 22
#: Where a transform changes sizes at random, no graph is expected to exceed this many times its scanned size,
#: plus a few rows, since chance matters more in a small one.
HEADROOM, HEADROOM_ROWS = 1.5, 8


class ObjectSource(Source):
    """`reopen` gives a new source if the dataset has been edited, or if it is told that it has."""

    def __init__(
        self,
        dataset: Dataset,
        settings: Settings,
        calm: bool,
        reopen: Callable[[bool], Source | None] | None = None,
        scanned: tuple[AnySchema | None, np.ndarray] | None = None,
        samples: Dataset = None,
    ) -> None:
        """`samples` gives the same samples as the dataset, more quickly."""
        self.dataset, self.calm, self._reopen, self._resized = dataset, calm, reopen, False
        copied = samples is None and calm and isinstance(dataset, (list, deque))
        self._samples = list(dataset) if copied else dataset if samples is None else samples
        self._exclude = settings.exclude
        with nullcontext() if calm else leaving_files_closed(dataset):
            self.schema, sizes = scanned or self._scan(settings)
            self.sizes = SizeTable.of(sizes)
            if self.schema is not None and settings.sizes is not None:
                self.variation = Variation(exact=False)
                self.sizes = _given_sizes(settings.sizes, self.schema, len(dataset))
            elif self.schema is not None and not calm and is_indexed(dataset):
                self.variation = self._probe(self.schema, sizes)
        trusted = calm and self.variation.exact and reopen is not None
        self._reader = reader_for(self.schema, settings.exclude, trusted) if self.schema else None

    def refreshed(self) -> Source:
        return (self._reopen and self._reopen(self._resized)) or self

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        with nullcontext() if self.calm else seeded(seed):
            return fetch(self._samples, ids.tolist())

    def read(self, step: Step) -> Reading:
        assert self._reader is not None
        ids = step.own_ids
        samples = self.fetch(ids, step.seed)
        columns = self._reader.read(samples, ids, defer=True)
        if self.variation.exact and columns.sizes().tobytes() != self.sizes.take(ids).tobytes():
            self._resized = True  # It has changed in a way that only reading shows.
        return Reading.whole(columns, step, samples)

    def _scan(self, settings: Settings) -> tuple[AnySchema | None, np.ndarray]:
        limit, count = SAMPLE if settings.sizes is not None else settings.limit, length_of(self.dataset)
        total = count if limit is None else min(limit, limit if count is None else count)
        hints = Hints(settings.exclude, settings.axes, settings.ragged, settings.schema)
        with seeded(0):
            return examine(itertools.islice(graphs_of(self._samples), limit), total, hints, settings.progress_bar)

    def _probe(self, schema: AnySchema, sizes: np.ndarray) -> Variation:
        """Read some graphs again, to see whether their sizes are random, how much, and whether a seed decides."""
        reader, count = reader_for(schema, self._exclude), len(sizes)

        def read(ids: np.ndarray, randomness: Randomness) -> np.ndarray:
            with randomness.running():
                return np.vstack([reader.read(fetch(self._samples, [at]), [at]).sizes() for at in ids.tolist()])

        ids, randomness = np.unique(np.arange(SAMPLE) * (count - 1) // (SAMPLE - 1)), Randomness(1)
        watch = deep_watch(self.dataset, contents=False, longest=64)
        again = read(ids, randomness)
        if not (randomness.used or watch.changed() or (again != sizes[ids]).any()):
            return Variation()
        # The largest graphs decide the least budget, and a rare change shows only in many reads.
        bulky = np.argsort((sizes / np.maximum(largest(sizes), 1)).max(axis=1, initial=0))[-8:]
        often = (again != sizes[ids]).any(axis=1).mean() > 0.25
        more = np.arange(min(_PROBED // (4 if often else 1), 4 * count)) * 7919 % count
        ids, again = np.append(ids, more), np.vstack([again, read(more, randomness)])
        changes = again - sizes[ids]
        if not changes.any():
            return Variation(stateful=True)
        top = largest(np.vstack([again, sizes[bulky], read(np.tile(bulky, 4), randomness)]))
        # A large graph changes by more rows, and may be missing from those that were read.
        relative = np.sqrt((changes**2).sum(axis=0) / np.maximum(((again + sizes[ids]) ** 2).sum(axis=0) / 4, 1))
        spread = np.maximum(
            np.sqrt((changes**2).mean(axis=0)), relative * np.sqrt((sizes.astype(float) ** 2).mean(axis=0))
        )
        some = ids[np.argsort(~changes.any(axis=1), kind="stable")[:SAMPLE]]
        replayable = not watch.changed(generators_only=True) and np.array_equal(
            read(some, Randomness(2)), read(some, Randomness(2))
        )
        return Variation(
            False, True, replayable, True, tuple(spread.tolist()), tuple(np.maximum(top, largest(sizes)).tolist())
        )


def with_headroom(sizes: np.ndarray) -> np.ndarray:
    return np.ceil(sizes * HEADROOM).astype(np.int64) + HEADROOM_ROWS


def _given_sizes(given: Sizes, schema: AnySchema, count: int) -> SizeTable:
    """Very many sizes stay where they are, which may be a mapped file, and are checked as they are read."""
    names = [axis.name for axis in schema.axes]
    if isinstance(given, Mapping):
        columns = [np.asarray(next((given[n] for n in axis.names if n in given), [[]])) for axis in schema.axes]
    else:
        columns = list(np.asarray(given).T) if np.shape(given) == (count, len(names)) else []
    if len(columns) == len(names) and all(column.shape in ((), (count,)) for column in columns):
        table = SizeTable(count, partial(_rows_of, [np.broadcast_to(column, count) for column in columns]))
        return table if count > _COPIED else SizeTable.of(table.whole)
    raise ValueError(
        f"sizes must give each of the {count} graphs a size on each of {names}.\n"
        f"Pass a dict with those keys, or an array of shape {(count, len(names))}."
    )


def _rows_of(columns: Sequence[np.ndarray], ids: np.ndarray) -> np.ndarray:
    return as_sizes("sizes", np.stack([column[ids] for column in columns], axis=1))
