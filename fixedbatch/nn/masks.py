"""The two forms of a layer: sliced, which is cheaper, and masked, whose shapes are static."""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Iterator

import torch
from torch import Tensor

_FORCED: ContextVar[bool] = ContextVar("masked_form", default=False)
is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", None) or torch._utils.is_compiling


@contextmanager
def masked_form() -> Iterator[None]:
    """Within the block, layers run as they do when traced or on an accelerator: masked, never sliced.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import MaskedBatchNorm, masked_form
        >>> norm, x, mask = MaskedBatchNorm(3), torch.randn(8, 3), torch.arange(8) < 6
        >>> with masked_form():
        ...     masked = norm(x, mask)
        >>> torch.allclose(masked, norm(x, mask), atol=1e-4)
        True
    """
    token = _FORCED.set(True)
    try:
        yield
    finally:
        _FORCED.reset(token)


def is_eager(like: Tensor) -> bool:
    """Whether operations on tensors such as `like` run one by one, with nothing to record or transform them."""
    if is_compiling() or type(like) is not Tensor or like.device.type not in ("cpu", "cuda"):
        return False
    watched = torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()
    return not (watched or torch.jit.is_tracing())


def may_slice(like: Tensor) -> bool:
    """Whether shapes may follow the values of tensors such as `like`, since they are at hand."""
    return is_eager(like) and like.device.type == "cpu" and not _FORCED.get()


def rows_to_slice(mask: Tensor, known: dict[object, Any]) -> int | None:
    """The number of real rows, if they come first and a layer may slice them off. `known` lasts for one call."""
    if not may_slice(mask):
        return None
    if id(mask) not in known:
        count = int(mask.count_nonzero())
        known[id(mask)] = count if mask[:count].all() else None, mask  # Holding it keeps its id from being reused.
    return known[id(mask)][0]


def refilled(real: Tensor, length: int, dim: int) -> Tensor:
    """`real` followed by zeros, up to `length` along `dim`."""
    return torch.cat([real, real.new_zeros((*real.shape[:dim], length - real.size(dim), *real.shape[dim + 1 :]))], dim)


def spread(mask: Tensor, like: Tensor, dim: int = 0) -> Tensor:
    """`mask`, which runs along `like` from `dim` on, shaped to broadcast against it."""
    if mask.dtype != torch.bool or mask.shape != like.shape[dim : dim + mask.dim()]:
        raise ValueError(
            f"A {mask.dtype} mask of shape {list(mask.shape)} does not fit a tensor of shape {list(like.shape)}.\n"
            "Pass the bool mask of the axis that the tensor runs along: nodes_mask, edges_mask or graphs_mask."
        )
    return mask.reshape((1,) * dim + tuple(mask.shape) + (1,) * (like.dim() - dim - mask.dim()))


def zeroed(x: Tensor, keep: Tensor) -> Tensor:
    """Zero where `keep` is false. Unlike a product, this lets no NaN through, forward or backward."""
    return torch.where(keep, x, x.new_zeros(()))


def widened(x: Tensor) -> Tensor:
    """`x` in a dtype that can count and sum thousands of rows."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device)
