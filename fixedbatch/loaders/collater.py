"""Padding graphs that come without a dataset."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Collection, Sequence

import numpy as np
import torch
from torch_geometric.data.data import BaseData

from ..assembly.batch import extents_in
from ..assembly.collator import Batch, PaddedCollator, known_schema
from ..assembly.padder import Padding, warn_of_losses
from ..options import FixedSizeOptions
from ..planning.steps import Step
from ..planning.strategies import OverSizeStrategy
from ..sources.source import Axes, Sample, Settings, key_set

_TRIMMING = {
    (False, False): OverSizeStrategy.Error,
    (True, False): OverSizeStrategy.TrimNodes,
    (False, True): OverSizeStrategy.TrimEdges,
    (True, True): OverSizeStrategy.TrimNodesAndEdges,
}


class ListCollater:
    """Pads samples that someone else has read as a loader's collator would, but without their indices."""

    def __init__(self, like: PaddedCollator) -> None:
        self._arguments = like.options, like.padding._replace(graph_ids=False), like.settings

    @cached_property
    def _collator(self) -> PaddedCollator:
        return PaddedCollator(*self._arguments)

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        return self._collator.pad_graphs(samples, Step.of(np.arange(len(samples)), self._arguments[1].repeats))


class FixedSizeCollater:
    """A `collate_fn` that pads a list of graphs to a fixed size.

    Args:
        fixed_size_options: The budget. Options from `fit`, `from_dataset` or `from_loader` also bring the
            schema; otherwise it is frozen from the first list.
        add_masks_to_batch: Add `nodes_mask`, `edges_mask`, `graphs_mask` and the masks of further axes.
        trim_nodes: Remove random nodes from a batch that does not fit, instead of raising `OverSizeError`.
        trim_edges: Likewise for edges.
        follow_batch: Keys that get `<key>_batch` and `<key>_ptr`, as in PyG.
        exclude_keys: Keys to leave out.
        axes: Overrides the axis of a key, as in `{"cell": "graph"}`.

    Example:
        >>> collater = FixedSizeCollater(FixedSizeOptions(num_nodes=100, num_edges=400, num_graphs=4))
        >>> collater(graphs[:3]).edge_index.shape
        torch.Size([2, 400])
    """

    def __init__(
        self,
        fixed_size_options: FixedSizeOptions,
        add_masks_to_batch: bool = False,
        trim_nodes: bool = False,
        trim_edges: bool = False,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        *,
        axes: Axes | None = None,
    ) -> None:
        over_size = _TRIMMING[bool(trim_nodes), bool(trim_edges)]
        advice = "pass trim_nodes=True or trim_edges=True"
        if not isinstance(fixed_size_options, FixedSizeOptions):
            raise TypeError(
                f"fixed_size_options must be a FixedSizeOptions, but is a {type(fixed_size_options).__name__}."
            )
        padding = Padding(over_size, add_masks_to_batch, key_set("follow_batch", follow_batch), False, advice=advice)
        options, settings = fixed_size_options.copy(), Settings.of(exclude_keys, axes)
        self._collator = PaddedCollator(options, padding, replace(settings, schema=known_schema(options, settings)))
        self._warned = False

    def __call__(self, data_list: Sequence[Sample]) -> Batch:
        if not isinstance(data_list, Sequence):
            raise TypeError(f"Expected a list of graphs, but got a {type(data_list).__name__}.")
        trims, count = self._collator.padding.over_size is not OverSizeStrategy.Error, len(data_list)
        step = Step(np.arange(count), np.array([0, count]), 0, int(torch.randint(2**62, ())) if trims else 0)
        batch = self._collator.pad_graphs(list(data_list), step)
        losses = next((extents.losses for extents in extents_in(batch) if extents.losses), None)
        if losses and not self._warned:
            self._warned = True
            warn_of_losses([], losses.trimmed, "")
        return batch


def make_exclude_keys(include_keys: Collection[str], data: BaseData) -> tuple[str, ...]:
    """The keys of `data` that are not among `include_keys`, to pass as `exclude_keys`."""
    return tuple(sorted(set(data.keys()) - key_set("include_keys", include_keys)))
