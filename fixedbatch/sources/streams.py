"""Streams, which set their own order and are read a window at a time."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ..planning.sizes import SizeTable
from ..planning.steps import Step
from .columnar.reader import Reader
from .nested.schema import SampleReader
from .source import Dataset, Reading, Sample, Source, Variation


class StreamSource(Source):
    """An `IterableDataset`, of which nothing is known before it is read."""

    schema, variation = None, Variation(exact=False)

    def __init__(self, dataset: Dataset, ordered: object = None, scanned: bool = False) -> None:
        """With `scanned`, it has been read once already, for its budget."""
        self.dataset, self.sizes, self.scanned = dataset, SizeTable.without_axes(0), scanned
        self.ordered = dataset if ordered is None else ordered

    def refreshed(self) -> Source:
        return self

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        raise TypeError("A stream cannot be indexed.")

    def read(self, step: Step) -> Reading:
        raise TypeError("A stream cannot be indexed.")


class WindowSource(StreamSource):
    """Some items of a stream, by their places in it. With a reader, they have sizes, in the dict's order."""

    def __init__(self, held: dict[int, Sample], reader: Reader | SampleReader | None = None) -> None:
        super().__init__(held)
        self._reader, self.sizes = reader, SizeTable.without_axes(len(held))
        if reader is not None:
            self.sizes = SizeTable.of(reader.sizes(list(held.values()), list(held)))

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        return list(map(self.dataset.__getitem__, ids.tolist()))

    def read(self, step: Step) -> Reading:
        assert self._reader is not None
        return Reading.whole(self._reader.read(self.fetch(step.own_ids, 0), step.own_ids, defer=True), step)
