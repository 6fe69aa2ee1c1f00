"""The choices that a user makes about planning."""

from __future__ import annotations

from enum import Enum


class _Choice(Enum):
    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(f"{value!r} is not a {cls.__name__}. Choose one of {', '.join(map(str, cls))}.")


class FixedSizeStrategy(_Choice):
    """How graphs are grouped into batches.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, FixedSizeStrategy
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> loader = FixedSizeDataLoader(graphs, batch_size=16, fixed_size_strategy=FixedSizeStrategy.PadToMax)
        >>> [int(batch.graphs_mask.sum()) for batch in loader]
        [15, 15, 15, 15, 15, 15, 10]
    """

    #: Exactly `batch_size - 1` graphs a batch.
    PadToMax = "PadToMax"
    #: Graphs in order, for as long as the next one fits.
    StreamPack = "StreamPack"
    #: Any order, for the fewest batches.
    BinPack = "BinPack"


class OverSizeStrategy(_Choice):
    """What happens to graphs that do not fit the budget.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, OverSizeStrategy
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> tiny = FixedSizeOptions(num_nodes=6, num_edges=40)
        >>> loader = FixedSizeDataLoader(graphs, fixed_size_options=tiny, over_size_strategy=OverSizeStrategy.TrimNodes)
        >>> int(loader.first().nodes_mask.sum())
        5
    """

    Error = "Error"
    Skip = "Skip"
    TrimNodes = "TrimNodes"
    TrimEdges = "TrimEdges"
    TrimNodesAndEdges = "TrimNodesAndEdges"

    @property
    def trims_nodes(self) -> bool:
        return self in (OverSizeStrategy.TrimNodes, OverSizeStrategy.TrimNodesAndEdges)

    @property
    def trims_edges(self) -> bool:
        return self in (OverSizeStrategy.TrimEdges, OverSizeStrategy.TrimNodesAndEdges)
