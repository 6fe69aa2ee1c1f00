"""Keeping the counts of a sampled subgraph from being read where they would be wrong."""

from __future__ import annotations

from typing import Any

from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

from ..schema import pyg
from ..schema.sampled import COUNTS, SEEDS


class _Guard(BaseStorage):
    def __getattr__(self, key: str) -> Any:
        if key in COUNTS and key not in self:
            # Not an AttributeError: `getattr(batch, "batch_size", None)` would then slice nothing off.
            raise RuntimeError(
                f"{key} differs from batch to batch, so a static batch does not have it.\n"
                f"Use {SEEDS} to pick the seeds, and nodes_mask and edges_mask for the rest."
            )
        return super().__getattr__(key)


class SampledGlobalStorage(GlobalStorage, _Guard):
    pass


class SampledNodeStorage(NodeStorage, _Guard):
    pass


class SampledEdgeStorage(EdgeStorage, _Guard):
    pass


_GUARDED = {GlobalStorage: SampledGlobalStorage, NodeStorage: SampledNodeStorage, EdgeStorage: SampledEdgeStorage}


def mark_sampled(batch: Any, seeds: int | None) -> None:
    """Give a batch `batch_size` if all have `seeds` seeds, and make reading any other count an error."""
    batch.__dict__["_sampled"] = True
    stores = pyg.stores(batch).values()
    for store, held in zip(stores, pyg.contents(stores)):
        if seeds is not None and SEEDS in held:
            held["batch_size"] = seeds
        object.__setattr__(store, "__class__", _GUARDED.get(type(store), type(store)))
