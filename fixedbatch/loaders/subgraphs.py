"""Static batches from neighbour and cluster sampling. The sampling itself is PyG's."""

from __future__ import annotations

from typing import Any, Collection, Mapping

from torch_geometric.loader import ClusterLoader, NeighborLoader

from ..options import FixedSizeOptions
from ..planning.strategies import OverSizeStrategy
from .padded import PaddedLoader
from .prefetch import prefetch_depth, use_worker


class FixedSizeNeighborLoader(PaddedLoader):
    """PyG's `NeighborLoader`, padded. Seeds come first, and `seeds_mask` marks them.

    `batch_size` counts seeds. The default budget is the most that the fan-outs can reach, so nothing is
    trimmed; `FixedSizeOptions.from_loader` on a `NeighborLoader` gives a tighter one. See `PaddedLoader`
    for the arguments from `over_size_strategy` on, and `NeighborLoader` for all others.
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        subgraph_type: Any = "directional",
        replace: bool = False,
        directed: bool = True,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        transform: Any = None,
        transform_sampler_output: Any = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        batch_size: int = 1,
        neighbor_sampler: Any = None,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        fixed_size_options: FixedSizeOptions | None = None,
        add_pad_masks: bool = True,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        options: Any = None,
        *,
        axes: Mapping[Any, str] | None = None,
        **kwargs: Any,
    ) -> None:
        use_worker(kwargs, prefetch_depth(kwargs))
        sampler = NeighborLoader(
            data,
            num_neighbors,
            input_nodes=input_nodes,
            input_time=input_time,
            subgraph_type=subgraph_type,
            replace=replace,
            directed=directed,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            transform=transform,
            transform_sampler_output=transform_sampler_output,
            is_sorted=is_sorted,
            filter_per_worker=filter_per_worker,
            batch_size=batch_size,
            neighbor_sampler=neighbor_sampler,
            **kwargs,
        )
        padding = over_size_strategy, add_pad_masks, follow_batch, exclude_keys, options
        super().__init__(sampler, fixed_size_options, *padding, axes=axes)


class FixedSizeClusterLoader(PaddedLoader):
    """PyG's `ClusterLoader`, padded. `batch_size` counts clusters, which are merged into one graph.

    The default budget holds the largest clusters together. `kwargs` go to `ClusterLoader`.
    """

    def __init__(
        self,
        cluster_data: Any,
        fixed_size_options: FixedSizeOptions | None = None,
        batch_size: int = 1,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        add_pad_masks: bool = True,
        options: Any = None,
        *,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        axes: Mapping[Any, str] | None = None,
        **kwargs: Any,
    ) -> None:
        use_worker(kwargs, prefetch_depth(kwargs))
        padding = over_size_strategy, add_pad_masks, follow_batch, exclude_keys, options
        super().__init__(
            ClusterLoader(cluster_data, batch_size=batch_size, **kwargs), fixed_size_options, *padding, axes=axes
        )
