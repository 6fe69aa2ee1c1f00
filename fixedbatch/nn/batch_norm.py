"""Batch normalization over the real rows."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from .masks import is_eager, refilled, rows_to_slice, spread, widened, zeroed

_BITS = {torch.float32: torch.int32, torch.float64: torch.int64}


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


def batch_norm(layer: _BatchNorm, unmasked: Callable[[Tensor], Tensor], x: Tensor, mask: Tensor, dim: int) -> Tensor:
    """What `unmasked`, the forward of the torch batch norm `layer`, gives for the real rows along `dim`."""
    keep, rows = spread(mask, x, dim), rows_to_slice(mask)
    if rows is not None and rows > 1 and mask.dim() == 1:
        return refilled(unmasked(x.narrow(dim, 0, rows)), len(mask), dim)

    layer._check_input_dim(x)
    running = None if layer.running_mean is None else (layer.running_mean, layer.running_var)
    count = keep.expand_as(x[:, :1]).sum() if layer.training or running is None else None
    by_hand = count is not None and x.dim() == 2 and x.dtype in _BITS and is_eager(x)
    out, mean, var = (_ByHand.apply if by_hand else _normalized)(
        x, layer.weight, layer.bias, keep, count, running, layer.eps
    )
    if count is not None and layer.training and layer.track_running_stats:
        enough = count > 1
        layer.num_batches_tracked.add_(enough)  # type: ignore[union-attr]
        track(layer, mean, var * count / (count - 1).clamp(min=1), enough)
    return out


def _statistic(total: Tensor, count: Tensor, running: Any, at: int) -> Tensor:
    mean = total / count.clamp(min=1)
    return mean if running is None else torch.where(count > 1, mean, running[at])


def _normalized(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, keep: Tensor, count: Tensor | None, running: Any, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result, with the mean and variance: those of the `count` real rows, or without it the `running` pair."""
    wide, channels, across = widened(zeroed(x, keep)), (-1,) + (1,) * (x.dim() - 2), [0, *range(2, x.dim())]
    weights = keep.to(wide.dtype)
    mean = running[0] if count is None else _statistic(wide.sum(across), count, running, 0)
    centred = (wide - mean.view(channels)) * weights
    var = running[1] if count is None else _statistic((centred * centred).sum(across), count, running, 1)
    scale = torch.rsqrt(widened(var) + eps)
    out = centred * (scale if weight is None else scale * weight).view(channels)
    return (out if bias is None else torch.addcmul(out, weights, bias.view(channels))).to(x.dtype), mean, var


class _ByHand(torch.autograd.Function):
    """`_normalized` of a matrix in training, where no compiler fuses it. It allocates three tensors, not a dozen."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Any, bias: Any, keep: Tensor, count: Tensor, running: Any, eps: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        weights, centred = keep.to(x.dtype), _cleared(x, keep)
        mean = _statistic(centred.sum(0), count, running, 0)
        out = centred.addcmul_(weights, mean, value=-1).square()
        var = _statistic(out.sum(0), count, running, 1)
        inverse = torch.rsqrt(var + eps)
        scale = inverse if weight is None else inverse * weight
        torch.mul(centred, scale, out=out)
        ctx.save_for_backward(x, weight, bias, keep, count, centred, inverse, scale)
        ctx.running, ctx.eps = running and (mean, var), eps
        ctx.mark_non_differentiable(mean, var)
        return out if bias is None else out.addcmul_(weights, bias), mean, var

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, keep, count, centred, inverse, scale = ctx.saved_tensors
        needs = ctx.needs_input_grad
        if torch.is_grad_enabled():  # The gradient is to be differentiated in turn, as forces are.
            out = _normalized(x, weight, bias, keep, count, ctx.running, ctx.eps)[0]
            inputs = [each for each, needed in zip((x, weight, bias), needs) if needed]
            found = iter(torch.autograd.grad(out, inputs, grad, create_graph=True))
            return tuple(next(found) if needed else None for needed in needs)
        grad = _cleared(grad, keep)
        of_bias, of_weight = grad.sum(0), (grad * centred).sum(0) * inverse
        share = (count > 1 if ctx.running else count > 0).to(x.dtype) / count.clamp(min=1)
        grad.addcmul_(centred, of_weight * inverse * share, value=-1).addcmul_(keep * share, of_bias, value=-1)
        return tuple(
            each if needed else None for each, needed in zip((grad.mul_(scale), of_weight, of_bias, *[None] * 4), needs)
        )


def _cleared(x: Tensor, keep: Tensor) -> Tensor:
    """`zeroed`, outside autograd. Clearing the bits is several times as fast as `torch.where` on a CPU."""
    bits = _BITS[x.dtype]
    return (x.view(bits) & -keep.to(bits)).view(x.dtype)


def track(layer: Any, mean: Tensor, var: Tensor, where: Tensor) -> None:
    """Move the running statistics of `layer` towards `mean` and `var`, but only `where` there were rows enough."""
    step = layer.momentum
    if step is None:
        step = 1 / layer.num_batches_tracked.clamp(min=1).to(mean.dtype)
    for running, value in ((layer.running_mean, mean), (layer.running_var, var)):
        running.add_(zeroed((value.detach() - running) * step, where).to(running.dtype))
