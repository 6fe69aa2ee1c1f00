"""Keeping count of what an epoch delivered and lost, for `report()`."""

from __future__ import annotations

from collections import deque
from typing import Iterable, Sequence

import numpy as np

from ..assembly.batch import Extents, Losses, extents_in
from ..assembly.padder import warn_of_losses
from ..planning.budget import Budget
from ..planning.plan import Plan
from ..planning.report import Report, make_report
from ..planning.strategies import FixedSizeStrategy
from ..schema.axes import Axis

#: Where sizes are not known beforehand, the report covers this many of the latest steps.
WINDOW = 2048


class Ledger:
    """Works in the main process, from what each batch says of itself, so that workers need no state."""

    def __init__(self, quiet: bool = False) -> None:
        self._warned = quiet
        self.open(False)

    def open(self, observe: bool) -> None:
        """Begin an epoch. With `observe`, keep the sizes of its batches, since no plan tells them."""
        self.skipped: list[int] = []
        self.trimmed: list[int] = []
        self.rows = np.zeros((), dtype=np.int64)
        self.observe = observe
        self.seen: deque[list[Extents]] = deque(maxlen=WINDOW)

    def enter(self, batch: object) -> None:
        found = extents_in(batch)
        for extents in found:
            if extents.losses is not None:
                self.lose(_joined_losses(found))
                break
        if self.observe and found:
            self.seen.append(found)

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

    def report_of_plan(
        self, plan: Plan, sizes: np.ndarray, budgets: Sequence[Budget], strategy: FixedSizeStrategy
    ) -> Report:
        room = budgets[-1].capacity + np.outer(plan.counts, budgets[-1].per_slot)
        loads = np.column_stack([np.minimum(plan.loads(sizes), room), plan.counts])
        shapes = np.array([[*budget.rows, budget.num_graphs] for budget in budgets])
        rows = shapes[plan.shapes if len(plan.shapes) else np.full(plan.num_batches, -1)]
        return self._report(
            sizes[plan.ids], loads, rows, budgets[-1], strategy, {*self.skipped, *plan.skipped.tolist()}
        )

    def report_of_batches(self, axes: Sequence[Axis], strategy: FixedSizeStrategy) -> Report:
        """Without `axes`, those of the batches are used: a stream's workers keep its schema to themselves."""
        if not self.seen:
            raise RuntimeError("This loader's sizes are known only from its batches of graphs, and it has none.")
        budgets = [extents.layout.budget for extents in self.seen[-1]]
        axes = axes or [axis for each in budgets for axis in each.axes]
        each = [
            [n for extents in step for n in extents.layout.rows[:-1]] + step[0].layout.rows[-1:] for step in self.seen
        ]
        rows = np.repeat(np.array(each), len(self.seen[0][0].tables), axis=0)
        budget = Budget(axes, rows.max(axis=0)[:-1], budgets[0].num_graphs)
        tables = [
            np.vstack([*(each.offsets(micro)[:-1] for each in step), step[0].offsets(micro)[-1:]])
            for step in self.seen
            for micro in range(len(step[0].tables))
        ]
        sizes = np.concatenate([np.diff(table[:-1, : table[-1, -1] + 1]).T for table in tables])
        loads = np.array([table[:, -1] for table in tables])
        return self._report(sizes, loads, rows, budget, strategy, self.skipped)

    def _report(
        self,
        sizes: np.ndarray,
        loads: np.ndarray,
        shapes: np.ndarray,
        budget: Budget,
        strategy: FixedSizeStrategy,
        skipped: Iterable[int],
    ) -> Report:
        rows = np.broadcast_to(self.rows, len(budget.axes))
        return make_report(sizes, loads, shapes, budget, strategy, list(skipped), self.trimmed, rows)


def _joined_losses(fields: list[Extents]) -> Losses:
    each = [extents.losses or Losses([], [], extents.layout.budget.rows * 0) for extents in fields]
    trimmed = sorted({index for losses in each for index in losses.trimmed}) if each[1:] else each[0].trimmed
    return Losses(each[0].skipped, trimmed, np.concatenate([losses.rows for losses in each]))
