"""A dataset as the loaders see it: a schema, sizes, and columns for any of its graphs."""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from typing import Any, Collection, Mapping, Sequence

import numpy as np

from ..errors import SchemaError
from ..planning.binpack import as_sizes
from ..schema.fields import Schema
from ..schema.infer import infer
from .columnar.columns import Columns
from .columnar.in_memory import Collated
from .columnar.reader import Reader
from .examine import AnySchema, Hints, examine, reader_for
from .formats.convert import library_of
from .scan import fetch, graphs_of, is_indexed, length_of, progress, scan
from .seeding import seeded
from .views import unwrap, view

#: Graphs read to freeze a schema without a scan, or to see whether sizes are random.
SAMPLE = 64
#: Where a transform changes sizes at random, a graph is planned as this many times its scanned size,
#: plus a few rows, since chance matters more in a small one.
HEADROOM, HEADROOM_ROWS = 1.5, 8


class Source:
    """Reads a dataset through a view of its columns if it has any, and otherwise graph by graph.

    Attributes:
        schema: `None` for an empty dataset.
        sizes: Graphs by axes.
        exact: Whether the sizes are those of every read, rather than upper bounds.
        edits: Goes up whenever `refresh` finds a change.
        calm: Whether reading a graph runs no code of the user's.
        random: Whether a second read gave other sizes, so that `sizes` includes headroom.
    """

    def __init__(
        self,
        dataset: Any,
        exclude_keys: Collection[str] | None = None,
        axes: Mapping[Any, str] | None = None,
        *,
        ragged: Collection[Any] = (),
        schema: AnySchema | None = None,
        sizes: Any = None,
        limit: int | None = None,
        progress_bar: bool | None = None,
    ) -> None:
        """`schema` is used if the graphs match it. `sizes` replaces the scan, and `limit` shortens it."""
        if library_of(dataset):
            raise TypeError("dataset is a single graph. Pass a dataset or a list of graphs: [data].")
        self.dataset, self.exclude, self.axes = dataset, key_set("exclude_keys", exclude_keys), dict(axes or {})
        self._ragged, self._given, self._limit, self._progress_bar = ragged, sizes, limit, progress_bar
        self._preferred: AnySchema | None = None if schema is None or axes else schema.without(self.exclude)[0]
        self._fingerprint: Any = None
        self.edits = 0
        self.refresh()

    def refresh(self) -> None:
        """Notice edits to the dataset. `sizes` and `schema` stay the same objects while they hold."""
        selection, count = unwrap(self.dataset), length_of(self.dataset)
        leaves, fingerprint = selection.leaves(), [count, *selection.fingerprint()]
        if fingerprint == self._fingerprint and not (self.calm and self._resized()):
            return
        self.edits += 1
        self.calm: bool = all(type(leaf) in (list, tuple, Columns, Collated) for leaf in leaves)
        self.columns: Columns | None = None
        self.exact, self.random = True, False
        schema: AnySchema | None
        for known in (
            dict.fromkeys([self._preferred if isinstance(self._preferred, Schema) else None, None]) if count else ()
        ):
            self.columns = view(selection, self.exclude, self.axes, self._ragged, known, self._progress_bar)
            if self.columns:
                break
        if self.columns:
            schema, sizes = self.columns.schema, self.columns.sizes()[: self._limit]
        else:
            schema, sizes = self._scan(count)
        if self._fingerprint is None or schema != self.schema or not np.array_equal(sizes, self.sizes):
            self.schema: AnySchema | None = schema
            self.sizes: np.ndarray = sizes
        self._reader: Any = reader_for(schema, self.exclude, self.calm and self.exact) if schema else None
        self._fingerprint, self._held = fingerprint, selection

    def __getstate__(self) -> dict[str, Any]:
        self.refresh()
        state = {**vars(self), "_held": None, "_fingerprint": None}
        return {**state, "columns": None, "sizes": None} if self.columns else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A view is taken again. Any other dataset is a copy of the one that was scanned."""
        vars(self).update(state)
        if state["sizes"] is None:
            self._preferred = self.schema
            self.refresh()
        else:
            self._held = unwrap(self.dataset)
            self._fingerprint = [length_of(self.dataset), *self._held.fingerprint()]

    def read(self, ids: np.ndarray, seed: int) -> Any:
        """Ask the dataset for some graphs. Whatever is random about them follows `seed`."""
        assert self._reader is not None
        columns = self._reader.read(self._fetch(ids.tolist(), seed), ids, defer=True)
        if self.exact and columns.sizes().tobytes() != self.sizes[ids].tobytes():
            self._fingerprint = []  # It has changed in a way that only reading shows: scan it again.
        return columns

    def _resized(self) -> bool:
        """Whether a sample of a list's graphs has been edited to other sizes."""
        if self.columns is not None or self._reader is None or not self.exact:
            return False
        sample = _sample(len(self.sizes))
        try:
            return bool((self._reader.sizes(self._fetch(sample, 0), sample) != self.sizes[sample]).any())
        except SchemaError:
            return True

    def _fetch(self, ids: list[int], seed: int) -> Sequence[Any]:
        with nullcontext() if self.calm else seeded(seed):
            return fetch(self.dataset, ids)

    def _scan(self, count: int | None) -> tuple[AnySchema | None, np.ndarray]:
        limit = SAMPLE if self._given is not None else self._limit
        total = count if limit is None else min(limit, limit if count is None else count)
        hints = Hints(self.exclude, self.axes, self._ragged, self._preferred)
        with seeded(0):
            schema, sizes = examine(itertools.islice(graphs_of(self.dataset), limit), total, hints, self._progress_bar)
        if schema is not None and self._given is not None:
            self.exact = False
            return schema, _given_sizes(self._given, schema, len(self.dataset))
        if schema is not None and not self.calm and is_indexed(self.dataset):
            sample, reader = _sample(len(sizes)), reader_for(schema, self.exclude)
            if any((reader.read(self._fetch([at], 1 + at), [at]).sizes() != sizes[at]).any() for at in sample):
                self.exact, self.random = False, True
                sizes = with_headroom(sizes)
        return schema, sizes


