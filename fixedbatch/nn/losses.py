"""Means and losses over the real rows. Each is zero, with zero gradients, where there are none."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

from torch import Tensor
from torch.nn import functional

from .masks import spread, widened, zeroed


def masked_mean(values: Tensor, mask: Tensor, dim: int | None = None) -> Tensor:
    """`values[mask].mean()` in static shapes; with `dim`, the mean along that dimension alone.

    `mask` has the leading dimensions of `values`. What it leaves out may be NaN.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_mean
        >>> masked_mean(torch.tensor([1.0, 3.0, float("nan")]), torch.tensor([True, True, False]))
        tensor(2.)
    """
    keep = spread(mask, values).expand_as(values)
    kept = widened(zeroed(values, keep))
    total, count = (kept.sum(), keep.sum()) if dim is None else (kept.sum(dim), keep.sum(dim))
    return (total / count.clamp(min=1)).to(values.dtype if values.is_floating_point() else kept.dtype)


def masked_loss(
    loss: Callable[..., Tensor],
    input: Tensor,
    target: Tensor,
    mask: Tensor,
    *,
    per_atom: Tensor | None = None,
    **options: Any,
) -> Tensor:
    """The mean of an element-wise `loss`, such as `F.huber_loss`, over real rows and labels that are not NaN.

    `per_atom` holds the atoms of each row, as `batch.ptr.diff()` does. Both `input` and `target` are divided by it,
    so that energies are compared per atom.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_loss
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
    if per_atom is not None:
        if per_atom.shape != target.shape[:1]:
            raise ValueError(
                f"per_atom has the shape {list(per_atom.shape)}, but there are {target.size(0)} rows.\n"
                "Pass the number of atoms in each slot, as in batch.ptr.diff()."
            )
        atoms = per_atom.clamp(min=1).view(-1, *[1] * (target.dim() - 1))
        input, target = input / atoms, target / atoms
    return masked_mean(loss(input, target.to(input.dtype), reduction="none", **options), keep)


def masked_mse_loss(input: Tensor, target: Tensor, mask: Tensor, *, per_atom: Tensor | None = None) -> Tensor:
    """`F.mse_loss` over real rows and labels that are not NaN. `per_atom` is as for `masked_loss`.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_mse_loss
        >>> input, target = torch.tensor([1.0, 2.0, 99.0]), torch.tensor([3.0, 2.0, 0.0])
        >>> masked_mse_loss(input, target, torch.tensor([True, True, False]))
        tensor(2.)
    """
    return masked_loss(functional.mse_loss, input, target, mask, per_atom=per_atom)


def masked_l1_loss(input: Tensor, target: Tensor, mask: Tensor, *, per_atom: Tensor | None = None) -> Tensor:
    """`F.l1_loss` over real rows and labels that are not NaN. `per_atom` is as for `masked_loss`.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_l1_loss
        >>> input, target = torch.tensor([1.0, 2.0, 99.0]), torch.tensor([3.0, 2.0, 0.0])
        >>> masked_l1_loss(input, target, torch.tensor([True, True, False]))
        tensor(1.)
    """
    return masked_loss(functional.l1_loss, input, target, mask, per_atom=per_atom)


def masked_binary_cross_entropy_with_logits(input: Tensor, target: Tensor, mask: Tensor, **options: Any) -> Tensor:
    """`F.binary_cross_entropy_with_logits` over real rows and labels that are not NaN.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_binary_cross_entropy_with_logits
        >>> logits, target = torch.tensor([0.0, 9.0]), torch.tensor([1.0, 0.0])
        >>> masked_binary_cross_entropy_with_logits(logits, target, torch.tensor([True, False]))
        tensor(0.6931)
    """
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

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_cross_entropy
        >>> scores, target = torch.tensor([[0.0, 0.0], [9.0, 0.0]]), torch.tensor([1, 1])
        >>> masked_cross_entropy(scores, target, torch.tensor([True, False]))
        tensor(0.6931)
    """
    loss = partial(functional.cross_entropy, label_smoothing=label_smoothing)
    if target.shape != input.shape or not target.is_floating_point() or input.dim() != 2:
        return _by_class(loss, input, target, mask, weight, ignore_index)
    keep = spread(mask, target[:, 0]) & ~target.isnan().any(1)
    input = widened(zeroed(input, keep[:, None]))
    return masked_mean(loss(input, zeroed(target, keep[:, None]).to(input.dtype), weight, reduction="none"), keep)


def masked_nll_loss(
    input: Tensor, target: Tensor, mask: Tensor, weight: Tensor | None = None, ignore_index: int = -100
) -> Tensor:
    """`F.nll_loss` of `[rows, classes]` log-probabilities, over real rows whose label is not NaN or `ignore_index`.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_nll_loss
        >>> input, target = torch.tensor([[-1.0, -2.0], [-3.0, -4.0]]), torch.tensor([1, 0])
        >>> masked_nll_loss(input, target, torch.tensor([True, False]))
        tensor(2.)
    """
    return _by_class(functional.nll_loss, input, target, mask, weight, ignore_index)


def masked_accuracy(input: Tensor, target: Tensor, mask: Tensor, ignore_index: int = -100) -> Tensor:
    """The share of real rows with a label whose class is predicted. Labels of NaN or `ignore_index` do not count.

    `input` holds scores as `[rows, classes]`, or the predicted classes as `[rows]`.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import masked_accuracy
        >>> scores, target = torch.tensor([[0.1, 0.9], [0.8, 0.2], [0.0, 0.0]]), torch.tensor([1, 1, 0])
        >>> masked_accuracy(scores, target, torch.tensor([True, True, False]))
        tensor(0.5000)
    """
    if (input.dim() == 1 and input.is_floating_point()) or (input.dim() == 2 and input.size(1) == 1):
        raise ValueError("input has one score for each row, which names no class.\nPass classes, as in logits > 0.")
    keep = _labelled(input[:, None] if input.dim() == 1 else input, target, mask, ignore_index)
    hits = (input if input.dim() == 1 else input.argmax(1)) == target
    return masked_mean(hits.to(widened(input).dtype), keep)


def _labelled(input: Tensor, target: Tensor, mask: Tensor, ignore_index: int) -> Tensor:
    if input.dim() != 2 or target.shape != input.shape[:1]:
        raise ValueError(
            f"input has the shape {list(input.shape)} and target {list(target.shape)}.\n"
            "Pass scores as [rows, classes], and classes as [rows]."
        )
    return spread(mask, target) & ~target.isnan() & (target.long() != ignore_index)


def _by_class(
    loss: Callable[..., Tensor], input: Tensor, target: Tensor, mask: Tensor, weight: Tensor | None, ignore_index: int
) -> Tensor:
    keep = _labelled(input, target, mask, ignore_index)
    target = zeroed(target, keep).long()
    losses = loss(widened(zeroed(input, keep[:, None])), target, weight, reduction="none")
    if weight is None:
        return masked_mean(losses, keep)
    total = zeroed(weight[target], keep).sum()
    return zeroed(losses, keep).sum() / total.masked_fill(total == 0, 1)
