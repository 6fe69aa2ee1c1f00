"""PyG's neighbour searches, with its signatures, for a model that calls them."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor

from ..masks import may_slice
from ..neighbors import Found, Points, graph_of, pairs_of, search
from .operations import SELECT
from .scope import GRAPH_SLOTS, Call, Index, Rows, Scope

_LIBRARIES = ("torch_geometric.nn.pool", "torch_cluster.knn", "torch_cluster.radius", "fixedbatch.nn.neighbors")
_FLOW = "source_to_target"


class Searches:
    """The searches of a static model with its `scope`; without one, of batches that all are `padded`, or none is."""

    def __init__(self, scope: Scope | None = None, padded: bool = True) -> None:
        self.scope, self.padded = scope, padded

    def by_name(self) -> dict[str, Callable[..., Any]]:
        names = ("knn", "knn_graph", "radius", "radius_graph")
        forms = {f"{library}.{name}": getattr(self, name) for library in _LIBRARIES for name in names}
        return {**forms, "torch_geometric.nn.unpool.knn_interpolate.knn_interpolate": self.knn_interpolate}

    def _call(self) -> Call | None:
        return None if self.scope is None else self.scope.padded("A neighbour search")

    def _points(self, pos: Tensor, batch: Tensor | None, mask: Tensor | None = None) -> tuple[Points, Rows | None]:
        call = self._call()
        if call is None:
            return Points(pos, batch, mask), None
        nodes = call.nodes_of_length(pos.size(0))
        if mask is None and nodes is not None:
            mask = call.mask(nodes)
        elif mask is None and call.tag_of(batch) == Index((GRAPH_SLOTS,)):
            mask = call.mask(GRAPH_SLOTS)[batch]
        return Points(pos, batch, mask), nodes

    def _keeps_empty_places(self, like: Tensor) -> bool:
        call = self._call()
        return self.padded if call is None else call.settings.select and not may_slice(like)

    def _tagged(self, pairs: Tensor, first: Rows | None, second: Rows | None) -> Tensor:
        call = self._call()
        if call is None or first is None or second is None:
            return pairs
        call.applied(SELECT)
        return call.tag(pairs, Index((first, second)))

    def _graph(self, x: Tensor, batch: Tensor | None, mask: Tensor | None, flow: str, *how: Any) -> Tensor:
        points, nodes = self._points(x, batch, mask)
        edges = graph_of(search(points, points, *how), points, flow, self._keeps_empty_places(x))
        return self._tagged(edges, nodes, nodes)

    def _pairs(self, x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, *how: Any) -> Tensor:
        (sources, theirs), (queries, ours) = self._points(x, batch_x), self._points(y, batch_y)
        pairs = pairs_of(search(sources, queries, *how), x.size(0) - 1, self._keeps_empty_places(x))
        return self._tagged(pairs, ours, theirs)

    def knn_graph(
        self,
        x: Tensor,
        k: int,
        batch: Tensor | None = None,
        loop: bool = False,
        flow: str = _FLOW,
        cosine: bool = False,
        *_: object,
        mask: Tensor | None = None,
        **__: object,
    ) -> Tensor:
        return self._graph(x, batch, mask, flow, k, None, loop, cosine)

    def radius_graph(
        self,
        x: Tensor,
        r: float,
        batch: Tensor | None = None,
        loop: bool = False,
        max_num_neighbors: int = 32,
        flow: str = _FLOW,
        *_: object,
        mask: Tensor | None = None,
        **__: object,
    ) -> Tensor:
        return self._graph(x, batch, mask, flow, max_num_neighbors, r, loop)

    def knn(
        self,
        x: Tensor,
        y: Tensor,
        k: int,
        batch_x: Tensor | None = None,
        batch_y: Tensor | None = None,
        cosine: bool = False,
        *_: object,
        **__: object,
    ) -> Tensor:
        return self._pairs(x, y, batch_x, batch_y, k, None, True, cosine)

    def radius(
        self,
        x: Tensor,
        y: Tensor,
        r: float,
        batch_x: Tensor | None = None,
        batch_y: Tensor | None = None,
        max_num_neighbors: int = 32,
        *_: object,
        **__: object,
    ) -> Tensor:
        return self._pairs(x, y, batch_x, batch_y, max_num_neighbors, r)

    def knn_interpolate(
        self,
        x: Tensor,
        pos_x: Tensor,
        pos_y: Tensor,
        batch_x: Tensor | None = None,
        batch_y: Tensor | None = None,
        k: int = 3,
        num_workers: int = 1,
    ) -> Tensor:
        found: Found = search(self._points(pos_x, batch_x)[0], self._points(pos_y, batch_y)[0], k)
        squares = (pos_x[found.sources] - pos_y[:, None]).detach().square().sum(2, keepdim=True)
        weights = torch.where(found.taken[..., None], 1 / squares.clamp(min=1e-16), 0)
        total = weights.sum(1)
        return (x[found.sources] * weights).sum(1) / total.masked_fill(total == 0, 1)

    def of_layers(self) -> dict[str, Callable[..., Any]]:
        """For PyG's layers that call pyg-lib's operator themselves, with pointers that they make of `batch`."""
        return {
            "torch_geometric.index.index2ptr": lambda index, size=None: index,
            "torch.ops.pyg.knn": lambda x, y, batch_x, batch_y, k, cosine, _: self.knn(
                x, y, k, batch_x, batch_y, cosine
            ),
        }
