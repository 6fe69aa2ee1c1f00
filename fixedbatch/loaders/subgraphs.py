"""Static batches from neighbour and cluster sampling. The sampling itself is PyG's."""

from __future__ import annotations

from typing import Any, Callable, Collection

from torch import Tensor
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData
from torch_geometric.loader import ClusterData, ClusterLoader, NeighborLoader
from torch_geometric.sampler import BaseSampler
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.typing import EdgeType, InputNodes

from ..epochs.ranks import StepOptions
from ..options import FixedSizeOptions
from ..planning.strategies import OverSizeStrategy
from ..sources.source import Axes
from .padded import PaddedLoader


class FixedSizeNeighborLoader(PaddedLoader):
    """PyG's `NeighborLoader`, padded. Seeds come first, and `seeds_mask` marks them.

    `batch_size` counts seeds. The default budget is measured, and seeds that overflow it move to another
    batch, so nothing is trimmed. See `PaddedLoader`
    for the arguments from `over_size_strategy` on, and `NeighborLoader` for all others.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeNeighborLoader
        >>> data = FakeDataset(avg_num_nodes=200, avg_degree=3)[0]
        >>> loader = FixedSizeNeighborLoader(data, [5, 5], torch.arange(100), batch_size=16)  # Needs pyg-lib.
        >>> sum(int(batch.seeds_mask.sum()) for batch in loader)
        100
    """

    def __init__(
        self,
        data: Data | HeteroData | tuple[FeatureStore, GraphStore],
        num_neighbors: list[int] | dict[EdgeType, list[int]],
        input_nodes: InputNodes = None,
        input_time: Tensor | None = None,
        subgraph_type: SubgraphType | str = "directional",
        replace: bool = False,
        directed: bool = True,
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        transform: Callable[[Any], object] | None = None,
        transform_sampler_output: Callable[[Any], object] | None = None,
        is_sorted: bool = False,
        filter_per_worker: bool | None = None,
        batch_size: int = 1,
        neighbor_sampler: BaseSampler | None = None,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        fixed_size_options: FixedSizeOptions | None = None,
        add_pad_masks: bool = True,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        options: StepOptions = None,
        *,
        axes: Axes | None = None,
        **kwargs: Any,
    ) -> None:
        own = _own_arguments(kwargs)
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
        self.data, self.num_neighbors = data, num_neighbors
        super().__init__(sampler, fixed_size_options, *padding, axes=axes, **own)


class FixedSizeClusterLoader(PaddedLoader):
    """PyG's `ClusterLoader`, padded. `batch_size` counts clusters, which are merged into one graph.

    The default budget is measured, as in `PaddedLoader`. `kwargs` go to `ClusterLoader`.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.loader import ClusterData
        >>> from fixedbatch import FixedSizeClusterLoader
        >>> data = FakeDataset(avg_num_nodes=200, avg_degree=3)[0]
        >>> loader = FixedSizeClusterLoader(ClusterData(data, num_parts=8, log=False), batch_size=2)  # Needs pyg-lib.
        >>> len({batch.x.shape for batch in loader})
        1
    """

    def __init__(
        self,
        cluster_data: ClusterData,
        fixed_size_options: FixedSizeOptions | None = None,
        batch_size: int = 1,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        add_pad_masks: bool = True,
        options: StepOptions = None,
        *,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        axes: Axes | None = None,
        **kwargs: Any,
    ) -> None:
        own = _own_arguments(kwargs)
        padding = over_size_strategy, add_pad_masks, follow_batch, exclude_keys, options
        self.cluster_data = cluster_data
        super().__init__(
            ClusterLoader(cluster_data, batch_size=batch_size, **kwargs), fixed_size_options, *padding, axes=axes, **own
        )


def _own_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Take out those that PyG's loader does not know."""
    names = ["mode", "async_options", "batch_transform", *["drop_last"] * (arguments.get("drop_last") == "step")]
    return {name: arguments.pop(name) for name in names if name in arguments}
