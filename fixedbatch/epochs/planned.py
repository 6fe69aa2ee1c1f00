"""Epochs over a dataset that can be indexed, which are planned before its graphs are read."""

from __future__ import annotations

import itertools
import zlib
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Iterable, Iterator

import numpy as np

from ..assembly.collator import Batch, Collator, PaddedCollator
from ..planning.batching import Rules
from ..planning.plan import Plan
from ..planning.planner import Planner
from ..planning.rng import derive_seed
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding, Step
from ..sources.scan import length_of
from ..sources.source import Source
from ..sources.subgraphs.source import SubgraphSource
from . import migration
from .order import Order
from .overflow import WINDOW, Attempts, Overflow, Place
from .pipeline import Epoch, Pipeline
from .state import Position, State
from .workers import Job, Pool

#: How far back a prefetcher can ask for the state.
RECENT = 256


class PlannedPipeline(Pipeline):
    def __init__(
        self,
        source: Source,
        collator: Collator,
        rules: Rules,
        order: Order,
        sharding: Sharding,
        sizes: SizeTable,
        moves: bool = False,
    ) -> None:
        """`sizes` are those to plan by. With `moves`, what overflows a batch moves to another."""
        self.source, self.collator, self.rules, self.order, self.sharding = source, collator, rules, order, sharding
        self.job, self.moves = Job(source, collator), moves and isinstance(collator, PaddedCollator)
        #: Whether an overflow is to be expected, rather than only met after an edit.
        self.varies = self.moves and (source.variation.stateful or isinstance(source, SubgraphSource))
        #: Those that batches have, which may be larger than those that they are planned to.
        self.budgets = collator.budgets if isinstance(collator, PaddedCollator) else rules.budgets
        self.direct = not self.varies
        self.attempts = Job(source, Attempts(collator)) if isinstance(collator, PaddedCollator) else self.job
        self.planner = Planner(sizes, rules, sharding, partial(order.trials, len(sizes)), collator.pads)

    def epoch(self, start: Position, look: bool) -> Epoch:
        return PlannedEpoch(self, start, look)

    def length(self, start: Position) -> int | None:
        order, planner, drawn = self.order, self.planner, length_of(self.order.sampler)
        if order.in_pieces:
            return None
        count = None
        if order.sampler is not None and not order.per_rank:
            count = planner.count(drawn or 0, order.grouped)
        elif order.shuffle and not order.like_torch:
            count = planner.num_shuffled
        elif order.shuffle and not self.sharding.shared:
            count = planner.count(len(planner.sizes), False)
        return PlannedEpoch(self, start, True).length if count is None or start.earlier else count

    def setting(self, saved: State | None = None) -> State:
        rules, sizes, budget = self.rules, self.planner.sizes, self.rules.budgets[-1]
        setting = {
            "number of graphs": len(sizes),
            "checksum of the graphs' sizes": sizes.checksum,
            **{axis.setting: rows for axis, rows in zip(budget.axes, budget.rows.tolist())},
            "num_graphs": budget.num_graphs,
            "fixed_size_strategy": rules.strategy.name,
            "over_size_strategy": rules.over_size.name,
            "order": self.order.name,
            "drop_last": rules.drop_last,
            "number of micro-batches": self.sharding.repeats,
            "number of ranks": self.sharding.ranks,
        }
        if len(rules.budgets) > 1:
            setting["smaller shapes"] = [each.rows.tolist() for each in rules.budgets[:-1]]
        return setting if saved is None else migration.setting(setting, saved, self)

    def batch_count(self, planner: Planner, start: Position) -> int:
        """The batches that a sampler's order is evened out to, or 0 if its length decides them."""
        order = self.order
        if (
            order.sampler is None
            or order.in_pieces
            or (planner.count(0, order.grouped) is not None and not order.per_rank)
        ):
            return 0
        return (
            0
            if order.grouped
            else planner.steady
            if start.batches is None
            else min(start.batches, len(order.sampler) + 1024)
        )

    def plans(self, planner: Planner, start: Position, look: bool) -> tuple[Iterable[Plan], int | None]:
        """An epoch's plan in pieces, and a checksum of the sampler's order if it was drawn whole."""
        order, count, seed = self.order, len(planner.sizes), derive_seed(start.seed, start.epoch)
        if order.sampler is None and not (order.like_torch and (order.shuffle or self.sharding.shared)):
            return planner.shuffled(seed) if order.shuffle else [planner.kept], None
        grouped = order.grouped or (order.sampler is None and self.sharding.shared)
        pieces = order.draw(count, start, self.sharding, look)
        if order.in_pieces or order.adapts:
            return planner.in_pieces(pieces, grouped), None
        drawn = next(pieces)
        batches = self.batch_count(planner, start)
        plan = planner.drawn(drawn, grouped, seed, batches)

        def too_long() -> bool:
            return plan.num_batches > planner.steps_for(batches, len(drawn.ids)) * self.sharding.repeats

        for attempt in range(1, 4 if planner.rules.adaptive and order.is_random and planner is self.planner else 0):
            if too_long():  # A few draws in a thousand are so heavy. Another is as good, and keeps the length.
                drawn = next(order.draw(count, start, self.sharding, look, attempt))
                plan = planner.drawn(drawn, grouped, seed, batches)
        if order.per_rank and too_long():
            raise RuntimeError(
                "This subclass of DistributedSampler gives this rank more than its steps can hold, and other ranks "
                "would wait for it.\nUse DistributedSampler itself, a larger budget, or FixedSizeStrategy.PadToMax."
            )
        return [plan], _checksum(drawn.ids)


