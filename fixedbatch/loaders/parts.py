"""The dataset and the `collate_fn` of a loader.

Torch's workers, and libraries that build a loader of their own from these and its batch sampler, get the same batches.
"""

from __future__ import annotations

from typing import Any, Iterator, Sequence

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from ..assembly.memory.transport import for_sending
from ..assembly.padder import Style
from ..assembly.sample_padder import padder_for
from ..options import FixedSizeOptions
from ..sources.indexed import Source
from ..sources.scan import fetch
from .collater import GraphPadder
from .schedule import Ticket


class Picks(Sequence[Any]):
    """Graphs that were asked for together, and are read only if something other than `Feed` looks at them."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def read(self) -> list[Any]:
        return fetch(self.dataset, self.indices)

    def __getitem__(self, at: Any) -> Any:
        return Picks(self.dataset, self.indices[at]) if isinstance(at, slice) else self.dataset[self.indices[at]]


class Forwarder:
    """Passes attributes on to the user's dataset."""

    def __init__(self, dataset: Any) -> None:
        self.__wrapped__ = dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class LazyDataset(Forwarder, Dataset):
    """The user's dataset, except that asking for a batch of graphs builds none of them."""

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __getitem__(self, index: Any) -> Any:
        return self.__wrapped__[index]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitems__(self, indices: Sequence[int]) -> Picks:
        return Picks(self.__wrapped__, indices)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return id(self.__wrapped__)


class Feed:
    """Makes the step for some dataset indices."""

    def __init__(self, source: Source, options: FixedSizeOptions, style: Style) -> None:
        self.source, self.options, self.style = source, options.copy(), style
        self._padder = padder_for(source.schema, self.options, style) if source.schema else None
        #: Whether workers are forked after an epoch has started, and so after edits were noticed.
        self.refreshed = False

    @property
    def padder(self) -> Any:
        schema = self.source.schema
        assert schema is not None
        if self._padder is None or self._padder.schema is not schema:
            self._padder = padder_for(schema, self.options, self.style)
        return self._padder

    def make(self, ids: np.ndarray, bounds: np.ndarray, seed: int) -> Any:
        """The step of the graphs `ids[bounds[0]:bounds[-1]]`."""
        if self.source.columns is not None:
            return self.padder.pad(self.source.columns, ids, bounds, ids, seed)
        ids = ids[bounds[0] : bounds[-1]]
        return self.padder.pad(self.source.read(ids, seed), np.arange(len(ids)), bounds - bounds[0], ids, seed)

    def __call__(self, graphs: Sequence[Any]) -> Any:
        evenly = np.arange(self.style.repeats + 1) * len(graphs) // self.style.repeats
        if not isinstance(graphs, Picks) or graphs.dataset is not self.source.dataset:
            options = self.options.copy()
            options.schema = self.source.schema
            padder = GraphPadder(options, self.style._replace(graph_ids=False), self.source.exclude, None)
            return padder.pad(list(graphs), evenly, np.arange(len(graphs)), 0)
        ticket = graphs.indices
        if not isinstance(ticket, Ticket):
            return self.make(np.arange(len(self.source.sizes))[list(ticket)], evenly, 0)
        if not self.refreshed and get_worker_info() is not None:
            self.refreshed = True
            self.source.refresh()
        return for_sending(self.make(np.array(ticket, dtype=np.int64), ticket.bounds, ticket.seed))
