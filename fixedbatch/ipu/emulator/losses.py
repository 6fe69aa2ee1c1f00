"""Finding the loss as PopTorch does: not among the outputs, but as the last of the marked operations."""

from __future__ import annotations

from typing import Any, Callable

import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function

from .errors import Error


def identity_loss(x: Tensor, reduction: str) -> Tensor:
    """Mark `x`, after a reduction of "sum", "mean" or "none", as the loss to train on."""
    if reduction not in ("sum", "mean", "none"):
        raise ValueError(f"reduction must be 'sum', 'mean' or 'none', but is {reduction!r}.")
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
    """Notes the losses that are computed inside its `with` block."""

    def __init__(self) -> None:
        super().__init__()
        self._losses: list[tuple[str, Tensor]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _MARKED:
            # A copy: what the model does to the result in place is no part of the marked loss.
            self._losses.append((func.__name__, result))
            return result.clone()
        return result

    def final(self) -> Tensor:
        """The one loss that all others flow into."""
        if not self._losses:
            raise Error(f"The model computes no loss that PopTorch recognizes.\n{_WRAP}")
        *earlier, (name, loss) = self._losses
        sources = _ancestors(loss) if earlier else set()
        for other, value in earlier:
            if value.grad_fn not in sources:
                raise Error(f"The model has independent losses, {other} and {name}, and may have only one.\n{_WRAP}")
        if loss.numel() != 1:
            raise Error(
                f"The last loss that PopTorch recognizes is {name}, of shape {list(loss.shape)}. "
                f"What follows it, such as a mask, would not reach the gradients.\n{_WRAP}"
            )
        return loss


def _ancestors(tensor: Tensor) -> set[Any]:
    found: set[Any] = set()
    waiting = [tensor.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            waiting += [source for source, _ in node.next_functions]
    return found
