"""Moving what does not fit a batch to another, where sizes are known only once the graphs are read.

Workers make each step as it is planned, or say that it does not fit. Only then does this process make it again,
with fewer items, and offer the rest to the next steps. So the batches are the same with any number of workers.
The last few steps are held back, so that what overflows at the very end can move to earlier ones.
"""

from __future__ import annotations

import itertools
import warnings
from collections import deque
from dataclasses import dataclass, field
from typing import Iterable, Iterator, NamedTuple, Sequence, Tuple

import numpy as np
import torch

from ..assembly.collator import Batch, Collator, PaddedCollator
from ..errors import OverSizeError, OverSizeWarning
from ..planning.budget import Budget, costs
from ..planning.plan import Plan, running_total
from ..planning.rng import derive_seed
from ..planning.steps import Step
from ..planning.strategies import OverSizeStrategy
from ..sources.handles import leaving_files_closed
from ..sources.source import Sample, Source
from ..sources.subgraphs.source import SubgraphSource

#: The number of a planned step, and a place among its items.
Place = Tuple[int, int]
#: The last steps of an epoch, among which items move both ways.
WINDOW = 8


@dataclass
class Attempt:
    """A step as it is planned, or `None` if that does not fit. Its samples stay in the process that read them."""

    batch: Batch | None
    samples: Sequence[Sample] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Attempt, (self.batch,)

    def pin_memory(self) -> Attempt:
        return Attempt(torch.utils.data._utils.pin_memory.pin_memory(self.batch), self.samples)


class Attempts(Collator):
    def __init__(self, collator: PaddedCollator) -> None:
        self._collator, self.calm = collator, collator.calm

    def collate(self, source: Source, step: Step) -> Attempt:
        reading, budget = source.read(step), self._collator.budgets[step.shape]
        plan = Plan(np.arange(len(reading.ids)), reading.bounds)
        fits = (
            plan.loads(costs(budget.axes, reading.columns.sizes(reading.ids))) <= budget.capacity
        ).all() and plan.counts.max() <= budget.slots
        return Attempt(self._collator.pad(reading, step) if fits else None, reading.samples)


class Item(NamedTuple):
    place: Place
    id: int
    sample: Sample


class Filled(NamedTuple):
    """A micro-batch: its items, and the graphs that they make."""

    items: list[Item]
    graphs: Sequence[Sample]


@dataclass
class Outcome:
    number: int
    step: Step
    attempt: Attempt
    #: Where the step is not as planned: its micro-batches, and the places of the items that were skipped.
    parts: list[Filled] | None = None
    skipped: list[Place] = field(default_factory=list)


