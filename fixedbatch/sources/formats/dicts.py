"""Any dict that holds an edge index. It is one graph, by the rules for a `Data`."""

from __future__ import annotations

from typing import Any, Mapping

from torch_geometric.data.data import BaseData

from .format import GraphFormat


def holds_arrays(sample: Mapping[Any, object], *keys: str) -> bool:
    """Whether it has an array under each key, and is not a nested sample that has a graph among its fields."""
    for key in keys:
        if not hasattr(sample.get(key), "__array__"):
            return False
    return not any(issubclass(cls, BaseData) for cls in set(map(type, sample.values())))


CLASS = "collections.abc.Mapping"
FORMAT = GraphFormat(write=dict, matches=lambda sample: holds_arrays(sample, "edge_index"), name="dict")
