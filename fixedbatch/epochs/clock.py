"""Which epoch comes next, and its seed."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

import torch

from ..planning.rng import derive_seed
from .state import Position, to_hex

#: Epochs that are remembered, so that they can be repeated.
_MEMORY = 1024


class Keeper(Protocol):
    """Something that holds the epoch's number, as a `DistributedSampler` does."""

    epoch: int

    def set_epoch(self, epoch: int) -> None: ...


class Counter:
    epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


class Clock:
    """An epoch follows from the loader's seed and the epoch's number, so a few counters restore it.

    Unless it is `given`, the seed is drawn from torch's generator at the first epoch, and again after that
    generator is seeded anew. Only `start` draws; `peek` works on a copy.
    """

    def __init__(self, generator: torch.Generator | None, given: int | None, keeper: Keeper | None) -> None:
        self.generator, self._given, self.keeper = generator, given, keeper or Counter()
        self._seed: int | None = None
        #: The seed that the generator had when the loader's was drawn.
        self._origin = -1
        #: The number that `set_epoch` chose for the next epoch, and the position that a state did.
        self._chosen: int | None = None
        self._loaded: Position | None = None
        self._past: dict[object, Position] = {}

    def set_epoch(self, epoch: int) -> None:
        self.keeper.set_epoch(epoch)
        self._chosen = epoch

    def load(self, position: Position) -> None:
        """After an epoch's last step comes the next epoch, unless `set_epoch` asks for that one."""
        self.set_epoch(position.epoch + position.finished)
        self._loaded = position

    def peek(self) -> Position:
        return self._resolve(copy_of(self._source))[1]

    def start(self) -> Position:
        key, position = self._resolve(self._source)
        self._seed, self._origin, self._chosen, self._loaded = position.seed, self._source.initial_seed(), None, None
        self.keeper.set_epoch(position.epoch)
        self._past[key] = Position(position.seed, position.epoch, generator=position.generator)
        if len(self._past) > _MEMORY:
            del self._past[next(iter(self._past))]
        return position

    @property
    def _source(self) -> torch.Generator:
        return self.generator or torch.default_generator

    def _resolve(self, generator: torch.Generator) -> tuple[object, Position]:
        """The next epoch, and what to know it by."""
        epoch, loaded, seed = self.keeper.epoch, self._loaded, self._seed
        anew = generator.initial_seed() != self._origin or _is_unused(generator)
        draw = _draw(generator) if self._given is None else self._given
        if loaded is not None:
            return None, loaded if loaded.epoch == epoch else Position(loaded.seed, epoch)
        if self._given is not None:
            return None, Position(draw if seed is None else seed, epoch)
        if anew or seed is None:
            return draw, Position(draw, 0 if self._chosen is None and seed is not None else epoch)
        # As with torch's loaders, putting the generator back to an earlier state repeats that epoch.
        now = Position(seed, epoch)
        return draw, self._past.get(draw, now) if self._chosen is None else now


class TorchClock(Clock):
    """For a loader that draws its order just as torch's does: an epoch is a state of `sampled`, a generator."""

    def __init__(self, generator: torch.Generator | None, sampled: torch.Generator | None) -> None:
        super().__init__(generator, 0, None)
        self._sampled, self._counted = sampled, 0

    def start(self) -> Position:
        position = super().start()
        self._counted = position.epoch + 1
        if position.generator is None:  # It is drawn from the generator itself, which so moves on.
            self._past[self._key(position.epoch)] = replace(position, generator=to_hex(self._drawn_from))
        return position

    def peek(self) -> Position:
        position, generator = super().peek(), copy_of(self._drawn_from)
        if self._drawn_from is self._source:
            _draw(generator)  # Torch first draws a seed for its workers.
        return position if position.generator else replace(position, generator=to_hex(generator))

    @property
    def _drawn_from(self) -> torch.Generator:
        return self._sampled or torch.default_generator

    def _key(self, epoch: int) -> object:
        return self._drawn_from.initial_seed(), epoch

    def _resolve(self, generator: torch.Generator) -> tuple[object, Position]:
        position = super()._resolve(generator)[1]
        if self._chosen in (None, self._counted) or self._loaded is not None:
            return None, position
        chosen = torch.Generator().manual_seed(derive_seed(self._drawn_from.initial_seed(), position.epoch))
        return None, self._past.get(self._key(position.epoch), replace(position, generator=to_hex(chosen)))


def copy_of(generator: torch.Generator) -> torch.Generator:
    return torch.Generator(generator.device).set_state(generator.get_state())


def _draw(generator: torch.Generator) -> int:
    return derive_seed(int(torch.randint(2**62, (), generator=generator, device=generator.device)))


def _is_unused(generator: torch.Generator) -> bool:
    fresh = torch.Generator(generator.device).manual_seed(generator.initial_seed())
    return torch.equal(generator.get_state(), fresh.get_state())
