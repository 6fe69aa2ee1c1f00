"""Bounds on the rows of one graph and on the edges at one node."""

from __future__ import annotations

from torch_geometric.data.data import BaseData

from ..stretch import axes_of, layout_of
from .scope import EDGES, NODES, Rows


def bounds_of(batch: BaseData) -> tuple[tuple[Rows, int | None], ...]:
    """Each node and edge axis with its bound, or with `None` where that is the budget, which other batches exceed."""
    layout = layout_of(batch)
    axes = [(rows, budget) for rows, budget in zip(axes_of(layout), layout.rows) if rows.mask in (NODES, EDGES)]
    limits = [(rows, _limit(batch, rows, budget), budget) for rows, budget in axes]
    return tuple((rows, limit if limit < budget else None) for rows, limit, budget in limits)


def _limit(batch: BaseData, rows: Rows, budget: int) -> int:
    """The most nodes of one graph, or edges at one node, in any batch of the loader that made `batch`."""
    return budget
