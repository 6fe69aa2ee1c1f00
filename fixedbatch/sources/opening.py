"""Choosing the source that reads a dataset most quickly."""

from __future__ import annotations

from collections import deque
from dataclasses import replace
from typing import Collection, Sequence

import numpy as np

from ..planning.sizes import SizeTable
from ..planning.steps import Step
from ..schema.fields import Schema
from ..schema.infer import infer
from .columnar.columns import Columns
from .columnar.in_memory import Collated
from .columnar.reader import Reader
from .edits import Watch
from .formats import library_of
from .objects import ObjectSource
from .scan import fetch, graphs_of, length_of, progress, scan
from .source import Axes, Dataset, Reading, Sample, Settings, Source, key_set
from .transformed import Transformed, samples_of
from .views import has_transform, unwrap, view
from .zipped import ZipSource, schemas_of_parts, zipped_parts


def open_source(dataset: Dataset, settings: Settings) -> Source:
    if library_of(dataset):
        raise TypeError("dataset is a single graph. Pass a dataset or a list of graphs: [data].")
    parts = zipped_parts(dataset)
    if parts and len(dataset) and not settings.axes and settings.sizes is None:
        known = schemas_of_parts(settings.schema, len(parts))
        return ZipSource(dataset, [open_source(part, replace(settings, schema=s)) for part, s in zip(parts, known)])
    preferred = None if settings.schema is None or settings.axes else settings.schema.without(settings.exclude)[0]
    settings = replace(settings, schema=preferred)
    opener = Opener(dataset, settings)
    for schema in dict.fromkeys([preferred if isinstance(preferred, Schema) else None, None]) if opener.count else ():
        columns = view(
            opener.selection, settings.exclude, settings.axes, settings.ragged, schema, settings.progress_bar
        )
        if columns is not None:
            return ViewSource(columns, opener)
    calm = all(type(leaf) in (list, tuple, Columns, Collated) for leaf in opener.selection.leaves())
    return ObjectSource(dataset, settings, calm, opener, samples=opener.transformed)


def columns_of(
    dataset: Dataset, exclude_keys: Collection[str] | None, axes: Axes | None, progress_bar: bool | None
) -> Columns:
    """All of a dataset or an iterable as columns, from one read of each graph."""
    exclude, count = key_set("exclude_keys", exclude_keys), length_of(dataset)
    columns = view(unwrap(dataset), exclude, axes or {}, progress_bar=progress_bar) if count else None
    if columns is not None:
        return columns
    graphs = list(progress(graphs_of(samples_of(dataset)), count, "Reading", progress_bar))
    found = scan(graphs, len(graphs), exclude, progress_bar)
    if found is None:
        raise ValueError("The dataset is empty, so it has no schema to store. Pass at least one graph.")
    return Reader(infer(found, axes or {}), exclude).read(graphs, found.ids)


class Opener:
    """Opens a dataset again once it has been edited."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        self.dataset, self.settings, self.count, self._watch = dataset, settings, length_of(dataset), Watch()
        self.selection = unwrap(dataset, self._watch)
        self.transformed = Transformed(dataset) if any(map(has_transform, self.selection.leaves())) else None
        self._watch.start()

    def __reduce__(self) -> tuple[object, ...]:
        return Opener, (self.dataset, self.settings)

    def edited(self) -> bool:
        outdated = self.transformed is not None and self.transformed.outdated()
        return length_of(self.dataset) != self.count or self._watch.changed() or outdated

    def __call__(self, anyway: bool = False) -> Source | None:
        return open_source(self.dataset, self.settings) if anyway or self.edited() else None


class ViewSource(Source):
    """A dataset that already is columns, which are read where they lie."""

    calm = True

    def __init__(self, columns: Columns, opener: Opener) -> None:
        self.dataset, self.schema, self.columns, self._opener = opener.dataset, columns.schema, columns, opener
        self.sizes = SizeTable(min(len(columns), opener.settings.limit or len(columns)), columns.sizes)
        self.instant = not columns.on_disk

    def __reduce__(self) -> tuple[object, ...]:
        return open_source, (self.dataset, replace(self._opener.settings, schema=self.schema))

    def refreshed(self) -> Source:
        return self._opener() or self

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        return fetch(self.dataset, ids.tolist())

    def read(self, step: Step) -> Reading:
        return Reading(self.columns, step.ids, step.bounds, step.ids)


class SampleSource(Source):
    """For loaders without a budget: nothing is scanned, and the user's code draws from the global generators.

    Attributes:
        parts: The sources of datasets side by side.
        columns: A view of the dataset, if it has one.
        examples: The graphs that the view's tensors belong to.
    """

    schema = None

    def __init__(self, dataset: Dataset, exclude: frozenset[str] | None = None) -> None:
        """Without `exclude`, no view is taken."""
        self.dataset, self._exclude, self.sizes = dataset, exclude, SizeTable.without_axes(length_of(dataset) or 0)
        self.parts = [SampleSource(part, exclude) for part in (exclude is not None and zipped_parts(dataset)) or ()]
        viewed = exclude is not None and type(dataset) not in (list, deque)
        watched = viewed or any(map(has_transform, unwrap(dataset).leaves()))
        opener = self._opener = Opener(dataset, Settings()) if watched else None
        self.columns = view(opener.selection, exclude or (), {}) if opener and viewed and self.sizes else None
        self._samples = list(dataset) if type(dataset) is deque else dataset  # A replay buffer moves on meanwhile.
        if opener and opener.transformed is not None:
            self._samples = opener.transformed
        leaves = self._opener.selection.leaves() if self._opener else []
        self.examples = [leaf.whole for leaf in leaves if isinstance(leaf, Collated)]

    def __reduce__(self) -> tuple[object, ...]:
        return SampleSource, (self.dataset, self._exclude)

    def refreshed(self) -> SampleSource:
        edited = (self._opener and self._opener.edited()) or any(part.refreshed() is not part for part in self.parts)
        resized = (length_of(self.dataset) or 0) != len(self.sizes) or type(self.dataset) is deque
        return SampleSource(self.dataset, self._exclude) if edited or resized else self

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        return fetch(self._samples, ids.tolist())

    def read(self, step: Step) -> Reading:
        raise TypeError("These samples have no schema to read them by.")
