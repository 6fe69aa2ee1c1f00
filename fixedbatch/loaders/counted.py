"""The recipe of the loaders that plan by the number of items alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Callable

import numpy as np

from ..assembly.collator import Collator
from ..epochs.order import Order
from ..epochs.pipeline import Pipeline, Recipe
from ..epochs.planned import PlannedPipeline
from ..epochs.streamed import StreamedPipeline
from ..planning.batching import Rules
from ..planning.budget import Budget
from ..planning.plan import Plan
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding
from ..sources.source import Sample, Source
from ..sources.streams import WindowSource


@dataclass(frozen=True)
class CountedRecipe(Recipe):
    """Batches of `size` items, for the collator that `choose` gives. `window` makes a source of a stream's items."""

    size: int
    choose: Callable[[Source, Order, Sharding], Collator]
    workers: int = 0
    window: Callable[[dict[int, Sample]], Source] = WindowSource
    #: Gives the shape that each batch of a plan needs, where there are several.
    needs: Callable[[Source, Plan], np.ndarray] | None = None
    #: Whether what overflows a batch moves to another.
    moves: bool = False

    def __call__(self, source: Source, order: Order, sharding: Sharding, previous: Pipeline | None) -> Pipeline:
        collator, rules = (
            self.choose(source, order, sharding),
            Rules((Budget((), (), self.size + 1),), drop_last=order.drop_last),
        )
        if source.ordered is None:
            rules = replace(rules, needs=self.needs and partial(self.needs, source))
            sizes = SizeTable.without_axes(len(source.sizes))
            return PlannedPipeline(source, collator, rules, order, sharding, sizes, self.moves)
        windows = _CountedWindows(collator, rules, self.size * sharding.repeats, self.window)
        described = {"batch_size": self.size, "num_workers": self.workers}
        return StreamedPipeline(source, windows, rules, sharding, described, bool(order.like_torch))


@dataclass(frozen=True)
class _CountedWindows:
    collator: Collator
    rules: Rules
    size: int
    window: Callable[[dict[int, Sample]], Source]

    def __call__(self, held: dict[int, Sample]) -> tuple[Source, Rules]:
        return self.window(held), self.rules
