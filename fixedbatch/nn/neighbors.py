"""Neighbour searches of a static shape, in torch operations.

Each point has a fixed number of places for neighbours. A place that stays empty becomes an edge within the padding.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import whole_number
from .masks import is_compiling, may_slice, numbers, widened

#: Whether the batch at hand has no padding, although no mask says so. `check_model` runs such batches.
UNPADDED: ContextVar[bool] = ContextVar("unpadded", default=False)
#: The most distances that are held at once.
_BLOCK = 2**22
#: Up to this many coordinates, differences are taken one by one, which is exact where a matrix product cancels.
_FEW = 4


class Points(NamedTuple):
    pos: Tensor
    batch: Tensor | None = None
    #: Which are real. Without it, `batch` alone keeps the padding apart.
    mask: Tensor | None = None


class Found(NamedTuple):
    """For each query, the sources in its places, nearest first, and which places are taken."""

    sources: Tensor
    taken: Tensor


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """PyG's `knn_graph` for a padded batch, as `[2, len(x) * k]`: `k` edges for each node in turn, nearest first.

    Where a graph has too few nodes, the surplus edges join the last nodes, which must be padding. `mask` is the
    batch's `nodes_mask`. It is needed where `batch` is not given, and spares the pad nodes a search.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import knn_graph
        >>> x, batch = torch.tensor([0.0, 1.0, 3.0, 0.5, 0.6]), torch.tensor([0, 0, 0, 1, 1])
        >>> knn_graph(x, 1, batch).tolist()
        [[1, 0, 1, 4, 3], [0, 1, 2, 3, 4]]
    """
    points = Points(x, batch, mask)
    return graph_of(search(points, points, k, loop=loop, cosine=cosine), points, flow, _is_padded(mask))


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """PyG's `radius_graph` for a padded batch, as `[2, len(x) * max_num_neighbors]`.

    Each node gets its nearest neighbours that are closer than `r`. The rest is as for `knn_graph`.

    Examples:
        >>> import torch
        >>> from fixedbatch.nn import radius_graph
        >>> x, mask = torch.tensor([0.0, 1.0, 3.0, 0.5]), torch.tensor([True, True, True, False])
        >>> radius_graph(x, 1.5, max_num_neighbors=1, mask=mask).tolist()
        [[1, 0, 3, 3], [0, 1, 3, 3]]
    """
    points = Points(x, batch, mask)
    return graph_of(search(points, points, max_num_neighbors, r, loop), points, flow, _is_padded(mask))


def _is_padded(mask: Tensor | None) -> bool:
    if mask is not None and may_slice(mask):
        return not bool(mask.all())
    return is_compiling() or not UNPADDED.get()


def search(
    sources: Points, queries: Points, k: int, r: float | None = None, loop: bool = True, cosine: bool = False
) -> Found:
    """The `k` nearest real sources of each real query's graph, within `r`. Without `loop`, none finds itself."""
    if not is_compiling():
        whole_number("The number of neighbours", k, 1)
        for pos, *vectors in (sources, queries):
            if any(each is not None and each.shape != pos.shape[:1] for each in vectors):
                raise ValueError(f"batch and mask need one entry for each of the {len(pos)} points.")
    x, y = (widened(each.pos.detach()) for each in (sources, queries))
    x, y = (each[:, None] if each.dim() == 1 else each.flatten(1) for each in (x, y))
    if cosine:
        x, y = torch.nn.functional.normalize(x), torch.nn.functional.normalize(y)
    theirs, ours = _groups(sources, -1), _groups(queries, -2)
    step, width = max(_BLOCK // max(x.size(0), 1), 1), min(k, x.size(0))
    distances, places = [], []
    for start in range(0, max(y.size(0), 1), step):
        squares = _squares(y[start : start + step], x)
        barred = ours[start : start + step, None] != theirs
        if not loop:
            barred = barred | (numbers(squares.size(0), x)[:, None] + start == numbers(x.size(0), x))
        nearest = squares.masked_fill(barred, torch.inf).topk(width, dim=1, largest=False)
        distances.append(nearest[0])
        places.append(nearest[1])
    taken = torch.cat(distances) < (torch.inf if r is None else r * r)
    return Found(*[torch.nn.functional.pad(each, (0, k - width)) for each in (torch.cat(places), taken)])


def _groups(points: Points, padding: int) -> Tensor:
    pos, batch, mask = points
    groups = pos.new_zeros(pos.size(0), dtype=torch.long) if batch is None else batch
    return groups if mask is None else groups.masked_fill(~mask, padding)


def _squares(y: Tensor, x: Tensor) -> Tensor:
    if x.size(1) > _FEW:
        return torch.addmm(y.square().sum(1, keepdim=True) + x.square().sum(1), y, x.t(), alpha=-2)
    total = (y[:, :1] - x[:, 0]).square()
    for at in range(1, x.size(1)):
        total = total + (y[:, at, None] - x[:, at]).square()
    return total


def pairs_of(found: Found, spare: Tensor | int, padded: bool) -> Tensor:
    """Queries over sources. If `padded`, an empty place joins the last query to the source `spare`."""
    sources, taken = found
    queries = numbers(sources.size(0), sources)[:, None].expand_as(sources)
    if not padded:
        return torch.stack([queries[taken], sources[taken]])
    return torch.stack([queries.masked_fill(~taken, sources.size(0) - 1), torch.where(taken, sources, spare)]).flatten(
        1
    )


def graph_of(found: Found, points: Points, flow: str, padded: bool) -> Tensor:
    if flow not in ("source_to_target", "target_to_source"):
        raise ValueError(f"flow must be 'source_to_target' or 'target_to_source', but is {flow!r}.")
    spare: Tensor | int = points.pos.size(0) - 1
    if padded and points.pos.size(0) > 1 and (points.batch is not None or points.mask is not None):
        # Two pad nodes, if there are two, so that the edge has a length that a model can divide by.
        groups = _groups(points, -1)
        spare = spare - (groups[-2] == groups[-1]).long()
    pairs = pairs_of(found, spare, padded)
    return pairs.flip(0) if flow == "source_to_target" else pairs
