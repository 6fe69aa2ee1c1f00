"""`DataLoader` and `DataListLoader`: ordinary batches, without padding."""

from __future__ import annotations

from typing import Any, Collection, Iterator, Sequence

import numpy as np
import torch
from torch.utils.data import DistributedSampler

from ..assembly.combine import CombinedBatchingCollater
from ..assembly.unpadded.graphs import GraphBatcher
from ..assembly.unpadded.nested import collate_fields
from ..errors import whole_number
from ..sources.columnar.columns import Columns
from ..sources.columnar.in_memory import Collated
from ..sources.indexed import key_set
from ..sources.scan import is_indexed
from ..sources.views import unwrap, view
from ..sources.zipped import zipped_parts
from .extras import Extras
from .parts import LazyDataset, Picks
from .prefetch import prefetch_depth, use_worker
from .team import team_of


class PlainFeed:
    """Collates samples, or reads `Picks` of its dataset in the quickest way."""

    def __init__(self, dataset: Any, follow_batch: Any, exclude_keys: Any, padding: Any, value: Any) -> None:
        self._arguments = dataset, follow_batch, exclude_keys, padding, value
        self._keys = key_set("follow_batch", follow_batch), key_set("exclude_keys", exclude_keys)
        self._parts = [PlainFeed(part, *self._arguments[1:]) for part in zipped_parts(dataset) or ()]
        self._batchers: dict[str, GraphBatcher] = {}
        self._fingerprint: Any = None
        self._columns: Columns | None = None
        self.refresh()

    def __reduce__(self) -> tuple[Any, ...]:
        return PlainFeed, self._arguments

    def refresh(self) -> None:
        """Take the view of the dataset again, if it has been edited."""
        dataset = self._arguments[0]
        for part in self._parts:
            part.refresh()
        selection = unwrap(dataset)
        if any(type(leaf) is list for leaf in selection.leaves()):
            return
        fingerprint = selection.fingerprint()
        if fingerprint != self._fingerprint:
            self._fingerprint, self._held = fingerprint, selection
            self._columns = view(selection, self._keys[1], {})
            self._viewer = GraphBatcher(*self._keys)
            if self._columns is not None:
                wholes = [leaf.whole for leaf in selection.leaves() if isinstance(leaf, Collated)]
                self._viewer.prepare(self._columns.schema, wholes, fresh=False)

    def __call__(self, samples: Sequence[Any]) -> Any:
        dataset, _, _, padding, value = self._arguments
        ids: Sequence[Any] = range(len(samples))
        if isinstance(samples, Picks) and samples.dataset is dataset:
            ids = samples.indices
            if self._parts:
                return tuple(part(Picks(part._arguments[0], ids)) for part in self._parts)
            batch = None if self._columns is None else self._viewer.of_columns(self._columns, np.array(ids))
            if batch is not None:
                return batch
        return collate_fields(
            samples.read() if isinstance(samples, Picks) else samples, ids, padding, value, self._batch
        )

    def _batch(self, name: str, graphs: list[Any]) -> Any:
        if name not in self._batchers:
            self._batchers[name] = GraphBatcher(*self._keys)
        return self._batchers[name].of_graphs(graphs)


class DataLoader(Extras, torch.utils.data.DataLoader):
    """A drop-in for PyG's `DataLoader`: the same batches in the same order, sooner.

    It also takes all that `collate` does: nested samples, and DGL's and TorchDrug's graphs.

    Args:
        automatic_padding: See `collate`.
        padding_value: See `collate`.
        options: PopTorch's or the emulator's `Options`, for samples that all have one size. Each item is
            then a step of micro-batches of `batch_size`. Nothing can pad the last, so it must be whole or dropped.
        **kwargs: Arguments of `torch.utils.data.DataLoader`. A `collate_fn` gets the list of samples.

    Example:
        >>> DataLoader(graphs, batch_size=16).first().num_graphs
        16
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        options: Any = None,
        *,
        automatic_padding: bool | str = False,
        padding_value: float = 0,
        **kwargs: Any,
    ) -> None:
        dataset = dataset.__wrapped__ if isinstance(dataset, LazyDataset) else dataset
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        self.automatic_padding, self.padding_value = automatic_padding, padding_value
        use_worker(kwargs, prefetch_depth(kwargs))
        self._feed, collater = None, kwargs.pop("collate_fn", None)
        if collater is None or isinstance(collater, PlainFeed):  # Lightning passes a loader's own back to it.
            collater = self._feed = PlainFeed(dataset, follow_batch, exclude_keys, automatic_padding, padding_value)
            if batch_size is None and kwargs.get("batch_sampler") is None:
                collater = None
            elif is_indexed(dataset):
                dataset = LazyDataset(dataset)
        self._shards: DistributedSampler[Any] | None = None
        if options is not None:
            size, team = whole_number("batch_size", batch_size, 1), team_of(options)
            _check_steps(dataset, size * team.group, team.ranks, kwargs)
            collater, batch_size = CombinedBatchingCollater(collater, size), size * team.repeats
            if team.seed is not None and is_indexed(dataset) and kwargs.get("sampler") is None:
                self._shards = DistributedSampler(dataset, team.ranks, team.rank, bool(shuffle), team.seed, True)
                kwargs["sampler"], shuffle = self._shards, False
        super().__init__(dataset, batch_size, shuffle, collate_fn=collater, **kwargs)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        if self._feed is not None:
            self._feed.refresh()
        return super().__iter__() if self._shards is None else self._sharded(self._shards)

    def _sharded(self, shards: DistributedSampler[Any]) -> Iterator[Any]:
        """A host moves on only with an epoch's last step, so that a look at one batch leaves it level."""
        steps = len(self)
        for count, step in enumerate(super().__iter__(), 1):
            if count == steps:
                shards.set_epoch(shards.epoch + 1)
            yield step


def _check_steps(dataset: Any, step: int, ranks: int, kwargs: dict[str, Any]) -> None:
    own = is_indexed(dataset) and kwargs.get("sampler") is None
    if kwargs.get("batch_sampler") is not None or (ranks > 1 and not own):
        raise ValueError("options cannot be combined with this order of samples.\nUse FixedSizeDataLoader.")
    if own and len(dataset) % step and not kwargs.get("drop_last"):
        raise ValueError(
            f"{len(dataset)} samples do not make whole steps of {step}, and DataLoader does not pad.\n"
            "Pass drop_last=True, or use FixedSizeDataLoader, which pads the last step."
        )


class DataListLoader(Extras, torch.utils.data.DataLoader):
    """Yields lists of graphs, as `torch_geometric.nn.DataParallel` takes them."""

    def __init__(self, dataset: Any, batch_size: int = 1, shuffle: bool | None = False, **kwargs: Any) -> None:
        super().__init__(dataset, batch_size, shuffle, **{**kwargs, "collate_fn": kwargs.get("collate_fn") or list})
