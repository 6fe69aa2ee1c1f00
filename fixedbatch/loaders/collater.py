"""Padding graphs that come without a dataset."""

from __future__ import annotations

from typing import Any, Collection, Mapping, Sequence

import numpy as np
import torch

from ..assembly.batch import extents_in
from ..assembly.padder import Style, warn_of_losses
from ..assembly.sample_padder import padder_for
from ..options import FixedSizeOptions
from ..planning.budget import Budget
from ..planning.strategies import OverSizeStrategy
from ..sources.examine import Hints, examine, reader_for
from ..sources.indexed import key_set

_TRIMMING = {
    (False, False): OverSizeStrategy.Error,
    (True, False): OverSizeStrategy.TrimNodes,
    (False, True): OverSizeStrategy.TrimEdges,
    (True, True): OverSizeStrategy.TrimNodesAndEdges,
}


class GraphPadder:
    """Pads lists of graphs. The schema comes with the options, or else is frozen from the first graphs."""

    def __init__(
        self, options: FixedSizeOptions, style: Style, exclude_keys: Any, axes: Mapping[Any, str] | None
    ) -> None:
        if not isinstance(options, FixedSizeOptions):
            raise TypeError(f"fixed_size_options must be a FixedSizeOptions, but is a {type(options).__name__}.")
        self.options, self.style = options.copy(), style
        self.exclude, self.axes = key_set("exclude_keys", exclude_keys), dict(axes or {})
        self._engine: tuple[Any, Any] | None = None

    def engine(self, graphs: Sequence[Any]) -> tuple[Any, Any]:
        if self._engine is None:
            schema = None if self.axes else self.options.schema and self.options.schema.without(self.exclude)[0]
            schema = schema or examine(graphs, None, Hints(self.exclude, self.axes, self.options.extra_sizes), False)[0]
            if schema is None:
                raise ValueError("There are no graphs to learn the batch's attributes from.\nPass at least one.")
            self._engine = reader_for(schema, self.exclude), padder_for(schema, self.options, self.style)
        return self._engine

    @property
    def budget(self) -> Budget | None:
        """`None` until the schema is known."""
        return self._engine[1].budget if self._engine else None

    def pad(self, graphs: Sequence[Any], bounds: np.ndarray, names: np.ndarray, seed: int) -> Any:
        reader, padder = self.engine(graphs)
        columns = reader.read(graphs, names, defer=True)
        return padder.pad(columns, np.arange(len(graphs)), bounds, names, seed)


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
        axes: Mapping[Any, str] | None = None,
    ) -> None:
        over_size = _TRIMMING[bool(trim_nodes), bool(trim_edges)]
        advice = "pass trim_nodes=True or trim_edges=True"
        style = Style(over_size, add_masks_to_batch, key_set("follow_batch", follow_batch), False, advice=advice)
        self._padder = GraphPadder(fixed_size_options, style, exclude_keys, axes)
        self._warned = False

    def __call__(self, data_list: Sequence[Any]) -> Any:
        if not isinstance(data_list, Sequence):
            raise TypeError(f"Expected a list of graphs, but got a {type(data_list).__name__}.")
        trims = self._padder.style.over_size is not OverSizeStrategy.Error
        seed = int(torch.randint(2**62, ())) if trims else 0
        batch = self._padder.pad(list(data_list), np.array([0, len(data_list)]), np.arange(len(data_list)), seed)
        losses = next((extents.losses for extents in extents_in(batch) if extents.losses), None)
        if losses and not self._warned:
            self._warned = True
            warn_of_losses([], losses.trimmed, "")
        return batch


def make_exclude_keys(include_keys: Collection[str], data: Any) -> tuple[str, ...]:
    """The keys of `data` that are not among `include_keys`, to pass as `exclude_keys`."""
    return tuple(sorted(set(data.keys()) - key_set("include_keys", include_keys)))
