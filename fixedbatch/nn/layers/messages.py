"""The converted parts of message passing, and the convolutions that take statistics over all edges or nodes."""

from __future__ import annotations

from typing import Any, Mapping

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import add_self_loops, get_laplacian, scatter

from ..losses import masked_mean
from ..rules.scope import NODES, Call, Rows
from .base import Converted, Lengths, Mixin, Scoped, find_rows, is_plain_index


class Messages(Scoped):
    """Tells the norms within a layer where its messages go, since edges may have been added, moved or removed."""

    def propagate(self, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        call = self._call()
        before = call.targets
        call.targets = edge_index[int(self.flow == "source_to_target")] if is_plain_index(edge_index) else None
        try:
            return super().propagate(edge_index, *args, **kwargs)
        finally:
            call.targets = before


class ClusterGCN(Mixin):
    """A graph's own self-loops get no weight, where PyG removes them."""

    def forward(self, x: Tensor, edge_index: Any) -> Tensor:
        if not is_plain_index(edge_index):
            return super().forward(x, edge_index)
        nodes, counts = x.size(self.node_dim), torch.ones(edge_index.size(1), device=x.device)
        if self.add_self_loops:
            edge_index, counts = add_self_loops(edge_index, counts * (edge_index[0] != edge_index[1]), 1.0, nodes)
        source, target = edge_index[0], edge_index[1]
        shares = counts / scatter(counts, target, 0, nodes).clamp(min=1)[target]
        weights = torch.where(source == target, shares + self.diag_lambda * shares, shares)
        return self.lin_out(self.propagate(edge_index, x=x, edge_weight=weights)) + self.lin_root(x)


class Chebyshev(Converted):
    """Without `lambda_max`, PyG takes the Laplacian's largest entry, which may be a pad node's degree."""

    @staticmethod
    def locate(layer: MessagePassing, lengths: Lengths, x: Tensor, *_: object, **__: object) -> tuple[Rows, ...]:
        return (lengths[x.size(layer.node_dim)],) if x.size(layer.node_dim) in lengths else ()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        batch: Tensor | None = None,
        lambda_max: Tensor | float | None = None,
    ) -> Tensor:
        rows = self._rows()
        if lambda_max is None and rows:
            real = self._call().mask(rows[0])
            entries, values = get_laplacian(edge_index, edge_weight, self.normalization, x.dtype, real.size(0))
            lambda_max = 2 * values.masked_fill(~real[entries[0]], -torch.inf).max().nan_to_num(neginf=1.0)
        return super().forward(x, edge_index, edge_weight, batch, lambda_max)


class SemanticAttention(Converted):
    """`HANConv` weighs relations by a mean over the nodes of each type in turn."""

    @staticmethod
    def locate(
        layer: Module, lengths: Lengths, x_dict: Mapping[str, Tensor], *_: object, **__: object
    ) -> tuple[Rows, ...]:
        return tuple(find_rows(x, lengths, 0) for x in x_dict.values())

    def forward(self, x_dict: Mapping[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        call, found = self._call(), self._rows()
        by_type = {rows.store: rows for rows in found if rows.mask == NODES}
        call.pending = [call.mask(by_type.get(key, rows)) for key, rows in zip(x_dict, found)]
        return super().forward(x_dict, *args, **kwargs)


def group(call: Call, xs: list[Tensor], q: Tensor, k_lin: Module) -> tuple[Tensor | None, Tensor | None]:
    """In place of the function that `HANConv` calls for each node type."""
    real = call.pending.pop(0)
    if not xs:
        return None, None
    by_node = torch.stack(xs, dim=1)
    weights = (q * masked_mean(k_lin(by_node).tanh(), real, dim=0)).sum(-1).softmax(0)
    return (by_node * weights[:, None]).sum(1), weights


class SampledLoss(Mixin):
    """`SuperGATConv` gives the right rows, but draws the edges of its own loss from the padding too."""

    def get_attention_loss(self) -> Tensor:
        raise RuntimeError(
            "SuperGATConv's attention loss takes in pad edges and pad nodes.\n"
            "Compute it with the original model on unpad(batch)."
        )
