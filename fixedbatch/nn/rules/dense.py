"""Dense batches of one length, in which the padding neither sets that length nor takes room."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch_geometric import nn as gnn
from torch_geometric import utils

from ...assembly.batch import EXTENTS
from ..losses import masked_mean
from ..masks import is_compiling, may_slice, numbers, spread, zeroed
from .bounds import bounds_of
from .scope import BEYOND, EDGES, GRAPH_SLOTS, LONGEST, NODES, Call, DenseMask, Rows

GROUPS, LENGTH = "groups", "length"
_TAKES_MESSAGE = torch.__version__ >= "2.1"
_TOO_LONG = (
    "A graph has more nodes, or a node more edges, than in any batch of the loader that the model was made static "
    "with. Make it static with a batch whose options have a larger max_graph_nodes or max_degree."
)


def insist(condition: Tensor, message: str) -> None:
    """Raise unless `condition` holds, in a way that a compiled program keeps."""
    if _TAKES_MESSAGE:
        torch._assert_async(condition, message)
    elif type(condition) is Tensor:
        torch._assert_async(condition)


def ranks(index: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    """Each row's number within its group, and the rows of each group. `index` need not be sorted."""
    index = index.long() + 0  # XLA aborts where the result of a sort is itself the index of an addition.
    counts = index.new_zeros(groups).index_add(0, index, torch.ones_like(index))
    ordered, order = torch.sort(index, stable=True)
    within = numbers(index.size(0), index) - (counts.cumsum(0) - counts)[ordered]
    return torch.zeros_like(index).scatter(0, order, within), counts


def spread_out(
    x: Tensor, index: Tensor, rank: Tensor, fits: Tensor, groups: int, length: int, fill: Tensor | float
) -> tuple[Tensor, Tensor]:
    """The dense batch of the rows of `x` that fit, and the place of each in its flattened form."""
    places = torch.where(fits, index * length + rank, groups * length)
    blank = x.new_zeros(groups * length + 1, *x.shape[1:]) + fill
    dense = blank.to(x.dtype).index_put((places,), x)[:-1].view(groups, length, *x.shape[1:])
    return dense, places.clamp(max=groups * length - 1)


def length_for(call: Call, index: Tensor, groups: Rows, longest: Tensor) -> int:
    """The length of a dense batch by `index`, whose longest real group is `longest`."""
    call.applied(LENGTH)
    if call.settings.length == BEYOND:
        return int(longest) + 3
    if call.settings.length == LONGEST or may_slice(longest):
        return max(int(longest), 1)
    # A compiler sees no more of a batch than its tensors, so there the example's bounds must hold.
    fresh = not is_compiling() and EXTENTS in getattr(call.batch, "__dict__", ())
    rows, kind = index.size(0), NODES if groups == GRAPH_SLOTS else EDGES
    found = [
        rows if most is None else min(most, rows)
        for axis, most in (bounds_of(call.batch) if fresh else call.settings.bounds)
        if axis.mask == kind and call.size(axis) == rows
    ]
    length = max(found) if found else rows
    if length < rows and not (fresh and any(index is own for own in call.own)):
        insist(longest <= length, _TOO_LONG)
    return max(length, 1)


def _groups(call: Call, index: Tensor | None, size: int | None) -> Rows | None:
    tag = call.index_of(index)
    return tag.targets[0] if tag is not None and size in (None, call.size(tag.targets[0])) else None


def _arrange(call: Call, index: Tensor, groups: Rows, length: int | None) -> tuple[Tensor, Tensor, Tensor, int]:
    """Each row's rank and whether it is real, the rows of each real group, and the length."""
    call.applied(GROUPS)
    real = call.mask(groups)
    rank, counts = ranks(index, real.size(0))
    counts = counts * real
    needed = counts.max()
    if length is None:
        length = length_for(call, index, groups, needed)
        call.columns = numbers(length, index) < needed.clamp(min=1)
    else:
        call.columns = real.new_ones(length)
    return rank, real[index], counts, length


