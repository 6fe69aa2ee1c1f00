"""`PaddedLoader`: static batches from any other loader."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Callable, Collection, Iterable, Iterator

from torch.utils.data import IterableDataset
from torch_geometric.loader import NodeLoader

from ..assembly.collator import Batch, Collator
from ..assembly.padder import Padding
from ..assembly.seeds import SubgraphCollator
from ..epochs.order import Order
from ..epochs.ranks import StepOptions
from ..epochs.samplers import OneShot
from ..options import FixedSizeOptions
from ..planning.report import GOOD_FILL, Report
from ..planning.steps import Sharding
from ..planning.strategies import OverSizeStrategy
from ..schema.fields import Schema
from ..sources.scan import length_of
from ..sources.source import Axes, Settings, Source, key_set
from ..sources.streams import StreamSource
from ..sources.subgraphs.batches import parent_of
from ..sources.subgraphs.source import SubgraphSource, can_be_planned
from .base import Loader
from .counted import CountedRecipe
from .sampled_budget import Sampled, complete_options

#: What a padded loader takes over from the torch loader inside it.
INHERITED = (
    *("num_workers", "pin_memory", "timeout", "worker_init_fn", "multiprocessing_context", "generator"),
    *("prefetch_factor", "persistent_workers"),
)


class PaddedLoader(Loader):
    """Pads whatever another loader yields: sampled subgraphs, lists of graphs, or PyG batches.

    Args:
        loader: Any loader that can be iterated again, or with options, any iterator.
        fixed_size_options: The budget. By default it is measured from some batches, and the seeds of a batch
            that is larger all the same are split among other batches. Nothing is trimmed or left out.
        over_size_strategy: What happens to a batch that does not fit. Trimming keeps the seeds.
        options: PopTorch's or the emulator's `Options`. Each item is then a step of micro-batches.
        **kwargs: `drop_last` and the arguments for workers, which by default are the inner loader's.

    The other arguments are those of `FixedSizeDataLoader`.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.loader import RandomNodeLoader
        >>> from fixedbatch import PaddedLoader
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> loader = PaddedLoader(RandomNodeLoader(graphs[0], num_parts=2, shuffle=True))
        >>> len({batch.x.shape for batch in loader})
        1
    """

    def __init__(
        self,
        loader: Any,
        fixed_size_options: FixedSizeOptions | None = None,
        over_size_strategy: OverSizeStrategy = OverSizeStrategy.Error,
        add_pad_masks: bool = True,
        follow_batch: Collection[str] | None = None,
        exclude_keys: Collection[str] | None = None,
        options: StepOptions = None,
        *,
        axes: Axes | None = None,
        batch_transform: Callable[[Batch], Batch] | None = None,
        **kwargs: Any,
    ) -> None:
        self.inner = self.loader = loader
        self.options, settings, drop_last = options, Settings.of(exclude_keys, axes), kwargs.pop("drop_last", None)
        if isinstance(loader, Iterator):
            if fixed_size_options is None:
                raise ValueError(
                    "An iterator can be read only once, so no budget can be derived.\nPass fixed_size_options."
                )
            loader = OneShot(loader)
        order, size, untyped = Order.of(False, {"drop_last": drop_last}), 1, None
        if can_be_planned(loader):
            order, size = Order.of_loader(loader, drop_last)
            untyped = SubgraphSource(loader.dataset, loader, None, settings.exclude)
            if not getattr(parent_of(loader), "is_cuda", False):  # Only this process can gather from a GPU.
                kwargs = {**{name: getattr(loader, name) for name in INHERITED}, **kwargs}
        elif type(loader) in (list, tuple):
            untyped = SubgraphSource(loader, None, None, settings.exclude)
        self.fixed_size_options = complete_options(fixed_size_options, Sampled(loader, untyped, order, size), settings)
        self.padded_batch_size, schema = self.fixed_size_options.num_graphs, self.fixed_size_options.schema
        assert isinstance(schema, Schema)
        source: Source = StreamSource(_Batches(loader))
        if untyped is not None:
            source = SubgraphSource(untyped.dataset, untyped.loader, schema, settings.exclude)
        follow, advice = key_set("follow_batch", follow_batch), "choose an over_size_strategy that trims"
        padding = Padding(
            OverSizeStrategy(over_size_strategy), add_pad_masks, follow, False, advice=advice, transform=batch_transform
        )
        seeds = size if isinstance(loader, NodeLoader) and not order.grouped else None
        choose = _Choice(self.fixed_size_options.copy(), padding, replace(settings, schema=schema), seeds)
        window = partial(SubgraphSource, loader=None, schema=schema, exclude=settings.exclude)
        self._set_up(
            source,
            CountedRecipe(size, choose, 0, window, moves=self.fixed_size_options.adaptive),
            order,
            options,
            kwargs,
        )
        vars(self).update(batch_size=getattr(self.inner, "batch_size", None))

    def __getattr__(self, name: str) -> Any:
        """Attributes such as `data` are the inner loader's."""
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def report(self) -> Report:
        """The fill and the losses of the latest epoch, or before any of its first steps."""
        report, pipeline = self._report(), self._epochs.pipeline
        if pipeline.source.ordered is None:
            report.num_batches = report.lower_bound = len(self) * pipeline.sharding.repeats
        if min(list(report.fill.values())[:-1], default=1) < GOOD_FILL:
            report.limit = "the inner loader's batches vary in size, and the budget must hold the large ones"
        if min(list(report.fill.values())[:-1], default=1) < 0.5 and not self.fixed_size_options.adaptive:
            report.suggestion = "FixedSizeOptions.from_loader(loader.inner), with an over_size_strategy that trims"
        return report

    def examples(self) -> list[Batch]:
        """One batch of the loader's one shape, to compile on beforehand."""
        return [self.first()]


class _Batches(IterableDataset):
    """A loader that can only be iterated."""

    def __init__(self, loader: Iterable[object]) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[object]:
        return iter(self.loader)

    def __len__(self) -> int:
        return len(self.loader)  # type: ignore[arg-type]

    def set_epoch(self, epoch: int) -> None:
        for name in ("sampler", "batch_sampler", "dataset", ""):
            getattr(getattr(self.loader, name, None) if name else self.loader, "set_epoch", bool)(epoch)


@dataclass(frozen=True)
class _Choice:
    options: FixedSizeOptions
    padding: Padding
    settings: Settings
    #: The seeds in a full batch of a node sampler.
    seeds: int | None

    def __call__(self, source: Source, order: Order, sharding: Sharding) -> Collator:
        count, size = len(source.sizes) if order.sampler is None else length_of(order.sampler), self.seeds
        steady = False
        if size is not None and count is not None and self.padding.over_size is not OverSizeStrategy.Skip:
            drops_step = order.drop_last and -(-count // size) % sharding.group
            whole = count % (size * sharding.group) == 0 or (count < size and sharding.group == 1)
            steady = bool(whole or order.drop_last is True or drops_step)
        return SubgraphCollator(self.options, self.padding._replace(repeats=sharding.repeats), self.settings, steady)
