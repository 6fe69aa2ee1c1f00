"""Layers that pick rows by relation, type, degree or a mask. They need no masks of the padding."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import degree

from ..masks import may_slice, numbers, spread, zeroed
from .base import Mixin, is_plain_index


class Relational(Mixin):
    """`RGCNConv` in one pass, with a target for each pair of a node and a relation."""

    def forward(self, x: Any, edge_index: Any, edge_type: Tensor | None = None) -> Tensor:
        sources, targets = x if isinstance(x, tuple) else (x, x)
        dense = sources is not None and sources.is_floating_point() and is_plain_index(edge_index)
        if not dense or edge_type is None or self.flow != "source_to_target":
            return super().forward(x, edge_index, edge_type)
        nodes, relations = targets.size(0), self.num_relations
        known = (edge_type >= 0) & (edge_type < relations)
        pairs = torch.stack(
            [edge_index[0], torch.where(known, edge_index[1] * relations + edge_type, nodes * relations)]
        )
        size = (sources.size(0), nodes * relations + 1)
        gathered = self.propagate(pairs, x=(sources, None), edge_type_ptr=None, size=size)[:-1]
        weight = self.weight if self.num_bases is None else self.comp @ self.weight.flatten(1)
        if self.num_blocks is None:
            out = gathered.view(nodes, -1) @ weight.view(-1, self.out_channels)
        else:
            out = torch.einsum("nrbi,rbio->nbo", gathered.view(nodes, *weight.shape[:3]), weight).flatten(1)
        out = out if self.root is None else out + targets @ self.root
        return out if self.bias is None else out + self.bias


class TypedLinear(Mixin):
    """`HeteroLinear`, by whichever takes less memory: the product with every weight, or a weight for each row."""

    def forward(self, x: Tensor, type_vec: Tensor) -> Tensor:
        if may_slice(x) and not self.is_sorted:
            return super().forward(x, type_vec)
        if self.num_types <= x.size(1):
            out = torch.einsum("ni,tio->nto", x, self.weight)[numbers(x.size(0), x), type_vec]
        else:
            out = torch.bmm(x[:, None], self.weight[type_vec])[:, 0]
        return out if self.bias is None else out + self.bias[type_vec]


class ByDegree(Mixin):
    """`MFConv`, with the weights of every degree applied to every node."""

    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        if not is_plain_index(edge_index) or may_slice(edge_index):
            return super().forward(x, edge_index, size)
        x = (x, x) if isinstance(x, Tensor) else x
        sums = self.propagate(edge_index, x=x, size=size)
        targets, dim = edge_index[int(self.flow == "source_to_target")], self.node_dim % sums.dim()
        degrees = degree(targets, sums.size(dim), torch.long).clamp(max=self.max_degree)
        out: Any = 0
        for count, (of_sums, of_self) in enumerate(zip(self.lins_l, self.lins_r)):
            each = of_sums(sums) if x[1] is None else of_sums(sums) + of_self(x[1])
            out = out + zeroed(each, spread(degrees == count, each, dim))
        return out


class KnownLabels(Mixin):
    """`MaskLabel`."""

    def forward(self, x: Tensor, y: Tensor, mask: Tensor) -> Tensor:
        if mask.dtype != torch.bool:
            return super().forward(x, y, mask)
        mask = mask & (y >= 0)  # Pad rows may have a label that no embedding has.
        labels = zeroed(self.emb(zeroed(y, mask)), mask[:, None])
        return torch.cat([x, labels], dim=-1) if self.method == "concat" else x + labels
