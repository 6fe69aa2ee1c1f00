"""What an epoch's padding wastes, and why."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Sequence

import numpy as np

from .budget import Budget, costs
from .packers.binpack import lower_bound
from .plan import largest
from .strategies import FixedSizeStrategy

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A fill at which no other options are worth suggesting.
GOOD_FILL = 0.98


class AxisReport(NamedTuple):
    budget: int
    #: Real rows over all rows, leaving out a short last batch.
    fill: float
    largest_graph: int
    trimmed_rows: int


@dataclass(repr=False)
class Report:
    """One epoch of a loader. Print it for a table, or call `plot`.

    Attributes:
        axes: For each axis, by its label ("nodes", "edges", "graphs" and so on), its budget and fill.
        num_batches: Batches in the epoch.
        lower_bound: No plan for this budget has fewer.
        skipped: Dataset indices of the graphs that were left out as over size.
        trimmed: Dataset indices of the graphs that have lost rows so far.
        limit: What holds the fill down.
        suggestion: Arguments that would fill batches better, or `None`.
    """

    axes: dict[str, AxisReport]
    num_batches: int
    lower_bound: int
    skipped: list[int]
    trimmed: list[int]
    limit: str
    suggestion: str | None
    #: Graphs by axes, and batches by axes with the graphs last.
    sizes: np.ndarray = field(compare=False)
    loads: np.ndarray = field(compare=False)
    #: Like `loads`: the rows of each batch's shape.
    rows: np.ndarray = field(compare=False)
    #: What would load the graphs faster, or `None`.
    faster: str | None = field(default=None, compare=False)

    @property
    def shapes(self) -> dict[tuple[int, ...], int]:
        """The number of batches of each shape, by its rows on each axis."""
        return dict(sorted(Counter(map(tuple, self.rows.tolist())).items()))

    @property
    def fill(self) -> dict[str, float]:
        return {label: axis.fill for label, axis in self.axes.items()}

    def plot(self) -> Figure:
        """Draw the sizes against the budget, and each batch's fill. Returns a matplotlib `Figure`."""
        try:
            from .plot import draw
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("plot() needs matplotlib, which the 'plot' extra installs.") from error
        return draw(self)

    def __repr__(self) -> str:
        rows: list[tuple[str, ...]] = [("axis", "budget", "fill", "largest graph", "rows trimmed")]
        for label, axis in self.axes.items():
            rows.append((label, f"{axis.budget:,}", f"{axis.fill:.1%}", *(f"{n:,}" for n in axis[2:])))
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        lines += [
            f"batches: {self.num_batches:,} (lower bound {self.lower_bound:,})",
            f"skipped: {_some(self.skipped)}; trimmed: {_some(self.trimmed)}",
            f"limit: {self.limit}",
        ]
        if len(self.shapes) > 1:
            each = (f"{count:,} of {' x '.join(f'{n:,}' for n in rows)}" for rows, count in self.shapes.items())
            lines.insert(len(rows) + 1, f"shapes: {'; '.join(each)}")
        advice = {"better": self.suggestion, "faster": self.faster}
        return "\n".join(lines + [f"{name}: {text}" for name, text in advice.items() if text])


def fills(loads: np.ndarray, budget: Budget, strategy: FixedSizeStrategy, rows: np.ndarray | None = None) -> np.ndarray:
    """By axis, with the graphs last. `rows` are each batch's, if not the budget's. An axis with none wastes none."""
    rows = np.broadcast_to(np.append(budget.rows, budget.num_graphs) if rows is None else rows, loads.shape)
    short = len(loads) > 1 and loads[-1, -1] < budget.slots and strategy is not FixedSizeStrategy.BinPack
    real, every = (each[: len(each) - short].sum(axis=0) for each in (loads, rows))
    return np.where((every > 0) | (len(loads) == 0), real / np.maximum(every, 1), 1.0)


def make_report(
    sizes: np.ndarray,
    loads: np.ndarray,
    shapes: np.ndarray,
    budget: Budget,
    strategy: FixedSizeStrategy,
    skipped: Sequence[int],
    trimmed: Sequence[int],
    trimmed_rows: np.ndarray,
) -> Report:
    """`sizes` are those of the graphs in the epoch's batches, and `loads` what each batch holds of its `shapes`."""
    fill = fills(loads, budget, strategy, shapes)
    top = largest(sizes)
    labels = [axis.label for axis in budget.axes] + ["graphs"]
    columns = zip([*budget.rows.tolist(), budget.num_graphs], fill.tolist(), [*top.tolist(), 1], [*trimmed_rows, 0])
    axes = {
        label: AxisReport(rows, share, most, int(lost)) for label, (rows, share, most, lost) in zip(labels, columns)
    }
    bound = lower_bound(np.minimum(costs(budget.axes, sizes), budget.capacity), budget.capacity, budget.slots)
    limit = _limit(loads, budget, strategy, fill, top, bound)
    return Report(axes, len(loads), bound, sorted(skipped), sorted(trimmed), limit, None, sizes, loads, shapes)


def _limit(
    loads: np.ndarray, budget: Budget, strategy: FixedSizeStrategy, fill: np.ndarray, top: np.ndarray, bound: int
) -> str:
    if len(loads) == 0 or fill[:-1].min(initial=1) >= GOOD_FILL:
        return "nothing of note"
    worst, best = int(fill[:-1].argmin()), int(fill[:-1].argmax())
    label = budget.axes[worst].label
    if len(loads) == 1:
        return f"the whole epoch has only {loads[0, worst]:,} {label}"
    if np.mean(loads[:-1, -1] == budget.slots) > 0.5:
        if top[worst] * 2 > budget.capacity[worst]:
            return f"the largest graph needs {top[worst]:,} {label}, and {budget.slots} usual ones need fewer"
        return f"the {budget.slots} graph slots run out before the {label} do"
    gap = fill[best] - fill[worst]
    if len(loads) > bound * 1.01 + 1 and strategy is not FixedSizeStrategy.BinPack and gap < 1 - fill[best]:
        return "the order is kept, so a batch closes at the first graph that does not fit"
    if gap > 0.02:
        return f"the {budget.axes[best].label} run out before the {label} do"
    if len(loads) <= bound + 1 and len(loads) < 50:
        return f"the graphs do not make up a whole number of batches, and there are only {len(loads)}"
    return "the graphs are large for the budget, so few combinations fill it"


def _some(ids: list[int]) -> str:
    if not ids:
        return "none"
    return f"{len(ids):,} (graph {', '.join(map(str, ids[:5]))}{', ...' if len(ids) > 5 else ''})"
