"""`DataLoader`: PyG's ordinary batches, without padding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Callable, Collection, Iterator

import numpy as np
import torch
from torch.utils.data import default_convert
from torch_geometric.data import Batch as PygBatch

from ..assembly.batch import CLASS_HOOKS
from ..assembly.collator import Batch, Collator
from ..assembly.unpadded.collators import FunctionCollator, OrdinaryCollator, StepCollator
from ..epochs.clock import copy_of
from ..epochs.order import ANY_SIZE, Order
from ..epochs.proxy import unwrapped
from ..epochs.ranks import StepOptions, sharding_of
from ..errors import whole_number
from ..planning.plan import Plan
from ..planning.steps import Sharding
from ..sources.opening import SampleSource
from ..sources.scan import is_indexed
from ..sources.source import Dataset, Sample, Source, key_set
from ..sources.streams import StreamSource
from .base import Loader
from .counted import CountedRecipe
from .frameworks import Collate


class UnpaddedLoader(Loader):
    """Draws its order, and lets the user's code draw, from the same generators and in the same way as torch's."""

    def _set_up_like_torch(
        self,
        source: Source,
        collator: Collator,
        batch_size: int | None,
        shuffle: bool | None,
        options: StepOptions,
        arguments: dict[str, Any],
        join: bool = True,
        needs: Callable[[Source, Plan], np.ndarray] | None = None,
    ) -> None:
        order, dataset = Order.of(shuffle, arguments), source.dataset
        size = ANY_SIZE if order.grouped else 1 if batch_size is None else whole_number("batch_size", batch_size, 1)
        order = replace(order, like_torch=size, torch_generator=arguments.get("generator"))
        if options is not None and not collator.pads:
            _check_steps(dataset, size * sharding_of(options).group, order)
        steps = _Same(collator if options is None else StepCollator(collator, join))
        samples = (
            collator.function if isinstance(collator, FunctionCollator) else collator if callable(collator) else None
        )
        self.options = options
        self._set_up(
            source,
            CountedRecipe(size, steps, arguments.get("num_workers", 0), needs=needs),
            order,
            options,
            arguments,
            samples,
        )
        vars(self).update(batch_size=None if order.grouped else batch_size)
        if isinstance(collator, FunctionCollator) and is_indexed(dataset) and not collator.single and options is None:
            vars(self).update(dataset=dataset, collate_fn=collator.function)
            self._steps.relays = False

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        pool = self._epochs.pool
        if self.batch_sampler is self._steps and not (self.persistent_workers and self._epochs.latest):
            # Torch draws its workers' seed here, whether or not it has any.
            pool.generator = copy_of(self.generator or torch.default_generator)
            torch.empty((), dtype=torch.int64, device=pool.generator.device).random_(generator=self.generator)
        return super().__iter__() if self.options is None else map(_introduced, super().__iter__())


@dataclass(frozen=True)
class _Same:
    collator: Collator

    def __call__(self, source: Source, order: Order, sharding: Sharding) -> Collator:
        return self.collator


def open_samples(dataset: Dataset, exclude: frozenset[str] | None = None) -> Source:
    """With `exclude`, a view of the dataset is taken where there is one."""
    dataset = unwrapped(dataset)
    return SampleSource(dataset, exclude) if is_indexed(dataset) else StreamSource(dataset)


def _introduced(step: Batch) -> Batch:
    for hook in CLASS_HOOKS if isinstance(step, PygBatch) else ():
        hook(type(step))
    return step


def _check_steps(dataset: Dataset, step: int, order: Order) -> None:
    if order.grouped:
        raise ValueError("options cannot be combined with a batch_sampler here.\nUse FixedSizeDataLoader.")
    if is_indexed(dataset) and order.sampler is None and len(dataset) % step and not order.drop_last:
        raise ValueError(
            f"{len(dataset)} samples do not make whole steps of {step}, and this loader does not pad.\n"
            "Pass drop_last=True, or use FixedSizeDataLoader, which pads the last step."
        )


class DataLoader(UnpaddedLoader):
    """A drop-in for PyG's `DataLoader`: the same batches in the same order, sooner.

    It also takes all that `collate` does: nested samples, and DGL's and TorchDrug's graphs.

    Args:
        automatic_padding: See `collate`.
        padding_value: See `collate`.
        options: PopTorch's or the emulator's `Options`, for samples that all have one size. Each item is
            then a step of micro-batches of `batch_size`. Nothing can pad the last, so it must be whole or dropped.
        **kwargs: Arguments of `torch.utils.data.DataLoader`. A `collate_fn` gets the list of samples.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import DataLoader
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> DataLoader(graphs, batch_size=16).first().num_graphs
        16
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        options: StepOptions = None,
        *,
        automatic_padding: bool | str = False,
        padding_value: float = 0,
        **kwargs: Any,
    ) -> None:
        self.follow_batch, self.exclude_keys = follow_batch, exclude_keys
        self.automatic_padding, self.padding_value = automatic_padding, padding_value
        function: Callable[[Sample], Batch] | None = kwargs.pop("collate_fn", None)
        function, exclude = None if isinstance(function, Collate) else function, key_set("exclude_keys", exclude_keys)
        single = batch_size is None and kwargs.get("batch_sampler") is None
        if function is None and not single:
            collator = OrdinaryCollator(
                key_set("follow_batch", follow_batch), exclude, automatic_padding, padding_value
            )
            self._set_up_like_torch(open_samples(dataset, exclude), collator, batch_size, shuffle, options, kwargs)
        else:
            called = FunctionCollator(function or default_convert, single)
            self._set_up_like_torch(open_samples(dataset), called, batch_size, shuffle, options, kwargs)