class Overflow:
    """One epoch's items that are out of their planned place.

    Args:
        ordered: Whether the order of the items is to be kept.
        alone: Whether no other rank counts on this one's number of steps.
        skipped: Receives the items that the over-size strategy leaves out.
    """

    def __init__(
        self, source: Source, collator: PaddedCollator, ordered: bool, alone: bool, drop_last: bool, skipped: list[int]
    ) -> None:
        self._source, self._collator, self._skipped = source, collator, skipped
        self._ordered, self._alone, self._drop_last = ordered, alone, drop_last
        self._waiting: list[Item] = []
        #: Items of delivered steps that are yet to come, and items of later steps that have come.
        self.moved: frozenset[Place] = frozenset()
        #: Steps past those planned, for what no other had room for.
        self.extra = 0

    def resume(self, moved: Iterable[Place], passed: Iterable[tuple[int, Step]]) -> None:
        self.moved = frozenset(moved)
        numbers = {number for number, _ in self.moved}
        for number, step in passed:
            if number in numbers:
                self._waiting += [item for item in self._items(number, step, Attempt(None)) if item.place in self.moved]

    def batches(
        self, attempts: Iterable[tuple[int, Step, Attempt]], length: int | None, window: int
    ) -> Iterator[Batch]:
        held: deque[Outcome] = deque()
        last = Step.of(np.zeros(0, dtype=np.int64), self._collator.padding.repeats)
        for number, last, attempt in attempts:
            held.append(self._settle(Outcome(number, last, attempt)))
            if length is None or number <= length - window:
                yield self._deliver(held.popleft())
        for turn in range(3):
            if self._waiting and held:
                self._move_back(held, turn)
        if not (self._drop_last and len(self._waiting) <= len(last.own_ids)):
            held.extend(self._further(last, length))
        while held:
            yield self._deliver(held.popleft())

    def _settle(self, outcome: Outcome) -> Outcome:
        """Make a step again if it does not fit, has lost items to earlier steps, or has room for those that wait."""
        step, number = outcome.step, outcome.number
        room = self._ordered or not self._by_sizes or np.diff(step.bounds).min() < self._collator.budgets[-1].slots
        early = self.moved and any(place[0] == number for place in self.moved)
        if outcome.attempt.batch is not None and not (self._waiting and room) and not early:
            return outcome
        items, outcome.parts = self._items(number, step, outcome.attempt), []
        cuts = (step.bounds - step.bounds[0]).tolist()
        for micro, (low, high) in enumerate(zip(cuts, cuts[1:])):
            own = [item for item in items[low:high] if item.place not in self.moved]
            pool = self._waiting + own if self._ordered or not self._by_sizes else own + self._waiting
            filled = self._fill(pool, outcome, step.seed + micro)
            outcome.parts.append(filled)
            self._waiting = pool[len(filled.items) :]
        return outcome

    def _fill(self, pool: list[Item], outcome: Outcome, seed: int) -> Filled:
        """The most of the first items that fit. One that no shape can hold meets the over-size strategy."""
        budgets, how = self._collator.budgets, self._collator.padding.over_size
        while True:
            filled = self._fit(pool, budgets[outcome.step.shape], seed)
            taken = len(filled.items)
            if taken == len(pool) or (taken and not self._by_sizes):
                return filled
            if self._fit(pool[taken : taken + 1], budgets[outcome.step.shape], seed).items:
                return filled
            if outcome.step.shape % len(budgets) < len(budgets) - 1:
                outcome.step = outcome.step._replace(shape=outcome.step.shape + 1)
            elif how is OverSizeStrategy.Skip:
                item = pool.pop(taken)
                self._skipped.append(item.id)
                outcome.skipped.append(item.place)
            else:  # The collator trims it, or says why it does not fit.
                alone = how is OverSizeStrategy.Error or taken == budgets[-1].slots
                if alone and how is not OverSizeStrategy.Error:
                    return filled
                items = pool[taken if alone else 0 : taken + 1]
                filled = Filled(items, self._graphs(items, seed))
                if alone:
                    self._pad([filled] + [Filled([], [])] * (len(outcome.step.bounds) - 2), outcome.step)
                return filled

    def _fit(self, pool: Sequence[Item], budget: Budget, seed: int, from_end: bool = False) -> Filled:
        """The longest run of items that fits, from the start of the pool or from its end."""

        def run(count: int) -> list[Item]:
            return list(pool[len(pool) - count :] if from_end else pool[:count])

        if self._by_sizes:
            sizes = self._sizes(self._graphs(run(count := min(len(pool), budget.slots)), seed))
            loads = running_total(sizes[::-1] if from_end else sizes)
            items = run(int((loads <= budget.capacity).all(axis=1).sum()) - 1 if count else 0)
            return Filled(items, self._graphs(items, seed))
        count, draws = len(pool), 0
        while count and draws < 8:  # Seeds show their size only once they are sampled, and each time another.
            graphs = self._graphs(run(count), seed + (draws << 32))
            load = np.append(self._sizes(graphs).sum(axis=0), len(graphs))
            share = (np.append(budget.capacity, budget.slots)[load > 0] / load[load > 0]).min(initial=1)
            if share >= 1:
                return Filled(run(count), graphs)
            count, draws = max(min(count - 1, int(count * share * 0.98)), 1), draws + (count == 1)
        return Filled([], [])

    def _move_back(self, held: Sequence[Outcome], turn: int) -> None:
        """Pass the waiting items to the last step, and what that pushes out to the step before, and so on."""
        excess, changed = self._waiting, []
        for outcome in reversed(held):
            step, parts = outcome.step, outcome.parts or self._as_planned(outcome)
            changed.append((outcome, parts := list(parts)))
            for micro in reversed(range(len(parts))):
                pool = parts[micro].items + excess
                seed = derive_seed(step.seed, micro, turn)
                parts[micro] = self._fit(pool, self._collator.budgets[step.shape], seed, from_end=True)
                excess = pool[: len(pool) - len(parts[micro].items)]
            if not excess:
                for each, new in changed:
                    each.parts = new
                self._waiting = []
                return

    def _further(self, last: Step, length: int | None) -> Iterator[Outcome]:
        if self._waiting and not self._alone:
            raise OverSizeError(
                f"At the end of the epoch, {len(self._waiting)} graphs or seeds found no room, since sizes were far "
                "above those measured.\nPass fixed_size_options with more rows."
            )
        if self._waiting and length is not None:
            message = "Sizes were far above those measured, so this epoch has more steps than len(loader) said."
            warnings.warn(f"{message} Pass fixed_size_options with more rows.", OverSizeWarning, stacklevel=2)
        while self._waiting:
            self.extra += 1
            step = Step(last.ids[:0], last.bounds * 0, -1, derive_seed(last.seed, self.extra))
            yield self._settle(Outcome(-1, step, Attempt(None, [])))

    def _deliver(self, outcome: Outcome) -> Batch:
        if outcome.parts is None:
            return outcome.attempt.batch
        planned = {(outcome.number, at) for at in range(len(outcome.step.own_ids))}
        self.moved ^= planned ^ {*outcome.skipped, *(item.place for part in outcome.parts for item in part.items)}
        return self._pad(outcome.parts, outcome.step)

    def _pad(self, parts: Sequence[Filled], step: Step) -> Batch:
        groups = [[item.id for item in part.items] for part in parts]
        ids = np.array(list(itertools.chain(*groups)), dtype=np.int64)
        step = step._replace(ids=ids, bounds=running_total([*map(len, groups)]))
        if isinstance(self._source, SubgraphSource):
            return self._collator.pad(self._source.reading([part.graphs for part in parts], groups), step)
        return self._collator.pad_graphs([graph for part in parts for graph in part.graphs], step)

    def _as_planned(self, outcome: Outcome) -> list[Filled]:
        items, cuts = self._items(outcome.number, outcome.step, outcome.attempt), outcome.step.compact().bounds
        return [Filled(items[low:high], []) for low, high in zip(cuts, cuts[1:])]

    def _items(self, number: int, step: Step, attempt: Attempt) -> list[Item]:
        ids, samples = step.own_ids, attempt.samples
        if samples is None:
            with leaving_files_closed(self._source.dataset if self._by_sizes else None):
                samples = self._source.fetch(ids, step.seed)
        return [Item((number, at), *each) for at, each in enumerate(zip(ids.tolist(), samples))]

    @property
    def _by_sizes(self) -> bool:
        """Whether an item is a graph, whose size is known once it is read, rather than a seed."""
        return not isinstance(self._source, SubgraphSource)

    def _graphs(self, items: Sequence[Item], seed: int) -> Sequence[Sample]:
        samples = [item.sample for item in items]
        return self._source.sample(samples, seed) if isinstance(self._source, SubgraphSource) else samples

    def _sizes(self, graphs: Sequence[Sample]) -> np.ndarray:
        axes = self._collator.budgets[-1].axes
        if not graphs:
            return np.zeros((0, len(axes)), int)
        return costs(axes, self._collator.reader(graphs).sizes(graphs, range(len(graphs))))
