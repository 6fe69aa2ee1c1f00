"""The choices that a user makes about planning."""

from __future__ import annotations

from enum import Enum


class _Choice(Enum):
    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(f"{value!r} is not a {cls.__name__}. Choose one of {', '.join(map(str, cls))}.")


class FixedSizeStrategy(_Choice):
    """How graphs are grouped into batches."""

    #: Exactly `batch_size - 1` graphs a batch.
    PadToMax = "PadToMax"
    #: Graphs in order, for as long as the next one fits.
    StreamPack = "StreamPack"
    #: Any order, for the fewest batches.
    BinPack = "BinPack"


class OverSizeStrategy(_Choice):
    """What happens to graphs that do not fit the budget."""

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
