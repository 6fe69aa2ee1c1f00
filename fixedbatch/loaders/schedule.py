"""A loader's epochs: from the clock and the order to this rank's steps."""

from __future__ import annotations

import zlib
from typing import Any, Callable, Iterable, Iterator, List

import numpy as np
import torch

from ..planning.plan import NO_IDS, Plan, chunks
from ..planning.planner import Planner
from ..planning.rng import derive_seed
from ..planning.steps import close_steps, share_of, whole_steps
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..sources.indexed import Source
from ..sources.scan import length_of
from ..sources.seeding import seeded
from .clock import Clock
from .order import Order
from .resume import check_state, make_state
from .team import Team


class Ticket(List[int]):
    """The dataset indices of one step, with what a worker needs to make the same step as any other would."""

    bounds: np.ndarray
    seed: int


class Epoch:
    """One pass. Its plan comes in one piece, unless a sampler of unknown length feeds it."""

    def __init__(self, loader_seed: int, number: int, plans: Plan | Iterator[Plan], team: Team) -> None:
        self.loader_seed, self.number, self.team = loader_seed, number, team
        self.seed = derive_seed(loader_seed, number)
        self.plan = plans if isinstance(plans, Plan) else None
        self._pieces: Iterable[Plan] = [plans] if isinstance(plans, Plan) else plans
        #: Steps to pass over when resuming, and steps handed out so far, those included.
        self.first = self.position = 0
        self.over = False
        #: Steps that reached the user, where workers or a thread run ahead of those.
        self.delivered: int | None = None
        self.skipped: list[int] = []
        #: What it takes to get the same order from a user's sampler again, and to know that it is.
        self.sampler_state: dict[str, Any] = {}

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
        self.over = True

    def tickets(self) -> Iterator[Ticket]:
        for ids, bounds, seed in self.steps():
            ticket = Ticket(ids[bounds[0] : bounds[-1]].tolist())
            ticket.bounds, ticket.seed = bounds - bounds[0], seed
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
        self._moved_on = False
        self._loaded: dict[str, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_planner": None, "_planned": None, "_upcoming": None, "latest": None, "running": False}

    @property
    def planner(self) -> Planner:
        if self._planner is None or self._planned is not self.source.sizes:
            self._planned = self.source.sizes
            self._planner, self._sequential, self._upcoming = self._make_planner(), None, None
        return self._planner

    def start(self) -> Epoch:
        self.source.refresh()
        epoch = self._epoch(*self.clock.start())
        if self.team.ranks == 1:
            self.clock.move(epoch.number + 1)
        saved, self._loaded = self._loaded, None
        if saved and saved["epoch"] == epoch.number:
            if saved["position"] and not saved["finished"] and saved.get("order") != epoch.sampler_state.get("order"):
                raise ValueError(
                    "The sampler gives another order than when the state was saved, so the epoch cannot go on.\n"
                    "Restore the sampler first, or let it draw from a torch generator."
                )
            epoch.first = epoch.position = saved["position"]
        self.latest, self.running, self._upcoming, self._moved_on = epoch, True, None, False
        return epoch

    def during(self, epoch: Epoch, items: Iterator[Any]) -> Iterator[Any]:
        """Pass on an epoch's items, and note when it is over or given up.

        A rank moves on only with an epoch's last step, so that a look at one batch leaves it level with the others.
        """
        left = -1 if epoch.plan is None else len(epoch) - epoch.first
        try:
            for item in items:
                left -= 1
                if left == 0:
                    self._move_past(epoch)
                yield item
            if left != 0 or len(epoch) == epoch.first:
                self._move_past(epoch)
        finally:
            self.running &= self.latest is not epoch

    def _move_past(self, epoch: Epoch) -> None:
        if self.team.ranks > 1 and self.clock.epoch == epoch.number:
            self.clock.move(epoch.number + 1)

    def set_epoch(self, epoch: int) -> None:
        self.clock.set_epoch(epoch)
        self._moved_on = not self.running
        if hasattr(self.order.users, "set_epoch"):
            self.order.users.set_epoch(epoch)

    def state(self, epoch: Epoch | None) -> dict[str, Any]:
        """The point that `epoch` has reached, or with `None` the start of the next."""
        if epoch is None and self._loaded and self.clock.epoch == self._loaded["epoch"] + self._loaded["finished"]:
            return dict(self._loaded)
        if epoch is None:
            planned = self._upcoming[1].sampler_state if self._upcoming else self._sampler_state()
            return make_state(self._setting(), *self.clock.upcoming(), 0, finished=False, **planned)
        position = epoch.position if epoch.delivered is None else epoch.delivered
        finished = position == len(epoch) if epoch.plan is not None else epoch.over and position == epoch.position
        return make_state(
            self._setting(), epoch.loader_seed, epoch.number, position, finished=finished, **epoch.sampler_state
        )

    def latest_state(self) -> dict[str, Any]:
        return self.state(None if self._moved_on else self.latest)

    def load(self, state: dict[str, Any]) -> None:
        """Go on from a state. After an epoch's last step comes the next epoch, unless `set_epoch` asks for it."""
        self.source.refresh()
        check_state(state, self._setting())
        self.clock.restore(state["seed"])
        self._upcoming, self.latest, self.running = None, None, False
        if "generator" in state:
            self.order.generator.set_state(torch.tensor(list(bytes.fromhex(state["generator"])), dtype=torch.uint8))
            if state["finished"]:
                self._epoch(state["seed"], state["epoch"])  # Brings the generator to where that epoch left it.
        self.set_epoch(state["epoch"] + state["finished"])
        self._loaded = dict(state)

    def _setting(self) -> dict[str, Any]:
        planner, order, budget = self.planner, self.order, self.planner.budget
        return {
            "number of graphs": len(planner.sizes),
            "checksum of the graphs' sizes": planner.checksum,
            **{axis.setting: rows for axis, rows in zip(budget.axes, budget.rows.tolist())},
            "num_graphs": budget.num_graphs,
            "fixed_size_strategy": planner.strategy.name,
            "over_size_strategy": planner.over_size.name,
            "order": "sampled" if order.users is not None else "shuffled" if order.shuffle else "kept",
            "drop_last": bool(order.drop_last),
            "number of micro-batches": self.team.repeats,
            "number of ranks": self.team.ranks,
        }

    def _sampler_state(self) -> dict[str, Any]:
        generator = self.order.generator
        return {} if generator is None else {"generator": generator.get_state().numpy().tobytes().hex()}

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
            sampler_state = self._sampler_state()
            if self.order.shuffle:
                plans = self._share(planner.shuffled(seed))
            elif self.order.users is None:
                plans = self._in_order()
            elif length_of(self.order.users) is None:
                plans = self._follow_endless(seed)
            else:
                with seeded(seed):
                    asked = [*self.order.pieces(len(planner.sizes)), chunks(NO_IDS, 1)][0]
                plans, sampler_state["order"] = self._share(self._follow(asked, True)), zlib.crc32(asked.ids.data)
            self._upcoming = key, Epoch(loader_seed, number, plans, self.team)
            self._upcoming[1].sampler_state = sampler_state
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
