"""Bounds on the rows of one graph and on the edges at one node."""

from __future__ import annotations

from torch_geometric.data.data import BaseData

from ...assembly.limits import limits_of
from ..stretch import axes_of, layout_of
from .scope import EDGES, NODES, Rows


def bounds_of(batch: BaseData) -> tuple[tuple[Rows, int | None], ...]:
    """Each node and edge axis with its bound, or with `None` where that is the budget, which other batches exceed."""
    layout = layout_of(batch)
    axes = [(rows, budget) for rows, budget in zip(axes_of(layout), layout.rows) if rows.mask in (NODES, EDGES)]
    limits = limits_of(batch)
    found = [(limits.graph_nodes if rows.mask == NODES else limits.degree)(rows.store) for rows, _ in axes]
    return tuple((rows, limit if limit < budget else None) for (rows, budget), limit in zip(axes, found))
