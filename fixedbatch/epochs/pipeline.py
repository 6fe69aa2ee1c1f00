"""What `Epochs` runs: a pipeline, which is a source, a planner and a collator, and one pass through it."""

from __future__ import annotations

from typing import Iterator, Protocol

from ..assembly.collator import Batch, Collator
from ..planning.batching import Rules
from ..planning.plan import Plan
from ..planning.steps import Sharding, Step
from ..sources.source import Source
from .order import Order
from .state import Position, State
from .workers import Pool


class Epoch(Protocol):
    """One pass, from where `start` stands."""

    start: Position
    #: Its steps in all, where that is known.
    length: int | None
    #: This rank's batches, where they are known beforehand.
    plan: Plan | None
    #: The graphs that have been left out so far. Whoever counts them empties the list.
    skipped: list[int]

    def batches(self, pool: Pool) -> Iterator[Batch]: ...

    def steps(self) -> Iterator[Step]:
        """The same, not yet collated. Only for a pipeline that is `direct`."""

    def reached(self, position: int) -> Position:
        """The point after so many steps, of which the last is among the latest."""


class Pipeline(Protocol):
    source: Source
    collator: Collator
    rules: Rules
    sharding: Sharding
    #: Whether each step can be made by itself, in any process.
    direct: bool

    def epoch(self, start: Position, look: bool) -> Epoch:
        """With `look`, making and iterating the epoch leaves no trace."""

    def length(self, start: Position) -> int | None: ...

    def setting(self, saved: State | None = None) -> State:
        """All that the epochs depend on; with `saved`, as version 1 said it."""


class Recipe(Protocol):
    """A loader's choices. It is called again for each edit of the dataset, with the `previous` pipeline."""

    def __call__(self, source: Source, order: Order, sharding: Sharding, previous: Pipeline | None) -> Pipeline: ...

    def resumed(self, pipeline: Pipeline, saved: State) -> Recipe:
        """The recipe to go on with from a state that has the setting `saved`."""
        return self
