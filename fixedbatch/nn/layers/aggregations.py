"""The converted aggregations.

Some of PyG's take in the filler of a dense batch, so that their result depends on the batch's longest group. Here
that length is a tensor, and what lies beyond it is left out.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.nn import MeanAggregation, SumAggregation

from ..losses import masked_mean
from ..masks import numbers, refilled, rows_to_slice, spread, zeroed
from ..rules import dense
from ..rules.scope import NODES, Index, Rows
from .base import Converted, Lengths, Mixin


class Grouped(Converted):
    """An aggregation into the rows of an axis. Pad nodes get zeros, since thousands of pad edges would overflow."""

    optional = True

    @staticmethod
    def locate(layer: Module, lengths: Lengths, x: Tensor, *_: object, **named: Any) -> tuple[Rows, ...]:
        rows = lengths.get(named.get("dim_size", -1))
        return (rows._replace(dim=named.get("dim", -2) % x.dim()),) if rows and not rows.messages else ()

    def forward(self, x: Tensor, *args: Any, **named: Any) -> Tensor:
        found = self._rows()
        if not found:
            return super().forward(x, *args, **named)
        out = self._aggregate(found[0]._replace(dim=0), x, *args, **named)
        if found[0].mask != NODES:
            return out
        mask, dim = self._mask(out, found[0])
        rows = rows_to_slice(mask, self._call().tallies)
        if rows is None:
            return zeroed(out, spread(mask, out, dim))
        return refilled(out.narrow(dim, 0, rows), len(mask), dim)

    def _aggregate(self, groups: Rows, x: Tensor, *args: Any, **named: Any) -> Tensor:
        return super().forward(x, *args, **named)


class Spilled(Grouped):
    """A plain sum, mean or extreme. What goes to pad nodes goes to a further row, which costs less than zeroing."""

    def forward(self, x: Tensor, index: Tensor | None = None, **named: Any) -> Tensor:
        found = self._rows()
        if not found or found[0].mask != NODES or index is None:
            return super(Grouped, self).forward(x, index, **named)
        real = self._call().mask(found[0])
        size = real.size(0)
        if named["dim_size"] != size:
            raise self._misfit(named["dim_size"], found[0])
        rows = (
            rows_to_slice(real, self._call().tallies) if isinstance(self, (SumAggregation, MeanAggregation)) else None
        )
        if rows is not None:  # Their gradients do not depend on their result, so that can be cleared in place.
            out = super(Grouped, self).forward(x, index, **named)
            out.detach().narrow(found[0].dim, rows, size - rows).zero_()
            return out
        spilled = torch.where(real[index], index, size)
        out = super(Grouped, self).forward(x, spilled, dim_size=size + 1, dim=found[0].dim)
        return out.narrow(found[0].dim, 0, size).contiguous()


class Equilibrium(Grouped):
    def _aggregate(self, groups: Rows, x: Tensor, *args: Any, **named: Any) -> Tensor:
        self._call().pending = [self._call().mask(groups)]
        return super()._aggregate(groups, x, *args, **named)

    def reg(self, y: Tensor) -> Tensor:
        pending = self._call().pending
        if not pending or pending[0].size(0) != y.size(0):
            return super().reg(y)
        return self.softplus(self.lamb) * masked_mean(y.square().sum(-1), pending[0])


class Dense(Grouped):
    """One that goes through a dense batch. Pad edges and moved edges may leave its index unsorted."""

    def _aggregate(self, groups: Rows, x: Tensor, index: Tensor | None = None, **named: Any) -> Tensor:
        self.assert_index_present(index)
        assert index is not None
        return self._reduce(groups, x, self._call().tag(index, Index((groups,))), **named)

    def _reduce(self, groups: Rows, x: Tensor, index: Tensor, **named: Any) -> Tensor:
        return super()._aggregate(groups, x, index, **named)

    def to_dense_batch(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        fill_value: float = 0.0,
        max_num_elements: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        self.assert_two_dimensional_input(x, dim)
        if self._call().tag_of(index) is None:
            self.assert_sorted_index(index)
        return dense.to_dense_batch(self._call(), x, index, fill_value, max_num_elements, dim_size)

    def _dense(self, x: Tensor, index: Tensor, named: dict[str, Any]) -> tuple[Tensor, Tensor]:
        """The dense batch, and the length of the unpadded one."""
        x, _ = self.to_dense_batch(x, index, **named)
        return x, dense.columns_of(self._call(), x).sum()


class Recurrent(Dense):
    def _reduce(self, groups: Rows, x: Tensor, index: Tensor, **named: Any) -> Tensor:
        x, length = self._dense(x, index, named)
        states = (self.lstm if hasattr(self, "lstm") else self.gru)(x)[0]
        return states.index_select(1, length.view(1) - 1)[:, 0]


class Monoid(Dense):
    """`LCMAggregation` joins neighbours in pairs, level by level. One without a partner passes as it is."""

    def _reduce(self, groups: Rows, x: Tensor, index: Tensor, **named: Any) -> Tensor:
        x, length = self._dense(self.lin(x).relu() if self.project else x, index, named)
        while x.size(1) > 1:
            x = refilled(x, x.size(1) + x.size(1) % 2, 1)
            left, right = x[:, 0::2].flatten(0, 1), x[:, 1::2].flatten(0, 1)
            joined = (self.gru_cell(left, right) + self.gru_cell(right, left)) / 2
            paired = numbers(x.size(1) // 2, x) * 2 + 1 < length
            x, length = (
                torch.where(paired[:, None], joined.view(x.size(0), -1, x.size(2)), x[:, 0::2]),
                (length + 1) // 2,
            )
        return x[:, 0]


class Patches(Dense):
    """`PatchTransformerAggregation` has as many patches as fit in the longest group and one more row."""

    def _reduce(self, groups: Rows, x: Tensor, index: Tensor, **named: Any) -> Tensor:
        if named.get("max_num_elements") is not None:
            return super()._reduce(groups, x, index, **named)
        x, length = self._dense(self.lin(x), index, named)
        count = x.size(1) // self.patch_size + 1
        used = numbers(count, x) < ((length + 1) // self.patch_size).clamp(min=1)
        x = self.pad_projector(refilled(x, count * self.patch_size, 1).view(x.size(0), count, -1))
        x = x + self.pe(numbers(count, x))
        for block in self.blocks:
            x = block(x, x, y_mask=used.expand(x.size(0), -1))
        return self.fc(torch.cat([_over_patches(x.transpose(0, 1), used, name) for name in self.aggrs], dim=1))


def _over_patches(x: Tensor, used: Tensor, name: str) -> Tensor:
    if name in ("min", "max"):
        return getattr(x.masked_fill(~spread(used, x), torch.inf if name == "min" else -torch.inf), name)(0)[0]
    count, mean = used.sum(), masked_mean(x, used, dim=0)
    if name in ("sum", "mean"):
        return mean * count if name == "sum" else mean
    variance = masked_mean((x - mean).square(), used, dim=0) * count / (count - 1)
    return variance if name == "var" else variance.sqrt()


class AnyOrder(Mixin):
    """Without masks: a dense batch of a stated size, from an index in any order."""

    def to_dense_batch(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        fill_value: float = 0.0,
        max_num_elements: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        self.assert_index_present(index)
        self.assert_two_dimensional_input(x, dim)
        return dense.to_stated_batch(x, index, fill_value, max_num_elements, dim_size)
