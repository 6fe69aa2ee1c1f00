"""`Epochs`: the one owner of a loader's seed, epoch, rank, position, workers and ledger."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Callable, Iterator, TypeVar

import torch

from ..assembly.collator import Batch
from ..errors import whole_number
from ..planning.steps import Sharding, Step
from ..planning.strategies import OverSizeStrategy
from ..sources.scan import length_of
from ..sources.source import Source
from .clock import Clock, Keeper, TorchClock
from .ledger import Ledger
from .order import Order
from .pipeline import Epoch, Pipeline, Recipe
from .ranks import Agreement
from .state import Position, State, check_setting
from .workers import Pool, Workers

T = TypeVar("T")


@dataclass
class Run:
    """An epoch that has been started."""

    pipeline: Pipeline
    epoch: Epoch
    position: int
    open: bool = True
    finished: bool = False


class Epochs:
    """Only `batches` and `steps` move anything. All else computes from the position, and from copies.

    A single process moves on to the next epoch when it starts one. A rank does so only with the last step,
    so that breaking off a pass on one rank leaves it level with the others.
    """

    def __init__(
        self,
        recipe: Recipe,
        source: Source,
        order: Order,
        sharding: Sharding,
        generator: torch.Generator | None,
        keeper: Keeper | None = None,
    ) -> None:
        self.recipe, self.order, self.unsharded, self.sharding = recipe, order, sharding, order.sharded(sharding)
        keeper = keeper or order.distributed
        self.clock = Clock(generator, self.sharding.seed, keeper)
        if order.like_torch and not self.sharding.shared:
            self.clock = TorchClock(generator, order.generator)
        self.pipeline, self._drawn = recipe(source, order, self.sharding, None), length_of(order.sampler)
        self.ledger, self.pool = Ledger(), Pool()
        self.latest: Run | None = None
        #: The run that `state_dict` describes, unless an epoch has been chosen since.
        self._saved: Run | None = None
        self._told: int | None = None
        self._passes = 0
        self._agreement = Agreement(self.sharding.rank, self.sharding.ranks, (order.name, self.sharding.seed))
        if self._agreement:
            self._agreement.check("made", self.pipeline.setting())

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "latest": None, "_saved": None, "ledger": Ledger()}

    def current(self) -> Pipeline:
        """The pipeline for the dataset as it is now. One that is running keeps its own."""
        source, drawn = self.pipeline.source.refreshed(), length_of(self.order.sampler)
        if source is not self.pipeline.source or drawn != self._drawn:
            self.pipeline, self._drawn = self.recipe(source, self.order, self.sharding, self.pipeline), drawn
        return self.pipeline

    def __len__(self) -> int:
        run = self.latest
        length = run.epoch.length if run and run.open else None
        length = self.current().length(self.clock.peek()) if length is None else length
        if length is None:
            raise TypeError("The loader has no length: its batches are counted only as its sampler or stream is read.")
        return length

    def upcoming(self) -> Epoch:
        """The next pass, to look at."""
        return self.current().epoch(self.clock.peek(), True)

    def set_epoch(self, epoch: int) -> None:
        self.clock.set_epoch(whole_number("epoch", epoch, 0))
        self._saved = self._saved if self._saved and self._saved.open else None
        self._tell(epoch)

    def state_dict(self, undelivered: int = 0) -> State:
        run = self._saved
        if run is None:
            return self.next_state()
        position = max(run.position - whole_number("undelivered", undelivered, 0), run.epoch.start.position)
        finished = run.finished and position == run.position
        return replace(run.epoch.reached(position), finished=finished).to_state(run.pipeline.setting())

    def next_state(self) -> State:
        return self._noted(self.clock.peek()).to_state(self.current().setting())

    def load_state_dict(self, state: object) -> None:
        start, saved = Position.from_state(state)
        pipeline = self.current()
        recipe = self.recipe if start.earlier else self.recipe.resumed(pipeline, saved)
        pipeline = pipeline if recipe is self.recipe else recipe(pipeline.source, self.order, self.sharding, None)
        check_setting(saved, pipeline.setting(saved if state["version"] == 1 else None))  # type: ignore[index]
        if start.earlier:
            check_setting(start.earlier["setting"], pipeline.setting(start.earlier["setting"]))
        told = start.epoch if start.told is None and start.earlier and self.order.sampler is not None else start.told
        if told is not None:
            self._tell(told)
        length = pipeline.length(replace(start, position=0))
        if length is not None and start.position > length * (1 + bool(start.finished or start.moved)):
            raise ValueError(f"The state's position is {start.position}, but the epoch has only {length} steps.")
        if start.finished and start.generator and self.order.generator:
            pipeline.epoch(start, False)  # Brings the generator to where that epoch left it.
        if told is not None and start.finished:
            self._tell(told + 1)
        self.clock.load(start)
        self.recipe, self.pipeline, self.latest, self._saved = recipe, pipeline, None, None

    def batches(self, workers: Workers) -> Iterator[Batch]:
        self.pool.workers = workers
        return self._run(lambda epoch: epoch.batches(self.pool), True)

    def steps(self) -> Iterator[Step]:
        """For someone else's loader to collate."""
        return self._run(lambda epoch: epoch.steps(), False)

    def _run(self, items: Callable[[Epoch], Iterator[T]], collated: bool) -> Iterator[T]:
        pipeline, start = self.current(), self._noted(self.clock.start())
        epoch, ledger = pipeline.epoch(start, False), self.ledger
        run = self.latest = self._saved = Run(pipeline, epoch, start.position)
        if self.sharding.ranks == 1:
            self.clock.keeper.set_epoch(start.epoch + 1)
        lossy = pipeline.rules.over_size is not OverSizeStrategy.Error
        ledger.open(observe=epoch.plan is None or not pipeline.source.variation.exact)
        eventful, skipped = collated and not self.order.like_torch and (lossy or ledger.observe), epoch.skipped
        try:
            for item in () if start.finished else items(epoch):
                if skipped:
                    ledger.skip(skipped)
                if eventful:
                    ledger.enter(item)
                run.position += 1
                if run.position == epoch.length:
                    self._finish(run)
                yield item
            ledger.skip(skipped)
            self._finish(run)
        finally:
            run.open = False
        if epoch.length is None and 0 < start.position == run.position and not start.finished:
            yield from self._run(items, collated)  # The state was saved after the last step, before that was known.

    def _finish(self, run: Run) -> None:
        if run.finished:
            return
        run.finished, start, self._passes = True, run.epoch.start, self._passes + 1
        if self.clock.keeper.epoch == start.epoch and self.sharding.ranks > 1:
            self.clock.keeper.set_epoch(start.epoch + 1)
        if self._agreement:
            view = start.seed, run.epoch.reached(run.position).order, run.pipeline.setting()
            self._agreement.check((start.epoch, self._passes), view)

    def _tell(self, epoch: int) -> None:
        """Pass an epoch's number on to the user's sampler or stream."""
        target = self.order.sampler if self.pipeline.source.ordered is None else self.pipeline.source.ordered
        for each in (target, getattr(target, "sampler", None) if self.order.grouped else None):
            if hasattr(each, "set_epoch"):
                each.set_epoch(epoch)
                self._told = epoch

    def _noted(self, start: Position) -> Position:
        told = getattr(self.order.sampler, "epoch", self._told)
        return replace(start, told=told) if start.told is None and type(told) is int and told >= 0 else start
