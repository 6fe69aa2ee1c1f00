"""The conversions that need neither an example nor masks. The IPU emulator applies them."""

from __future__ import annotations

from torch.nn import Module
from torch_geometric import nn as gnn

from ..layers.aggregations import AnyOrder
from ..layers.norms import InPlaceStatistics
from ..rules.dense import to_stated_batch
from ..rules.searches import Searches
from .catalog import DENSE_BATCH, UNMASKED, Functions, forward_of, goes_dense, is_static, open_layers
from .mirror import Change, mirror


def static_operations(model: Module) -> Module:
    """A view of `model` with static forms wherever poptorch_geometric puts in its own. Call it in `masked_form()`.

    Those are `knn`, `knn_graph`, `radius`, `radius_graph`, `knn_interpolate`, `to_dense_batch` with both its sizes,
    the aggregations that use it, `HeteroLinear`, `MFConv`, `ClusterGCNConv` and `InstanceNorm`. The view takes what
    `model` takes, and shares its parameters, buffers, hooks and mode. It knows no masks, so padding counts as it does
    in `model`, and the surplus edges of a search join the last nodes. Where nothing is to change, it is `model`.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.nn import MFConv
        >>> from fixedbatch.nn import masked_form, static_operations
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> layer, graph = MFConv(3, 4), graphs[0]
        >>> with masked_form():
        ...     out = static_operations(layer)(graph.x, graph.edge_index)
        >>> torch.allclose(out, layer(graph.x, graph.edge_index), atol=1e-4)
        True
    """
    functions, changes = Functions(Searches(), {DENSE_BATCH: to_stated_batch}), {}
    for _, layer in () if is_static(model) else open_layers(model):
        mixin = AnyOrder if goes_dense(layer) else UNMASKED.get(forward_of(layer))
        if isinstance(layer, gnn.InstanceNorm) and layer.track_running_stats:
            mixin = InPlaceStatistics
        change = Change((mixin,) if mixin else (), {}, functions.of(layer))
        if change.mixins or change.functions:
            changes[layer] = change
    return mirror(model, changes)
