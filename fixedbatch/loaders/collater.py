"""Padding graphs that come without a dataset."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from operator import le
from typing import Collection, Sequence

import numpy as np
import torch
from torch_geometric.data import Dataset
from torch_geometric.data.data import BaseData

from ..assembly.batch import extents_in
from ..assembly.collator import Batch, PaddedCollator, known_schema
from ..assembly.native import may_be_native, to_native
from ..assembly.padder import Padding, warn_of_losses
from ..options import FixedSizeOptions
from ..planning.budget import Budget, costs
from ..planning.growth import Growth
from ..planning.steps import Step
from ..planning.strategies import OverSizeStrategy
from ..schema.fields import require_schema
from ..sources.examine import AnySchema, Hints, examine
from ..sources.source import Axes, Reading, Sample, Settings, key_set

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
            schema; otherwise it is frozen from the first list. With several shapes, each batch gets the smallest.
        add_masks_to_batch: Add `nodes_mask`, `edges_mask`, `graphs_mask` and the masks of further axes.
        trim_nodes: Remove random nodes from a batch that does not fit, instead of raising `OverSizeError`.
        trim_edges: Likewise for edges.
        follow_batch: Keys that get `<key>_batch` and `<key>_ptr`, as in PyG.
        exclude_keys: Keys to leave out.
        axes: Overrides the axis of a key, as in `{"cell": "graph"}`.
        grow: A batch that does not fit raises the budget, in a few large steps, and it never shrinks. The options
            may then be `None`. Each process that holds the collater grows its own.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeCollater, FixedSizeOptions
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> collater = FixedSizeCollater(FixedSizeOptions(num_nodes=100, num_edges=400, num_graphs=4))
        >>> collater(list(graphs[:3])).edge_index.shape
        torch.Size([2, 400])
    """

    def __init__(
        self,
        fixed_size_options: FixedSizeOptions | None = None,
        add_masks_to_batch: bool = False,
        trim_nodes: bool = False,
        trim_edges: bool = False,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        *,
        axes: Axes | None = None,
        grow: bool = False,
    ) -> None:
        over_size = _TRIMMING[bool(trim_nodes), bool(trim_edges)]
        advice = "pass trim_nodes=True or trim_edges=True"
        if not isinstance(fixed_size_options, FixedSizeOptions) and not (grow and fixed_size_options is None):
            raise TypeError(
                f"fixed_size_options must be a FixedSizeOptions, but is a {type(fixed_size_options).__name__}.\n"
                "Pass one, or None with grow=True."
            )
        if grow and (trim_nodes or trim_edges):
            raise ValueError("With grow=True every batch fits, so nothing is trimmed.\nLeave out the trimming.")
        padding = Padding(over_size, add_masks_to_batch, key_set("follow_batch", follow_batch), False, advice=advice)
        options, settings = (fixed_size_options or FixedSizeOptions(1, 0)).copy(), Settings.of(exclude_keys, axes)
        self._collator = PaddedCollator(options, padding, replace(settings, schema=known_schema(options, settings)))
        self._growth, self._sized, self._warned = Growth() if grow else None, fixed_size_options is not None, False

    @property
    def fixed_size_options(self) -> FixedSizeOptions | None:
        """The budget as it now is; `None` before a growing collater without options has been called."""
        return self._collator.options.copy() if self._sized else None

    def __call__(self, data_list: Sequence[Sample]) -> Batch:
        if not isinstance(data_list, (Sequence, Dataset)):
            raise TypeError(f"Expected a list of graphs, but got a {type(data_list).__name__}.")
        graphs, trims = list(data_list), self._collator.padding.over_size is not OverSizeStrategy.Error
        step = Step(
            np.arange(len(graphs)), np.array([0, len(graphs)]), -1, int(torch.randint(2**62, ())) if trims else 0
        )
        if not self._sized:
            self._start(graphs)
        columns = self._collator.reader(graphs).read(graphs, step.ids, defer=True)
        budgets = self._collator.budgets
        if self._growth is not None or len(budgets) > 1:
            load = [*costs(budgets[-1].axes, columns.sizes()).sum(axis=0).tolist(), len(graphs)]
            fitting = (
                at for at, budget in enumerate(budgets) if all(map(le, load, [*budget.capacity.tolist(), budget.slots]))
            )
            shape = next(fitting, None)
            if self._growth is not None and self._growth.note(load, shape is not None):
                self._resize(self._collator.schema, self._growth.next_budget(budgets[-1]))
            step = step._replace(shape=-1 if shape is None else shape)
        batch = self._collator.pad(Reading(columns, step.ids, step.bounds, step.ids), step)
        losses = next((extents.losses for extents in extents_in(batch) if extents.losses), None)
        if losses and not self._warned:
            self._warned = True
            warn_of_losses([], losses.trimmed, "")
        return to_native(batch) if may_be_native(self._collator) else batch

    def _start(self, graphs: Sequence[Sample]) -> None:
        """Begin with the least budget for the first graphs' axes."""
        settings = self._collator.settings
        schema = require_schema(examine(graphs, None, Hints(settings.exclude, settings.axes), False)[0])
        self._collator.options, self._sized = (
            FixedSizeOptions.from_budget(schema, Budget.holding(schema.axes, np.zeros(len(schema.axes)), 1)),
            True,
        )
        self._resize(schema, self._collator.options.budget(schema))

    def _resize(self, schema: AnySchema | None, budget: Budget) -> None:
        before, schema = self._collator, require_schema(schema)
        options = before.options.with_rows(FixedSizeOptions.from_budget(schema, budget))
        options.num_graphs, options.schema, options.smaller_shapes = (
            budget.num_graphs,
            schema,
            before.options.smaller_shapes,
        )
        self._collator = PaddedCollator(options, before.padding, replace(before.settings, schema=schema))


def make_exclude_keys(include_keys: Collection[str], data: BaseData) -> tuple[str, ...]:
    """The keys of `data` that are not among `include_keys`, to pass as `exclude_keys`.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from fixedbatch import make_exclude_keys
        >>> make_exclude_keys(["x"], Data(x=torch.ones(2, 1), y=torch.ones(1), smiles="CC"))
        ('smiles', 'y')
    """
    return tuple(sorted(set(data.keys()) - key_set("include_keys", include_keys)))
