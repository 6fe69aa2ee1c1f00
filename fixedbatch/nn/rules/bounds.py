"""Bounds on the rows of one graph and on the edges at one node."""

from __future__ import annotations

from typing import Any

from ..stretch import axes_of, layout_of
from .scope import EDGES, NODES, Rows


def bounds_of(batch: Any) -> tuple[tuple[Rows, int | None], ...]:
    """Each node and edge axis with its bound, or with `None` where no more is known than the budget."""
    layout = layout_of(batch)
    return tuple((rows, None) for rows in axes_of(layout) if rows.mask in (NODES, EDGES))
