"""Batch normalization over the real rows."""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import torch
from torch import Tensor

from .masks import is_eager, refilled, rows_to_slice, spread, widened, zeroed

_BITS = {torch.float32: torch.int32, torch.float64: torch.int64}


class MaskedBatchNorm(torch.nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`, with the same arguments and `state_dict`, over the rows where `mask` is true.

    Other rows come out as zeros. With fewer than two real rows, running statistics are used and left alone.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import MaskedBatchNorm
        >>> x, mask = torch.tensor([[1.0], [3.0], [99.0]]), torch.tensor([True, True, False])
        >>> MaskedBatchNorm(1)(x, mask).round().flatten().tolist()
        [-1.0, 1.0, 0.0]
    """

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        return zeroed(batch_norm(self, super().forward, x, mask, 0, {}), spread(mask, x))


class Tally(NamedTuple):
    """What follows from a mask alone, and so serves every norm on its axis."""

    #: The mask, shaped to broadcast: as bools, as ones and zeros, and as integers with all bits or none.
    keep: Tensor
    weights: Tensor
    bits: Tensor | None
    #: Whether each channel has two values or more.
    enough: Tensor
    #: The weight of a value in a mean, that if there are `enough`, and the factor that makes a variance unbiased.
    share: Tensor
    counted: Tensor
    unbias: Tensor


def _tally(x: Tensor, keep: Tensor, by_hand: bool) -> Tally:
    weights = keep.to(torch.promote_types(x.dtype, torch.float32))
    total = (weights if x.dim() == 2 else weights.expand_as(x[:, :1])).sum().clamp(min=1)
    bits, enough, share = -keep.to(_BITS[x.dtype]) if by_hand else None, total > 1, total.reciprocal()
    return Tally(keep, weights, bits, enough, share, share * enough, total / (total - 1).clamp(min=1))


def batch_norm(
    layer: Any, unmasked: Callable[[Tensor], Tensor], x: Tensor, mask: Tensor, dim: int, tallies: dict[object, Any]
) -> Tensor:
    """What `unmasked`, the forward of the torch batch norm `layer`, gives for the real rows along `dim`.

    The other rows are finite, and pass on no gradient. `tallies` is shared by the norms of one forward pass.
    """
    keep, rows = spread(mask, x, dim), rows_to_slice(mask, tallies)
    if rows is not None and rows > 1 and mask.dim() == 1:
        return refilled(unmasked(x.narrow(dim, 0, rows)), len(mask), dim)

    layer._check_input_dim(x)
    training, running_mean = layer.training, layer.running_mean
    running = None if running_mean is None else (running_mean, layer.running_var)
    fixed = running is not None and not training
    alike = running is None or running_mean.dtype == x.dtype
    if not fixed and alike and x.dim() == 2 and x.dtype in _BITS and is_eager(x):
        key = id(mask), x.dtype  # A tally holds a view of its mask, so the id is not used again.
        tally = tallies[key] = tallies.get(key) or _tally(x, keep, True)
        out, mean, var, _ = _ByHand.apply(x, layer.weight, layer.bias, tally, running, layer.eps)
    else:
        tally = _tally(x, keep, False)
        out, mean, var = _normalized(layer, x, tally, running, fixed)
    if training and running is not None and layer.track_running_stats:
        step = layer.momentum
        batches = layer.num_batches_tracked.add_(tally.enough)
        step = 1 / batches.clamp(min=1).to(running_mean.dtype) if step is None else step
        # Without enough rows, these are the running statistics themselves, which so stay as they are.
        for old, new in zip(running, (mean, var * tally.unbias)):
            old.lerp_(new.detach().to(old.dtype), step)
    return out


def _statistic(total: Tensor, tally: Tally, running: Any, at: int) -> Tensor:
    return total * tally.share if running is None else torch.where(tally.enough, total * tally.share, running[at])


def _normalized(layer: Any, x: Tensor, tally: Tally, running: Any, fixed: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The result, with the mean and variance: those of the real rows, or if `fixed` the `running` pair."""
    wide, channels, across = widened(zeroed(x, tally.keep)), (-1,) + (1,) * (x.dim() - 2), [0, *range(2, x.dim())]
    mean = running[0] if fixed else _statistic(wide.sum(across), tally, running, 0)
    centred = (wide - mean.view(channels)) * tally.weights
    var = running[1] if fixed else _statistic((centred * centred).sum(across), tally, running, 1)
    scale = torch.rsqrt(widened(var) + layer.eps)
    out = centred * (scale if layer.weight is None else scale * layer.weight).view(channels)
    out = out if layer.bias is None else torch.addcmul(out, tally.weights, layer.bias.view(channels))
    return out.to(x.dtype), mean, var


def _cleared(x: Tensor, bits: Tensor) -> Tensor:
    """`zeroed`, outside autograd, and several times as fast as `torch.where` on a CPU."""
    return (x.view(bits.dtype) & bits).view(x.dtype)


class _ByHand(torch.autograd.Function):
    """`_normalized` of a matrix in training, where no compiler fuses it. It allocates three tensors, not a dozen."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, *more: Any) -> tuple[Tensor, ...]:
        tally, running, eps = more
        centred = _cleared(x, tally.bits)
        mean = _statistic(centred.sum(0), tally, running, 0)
        out = centred.addcmul_(tally.weights, mean, value=-1) * centred
        var = _statistic(out.sum(0), tally, running, 1)
        inverse = (var + eps).rsqrt_()
        scale = inverse if weight is None else inverse * weight
        torch.mul(centred, scale, out=out) if bias is None else torch.addcmul(bias, centred, scale, out=out)
        # `centred` is an output only so that it can be saved in place of `x`, and still be differentiated.
        ctx.save_for_backward(centred, weight)
        ctx.kept = inverse, scale, *more
        ctx.mark_non_differentiable(mean, var)
        ctx.set_materialize_grads(False)
        return out, mean, var, centred

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, *others: Tensor | None) -> tuple[Tensor | None, ...]:
        (centred, weight), (inverse, scale, tally, running, eps) = ctx.saved_tensors, ctx.kept
        share, weights = tally.counted if running else tally.share, tally.weights
        of_x = of_weight = of_bias = None
        if grad is not None and torch.is_grad_enabled():  # The gradient is to be differentiated in turn, as forces are.
            grad = zeroed(grad, tally.keep)
            inverse = torch.rsqrt(_statistic((centred * centred).sum(0), tally, running, 1) + eps)
            of_weight, of_bias = (grad * centred).sum(0) * inverse, grad.sum(0)
            of_x = (grad - (centred * (of_weight * inverse) + weights * of_bias) * share) * inverse
            of_x = of_x if weight is None else of_x * weight
        elif grad is not None:
            grad = _cleared(grad, tally.bits)
            # Torch's own kernel sums both over the rows in one pass.
            _, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward.default(
                grad, centred, scale, None, None, torch.zeros_like(scale), inverse, True, eps, (False, True, True)
            )
            grad.addcmul_(centred, of_weight * inverse * share, value=-1).addcmul_(weights, of_bias * share, value=-1)
            of_x = grad.mul_(scale)
        if others[-1] is not None:
            real = zeroed(others[-1], tally.keep)
            of_x = real - weights * (real.sum(0) * share) + (0 if of_x is None else of_x)
        grads = of_x, of_weight, of_bias, None, None, None
        return tuple(each if needed else None for each, needed in zip(grads, ctx.needs_input_grad))
