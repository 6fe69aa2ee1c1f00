"""Layers on dense batches that take in the filler rows. Here they take in those that the unpadded batch has."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..losses import masked_mean
from ..masks import zeroed
from ..rules.dense import by_graph, columns_of, is_by_graph
from ..rules.scope import GRAPH_SLOTS, Call
from .base import Scoped


def linear_attention(call: Call, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """In place of the function that `PerformerAttention` calls, on `[graphs, heads, rows, channels]`."""
    k = zeroed(k, columns_of(call, k[:, 0])[:, None])
    return q @ (k.mT @ v) / (q @ k.sum(2)[..., None])


def _values(v: Tensor, mask: Tensor | None, columns: Tensor) -> Tensor:
    return zeroed(v, (columns if mask is None else columns & mask)[..., None, None])


class SimpleGlobal(Scoped):
    """`SGFormerAttention`."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        columns, shape = columns_of(self._call(), x), (*x.shape[:2], self.heads, self.head_channels)
        q, k, v = self.q(x).view(shape), self.k(x).view(shape), _values(self.v(x).view(shape), mask, columns)
        q, k = [normalize(each.masked_fill(each == 0, 1e-6), dim=-1, eps=0.0) for each in (q, k)]
        k, length = _values(k, None, columns), columns.sum()
        attended = torch.einsum("gnhc,ghcd->gnhd", q, torch.einsum("gnhc,gnhd->ghcd", k, v)) + length * v
        return (attended / ((q * k.sum(1, keepdim=True)).sum(-1, keepdim=True) + length)).mean(2)


class Polynomial(Scoped):
    """`PolynormerAttention`."""

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        columns, shape = columns_of(self._call(), x), (*x.shape[:2], self.head_channels, self.heads)
        k, v = self.k(x).sigmoid().view(shape), _values(self.v(x).view(shape), mask, columns)
        q, k = k if self.qk_shared else self.q(x).sigmoid().view(shape), _values(k, None, columns)
        attended = torch.einsum("gnch,gcdh->gndh", q, torch.einsum("gnch,gndh->gcdh", k, v))
        out = (attended / ((q * k.sum(1, keepdim=True)).sum(2, keepdim=True) + 1e-6)).flatten(2)
        return self.dropout(self.lin_out(self.lns(out) * (self.h_lins(x) + self.beta)).relu())


class Querying(Scoped):
    """`QFormer`."""

    def forward(self, x: Tensor) -> Tensor:
        beyond = ~columns_of(self._call(), x).expand(x.shape[:2])
        x = self.layer_norm(x)
        # The encoder's own forward may pack the rows by their mask, which gives shapes that depend on it.
        for layer in self.encoder.layers:
            x = layer(x, src_key_padding_mask=beyond)
        return self.project(x if self.encoder.norm is None else self.encoder.norm(x))


class Modularity(Scoped):
    """`DMoNPooling`."""

    def forward(self, x: Tensor, adj: Tensor, mask: Tensor | None = None) -> tuple[Any, ...]:
        call = self._call()
        if not is_by_graph(call, x):
            return super().forward(x, adj, mask)
        s, *middle, _ = by_graph(call, lambda *each: super(Modularity, self).forward(*each), mask, x, adj)
        # PyG divides every graph's norm by every graph's size, so this loss is no mean of the graphs' own.
        real, sizes = call.mask(GRAPH_SLOTS), (columns_of(call, x).expand(x.shape[:2]) if mask is None else mask).sum(1)
        spread = masked_mean(s.sum(1).norm(dim=1), real) * masked_mean(1 / sizes.clamp(min=1).to(s.dtype), real)
        return (s, *middle, spread * s.size(2) ** 0.5 - 1)
