"""Means and losses over the real rows. Each is zero, with zero gradients, where there are none."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

from .form import spread, widened, zeroed


def masked_mean(values: Tensor, mask: Tensor, dim: int | None = None) -> Tensor:
    """`values[mask].mean()` in static shapes; with `dim`, the mean along that dimension alone.

    `mask` has the leading dimensions of `values`. What it leaves out may be NaN.

    Example:
        >>> masked_mean(torch.tensor([1.0, 3.0, float("nan")]), torch.tensor([True, True, False]))
        tensor(2.)
    """
    keep = spread(mask, values).expand_as(values)
    kept = widened(zeroed(values, keep))
    total, count = (kept.sum(), keep.sum()) if dim is None else (kept.sum(dim), keep.sum(dim))
    return (total / count.clamp(min=1)).to(values.dtype if values.is_floating_point() else kept.dtype)


def masked_loss(loss: Callable[..., Tensor], input: Tensor, target: Tensor, mask: Tensor, **options: Any) -> Tensor:
    """The mean of an element-wise `loss`, such as `F.huber_loss`, over real rows and labels that are not NaN.

    Example:
        >>> input, target = torch.tensor([1.0, 2.0, 3.0]), torch.tensor([3.0, float("nan"), 0.0])
        >>> masked_loss(torch.nn.functional.huber_loss, input, target, torch.tensor([True, True, False]))
        tensor(1.5000)
    """
    if input.shape != target.shape:
        raise ValueError(
            f"input has the shape {list(input.shape)} and target {list(target.shape)}, which would broadcast.\n"
            "Reshape one, as in input.view_as(target)."
        )
    keep = spread(mask, target) & ~target.isnan()
    # Masking the loss alone would leave NaN times zero in the gradient.
    input, target = (zeroed(widened(each), keep) for each in (input, target))
    return masked_mean(loss(input, target.to(input.dtype), reduction="none", **options), keep)


def masked_mse_loss(input: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """`F.mse_loss` over real rows and labels that are not NaN."""
    return masked_loss(functional.mse_loss, input, target, mask)


def masked_l1_loss(input: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """`F.l1_loss` over real rows and labels that are not NaN."""
    return masked_loss(functional.l1_loss, input, target, mask)


def masked_binary_cross_entropy_with_logits(input: Tensor, target: Tensor, mask: Tensor, **options: Any) -> Tensor:
    """`F.binary_cross_entropy_with_logits` over real rows and labels that are not NaN."""
    return masked_loss(functional.binary_cross_entropy_with_logits, input, target, mask, **options)


def masked_cross_entropy(
    input: Tensor,
    target: Tensor,
    mask: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Tensor:
    """`F.cross_entropy` of `[rows, classes]` logits, over real rows whose label is neither NaN nor `ignore_index`.

    `target` holds each row's class, in any dtype, or its probabilities.
    """
    soft = target.shape == input.shape and target.is_floating_point()
    if input.dim() != 2 or not (soft or target.shape == input.shape[:1]):
        raise ValueError(
            f"input has the shape {list(input.shape)} and target {list(target.shape)}.\n"
            "Pass logits as [rows, classes], and classes as [rows] or probabilities as [rows, classes]."
        )
    known = ~target.isnan().any(1) if soft else ~target.isnan() & (target.long() != ignore_index)
    keep = spread(mask, known) & known
    input, target = widened(zeroed(input, keep[:, None])), zeroed(target, spread(keep, target))
    target = target.to(input.dtype if soft else torch.long)
    losses = functional.cross_entropy(input, target, weight, reduction="none", label_smoothing=label_smoothing)
    if soft or weight is None:
        return masked_mean(losses, keep)
    total = zeroed(weight[target], keep).sum()
    return zeroed(losses, keep).sum() / total.masked_fill(total == 0, 1)
