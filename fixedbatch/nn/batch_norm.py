"""Batch normalization over the real rows."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from .masks import refilled, rows_to_slice, spread, widened, zeroed


class MaskedBatchNorm(torch.nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`, with the same arguments and `state_dict`, over the rows where `mask` is true.

    Other rows come out as zeros. With fewer than two real rows, running statistics are used and left alone.

    Example:
        >>> x, mask = torch.tensor([[1.0], [3.0], [99.0]]), torch.tensor([True, True, False])
        >>> MaskedBatchNorm(1)(x, mask).round().flatten().tolist()
        [-1.0, 1.0, 0.0]
    """

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return batch_norm(self, super().forward, x, mask, 0)


def batch_norm(layer: Any, unmasked: Callable[[Tensor], Tensor], x: Tensor, mask: Tensor, dim: int) -> Tensor:
    """What `unmasked`, the forward of the torch batch norm `layer`, gives for the real rows along `dim`."""
    keep, rows = spread(mask, x, dim), rows_to_slice(mask)
    if rows is not None and rows > 1 and mask.dim() == 1:
        return refilled(unmasked(x.narrow(dim, 0, rows)), len(mask), dim)

    layer._check_input_dim(x)
    wide, channels = widened(zeroed(x, keep)), (-1,) + (1,) * (x.dim() - 2)
    weights, mean, var = keep.to(wide.dtype), layer.running_mean, layer.running_var
    if layer.training or mean is None:
        across = [0, *range(2, x.dim())]
        count = weights.expand_as(x[:, :1]).sum()
        mean = wide.sum(across) / count.clamp(min=1)
        if layer.running_mean is not None:
            mean = torch.where(count > 1, mean, layer.running_mean)
        centred = (wide - mean.view(channels)) * weights
        var = (centred * centred).sum(across) / count.clamp(min=1)
        if layer.running_mean is not None:
            var = torch.where(count > 1, var, layer.running_var)
        if layer.training and layer.track_running_stats:
            unbiased = var * count / (count - 1).clamp(min=1)
            layer.num_batches_tracked.add_((count > 1).to(layer.num_batches_tracked.dtype))
            track(layer, mean, unbiased, count > 1)
    else:
        centred = (wide - mean.view(channels)) * weights
    scale = torch.rsqrt(widened(var) + layer.eps)
    out = centred * (scale if layer.weight is None else scale * layer.weight).view(channels)
    return (out if layer.bias is None else torch.addcmul(out, weights, layer.bias.view(channels))).to(x.dtype)


def track(layer: Any, mean: Tensor, var: Tensor, where: Tensor) -> None:
    """Move the running statistics of `layer` towards `mean` and `var`, but only `where` there were rows enough."""
    step = layer.momentum
    if step is None:
        step = 1 / layer.num_batches_tracked.clamp(min=1).to(mean.dtype)
    for running, value in ((layer.running_mean, mean), (layer.running_var, var)):
        running.add_(zeroed((value.detach() - running) * step, where).to(running.dtype))
