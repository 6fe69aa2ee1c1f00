"""The dataset that torch's loaders are given in place of the user's."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

from ..sources.scan import fetch
from ..sources.source import Dataset, Sample


class Picks(Sequence[Sample]):
    """Samples that were asked for together, and are read only if someone else's `collate_fn` looks at them."""

    def __init__(self, dataset: Dataset, indices: Any) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[Sample]:
        return iter(fetch(self.dataset, self.indices))

    def __getitem__(self, at: Any) -> Sample:
        return Picks(self.dataset, self.indices[at]) if isinstance(at, slice) else self.dataset[self.indices[at]]


class Forwarder:
    """Has the attributes of a dataset, private ones too. Asking it for a batch of samples reads none of them."""

    __slots__ = ("__wrapped__",)
    __wrapped__: Dataset

    def __init__(self, dataset: Dataset) -> None:
        object.__setattr__(self, "__wrapped__", dataset)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __getitem__(self, index: object) -> Sample:
        return self.__wrapped__[index]

    def __getitems__(self, indices: object) -> Picks:
        return Picks(self.__wrapped__, indices)

    def __iter__(self) -> Iterator[Sample]:
        dataset = self.__wrapped__
        return iter(dataset) if hasattr(dataset, "__iter__") else map(dataset.__getitem__, range(len(dataset)))

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return id(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.__wrapped__)


class Proxy(Forwarder):
    """Also passes for the dataset's class."""

    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.__wrapped__)


def _rebuild(cls: type, *arguments: object) -> object:
    return cls(*arguments)


def unwrapped(dataset: Dataset) -> Dataset:
    return dataset.__wrapped__ if issubclass(type(dataset), Forwarder) else dataset
