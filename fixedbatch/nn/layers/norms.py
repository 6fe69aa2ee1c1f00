"""The converted norms. Pad rows go in as zeros, count for nothing, and come out finite."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.utils import scatter

from ..batch_norm import batch_norm
from ..losses import masked_mean
from ..masks import spread, widened, zeroed
from ..rules.scope import GRAPH_SLOTS, Rows
from .base import Converted, Lengths, Mixin, Unsupported, find_rows


class BatchNorm(Converted):
    @staticmethod
    def locate(layer: Module, lengths: Lengths, input: Tensor) -> tuple[Rows, ...]:
        return (find_rows(input, lengths),)

    def forward(self, input: Tensor) -> Tensor:
        return batch_norm(self, super().forward, input, *self._mask(input), self._call().tallies)


class RowNorm(Converted):
    """Torch's norms that keep the rows of dimension 0 apart. They need a look, but no conversion."""

    optional = True

    @staticmethod
    def locate(layer: Module, lengths: Lengths, input: Tensor) -> tuple[Rows, ...]:
        if getattr(layer, "track_running_stats", False) or any(size in lengths for size in input.shape[1:]):
            raise Unsupported("takes statistics across padded rows, and has no masked form")
        return ()


class GroupedNorm(Converted):
    """PyG's norms by graph. The pad rows become one more group."""

    @staticmethod
    def locate(
        layer: Any, lengths: Lengths, x: Tensor, batch: Tensor | None = None, *size: Any, **named: Any
    ) -> tuple[Rows, ...]:
        if x.dim() != 2:
            raise Unsupported(f"gets a tensor of {x.dim()} dimensions, but is masked only for 2")
        rows = find_rows(x, lengths, 0)
        unsized = batch is not None and _size(size, named) is None
        if unsized and lengths.get(int(batch.max()) + 1) != GRAPH_SLOTS:  # type: ignore[union-attr]
            raise Unsupported("groups rows by something other than their graph, and is not told how many groups")
        return (rows,)

    def forward(self, x: Tensor, batch: Tensor | None = None, *size: Any, **named: Any) -> Tensor:
        mask = self._mask(x)[0]
        keep = spread(mask, x)
        out = self._normalize(widened(zeroed(x, keep)), mask, batch, _size(size, named))
        return zeroed(out, keep).to(x.dtype)

    def _normalize(self, x: Tensor, mask: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        groups, count = self._groups(mask, batch, size)
        return super().forward(x, groups, count + 1)

    def _groups(self, mask: Tensor, batch: Tensor | None, size: int | None) -> tuple[Tensor, int]:
        """Each row's group, and the number of groups, which is also the group of the pad rows."""
        if batch is None:
            return (~mask).long(), 1
        count = self._call().mask(GRAPH_SLOTS).size(0) if size is None else size
        return batch.masked_fill(~mask, count), count


class LayerNorm(GroupedNorm):
    def _normalize(self, x: Tensor, mask: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        if batch is not None:
            return super()._normalize(x, mask, batch, size)
        # Without `batch`, PyG adds `eps` to the deviation rather than to the variance.
        x = x - masked_mean(x, mask)
        deviation = masked_mean(x * x, mask).clamp(min=torch.finfo(x.dtype).tiny).sqrt()
        out = x / (deviation + self.eps)
        return out if self.weight is None else out * self.weight + self.bias


class InstanceNorm(GroupedNorm):
    def _normalize(self, x: Tensor, mask: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        if not (self.training and self.track_running_stats):
            return super()._normalize(x, mask, batch, size)
        groups, count = self._groups(mask, batch, size)
        rows, mean, var = _moments(x, groups, count)
        # The running statistics average over graphs, of which only the real ones count.
        graphs = self._call().mask(GRAPH_SLOTS)
        if size is None or batch is None:
            graphs = torch.arange(count, device=x.device) <= groups.masked_fill(~mask, -1).max()
        elif size != graphs.size(0):
            graphs = graphs.new_ones(size)
        unbiased = var * rows / (rows - 1).clamp(min=1)
        _track(self, masked_mean(mean[:-1], graphs, dim=0), masked_mean(unbiased[:-1], graphs, dim=0), mask.any())
        out = (x - mean[groups]) * torch.rsqrt(var + self.eps)[groups]
        return out if self.weight is None else out * self.weight + self.bias


class InPlaceStatistics(Mixin):
    """PyG's `InstanceNorm` replaces its buffers. A device that holds them needs them written to."""

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        held = {name: self._buffers[name] for name in ("running_mean", "running_var")}
        self._buffers.update({name: buffer.clone() for name, buffer in held.items()})
        out = super().forward(*args, **kwargs)
        for name, buffer in held.items():
            self._buffers[name] = buffer.copy_(self._buffers[name].detach())
        return out


class HeteroBatchNorm(Converted):
    @staticmethod
    def locate(layer: Module, lengths: Lengths, x: Tensor, type_vec: Tensor) -> tuple[Rows, ...]:
        return (find_rows(x, lengths, 0),)

    def forward(self, x: Tensor, type_vec: Tensor) -> Tensor:
        mask = self._mask(x)[0]
        keep = spread(mask, x)
        wide, types = widened(zeroed(x, keep)), zeroed(type_vec, mask)
        mean, var = self.running_mean, self.running_var
        if self.training or not self.track_running_stats:
            # As in PyG, no gradient flows through the statistics.
            moments = _moments(wide.detach(), type_vec.masked_fill(~mask, self.num_types), self.num_types)
            rows, mean, var = (each[:-1] for each in moments)
            if self.track_running_stats:
                if self.momentum is None:
                    self.num_batches_tracked.add_(mask.any().long())
                _track(self, mean, var, rows > 0)
        out = (wide - mean[types]) / var.clamp(min=self.eps).sqrt()[types]
        return zeroed(out * self.weight[types] + self.bias[types] if self.affine else out, keep).to(x.dtype)


def _size(size: tuple[Any, ...], named: dict[str, Any]) -> int | None:
    """The number of groups, which PyG's norms take under two names."""
    return size[0] if size else named.get("batch_size", named.get("dim_size"))


def _moments(x: Tensor, groups: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rows, mean and biased variance of `count` groups and of the padding."""
    rows = scatter(torch.ones_like(x[:, :1]), groups, 0, count + 1)
    mean = scatter(x, groups, 0, count + 1) / rows.clamp(min=1)
    return rows, mean, scatter((x - mean[groups]).square(), groups, 0, count + 1) / rows.clamp(min=1)


def _track(layer: Any, mean: Tensor, var: Tensor, where: Tensor) -> None:
    """Move the running statistics of `layer` towards `mean` and `var`, but only `where` there were rows."""
    step = layer.momentum
    if step is None:
        step = 1 / layer.num_batches_tracked.clamp(min=1).to(mean.dtype)
    for running, value in ((layer.running_mean, mean), (layer.running_var, var)):
        running.add_(zeroed((value.detach() - running) * step, where).to(running.dtype))