def _sample(count: int) -> list[int]:
    return sorted({at * (count - 1) // (SAMPLE - 1) for at in range(SAMPLE)})


def with_headroom(sizes: np.ndarray) -> np.ndarray:
    return np.ceil(sizes * HEADROOM).astype(np.int64) + HEADROOM_ROWS


def columns_of(dataset: Any, exclude_keys: Any, axes: Any, progress_bar: bool | None) -> Columns:
    """All of a dataset or an iterable as columns, from one read of each graph."""
    exclude, count = key_set("exclude_keys", exclude_keys), length_of(dataset)
    columns = view(unwrap(dataset), exclude, axes or {}, progress_bar=progress_bar) if count else None
    if columns is not None:
        return columns
    graphs = list(progress(graphs_of(dataset), count, "Reading", progress_bar))
    found = scan(graphs, len(graphs), exclude, progress_bar)
    if found is None:
        raise ValueError("The dataset is empty, so it has no schema to store. Pass at least one graph.")
    return Reader(infer(found, axes or {}), exclude).read(graphs, found.ids)


def key_set(name: str, keys: Collection[str] | None) -> frozenset[str]:
    if isinstance(keys, str):
        raise ValueError(f"{name} must be a list of keys, but is a string. Pass {name}=[{keys!r}].")
    return frozenset(keys or ())


def _given_sizes(given: Any, schema: AnySchema, count: int) -> np.ndarray:
    names = [axis.name for axis in schema.axes]
    if isinstance(given, Mapping):
        columns = [next((given[name] for name in axis.names if name in given), None) for axis in schema.axes]
        if all(column is not None and np.shape(column) in ((), (count,)) for column in columns):
            return as_sizes("sizes", np.stack([np.broadcast_to(np.asarray(c), count) for c in columns], axis=1))
    elif np.shape(given) == (count, len(names)):
        return as_sizes("sizes", given)
    raise ValueError(
        f"sizes must give each of the {count} graphs a size on each of {names}.\n"
        f"Pass a dict with those keys, or an array of shape {(count, len(names))}."
    )