def to_dense_batch(
    call: Call,
    x: Tensor,
    batch: Tensor | None = None,
    fill_value: Tensor | float = 0.0,
    max_num_nodes: int | None = None,
    batch_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """PyG's. A pad group holds one row of `fill_value`, so that attention within it is not over nothing."""
    nodes = call.nodes_of_length(x.size(0)) if batch is None and max_num_nodes is None else None
    if nodes is not None:
        call.applied(GROUPS)
        call.columns = real = call.mask(nodes)
        mask = call.new_mask(real[None], DenseMask(numbers(x.size(0), x)))
        return zeroed(x, spread(real, x))[None], mask
    groups = _groups(call, batch, batch_size)
    if batch is None or groups is None:
        call.columns = None
        return utils.to_dense_batch(x, batch, fill_value, max_num_nodes, batch_size)
    rank, real, counts, length = _arrange(call, batch, groups, max_num_nodes)
    dense, places = spread_out(x, batch, rank, real & (rank < length), counts.size(0), length, fill_value)
    mask = numbers(length, x) < (counts + ~call.mask(groups))[:, None]
    return dense, call.new_mask(mask, DenseMask(places, None if max_num_nodes is None else counts.max() <= length))


def to_dense_adj(
    call: Call,
    edge_index: Tensor,
    batch: Tensor | None = None,
    edge_attr: Tensor | None = None,
    max_num_nodes: int | None = None,
    batch_size: int | None = None,
) -> Tensor:
    """PyG's, without the pad edges."""
    groups = _groups(call, batch, batch_size)
    if batch is None or groups is None:
        return utils.to_dense_adj(edge_index, batch, edge_attr, max_num_nodes, batch_size)
    rank, real, counts, length = _arrange(call, batch, groups, max_num_nodes)
    source, target, size = edge_index[0], edge_index[1], counts.size(0) * length * length
    fits = real & (rank < length)
    places = torch.where(fits[source] & fits[target], (batch * length + rank)[source] * length + rank[target], size)
    values = torch.ones(source.size(0), device=source.device) if edge_attr is None else edge_attr
    flat = values.new_zeros(size + 1, *values.shape[1:]).index_add(0, places, values)
    return flat[:-1].view(counts.size(0), length, length, *values.shape[1:])


def columns_of(call: Call, x: Tensor) -> Tensor:
    """Which columns of the dense batch `x` the unpadded one has."""
    if call.columns is not None and call.columns.size(0) == x.size(1):
        return call.columns
    return x.new_ones(x.size(1), dtype=torch.bool)


def is_by_graph(call: Call, x: Tensor) -> bool:
    return x.dim() == 3 and x.size(0) == call.size(GRAPH_SLOTS)


def by_graph(call: Call, pool: Callable[..., Any], mask: Tensor | None, *inputs: Tensor) -> list[Tensor]:
    """`pool(*inputs, mask)` of each slot alone. Pad slots get the first graph, where it divides by no zero."""
    real = call.mask(GRAPH_SLOTS)
    mask = columns_of(call, inputs[0]).expand(inputs[0].shape[:2]) if mask is None else mask
    filled = [torch.where(spread(real, each), each, each[:1].detach()) for each in (*inputs, mask)]
    outputs = torch.vmap(pool, randomness="different")(*filled)
    return [masked_mean(out, real) if out.dim() == 1 else zeroed(out[:, 0], spread(real, out[:, 0])) for out in outputs]


def dense_mincut_pool(
    call: Call, x: Tensor, adj: Tensor, s: Tensor, mask: Tensor | None = None, temp: float = 1.0
) -> tuple[Tensor, ...]:
    """PyG's, with losses that average over the real graphs."""
    if not is_by_graph(call, x):
        return gnn.dense_mincut_pool(x, adj, s, mask, temp)
    return tuple(by_graph(call, lambda x, adj, s, mask: gnn.dense_mincut_pool(x, adj, s, mask, temp), mask, x, adj, s))


def dense_diff_pool(
    call: Call, x: Tensor, adj: Tensor, s: Tensor, mask: Tensor | None = None, normalize: bool = True
) -> tuple[Tensor, ...]:
    """PyG's, with losses that average over the entries that the unpadded dense batch has."""
    if not is_by_graph(call, x):
        return gnn.dense_diff_pool(x, adj, s, mask, normalize)
    real, columns = call.mask(GRAPH_SLOTS), columns_of(call, x)
    kept = real[:, None] & columns
    adj = zeroed(adj, spread(real, adj))
    out, out_adj, link, entropy = gnn.dense_diff_pool(x, adj, s, kept if mask is None else kept & mask.bool(), False)
    rows = kept.sum().clamp(min=1)
    return out, out_adj, link / (rows * columns.sum()) if normalize else link, entropy * kept.numel() / rows


def to_stated_batch(
    x: Tensor,
    batch: Tensor | None = None,
    fill_value: Tensor | float = 0.0,
    max_num_nodes: int | None = None,
    batch_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """PyG's `to_dense_batch` where there are no masks. It is static if both sizes are stated."""
    if batch is None:
        return utils.to_dense_batch(x, batch, fill_value, max_num_nodes, batch_size)
    groups = int(batch.max()) + 1 if batch_size is None else batch_size
    rank, counts = ranks(batch, groups)
    length = int(counts.max()) if max_num_nodes is None else max_num_nodes
    dense, _ = spread_out(x, batch, rank, rank < length, groups, length, fill_value)
    return dense, numbers(length, x) < counts[:, None]
