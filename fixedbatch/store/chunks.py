"""A dataset or an iterable as a series of compact columns, each of bounded size."""

from __future__ import annotations

import itertools
from typing import Any, Collection, Iterator, Mapping

import numpy as np

from ..schema.fields import Schema
from ..schema.infer import infer
from ..sources.columnar.columns import Columns
from ..sources.columnar.reader import Reader
from ..sources.scan import CHUNK_BYTES, graphs_of, in_chunks, length_of, progress, scan
from ..sources.transformed import samples_of
from ..sources.views import unwrap, view

#: Chunks that a stream's schema is worked out from: some 1,400 graphs, unless they are large.
_FIRST_CHUNKS = 5


def chunks_of(
    dataset: object, exclude: Collection[str], axes: Mapping[Any, str], schema: Schema | None, progress_bar: bool | None
) -> Iterator[Columns]:
    """Without a `schema`, that of the first graphs is used."""
    count = length_of(dataset)
    columns = view(unwrap(dataset), exclude, axes, progress_bar=progress_bar) if count else None
    with progress(None, count, "Writing", progress_bar) as bar:
        for chunk in _read(dataset, exclude, axes, schema) if columns is None else _cut(columns):
            yield chunk
            bar.update(len(chunk))


def _cut(columns: Columns) -> Iterator[Columns]:
    for start in range(0, len(columns), 1 << 15):
        ids = np.arange(start, min(start + (1 << 15), len(columns)))
        chunk = np.cumsum(columns.bytes(ids)) // CHUNK_BYTES
        yield from map(columns.take, np.split(ids, np.flatnonzero(np.diff(chunk)) + 1))


def _read(
    dataset: object, exclude: Collection[str], axes: Mapping[Any, str], schema: Schema | None
) -> Iterator[Columns]:
    chunks = in_chunks(graphs_of(samples_of(dataset)))
    first = list(itertools.islice(chunks, _FIRST_CHUNKS))
    found = scan((graph for graphs, _ in first for graph in graphs), None, exclude, False)
    if found is not None:
        reader = Reader(schema or infer(found, axes), exclude)
        while first:
            yield reader.read(*first.pop(0))
        yield from itertools.starmap(reader.read, chunks)
