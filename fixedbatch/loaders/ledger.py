"""Keeping count of what an epoch delivered and lost, for `report()`."""

from __future__ import annotations

import itertools
from collections import deque
from typing import Any, Iterable

import numpy as np

from ..assembly.batch import Extents, Losses, extents_in
from ..assembly.padder import warn_of_losses
from ..errors import SchemaError
from ..planning.budget import Budget
from ..planning.plan import Plan
from ..planning.report import Report, make_report
from ..planning.strategies import FixedSizeStrategy

#: Where sizes are not known beforehand, the report covers this many of the latest steps.
WINDOW = 2048


class Ledger:
    """Works in the main process, from what each batch says of itself, so that workers need no state."""

    def __init__(self) -> None:
        self._warned = False
        self.open(False)

    def open(self, observe: bool) -> None:
        """Begin an epoch. With `observe`, keep the sizes of its batches, since no plan tells them."""
        self.skipped: list[int] = []
        self.trimmed: list[int] = []
        self.rows: Any = 0
        self.observe = observe
        self.seen: deque[list[Extents]] = deque(maxlen=WINDOW)

    def enter(self, batch: Any) -> None:
        found = extents_in(batch)
        for extents in found:
            if extents.losses is not None:
                self.lose(_joined_losses(found))
                break
        if self.observe and found:
            self.seen.append(found)

    def check_alike(self) -> None:
        """Insist that the latest two steps have the same tensors, though each worker found its own schema."""
        shapes = [
            [
                {(out.field.store, out.field.path, out.field.dtype, out.shape) for out in each.layout.outputs}
                for each in step
            ]
            for step in itertools.islice(reversed(self.seen), 2)
        ]
        if shapes and shapes[0] != shapes[-1]:
            raise SchemaError(
                "The workers' first graphs differ in their types or axes, and so would their batches.\n"
                "Make the options with FixedSizeOptions.from_dataset, which gives all workers one schema."
            )

    def skip(self, ids: list[int]) -> None:
        """Take over the graphs that the plan left out, emptying the list."""
        self.lose(Losses(ids[:], [], np.zeros((), dtype=np.int64)))
        ids.clear()

    def lose(self, losses: Losses) -> None:
        self.skipped += losses.skipped
        self.trimmed += losses.trimmed
        self.rows = self.rows + losses.rows
        if not self._warned and (losses.skipped or losses.trimmed):
            self._warned = True
            warn_of_losses(losses.skipped, losses.trimmed, "loader.report() counts them.")

    def report_of_plan(self, plan: Plan, sizes: np.ndarray, budget: Budget, strategy: FixedSizeStrategy) -> Report:
        loads = np.column_stack([np.minimum(plan.loads(sizes), budget.capacity), plan.counts])
        return self._report(sizes[plan.ids], loads, budget, strategy, {*self.skipped, *plan.skipped.tolist()})

    def report_of_batches(self, budget: Budget | None, strategy: FixedSizeStrategy) -> Report:
        if not self.seen or budget is None:
            raise RuntimeError(
                "This loader's sizes are known only from its batches of graphs.\nIterate over some before report()."
            )
        tables = [
            np.vstack([*(each.offsets(micro)[:-1] for each in step), step[0].offsets(micro)[-1:]])
            for step in self.seen
            for micro in range(len(step[0].tables))
        ]
        sizes = np.concatenate([np.diff(table[:-1, : table[-1, -1] + 1]).T for table in tables])
        loads = np.array([table[:, -1] for table in tables])
        return self._report(sizes, loads, budget, strategy, self.skipped)

    def _report(
        self, sizes: np.ndarray, loads: np.ndarray, budget: Budget, strategy: FixedSizeStrategy, skipped: Iterable[int]
    ) -> Report:
        rows = np.broadcast_to(self.rows, len(budget.axes))
        return make_report(sizes, loads, budget, strategy, list(skipped), self.trimmed, rows)


def _joined_losses(fields: list[Extents]) -> Losses:
    each = [extents.losses or Losses([], [], extents.layout.budget.rows * 0) for extents in fields]
    trimmed = sorted({index for losses in each for index in losses.trimmed}) if each[1:] else each[0].trimmed
    return Losses(each[0].skipped, trimmed, np.concatenate([losses.rows for losses in each]))
