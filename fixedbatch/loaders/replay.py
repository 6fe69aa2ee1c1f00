"""`ExperienceReplay`."""

from __future__ import annotations

from collections import deque
from typing import Any, Iterable

from ..errors import whole_number
from ..options import FixedSizeOptions
from ..planning.report import Report
from ..planning.strategies import FixedSizeStrategy
from ..sources.buffer import BufferSource
from ..sources.formats import library_of
from ..sources.source import Dataset, Sample, Settings, Source
from .base import Loader
from .fixed import FixedSizeDataLoader
from .frameworks import StepSampler
from .plain import DataLoader


class _BufferLoader(FixedSizeDataLoader):
    def _open(self, dataset: Dataset, settings: Settings) -> Source:
        return BufferSource(dataset, settings)


class ExperienceReplay(Loader):
    """A loader over the latest `cache_size` samples that it was given.

    A pass goes over the samples held when it began, whatever `update` adds meanwhile.

    Args:
        fixed_size_options: With these, batches are static, as from `FixedSizeDataLoader`. `batch_size` then
            counts graph slots, and a batch has as many samples as fit, since no budget can be proved for
            samples that are yet to come. `graph_ids` index `dataset`, which is oldest first.
        **kwargs: Arguments of `DataLoader`, or with options, of `FixedSizeDataLoader`.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import ExperienceReplay
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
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
        self._buffer: deque[Sample] = deque(maxlen=self.cache_size)
        if fixed_size_options is None:
            like: Loader = DataLoader(self._buffer, 1 if batch_size is None else batch_size, shuffle, **kwargs)
        else:
            kwargs.setdefault("fixed_size_strategy", FixedSizeStrategy.StreamPack)
            like = _BufferLoader(self._buffer, batch_size, shuffle, fixed_size_options, **kwargs)
        vars(self).update({name: value for name, value in vars(like).items() if not name.startswith("__pl")})
        vars(self).update(batch_size=getattr(self, "padded_batch_size", self.batch_size))
        self.fixed_size_options = fixed_size_options and fixed_size_options.copy()
        self._expose(StepSampler.of(self))

    @property
    def cold(self) -> bool:
        """Whether the buffer has yet to fill."""
        return len(self._buffer) < self.cache_size

    def update(self, items: Iterable[Sample]) -> None:
        """Add samples, and drop the oldest beyond `cache_size`."""
        if library_of(items) or isinstance(items, (dict, str)):
            raise TypeError(f"update takes a list of samples, but got a {type(items).__name__}.\nPass [item].")
        self._buffer.extend(items)

    def report(self) -> Report:
        """With `fixed_size_options`: the fill and the losses of the latest pass, or before any of the first."""
        if self.fixed_size_options is None:
            raise TypeError("These batches are not padded, so there is no waste to report.\nPass fixed_size_options.")
        return self._report()
