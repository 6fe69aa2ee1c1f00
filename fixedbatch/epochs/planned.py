"""Epochs over a dataset that can be indexed, which are planned before its graphs are read."""

from __future__ import annotations

import itertools
import zlib
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Iterable, Iterator

import numpy as np

from ..assembly.collator import Batch, Collator
from ..planning.batching import Rules
from ..planning.plan import Plan
from ..planning.planner import Planner
from ..planning.rng import derive_seed
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding, Step
from ..sources.scan import length_of
from ..sources.source import Source
from . import migration
from .order import Order
from .pipeline import Epoch, Pipeline
from .state import Position, State
from .workers import Job, Pool

#: How far back a prefetcher can ask for the state.
RECENT = 256


class PlannedPipeline(Pipeline):
    direct = True

    def __init__(
        self, source: Source, collator: Collator, rules: Rules, order: Order, sharding: Sharding, sizes: SizeTable
    ) -> None:
        """`sizes` are those to plan by."""
        self.source, self.collator, self.rules, self.order, self.sharding = source, collator, rules, order, sharding
        self.job = Job(source, collator)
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
        return setting if saved is None else migration.setting(setting, saved, self.source)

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
        plan = planner.drawn(drawn, grouped, seed, order.per_rank)
        if order.per_rank and plan.num_batches > planner.steps_for(planner.steady) * self.sharding.repeats:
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
        self.start = replace(start, generator=start.generator or noted, order=checksum or start.order)
        self.plan = plans[0] if isinstance(plans, list) and len(plans) == 1 else None
        self._plans = plans
        if isinstance(plans, list):
            self.length = self._done + sum(plan.num_batches for plan in plans) // sharding.repeats
        else:
            self.length = pipeline.length(replace(start, earlier=None))
        #: Where a sampler is read in pieces: the checksum of its order after each of the latest steps.
        self._checksums: deque[tuple[int, int]] = deque(maxlen=RECENT)

    def steps(self) -> Iterator[Step]:
        steps = self._all_steps()
        if self._pipeline.order.in_pieces or self._pipeline.order.adapts:
            steps = self._checked(steps)
        return itertools.islice(steps, self.start.position - self._done, None)

    def batches(self, pool: Pool) -> Iterator[Batch]:
        return pool.run(self._pipeline.job, self.steps())

    def reached(self, position: int) -> Position:
        return replace(self.start, position=position, order=dict(self._checksums).get(position, self.start.order))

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
