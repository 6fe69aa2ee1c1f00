"""`ExperienceReplay`."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any, Iterable, Iterator

import numpy as np

from ..errors import SchemaError, whole_number
from ..options import FixedSizeOptions
from ..planning.strategies import FixedSizeStrategy
from ..sources.examine import Hints, examine
from ..sources.formats.convert import library_of
from ..sources.indexed import key_set
from ..sources.nested.schema import Plain, SampleSchema
from .extras import Extras
from .fixed import FixedSizeDataLoader, num_graphs_of
from .plain import DataLoader


class ExperienceReplay(Extras):
    """A loader over the latest `cache_size` samples that it was given.

    A pass goes over the samples held when it began, whatever `update` adds meanwhile.

    Args:
        fixed_size_options: With these, batches are static, as from `FixedSizeDataLoader`. `batch_size` then
            counts graph slots, and a batch has as many samples as fit, since no budget can be proved for
            samples that are yet to come. `graph_ids` index `dataset`, which is oldest first.
        **kwargs: Arguments of `DataLoader`, or with options, of `FixedSizeDataLoader`.

    Example:
        >>> replay = ExperienceReplay(cache_size=50, batch_size=10)
        >>> replay.update(graphs[:20])
        >>> replay.cold, len(replay)
        (True, 2)
    """

    def __init__(
        self,
        cache_size: int,
        batch_size: int | None = None,
        shuffle: bool = True,
        fixed_size_options: FixedSizeOptions | None = None,
        **kwargs: Any,
    ) -> None:
        self.cache_size, self.shuffle = whole_number("cache_size", cache_size, 1), shuffle
        self.dataset: deque[Any] = deque(maxlen=self.cache_size)
        if fixed_size_options is None:
            self.batch_size = whole_number("batch_size", 1 if batch_size is None else batch_size, 1)
        else:
            self.batch_size = num_graphs_of(batch_size, fixed_size_options)
            kwargs.setdefault("fixed_size_strategy", FixedSizeStrategy.StreamPack)
        self.fixed_size_options = fixed_size_options and fixed_size_options.copy()
        self._kwargs = kwargs
        self._loader: Any = None
        self._sizes, self._unmeasured = np.zeros((0, 0), dtype=np.int64), 0

    @property
    def cold(self) -> bool:
        """Whether the buffer has yet to fill."""
        return len(self.dataset) < self.cache_size

    def update(self, items: Iterable[Any]) -> None:
        """Add samples, and drop the oldest beyond `cache_size`."""
        if library_of(items) or isinstance(items, (dict, str)):
            raise TypeError(f"update takes a list of samples, but got a {type(items).__name__}.\nPass [item].")
        for item in items:
            self.dataset.append(item)
            self._loader, self._unmeasured = None, self._unmeasured + 1

    def __len__(self) -> int:
        return len(self._current())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._current())

    def _current(self) -> Any:
        if not self.dataset:
            return []
        if self._loader is None:
            held, options = list(self.dataset), self.fixed_size_options
            if options is None:
                self._loader = DataLoader(held, self.batch_size, self.shuffle, **self._kwargs)
            else:
                self._measure(held, options)
                self._loader = FixedSizeDataLoader(held, None, self.shuffle, options, sizes=self._sizes, **self._kwargs)
        return self._loader

    def _measure(self, held: list[Any], options: FixedSizeOptions) -> None:
        """Bring the sizes up to date, looking at the new samples alone if they match the schema so far."""
        exclude = key_set("exclude_keys", self._kwargs.get("exclude_keys"))
        known = options.schema and options.schema.without(exclude)[0]
        hints = Hints(exclude, self._kwargs.get("axes") or {}, options.extra_sizes, known)
        old = max(len(held) - self._unmeasured, 0)
        try:
            schema, sizes = examine(itertools.islice(held, old, None), len(held) - old, hints)
        except SchemaError:
            schema = None
        if old and schema == known:
            self._sizes = np.concatenate([self._sizes[-old:], sizes])
        else:
            options.schema, self._sizes = (schema, sizes) if schema and not old else examine(held, len(held), hints)
            if isinstance(options.schema, SampleSchema):  # The first shapes hold for good.
                ragged = zip(options.schema.names, options.schema.fields)
                options.fields = {
                    **{n: f.shape for n, f in ragged if isinstance(f, Plain) and f.ragged},
                    **options.fields,
                }
        self._unmeasured = 0
