"""The converted parts of message passing: self-loops of a static shape, and aggregation that cannot overflow.

PyG removes a graph's own self-loops before it adds one to each node, so the edge count depends on the data.
Here such an edge is moved onto the last node instead, which is always padding.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import add_self_loops

from .form import refilled, rows_to_slice, spread, zeroed
from .layer import Converted, Lengths, Unsupported
from .scope import Rows


class GCNLoops(Converted):
    optional = True
    add_self_loops = False

    @staticmethod
    def locate(layer: Any, lengths: Lengths, x: Tensor, edge_index: Any, *_: Any, **__: Any) -> tuple[Rows, ...] | None:
        return _node_axes(layer, lengths, edge_index, x)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        nodes = self._masks(x)[0][0].size(0)
        loops = edge_index[0] == edge_index[1]
        if edge_weight is not None:
            # A node that had a loop keeps its weight. The weights of all other edges land on the pad node.
            filled = edge_weight.new_full((nodes,), 2.0 if self.improved else 1.0)
            kept = filled.index_put((edge_index[0].masked_fill(~loops, nodes - 1).long(),), edge_weight)
            edge_weight = torch.cat([edge_weight, kept.masked_fill(_numbers(nodes, edge_index) == nodes - 1, 1.0)])
        edge_index, _ = add_self_loops(_moved(edge_index, loops, nodes, nodes), num_nodes=nodes)
        return super().forward(x, edge_index, edge_weight)


class AttentionLoops(Converted):
    optional = True
    add_self_loops = False

    @staticmethod
    def locate(layer: Any, lengths: Lengths, x: Any, edge_index: Any, *_: Any, **__: Any) -> tuple[Rows, ...] | None:
        found = _node_axes(layer, lengths, edge_index, *_pair(x))
        if found is None and not isinstance(x, Tensor):
            raise Unsupported("adds self-loops between two sets of nodes whose axes are unknown")
        return found

    def forward(self, x: Any, edge_index: Tensor, edge_attr: Tensor | None = None, *args: Any, **kwargs: Any) -> Any:
        (sources, _), (targets, _) = self._masks(*_pair(x))
        sizes = sources.size(0), targets.size(0)
        nodes = max(sizes)
        edge_index = _moved(edge_index, edge_index[0] == edge_index[1], *sizes)
        edge_index, edge_attr = add_self_loops(edge_index, edge_attr, self.fill_value, nodes)
        if not isinstance(x, Tensor):
            # PyG joins the first nodes of the two sets, as far as the smaller set goes.
            beyond = _numbers(nodes, edge_index) >= torch.minimum(sources.sum(), targets.sum())
            edge_index = _moved(edge_index, torch.cat([beyond.new_zeros(edge_index.size(1) - nodes), beyond]), *sizes)
        return super().forward(x, edge_index, edge_attr, *args, **kwargs)


class QuietAggregation(Converted):
    """Sends pad nodes zeros. Thousands of pad edges on one node would overflow, and then spoil gradients."""

    optional = True

    @staticmethod
    def locate(layer: Any, lengths: Lengths, x: Tensor, *_: Any, **named: Any) -> tuple[Rows, ...] | None:
        rows = lengths.get(named.get("dim_size", -1))
        return rows and (rows._replace(dim=named.get("dim", -2) % x.dim()),)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        out = super().forward(*args, **kwargs)
        mask, dim = self._masks(out)[0]
        rows = rows_to_slice(mask)
        if rows is None:
            return zeroed(out, spread(mask, out, dim))
        return refilled(out.narrow(dim, 0, rows), len(mask), dim)


def _pair(x: Any) -> tuple[Any, Any]:
    return (x, x) if isinstance(x, Tensor) else x


def _node_axes(layer: Any, lengths: Lengths, edge_index: Any, *features: Any) -> tuple[Rows, ...] | None:
    if not isinstance(edge_index, Tensor) or edge_index.layout != torch.strided:
        return None
    found = []
    for x in features:
        rows = None if x is None else lengths.get(x.size(layer.node_dim))
        if rows is None or not rows.spare:
            return None
        found.append(rows._replace(dim=layer.node_dim % x.dim()))
    return tuple(found)


def _moved(edge_index: Tensor, which: Tensor, sources: int, targets: int) -> Tensor:
    """`edge_index`, with some edges moved to join the last source to the last target."""
    return torch.stack([edge_index[0].masked_fill(which, sources - 1), edge_index[1].masked_fill(which, targets - 1)])


def _numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)
