"""Finding the loss as PopTorch does: not among the outputs, but as the last of the marked operations."""

from __future__ import annotations

from typing import Any, Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from ..errors import Error, require


def identity_loss(x: Tensor, reduction: str) -> Tensor:
    """Mark `x`, after a reduction of "sum", "mean" or "none", as the loss to train on."""
    require(reduction in ("sum", "mean", "none"), f"reduction must be 'sum', 'mean' or 'none', but is {reduction!r}.")
    if has_torch_function((x,)):
        return handle_torch_function(identity_loss, (x,), x, reduction)
    return x.clone() if reduction == "none" else getattr(x, reduction)()


#: The functions whose results PopTorch takes for losses.
_MARKED = {
    identity_loss,
    F.binary_cross_entropy,
    F.binary_cross_entropy_with_logits,
    F.cosine_embedding_loss,
    F.cross_entropy,
    F.ctc_loss,
    F.hinge_embedding_loss,
    F.kl_div,
    F.l1_loss,
    F.margin_ranking_loss,
    F.mse_loss,
    F.multilabel_soft_margin_loss,
    F.nll_loss,
    F.poisson_nll_loss,
    F.smooth_l1_loss,
    F.soft_margin_loss,
    F.triplet_margin_loss,
}
_WRAP = "Wrap the loss to train on in fixedbatch.ipu.identity_loss(loss, reduction='sum')."


class LossRecorder(TorchFunctionMode):
    """Computes the losses inside its `with` block as the device does, and notes them."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[tuple[str, Tensor]] = []

    def __torch_function__(
        self,
        func: Callable[..., Tensor],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        if func not in _MARKED:
            return func(*args, **kwargs) if kwargs else func(*args)
        classifies = func is F.nll_loss or func is F.cross_entropy
        loss = _over_classes(func, *args, **(kwargs or {})) if classifies else func(*args, **(kwargs or {}))
        self.losses.append((func.__name__, loss))
        return loss.clone()  # What the model does to the result in place is no part of the marked loss.

    def check(self) -> None:
        """Insist on one scalar loss, the last, that all others flow into."""
        if not self.losses:
            raise Error(f"The model computes no loss that PopTorch recognizes.\n{_WRAP}")
        *earlier, (name, loss) = self.losses
        sources = _ancestors(loss) if earlier else set()
        for other, value in earlier:
            if value.grad_fn not in sources:
                raise Error(f"The model has independent losses, {other} and {name}, and may have only one.\n{_WRAP}")
        if loss.numel() != 1:
            raise Error(
                f"The last loss that PopTorch recognizes is {name}, of shape {list(loss.shape)}. "
                f"What follows it, such as a mask, would not reach the gradients.\n{_WRAP}"
            )


def _over_classes(func: Callable[..., Tensor], input: Tensor, target: Tensor, **settings: Any) -> Tensor:
    """The device's mean divides by at least 1, so it is 0 where every target is ignored, and torch's is NaN."""
    loss = func(input, target, **settings)
    if loss.dim() or not loss.isnan() or (target != settings["ignore_index"]).any():
        return loss
    return func(input, target, **{**settings, "reduction": "sum", "size_average": None, "reduce": None})


def _ancestors(tensor: Tensor) -> set[torch.autograd.graph.Node]:
    found: set[torch.autograd.graph.Node] = set()
    waiting = [tensor.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            waiting += [source for source, _ in node.next_functions]
    return found
