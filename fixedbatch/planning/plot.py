"""A report as a picture. This is the only module that imports matplotlib."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib import pyplot, ticker

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from .report import Report

_REAL, _PADDING, _BUDGET = "#2a6fbb", "#f2c9a0", "#b3261e"
_MOST_BATCHES = 2000


def draw(report: Report) -> Figure:
    """For each axis, a histogram of the graphs' sizes above the fill of each batch."""
    labels = list(report.axes)[:-1] or ["graphs"]
    across = min(len(labels), 4)
    down = -(-len(labels) // across)
    figure, panels = pyplot.subplots(
        2 * down, across, figsize=(4.8 * across, 5.4 * down), squeeze=False, constrained_layout=True
    )
    for panel in panels.flat:
        panel.set_visible(False)
    every = -(-len(report.loads) // _MOST_BATCHES) or 1
    for at, label in enumerate(labels):
        above, below = panels[2 * (at // across) :, at % across][:2]
        axis = report.axes[label]
        if at < report.sizes.shape[1]:
            _draw_sizes(above, report.sizes[:, at], axis.budget, label)
        share = report.loads[::every, at] / np.maximum(report.rows[::every, at], 1)
        edges = np.arange(len(share) + 1) * every
        below.stairs(np.ones(len(share)), edges, fill=True, color=_PADDING, label="padding")
        below.stairs(share, edges, fill=True, color=_REAL, label="real")
        below.set(xlabel="batch", ylabel="fill", ylim=(0, 1), title=f"{axis.fill:.1%} full", visible=True)
        below.margins(x=0)
        below.yaxis.set_major_formatter(ticker.PercentFormatter(1))
        below.legend(loc="lower left", framealpha=1)
    figure.suptitle(f"{report.num_batches:,} batches (lower bound {report.lower_bound:,})")
    return figure


def _draw_sizes(panel: Axes, sizes: np.ndarray, budget: int, label: str) -> None:
    end = max(budget, int(sizes.max(initial=0))) + 1
    edges = np.unique(np.geomspace(1, end, 50).round())
    counts = np.histogram(np.maximum(sizes, 1), np.append(edges, end + 1))[0]
    panel.stairs(
        counts / np.diff(edges, append=end + 1), np.append(edges, end + 1), fill=True, color=_REAL, label="graphs"
    )
    panel.axvline(max(budget, 1), color=_BUDGET, linestyle="--", label=f"budget {budget:,}")
    panel.axvline(max(sizes.max(initial=0), 1), color="0.3", linestyle=":", label=f"largest {sizes.max(initial=0):,}")
    panel.set(xscale="log", ylabel="graphs of each size", visible=True)
    panel.set_xlabel(f"{label} in a graph", parse_math=False)
    panel.legend(loc="best", framealpha=1)
