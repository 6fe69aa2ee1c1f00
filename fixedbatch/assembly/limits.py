"""Bounds on single graphs, for the layers that lay a batch out densely."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

from ..planning.budget import Budget
from ..schema.axes import EDGE, NODE, StoreKey
from .batch import extents_in


@dataclass(frozen=True)
class Limits:
    """What no real graph exceeds in any batch of a loader. The key is a node or edge type, or `None`."""

    nodes: Mapping[StoreKey, int]
    edges: Mapping[StoreKey, int]

    def graph_nodes(self, node_type: StoreKey = None) -> int:
        return self.nodes[node_type]

    def degree(self, edge_type: StoreKey = None) -> int:
        return self.edges[edge_type]


def limits_of(batch: object) -> Limits:
    budget: Budget = extents_in(batch)[0].layout.budget
    most = [(axis, max(int(rows), 1)) for axis, rows in zip(budget.axes, budget.per_graph)]
    return Limits(*({axis.store: rows for axis, rows in most if axis.kind == kind} for kind in (NODE, EDGE)))
