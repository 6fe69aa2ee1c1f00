"""Which epoch comes next, and its seed."""

from __future__ import annotations

from typing import Any

import torch

from ..errors import whole_number
from ..planning.rng import derive_seed


class Clock:
    """An epoch's seed comes from the loader's seed and the epoch's number, so a few counters restore it.

    The loader's seed is drawn from torch's generator when it is first needed, unless it is given. A
    `DistributedSampler` keeps the epoch number itself, so that its `set_epoch` works.
    """

    def __init__(self, generator: torch.Generator | None, seed: int | None = None, keeper: Any = None) -> None:
        self.generator, self.seed, self._keeper = generator, seed, keeper
        self._given, self._pinned, self._epoch = seed is not None, False, 0
        self._draws: dict[int, tuple[int, int]] = {}

    @property
    def epoch(self) -> int:
        """The number of the next epoch to start."""
        return self._epoch if self._keeper is None else self._keeper.epoch

    def set_epoch(self, epoch: int) -> None:
        self._move(whole_number("epoch", epoch, 0))
        self._pinned = True

    def upcoming(self) -> tuple[int, int]:
        """The loader's seed and the next epoch's number."""
        if self.seed is None:
            self.seed = self._draw()
            self._draws[self.seed] = self.seed, self.epoch
            self._pinned = True
        return self.seed, self.epoch

    def start(self) -> tuple[int, int]:
        """Like `upcoming`, but move on to the epoch after."""
        now = self.upcoming()
        if not (self._given or self._pinned):
            # As with torch's loaders, putting the generator back to an earlier state repeats that epoch.
            now = self._draws.setdefault(self._draw(), now)
        self.seed, self._pinned = now[0], False
        self._move(now[1] + 1)
        return now

    def _move(self, epoch: int) -> None:
        self._epoch = epoch
        if self._keeper is not None:
            self._keeper.set_epoch(epoch)

    def _draw(self) -> int:
        device = "cpu" if self.generator is None else self.generator.device
        return derive_seed(int(torch.randint(2**62, (), generator=self.generator, device=device)))
