"""Sources over several datasets: zipped side by side, or apart but with one schema."""

from __future__ import annotations

import itertools
from typing import Any, Sequence

import numpy as np

from .examine import Hints, examine
from .indexed import Source, with_headroom
from .nested.schema import SampleColumns, SampleSchema
from .nested.tree import GRAPH, Tree
from .scan import graphs_of
from .seeding import seeded
from .zipped import zipped_parts


def open_source(dataset: Any, exclude_keys: Any = None, axes: Any = None, **settings: Any) -> Source:
    parts = zipped_parts(dataset)
    if parts and len(dataset) and not axes and settings.get("sizes") is None:
        return ZipSource(dataset, parts, exclude_keys, settings)
    return Source(dataset, exclude_keys, axes, **settings)


class ZipSource(Source):
    def __init__(self, dataset: Any, parts: tuple[Any, ...], exclude_keys: Any, settings: dict[str, Any]) -> None:
        known = _parts_of(settings.pop("schema", None), len(parts))
        self._parts = [open_source(part, exclude_keys, schema=each, **settings) for part, each in zip(parts, known)]
        self.dataset, self.exclude, self.columns = dataset, self._parts[0].exclude, None
        self._joined: list[np.ndarray] = []
        self._join()

    def refresh(self) -> None:
        len(self.dataset)
        for part in self._parts:
            part.refresh()
        self._join()

    def read(self, ids: np.ndarray, seed: int) -> SampleColumns:
        fields: list[Any] = []
        for at, part in enumerate(self._parts):
            columns = part.columns.select(ids) if part.columns and len(ids) else part.read(ids, seed + (at << 40))
            fields += columns.fields if isinstance(columns, SampleColumns) else [columns]
        return SampleColumns(fields, len(ids))

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def _join(self) -> None:
        parts = self._parts
        self.edits = sum(part.edits for part in parts)
        if self._joined and all(part.sizes is sizes for part, sizes in zip(parts, self._joined)):
            return
        self._joined = [part.sizes for part in parts]
        self.sizes, self.random = np.hstack(self._joined), any(part.random for part in parts)
        self.exact, self.calm = all(part.exact for part in parts), all(part.calm for part in parts)
        each: list[Any] = [part.schema for part in parts]
        each = [schema if isinstance(schema, SampleSchema) else SampleSchema(Tree(GRAPH), [schema]) for schema in each]
        tree = Tree(tuple, tuple(range(len(each))), tuple(schema.tree for schema in each))
        self.schema = SampleSchema(tree, [field for schema in each for field in schema.fields])


def _parts_of(schema: Any, count: int) -> list[Any]:
    if not isinstance(schema, SampleSchema) or len(schema.tree.children) != count:
        return [None] * count
    fields = iter(schema.fields)
    parts = [SampleSchema(tree, [next(fields) for _ in tree.fields()]) for tree in schema.tree.children]
    return [part.fields[0] if part.tree.kind == GRAPH else part for part in parts]


def sources_with_one_schema(datasets: Sequence[Any], exclude_keys: Any, axes: Any) -> list[Source]:
    """Sources whose schema is worked out from all the datasets together."""
    sources = [open_source(dataset, exclude_keys, axes) for dataset in datasets]
    filled = [source for source in sources if source.schema]
    if any(source.schema != filled[0].schema for source in filled):
        counts = [len(source.sizes) for source in filled]
        with seeded(0):
            items = itertools.chain.from_iterable(graphs_of(source.dataset) for source in filled)
            schema, sizes = examine(items, sum(counts), Hints(filled[0].exclude, axes or {}))
        for source, table in zip(filled, np.split(sizes, np.cumsum(counts)[:-1])):
            source.schema, source.sizes = schema, with_headroom(table) if source.random else table
    return sources
