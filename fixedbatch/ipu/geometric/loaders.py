"""This library's loaders with the defaults of `poptorch_geometric`, on which its programs rely."""

from __future__ import annotations

import inspect
import warnings
from typing import Any, Iterator, Sequence

from torch.utils.data import IterableDataset
from torch_geometric.data import HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.loader import ClusterLoader, NeighborLoader

from ...assembly.collator import Batch
from ...epochs.ranks import sharding_of
from ...errors import OverSizeWarning
from ...loaders import collater, fixed, plain, subgraphs
from ...loaders.base import Loader
from ...options import FixedSizeOptions
from ...planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ...sources.scan import length_of
from ...sources.source import Sample

_TRIM = OverSizeStrategy.TrimNodesAndEdges


class FixedSizeCollater(collater.FixedSizeCollater):
    """It spells out a budget for all types in the caller's options, as Graphcore's does."""

    def __init__(self, fixed_size_options: FixedSizeOptions, *args: Any, **kwargs: Any) -> None:
        super().__init__(_with_zeros(fixed_size_options), *args, **kwargs)
        self.opts = fixed_size_options

    def __call__(self, data_list: Sequence[Sample]) -> Batch:
        batch = super().__call__(data_list)
        _spell_out(self.opts, batch)
        return batch


class PyGFixedSizeDataLoader(fixed.FixedSizeDataLoader):
    """By default it pads each `batch_size - 1` graphs to the worst case."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        given = _by_name(fixed.FixedSizeDataLoader, args, kwargs, fixed_size_strategy=FixedSizeStrategy.PadToMax)
        dataset, options = given["dataset"], given.get("fixed_size_options")
        if length_of(dataset) and not isinstance(dataset, IterableDataset):
            options = options or FixedSizeOptions.from_dataset(dataset, given.get("batch_size") or 2, **_keys(given))
            _spell_out(options, dataset[0])
        super().__init__(**{**given, "fixed_size_options": options and _with_zeros(options)})


class PyGFixedSizeNeighborLoader(subgraphs.FixedSizeNeighborLoader):
    """By default it has no masks, and trims to the largest of 1,000 samples."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        given = _by_name(subgraphs.FixedSizeNeighborLoader, args, kwargs, over_size_strategy=_TRIM, add_pad_masks=False)
        if given.get("fixed_size_options") is None:
            names = {*inspect.signature(NeighborLoader.__init__).parameters, "batch_size", "shuffle"}
            sampler = NeighborLoader(**{name: value for name, value in given.items() if name in names})
            given["fixed_size_options"] = FixedSizeOptions.from_loader(sampler, **_keys(given))
        _spell_out(given["fixed_size_options"], given["data"])
        options, seeds = _with_zeros(given["fixed_size_options"]), given.get("input_nodes")
        kind = seeds[0] if isinstance(seeds, tuple) else seeds
        if given.get("batch_sampler") is None:  # `input_id` is as long as the seeds, with no row for padding.
            options.extra_sizes[(kind, "input_id") if isinstance(kind, str) else "input_id"] = given.get(
                "batch_size", 1
            )
        super().__init__(**{**given, "fixed_size_options": options})


class PyGFixedSizeClusterLoader(subgraphs.FixedSizeClusterLoader):
    """By default it trims, to the largest batch of consecutive clusters."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        given = _by_name(subgraphs.FixedSizeClusterLoader, args, kwargs, over_size_strategy=_TRIM)
        options = given.get("fixed_size_options")
        if options is None:
            sampler = ClusterLoader(given["cluster_data"], batch_size=given.get("batch_size", 1))
            options = FixedSizeOptions.from_loader(sampler, len(sampler), **_keys(given))
        super().__init__(**{**given, "fixed_size_options": _with_zeros(options)})


class _WholeSteps(Loader):
    """What PopTorch's loader adds to each: it drops a short last step, and a step counts one micro-batch's nodes."""

    options: object
    #: What the dataset holds, in the plural.
    _items = "graphs"
    _warns = False

    def _dropping(self, given: dict[str, Any], whole_batches: bool = True) -> dict[str, Any]:
        """Where a packer or a batch sampler chooses the batches, none of them is short."""
        self._warns = "drop_last" not in given
        drop_last = given.get("drop_last", True)
        return {**given, "drop_last": drop_last and ((whole_batches and given.get("batch_sampler") is None) or "step")}

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        if self._warns:
            self._warns, (kept, total) = False, self._counts()
            if kept < total:
                message = f"As in poptorch_geometric, an epoch leaves out {total - kept:,} of {total:,} {self._items}"
                way_out = "Pass drop_last=False and use the masks to keep them, or drop_last=True to accept this."
                warnings.warn(f"{message}, which make no whole step.\n{way_out}", OverSizeWarning, stacklevel=2)
        return map(self._counted, super().__iter__())

    def peek(self, count: int | None = None) -> Iterator[Batch]:
        return map(self._counted, super().peek(count))

    def _counted(self, step: Batch) -> Batch:
        repeats = sharding_of(self.options).repeats
        for store in step.node_stores if repeats > 1 and isinstance(step, BaseData) else ():
            if "num_nodes" not in store and store.can_infer_num_nodes:
                store.num_nodes = store.num_nodes // repeats
        return step

    def _counts(self) -> tuple[int, int]:
        """The items that an epoch has over all hosts, and those that it could have."""
        total, size = self._total(), self._batch_items()
        return total - total % (size * sharding_of(self.options).group), total

    def _total(self) -> int:
        order = self._epochs.order
        return 0 if order.grouped else length_of(self.dataset if order.sampler is None else order.sampler) or 0

    def _batch_items(self) -> int:
        return self.batch_size or 1


class DataLoader(_WholeSteps, plain.DataLoader):
    """`fixedbatch.DataLoader`, which by default drops a short last step."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(**self._dropping(_by_name(plain.DataLoader, args, kwargs)))


