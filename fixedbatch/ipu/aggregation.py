"""Fixing the number of rows that message passing aggregates into."""

from __future__ import annotations

from functools import partial

from torch.nn import Module
from torch_geometric.nn import MessagePassing

from ..errors import whole_number


def set_aggregation_dim_size(model: Module, dim_size: int) -> None:
    """Make every `MessagePassing` layer in `model` aggregate into `dim_size` rows: the budget's `num_nodes`.

    Only a layer that gives `propagate` neither node features nor `size=` needs this. PyG would take the largest
    index in the batch, which is no fixed number.

    Examples:
        >>> import torch
        >>> from torch_geometric.nn import MessagePassing
        >>> from fixedbatch import set_aggregation_dim_size
        >>> class Sum(MessagePassing):
        ...     def message(self, weight):
        ...         return weight
        >>> layer = Sum()
        >>> set_aggregation_dim_size(layer, 5)
        >>> layer.propagate(torch.tensor([[0], [1]]), weight=torch.ones(1, 3)).shape
        torch.Size([5, 3])
    """
    hook = partial(_with_dim_size, whole_number("dim_size", dim_size, 1))
    for module in model.modules():
        if isinstance(module, MessagePassing):
            module.register_aggregate_forward_pre_hook(hook)


def _with_dim_size(dim_size: int, _: Module, inputs: tuple[dict[str, object]]) -> dict[str, object]:
    return {**inputs[-1], "dim_size": dim_size}
