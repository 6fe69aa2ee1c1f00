"""A loader's batch sampler, in the shape that Lightning, Accelerate and torchdata expect."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Iterator, TypeVar, cast

from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from .order import Order
from .schedule import Epoch, Schedule, Ticket

F = TypeVar("F", bound=Callable[..., None])


class StepSampler:
    """Yields the dataset indices of each step.

    Lightning shards a loader by calling `type(batch_sampler)(sampler, batch_size=..., drop_last=...)`, and
    passes the result to the loader's constructor. So each loader has a subclass of its own, which remembers
    its order and its graph slots.
    """

    #: Steps vary in length. Accelerate drops those that differ from a numeric `batch_size`.
    batch_size = None
    original: tuple[Order, int]
    schedule: Schedule

    def __init__(self, sampler: Any = None, batch_size: None = None, drop_last: bool = False) -> None:
        order = self.original[0]._replace(drop_last=drop_last)
        if isinstance(sampler, DistributedSampler):
            order = order._replace(distributed=sampler, shuffle=sampler.shuffle and order.users is None)
        self.order, self.drop_last = order, drop_last
        #: Survives in Lightning's wrapper for prediction, which copies the attributes.
        self.awaits_loader: StepSampler | None = self
        #: An epoch that the loader has started, for torch's iterator to take up.
        self.started: Epoch | None = None

    @staticmethod
    def make(order: Order, num_graphs: int) -> StepSampler:
        return _subclass(order, num_graphs)(None, drop_last=order.drop_last)

    def bind(self, schedule: Schedule) -> StepSampler:
        self.schedule, self.awaits_loader = schedule, None
        self.sampler = (_ShuffledHandle if self.order.shuffle else _OrderedHandle)(schedule)
        return self

    def set_epoch(self, epoch: int) -> None:
        self.schedule.set_epoch(epoch)

    def __len__(self) -> int:
        return len(self.schedule)

    def __iter__(self) -> Iterator[Ticket]:
        return StepIterator(self.schedule) if self.started is None else self._take_up()

    def _take_up(self) -> Iterator[Ticket]:
        epoch, self.started = self.started, None  # Not before the first step: torch calls `iter()` twice.
        assert epoch is not None
        yield from epoch.tickets()

    def __reduce__(self) -> tuple[Any, ...]:
        return StepSampler.make, self.original, {**vars(self), "started": None}


def _subclass(order: Order, num_graphs: int) -> type[StepSampler]:
    return type("StepSampler", (StepSampler,), {"original": (order, num_graphs)})


class StepIterator:
    """Starts its epoch when its first step is asked for, not at `iter()`. torchdata saves its state."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._epoch: Epoch | None = None

    def __iter__(self) -> StepIterator:
        return self

    def __next__(self) -> Ticket:
        if self._epoch is None:
            self._begin()
        return next(self._tickets)

    def state_dict(self) -> dict[str, Any]:
        return self._schedule.state(self._epoch)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on with the saved epoch, even if nothing is left of it. The next iterator starts the next."""
        self._schedule.load(state)
        self._schedule.clock.set_epoch(state["epoch"])
        self._begin()

    def _begin(self) -> None:
        self._epoch = self._schedule.start()
        self._tickets = self._schedule.during(self._epoch, self._epoch.tickets())


class _Handle:
    """Stands where a sampler would, for libraries that set its epoch or give all ranks one generator."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self.data_source = schedule, schedule.source.dataset
        self.replacement, self._num_samples = False, None

    @property
    def generator(self) -> Any:
        return self._schedule.clock.generator

    @generator.setter
    def generator(self, generator: Any) -> None:
        self._schedule.clock.generator, self._schedule.clock.agreed_late = generator, True

    def set_epoch(self, epoch: int) -> None:
        self._schedule.set_epoch(epoch)


class _ShuffledHandle(_Handle, RandomSampler):  # type: ignore[misc]
    pass


class _OrderedHandle(_Handle, SequentialSampler):
    pass


def rebuildable(init: F) -> F:
    """Let Lightning call a loader's constructor with its first arguments, and its own on top of them."""
    names = list(inspect.signature(init).parameters)[1:]

    @functools.wraps(init)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> None:
        steps = getattr(kwargs.get("batch_sampler"), "awaits_loader", None)
        if steps is not None:
            args, kwargs = (), {**dict(zip(names, args)), **kwargs, "batch_size": steps.original[1], "collate_fn": None}
        init(self, *args, **kwargs)

    return cast(F, wrapper)
