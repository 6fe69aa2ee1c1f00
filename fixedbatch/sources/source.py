"""What a loader asks of a dataset."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Collection, Hashable, Mapping, NamedTuple, Protocol, Sequence, Union

import numpy as np
from numpy.typing import ArrayLike

from ..planning.sizes import SizeTable
from ..planning.steps import Step
from .columnar.columns import Columns
from .examine import AnySchema
from .nested.schema import SampleColumns

#: A user's dataset, and one of its samples. Neither need be of any class.
Dataset = Any
Sample = Any
#: By key or `(type, key)`, the axis that the user chose.
Axes = Mapping[Any, str]
Sizes = Union[ArrayLike, Mapping[Any, ArrayLike]]


@dataclass(frozen=True)
class Settings:
    """How a dataset is to be read."""

    exclude: frozenset[str] = frozenset()
    axes: Axes = field(default_factory=dict)
    #: Keys that the options give a budget of their own.
    ragged: Collection[Hashable] = ()
    #: Used if the graphs match it, so that datasets with one set of options get one shape.
    schema: AnySchema | None = None
    #: The user's sizes, which replace the scan; or how many graphs it looks at.
    sizes: Sizes | None = None
    limit: int | None = None
    progress_bar: bool | None = None

    @classmethod
    def of(cls, exclude_keys: Collection[str] | None, axes: Axes | None) -> Settings:
        return cls(key_set("exclude_keys", exclude_keys), dict(axes or {}))


class Variation(NamedTuple):
    """How far the sizes of a later read may be from those of the scan."""

    #: Whether the sizes are those of every read, as far as is known.
    exact: bool = True
    #: Whether a second read gave other sizes.
    random: bool = False
    #: Whether one seed gives one size, so that every rank and every restart scans the same.
    replayable: bool = True
    #: Whether reading draws random numbers or changes any state, so that a rare graph may still differ.
    stateful: bool = False
    #: Where sizes are random, by axis: the deviation between two reads of a graph, and the most rows in any read.
    spread: tuple[float, ...] = ()
    largest: tuple[int, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence[Source]) -> Variation:
        """For datasets side by side."""
        exact, random, replayable, stateful, *_ = zip(*(part.variation for part in parts))
        tops = [part.variation.largest or tuple(part.sizes.summary.largest.tolist()) for part in parts]
        spreads = [part.variation.spread or (0.0,) * len(top) for part, top in zip(parts, tops)]
        return cls(all(exact), any(random), all(replayable), any(stateful), sum(spreads, ()), sum(tops, ()))


class Reading(NamedTuple):
    """A step's graphs: `ids[bounds[0]:bounds[-1]]` of `columns`, which users know as `names`."""

    columns: Columns | SampleColumns
    ids: np.ndarray
    bounds: np.ndarray
    names: np.ndarray
    #: The samples themselves, where they were read one by one.
    samples: Sequence[Sample] | None = None

    @classmethod
    def whole(cls, columns: Columns | SampleColumns, step: Step, samples: Sequence[Sample] | None = None) -> Reading:
        """For columns that hold just the step's graphs, in its order."""
        names = step.own_ids
        return cls(columns, np.arange(len(names)), step.bounds - step.bounds[0], names, samples)


class Source(Protocol):
    """A snapshot of a dataset. It knows nothing of budgets or epochs."""

    dataset: Dataset
    #: `None` if there are no graphs.
    schema: AnySchema | None
    sizes: SizeTable
    variation: Variation = Variation()
    #: Whether reading runs no code of the user's, and whether it is so quick that a worker would slow it down.
    calm: bool = False
    instant: bool = False
    #: What sets its own order, as a stream does, and so is told of `set_epoch`.
    ordered: object = None

    def refreshed(self) -> Source:
        """This source, or a new one if the dataset has been edited."""

    def fetch(self, ids: np.ndarray, seed: int) -> Sequence[Sample]:
        """The dataset's own samples. Whatever is random about them follows `seed`."""

    def read(self, step: Step) -> Reading:
        """The same samples as columns."""


def key_set(name: str, keys: Collection[str] | None) -> frozenset[str]:
    if isinstance(keys, str):
        raise ValueError(f"{name} must be a list of keys, but is a string. Pass {name}=[{keys!r}].")
    return frozenset(keys or ())
