"""Keeping the counts of a sampled subgraph from being read where they would be wrong."""

from __future__ import annotations

import numpy as np
from torch_geometric.data import Batch
from torch_geometric.data.storage import BaseStorage, EdgeStorage, GlobalStorage, NodeStorage

from ..options import FixedSizeOptions
from ..planning.steps import Step
from ..schema import pyg
from ..schema.fields import Schema
from ..schema.sampled import COUNTS, SEEDS
from ..sources.source import Settings
from .collator import PaddedCollator
from .padder import Padding


class _Guard(BaseStorage):
    def __getattr__(self, key: str) -> object:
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


def mark_sampled(batch: Batch, seeds: int | None) -> None:
    """Give a batch `batch_size` if all have `seeds` seeds, and make reading any other count an error."""
    batch.__dict__["_sampled"] = True
    stores = pyg.stores(batch).values()
    for store, held in zip(stores, pyg.contents(stores)):
        if seeds is not None and SEEDS in held:
            held["batch_size"] = seeds
        object.__setattr__(store, "__class__", _GUARDED.get(type(store), type(store)))


class SubgraphCollator(PaddedCollator):
    """With `steady`, the plan has no short batch, and each batch states its number of seeds as `batch_size`."""

    def __init__(self, options: FixedSizeOptions, padding: Padding, settings: Settings, steady: bool) -> None:
        super().__init__(options, padding, settings)
        self._steady = steady
        self._sampled = isinstance(self.schema, Schema) and any(field.name == SEEDS for field in self.schema.fields)

    def _marked(self, batch: Batch, step: Step) -> Batch:
        counts = set(np.diff(step.bounds).tolist())
        if self._sampled:
            mark_sampled(batch, counts.pop() if self._steady and len(counts) == 1 else None)
        return batch
