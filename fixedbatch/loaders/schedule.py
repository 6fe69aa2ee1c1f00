"""A loader's epochs: from the clock and the order to this rank's steps."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator, List

import numpy as np

from ..data.randomness import seeded
from ..data.scan import length_of
from ..data.source import Source
from ..planning.plan import NO_IDS, Plan, chunks
from ..planning.planner import Planner
from ..planning.rng import derive_seed
from ..planning.steps import close_steps, share_of, whole_steps
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from .clock import Clock
from .order import Order
from .team import Team


class Ticket(List[int]):
    """The dataset indices of one step, with what a worker needs to make the same step as any other would."""

    bounds: np.ndarray
    seed: int
    epoch_seed: int


class Epoch:
    """One pass. Its plan comes in one piece, unless a sampler of unknown length feeds it."""

    def __init__(self, loader_seed: int, number: int, plans: Plan | Iterator[Plan], team: Team) -> None:
        self.loader_seed, self.number, self.team = loader_seed, number, team
        self.seed = derive_seed(loader_seed, number)
        self.plan = plans if isinstance(plans, Plan) else None
        self._pieces: Iterable[Plan] = [plans] if isinstance(plans, Plan) else plans
        #: Steps to pass over when resuming, and steps handed out so far, those included.
        self.first = self.position = 0
        self.skipped: list[int] = []

    def __len__(self) -> int:
        if self.plan is None:
            raise TypeError("The loader has no length, because its sampler has none.")
        return self.plan.num_batches // self.team.repeats

    def steps(self) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
        """For each step: indices, the bounds of its micro-batches among them, and its seed."""
        repeats, done = self.team.repeats, 0
        seed, stride = self.seed + self.team.rank * repeats, self.team.group
        for ids, bounds, skipped in self._pieces:
            self.skipped += skipped.tolist()
            for at in range(0, len(bounds) - 1, repeats):
                done += 1
                if done > self.first:
                    self.position = done
                    yield ids, bounds[at : at + repeats + 1], seed + done * stride

    def tickets(self) -> Iterator[Ticket]:
        for ids, bounds, seed in self.steps():
            ticket = Ticket(ids[bounds[0] : bounds[-1]].tolist())
            ticket.bounds, ticket.seed, ticket.epoch_seed = bounds - bounds[0], seed, self.seed
            yield ticket


class Schedule:
    """Plans epochs for one source. `make_planner` is called again whenever the source's sizes change."""

    def __init__(
        self, source: Source, make_planner: Callable[[], Planner], order: Order, team: Team, generator: Any
    ) -> None:
        self.source, self.order, self.team = source, order, team
        self.clock = Clock(generator, team.seed, order.distributed)
        self._make_planner = make_planner
        self._planner: Planner | None = None
        self._planned = source.sizes
        self._sequential: Plan | None = None
        self._upcoming: tuple[Any, Epoch] | None = None
        #: The epoch that was started last, and whether it is still being iterated.
        self.latest: Epoch | None = None
        self.running = False
        #: The number of an epoch that was saved part-way, and its steps that were done.
        self.resume_at = (-1, 0)

    @property
    def planner(self) -> Planner:
        if self._planner is None or self._planned is not self.source.sizes:
            self._planned = self.source.sizes
            self._planner, self._sequential, self._upcoming = self._make_planner(), None, None
        return self._planner

    def start(self) -> Epoch:
        self.source.refresh()
        epoch = self._epoch(*self.clock.start())
        if epoch.number == self.resume_at[0]:
            epoch.first = epoch.position = self.resume_at[1]
        self.latest, self.running, self._upcoming, self.resume_at = epoch, True, None, (-1, 0)
        return epoch

    def current(self) -> Epoch:
        """The epoch under way, or else the next."""
        return self.latest if self.running and self.latest is not None else self._epoch(*self.clock.upcoming())

    def __len__(self) -> int:
        order = self.order
        if self.running and self.latest is not None:
            return len(self.latest)
        self.source.refresh()
        planner, listed = self.planner, length_of(order.users)
        steady = planner.strategy is FixedSizeStrategy.PadToMax and planner.over_size is not OverSizeStrategy.Skip
        if order.shuffle:
            batches = planner.num_shuffled
        elif order.users is None:
            return self._in_order().num_batches // self.team.repeats
        elif listed is None:
            raise TypeError("The loader has no length, because its sampler has none.")
        elif order.batch_sampler is not None:
            batches = listed
        elif steady:
            batches = (listed + (planner.budget.slots - 1) * (not order.drop_last)) // planner.budget.slots
        else:
            return len(self.current())
        return (batches + (self.team.group - 1) * (not order.drop_last)) // self.team.group

    def _epoch(self, loader_seed: int, number: int) -> Epoch:
        """Plan an epoch, once: a sampler with a generator of its own gives another order when asked again."""
        planner, key = self.planner, (loader_seed, number, getattr(self.order.users, "epoch", None))
        if self._upcoming is None or self._upcoming[0] != key:
            seed = derive_seed(loader_seed, number)
            plans: Plan | Iterator[Plan]
            if self.order.shuffle:
                plans = self._share(planner.shuffled(seed))
            elif self.order.users is None:
                plans = self._in_order()
            elif length_of(self.order.users) is None:
                plans = self._follow_endless(seed)
            else:
                with seeded(seed):
                    asked = [*self.order.pieces(len(planner.sizes)), chunks(NO_IDS, 1)][0]
                plans = self._share(self._follow(asked, True))
            self._upcoming = key, Epoch(loader_seed, number, plans, self.team)
        return self._upcoming[1]

    def _in_order(self) -> Plan:
        planner = self.planner
        if self._sequential is None:
            self._sequential = self._share(planner.in_order(np.arange(len(planner.sizes))))
        return self._sequential

    def _follow(self, asked: Plan, final: bool) -> Plan:
        if self.order.batch_sampler is not None:
            return self.planner.settle(asked)
        return self.planner.in_order(asked.ids, final)

    def _follow_endless(self, seed: int) -> Iterator[Plan]:
        pieces, rest = self.order.pieces(len(self.planner.sizes)), chunks(NO_IDS, 1)
        while True:
            with seeded(seed := derive_seed(seed)):
                piece = next(pieces, None)
            if piece is None:
                yield self._share(self._follow(rest, True))
                return
            closed, rest = close_steps(self._follow(rest.then(piece), False), self.team.group)
            yield self._share(closed)

    def _share(self, plan: Plan) -> Plan:
        team = self.team
        return share_of(whole_steps(plan, team.group, self.order.drop_last), team.rank, team.ranks, team.repeats)
