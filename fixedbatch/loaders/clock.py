"""Which epoch comes next, and its seed."""

from __future__ import annotations

from typing import Any

import torch

from ..errors import whole_number
from ..planning.rng import derive_seed


class Clock:
    """An epoch's seed comes from the loader's seed and the epoch's number, so a few counters restore it.

    Unless it is given, the loader's seed is drawn from torch's generator when it is first needed, and again
    after that generator is seeded anew. A `DistributedSampler` keeps the epoch number, so that its
    `set_epoch` works.
    """

    def __init__(self, generator: torch.Generator | None, seed: int | None = None, keeper: Any = None) -> None:
        self.generator, self.seed, self._keeper = generator, seed, keeper
        #: Whether ranks agree on the generator only once an epoch starts, so that no earlier draw counts.
        self.agreed_late = False
        self._given, self._epoch, self._origin = seed is not None, 0, -1
        #: Whether the next epoch's number was set, its seed was restored, and both were settled.
        self._numbered = self._restored = self._settled = False
        self._draws: dict[int, tuple[int, int]] = {}

    @property
    def epoch(self) -> int:
        """The number of the next epoch to start."""
        return self._epoch if self._keeper is None else self._keeper.epoch

    def set_epoch(self, epoch: int) -> None:
        self.move(whole_number("epoch", epoch, 0))
        self._numbered = True

    def restore(self, seed: int) -> None:
        self.seed, self._restored, self.agreed_late = seed, True, False

    def upcoming(self) -> tuple[int, int]:
        """The loader's seed and the next epoch's number."""
        generator = self.generator or torch.default_generator
        if not (self._given or self._restored):
            anew = self.seed is None or generator.initial_seed() != self._origin or _is_unused(generator)
            if anew or not self._settled:
                draw = _draw(generator)
                now = (
                    draw if anew or self.seed is None else self.seed,
                    0 if anew and not self._numbered else self.epoch,
                )
                # As with torch's loaders, putting the generator back to an earlier state repeats that epoch.
                self.seed, self._epoch = now if self._numbered or anew else self._draws.get(draw, now)
                self._draws[draw], self._settled = (self.seed, self._epoch), True
        elif self._restored and _is_unused(generator):
            _draw(generator)  # Or the next epoch would take the generator for newly seeded.
        self._origin = generator.initial_seed()
        assert self.seed is not None
        return self.seed, self.epoch

    def start(self) -> tuple[int, int]:
        """Like `upcoming`, for an epoch that begins now."""
        if self.agreed_late and not self._given:
            self.seed, self.agreed_late = None, False
        now = self.upcoming()
        self._numbered = self._restored = self._settled = False
        return now

    def move(self, epoch: int) -> None:
        self._epoch = epoch
        if self._keeper is not None:
            self._keeper.set_epoch(epoch)


def _draw(generator: torch.Generator) -> int:
    return derive_seed(int(torch.randint(2**62, (), generator=generator, device=generator.device)))


def _is_unused(generator: torch.Generator) -> bool:
    fresh = torch.Generator(generator.device).manual_seed(generator.initial_seed())
    return torch.equal(generator.get_state(), fresh.get_state())