class FixedSizeDataLoader(_WholeSteps, PyGFixedSizeDataLoader):
    """`fixedbatch.FixedSizeDataLoader` with Graphcore's defaults, so that `out[:-1]` is the real graphs.

    It pads each `batch_size - 1` graphs to the worst case, and drops a short last step, with one warning that counts
    the graphs. It never drops a pack for being short.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import ipu
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> [int(batch.graphs_mask.sum()) for batch in ipu.FixedSizeDataLoader(graphs[:10], batch_size=5)]
        [4, 4]
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        given = _by_name(fixed.FixedSizeDataLoader, args, kwargs, fixed_size_strategy=FixedSizeStrategy.PadToMax)
        self._packs = FixedSizeStrategy(given["fixed_size_strategy"]) is not FixedSizeStrategy.PadToMax
        super().__init__(**self._dropping(given, not self._packs))

    def _counts(self) -> tuple[int, int]:
        if not self._packs:
            return super()._counts()
        if sharding_of(self.options).group == 1 or not self._total():
            return 0, 0
        report = self.report()
        return int(report.loads[:, -1].sum()), self._total() - len(report.skipped)

    def _batch_items(self) -> int:
        return self.padded_batch_size - 1


class FixedSizeNeighborLoader(_WholeSteps, PyGFixedSizeNeighborLoader):
    """`fixedbatch.FixedSizeNeighborLoader` with Graphcore's defaults, so that `out[:batch_size]` is the seeds.

    It trims to its budget, which by default is the largest of 1,000 samples, and drops a short last step. Each loss
    is warned of once.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import ipu
        >>> data = FakeDataset(avg_num_nodes=200, avg_degree=3)[0]
        >>> loader = ipu.FixedSizeNeighborLoader(data, [5, 5], torch.arange(40), batch_size=16)  # Needs pyg-lib.
        >>> [int(batch.seeds_mask.sum()) for batch in loader]
        [16, 16]
    """

    _items = "seeds"

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(
            **self._dropping(_by_name(subgraphs.FixedSizeNeighborLoader, args, kwargs, add_pad_masks=True))
        )


class FixedSizeClusterLoader(_WholeSteps, PyGFixedSizeClusterLoader):
    """`fixedbatch.FixedSizeClusterLoader` with Graphcore's defaults: it trims, and drops a short last step.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.loader import ClusterData
        >>> from fixedbatch import ipu
        >>> data = FakeDataset(avg_num_nodes=200, avg_degree=3)[0]
        >>> loader = ipu.FixedSizeClusterLoader(ClusterData(data, 8, log=False), batch_size=2)  # Needs pyg-lib.
        >>> len({batch.x.shape for batch in loader})
        1
    """

    _items = "clusters"

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(**self._dropping(_by_name(subgraphs.FixedSizeClusterLoader, args, kwargs)))


def _by_name(cls: type, args: Sequence[object], kwargs: dict[str, object], **defaults: object) -> dict[str, Any]:
    """The arguments for `cls` as keywords, with other defaults."""
    bound = inspect.signature(vars(cls)["__init__"]).bind(None, *args, **kwargs).arguments
    given = {**bound.pop("kwargs", {}), **{name: value for name, value in bound.items() if name != "self"}}
    return {**given, **{name: value for name, value in defaults.items() if given.get(name) is None}}


def _keys(given: dict[str, Any]) -> dict[str, Any]:
    return {name: given.get(name) for name in ("exclude_keys", "axes")}


def _with_zeros(given: FixedSizeOptions) -> FixedSizeOptions:
    """A copy that pads labels and positions with 0 too, unless it has other values for them."""
    if not isinstance(given, FixedSizeOptions):
        raise TypeError(f"fixed_size_options must be a FixedSizeOptions, but is a {type(given).__name__}.")
    options = given.copy()
    for name in ("node_pad_value", "edge_pad_value", "graph_pad_value"):
        if getattr(options, name) is None:
            setattr(options, name, [0])  # It broadcasts to a row of any shape.
    return options


def _spell_out(options: FixedSizeOptions, graph: object) -> None:
    """Programs read the budget of each type from the options that they gave."""
    if isinstance(graph, HeteroData) and not options.is_hetero():
        options.to_hetero(graph.node_types, graph.edge_types)
