"""A budget that grows, where sizes are not known beforehand."""

from __future__ import annotations

import numpy as np

from .budget import Budget

#: The room that each step leaves above the most rows so far. The first suit a simulation, whose sizes drift. Sizes
#: that outgrow those differ widely, and then each shape costs a compilation that a bolder step would have saved.
_FACTORS = (1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0)


class Growth:
    def __init__(self) -> None:
        self._peak: list[int] = []
        self._steps = 0

    def note(self, load: list[int], fits: bool) -> bool:
        """Take in a batch's rows on each axis, with its graphs last. Returns whether the budget must grow."""
        self._peak = list(map(max, load, self._peak or load))
        return not fits

    def next_budget(self, budget: Budget) -> Budget:
        """All axes grow together, or they would take turns at causing a new shape."""
        factor, self._steps = _FACTORS[min(self._steps, len(_FACTORS) - 1)], self._steps + 1
        *rows, graphs = self._peak
        capacity = np.maximum(budget.capacity, np.ceil(np.array(rows) * factor / 8) * 8)
        slots = max(budget.slots, graphs if self._steps == 1 or graphs == 1 else int(graphs * factor))
        return Budget.holding(budget.axes, capacity, slots)