class PlannedEpoch(Epoch):
    def __init__(self, pipeline: PlannedPipeline, start: Position, look: bool) -> None:
        self._pipeline, self._look, self.skipped = pipeline, look, []
        sharding, noted = pipeline.sharding, pipeline.order.generator_state(pipeline.sharding)
        planner = migration.planner(start.earlier, pipeline) if start.earlier else pipeline.planner
        plans, checksum = pipeline.plans(planner, start, look)
        if start.position and not start.finished and checksum is not None and checksum != start.order:
            raise _another_order()
        self._done = start.earlier["position"] if start.earlier else 0
        if start.earlier:
            plans = migration.rest(plans, self._done, planner, pipeline.planner)
        self.start = replace(
            start,
            generator=start.generator or noted,
            order=checksum or start.order,
            batches=pipeline.batch_count(planner, start) or None,
        )
        self.plan = plans[0] if isinstance(plans, list) and len(plans) == 1 else None
        self._plans = plans
        if isinstance(plans, list):
            self.length = self._done + sum(plan.num_batches for plan in plans) // sharding.repeats
        else:
            self.length = pipeline.length(replace(start, earlier=None))
        #: Where a sampler is read in pieces: the checksum of its order after each of the latest steps.
        self._checksums: deque[tuple[int, int]] = deque(maxlen=RECENT)
        self._moved: deque[tuple[int, frozenset[Place]]] = deque(maxlen=RECENT)

    def steps(self) -> Iterator[Step]:
        return itertools.islice(self._every_step(), self.start.position - self._done, None)

    def batches(self, pool: Pool) -> Iterator[Batch]:
        return self._with_overflow(pool) if self._pipeline.moves else pool.run(self._pipeline.job, self.steps())

    def reached(self, position: int) -> Position:
        start, pipeline = self.start, self._pipeline
        moved = sorted(map(list, dict(self._moved).get(position, map(tuple, start.moved or ()))))
        shared = pipeline.sharding.ranks > 1 and pipeline.source.variation.replayable
        rank = pipeline.sharding.rank if pipeline.varies and pipeline.sharding.ranks > 1 and not shared else None
        order = dict(self._checksums).get(position, start.order)
        return replace(start, position=position, order=order, moved=None if shared else moved or None, rank=rank)

    def _every_step(self) -> Iterator[Step]:
        order = self._pipeline.order
        return self._checked(self._all_steps()) if order.in_pieces or order.adapts else self._all_steps()

    def _with_overflow(self, pool: Pool) -> Iterator[Batch]:
        pipeline, start, planned = self._pipeline, self.start, self.length
        order, sharding, collator = pipeline.order, pipeline.sharding, pipeline.collator
        assert isinstance(collator, PaddedCollator)
        if start.position and start.rank not in (None, sharding.rank):
            raise ValueError(
                f"The state is rank {start.rank}'s, and the dataset draws its sizes from a generator of its own, so "
                "the ranks' states differ.\nSave and load the state on each rank, or draw from the global generators."
            )
        ordered, alone = not (order.shuffle or order.is_random), sharding.ranks == 1 and not order.per_rank
        overflow = Overflow(pipeline.source, collator, ordered, alone, order.drop_last is True, self.skipped)
        # One state serves all ranks, so each finds out what it had moved by going through its epoch again.
        replays = pipeline.varies and sharding.ranks > 1 and start.rank is None
        position, numbered = self._done if replays else start.position, enumerate(self._every_step(), self._done + 1)
        overflow.resume(map(tuple, start.moved or ()), itertools.islice(numbered, position - self._done))  # type: ignore[arg-type]
        mine, theirs = itertools.tee(numbered)
        attempts = pool.run(pipeline.attempts, (step for _, step in theirs))
        each = ((number, step, attempt) for (number, step), attempt in zip(mine, attempts))
        for batch in overflow.batches(each, planned, WINDOW if pipeline.varies else 1):
            position += 1
            self._moved.append((position, overflow.moved))
            self.length = planned and max(planned, start.position) + overflow.extra
            if position > start.position:
                yield batch

    def _all_steps(self) -> Iterator[Step]:
        sharding, done = self._pipeline.sharding, self._done
        seed = derive_seed(self.start.seed, self.start.epoch)
        for plan in self._plans:
            self.skipped += plan.skipped.tolist()
            yield from sharding.steps(plan, seed, done)
            done += plan.num_batches // sharding.repeats

    def _checked(self, steps: Iterator[Step]) -> Iterator[Step]:
        checksum, saved = 0, self.start.order if self._pipeline.sharding.ranks == 1 else None
        for position, step in enumerate(steps, self._done + 1):
            checksum = _checksum(step.own_ids, checksum)
            if position == self.start.position and saved not in (None, checksum):
                raise _another_order()
            if self._pipeline.sharding.ranks == 1:
                self._checksums.append((position, checksum))
            yield step


def _checksum(ids: np.ndarray, before: int = 0) -> int:
    return zlib.crc32(repr(ids.tolist()).encode() if ids.dtype.hasobject else ids.tobytes(), before)


def _another_order() -> ValueError:
    return ValueError(
        "The sampler gives another order than when the state was saved, so the epoch cannot go on.\n"
        "Restore the sampler first, or let it draw from a torch generator."
    )
