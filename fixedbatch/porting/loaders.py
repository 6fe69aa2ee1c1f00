"""The loaders that `prepare` hands back, and the room that their batches need."""

from __future__ import annotations

import copy
import weakref
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np
import torch.utils.data
import torch_geometric.loader
from torch_geometric.data.data import BaseData

from ..assembly.batch import FixedSizeBatch
from ..assembly.collator import Batch
from ..assembly.unpad import unpad
from ..epochs.order import Order
from ..epochs.proxy import unwrapped
from ..loaders.base import Loader
from ..loaders.fixed import FixedSizeDataLoader
from ..loaders.frameworks import Collate
from ..loaders.lists import DataListLoader
from ..loaders.padded import INHERITED, PaddedLoader
from ..loaders.plain import DataLoader
from ..planning.budget import Budget
from ..planning.plan import Plan, chunks, largest
from ..planning.shapes import shapes_for_loads
from ..schema.fields import Schema, require_schema
from ..sizing import planned_sizes
from ..sources.opening import open_source
from ..sources.scan import is_indexed
from ..sources.seeding import seeded
from ..sources.source import Sample, Settings, Source
from .alias import alias
from .shapes import Needs, Shapes

#: The room above the largest batch that was seen, where batches are drawn at random.
_HEADROOM = 1.1
_STOCK = (torch_geometric.loader.DataLoader, DataLoader)


class Ported(NamedTuple):
    loader: Any
    #: Gives a batch like the loader's, and moves nothing.
    example: Callable[[], BaseData]


def port(loader: Any, shapes: Shapes, max_shapes: int) -> Ported:
    """A loader of ordinary batches in place of `loader`. `shapes` makes room for them, and is shown each."""
    _check(loader)
    loader = loader.inner if isinstance(loader, PaddedLoader) else loader
    if isinstance(loader, FixedSizeDataLoader):
        return _unpadding(copy.copy(loader), shapes)
    if not isinstance(loader, _STOCK) or not is_indexed(loader.dataset) or _has_own_collate(loader):
        return _sampled(loader, shapes)
    dataset, (order, size) = unwrapped(loader.dataset), _order_of(loader)
    source = open_source(dataset, Settings.of(loader.exclude_keys, None))
    _graph_schema(source.schema)
    names = ("follow_batch", "exclude_keys", *INHERITED)
    arguments: dict[str, Any] = {"drop_last": order.drop_last, **{name: getattr(loader, name) for name in names}}
    if type(loader) in _STOCK and order.shuffle and size > 1 and source.variation.exact and not source.variation.random:
        shuffle, sampler = order.distributed is None, order.distributed
        balanced = FixedSizeDataLoader(dataset, size + 1, shuffle, sampler=sampler, max_shapes=max_shapes, **arguments)
        vars(balanced).update(batch_size=size)
        return _unpadding(balanced, shapes)
    if type(loader) is torch_geometric.loader.DataLoader and order.sampler is None and order.distributed is None:
        loader = DataLoader(dataset, size, order.shuffle, **arguments)
    noted = _noting(loader, shapes, lambda each: _needs_of_groups(each, source, max_shapes))
    return Ported(noted, lambda: DataLoader(dataset, min(size, 8), False, *map(arguments.get, names[:2])).first())


def _check(loader: Any) -> None:
    if isinstance(loader, (Iterator, BaseData, torch.utils.data.Dataset)) or not hasattr(loader, "__iter__"):
        raise TypeError(
            f"prepare takes a model and its loaders, but got a {type(loader).__name__} for a loader.\n"
            "Pass a loader of graphs, such as PyG's DataLoader. An optimizer needs no preparing."
        )
    if isinstance(loader, _Noting):
        raise ValueError("This loader has been prepared already.\nPass the original, which can serve any model.")
    if isinstance(loader, (DataListLoader, torch_geometric.loader.DataListLoader)):
        raise TypeError("A DataListLoader yields lists, which cannot be padded.\nPass a DataLoader.")
    for name in ("options", "batch_transform") if isinstance(loader, Loader) else ():
        if getattr(loader, name, None) is not None:
            raise ValueError(
                f"A loader with {name}= makes no ordinary batches, so it cannot be prepared.\n"
                f"Leave out {name}=, or use the loader with make_static."
            )


def _has_own_collate(loader: Any) -> bool:
    return isinstance(loader, Loader) and not isinstance(loader.collate_fn, Collate)


def _graph_schema(schema: object) -> Schema:
    if not isinstance(require_schema(schema), Schema):
        raise TypeError(
            "prepare takes loaders whose samples are graphs, but these are nested.\n"
            "Put the other fields on the graph, or use FixedSizeDataLoader with make_static."
        )
    return schema  # type: ignore[return-value]


def _order_of(loader: Any) -> tuple[Order, int]:
    if isinstance(loader, Loader):
        return loader._epochs.order, loader._epochs.order.like_torch
    return Order.of_loader(loader, None)


def _unpadding(loader: FixedSizeDataLoader, shapes: Shapes) -> Ported:
    def needs(each: FixedSizeDataLoader) -> Needs:
        options, order = each.fixed_size_options, each._epochs.order
        budgets = each._epochs.pipeline.collator.budgets  # type: ignore[attr-defined]
        schema = _graph_schema(each._epochs.pipeline.source.schema or options.schema)
        return Needs(schema, budgets, order.shuffle or order.is_random)

    if not loader._epochs.pipeline.collator.budgets[-1].axes:  # type: ignore[attr-defined]
        loader.first()  # A stream's collator learns its axes from the first graphs.
    loader.collate_fn = copy.copy(loader.collate_fn)
    loader.collate_fn.__class__ = _Unpadding
    return Ported(_noting(loader, shapes, needs), lambda: _ordinary(loader.first()))


def _needs_of_groups(loader: Any, source: Source, max_shapes: int) -> Needs:
    """For a loader whose batches stay as they are."""
    schema, sizes, (order, size) = _graph_schema(source.schema), planned_sizes(source).whole, _order_of(loader)
    sampler = order.distributed if order.sampler is None else order.sampler
    if sampler is None and not order.shuffle:
        plans, random = [chunks(np.arange(len(sizes)), size)], False
    else:
        sampler = torch.utils.data.RandomSampler(range(len(sizes))) if sampler is None else sampler
        trials = Order(sampler=sampler, grouped=order.grouped).trials(len(sizes))
        plans = trials if order.grouped else [chunks(trial.ids, size) for trial in trials]
        random = order.shuffle if order.distributed is not None else _differ(trials)
    loads = np.concatenate([plan.loads(sizes) for plan in plans])
    slots = max(int(plan.counts.max(initial=1)) for plan in plans)
    top = np.minimum(largest(loads) * (_HEADROOM if random else 1), largest(sizes) * slots).astype(np.int64)
    smaller = shapes_for_loads(loads, top, max_shapes - 1) if max_shapes > 1 else []
    budgets = [Budget.holding(schema.axes, capacity, slots) for capacity in (*smaller, top)]
    budgets[-1].per_graph = np.minimum(budgets[-1].per_graph, largest(sizes))
    return Needs(schema, budgets, random)


def _differ(trials: Sequence[Plan]) -> bool:
    return not all(np.array_equal(trial.ids, trials[0].ids) for trial in trials)


def _sampled(loader: Any, shapes: Shapes) -> Ported:
    """Any other loader stays as it is. Its budget is measured on some of its batches."""
    with seeded(0):
        padded = PaddedLoader(loader)
    options = padded.fixed_size_options
    schema = _graph_schema(options.schema)
    budget = options.budget(schema)
    budget = Budget.holding(schema.axes, budget.capacity * (_HEADROOM if options.adaptive else 1), budget.slots)
    needs = Needs(schema, [budget], padded._epochs.order.name != "kept")
    if type(loader) in (list, tuple):
        number = shapes.add(needs)
        for batch in loader:
            shapes.note(batch, number)
        return Ported(loader, lambda: copy.copy(loader[0]))
    return Ported(_noting(loader, shapes, lambda _: needs), lambda: unpad(padded.first()))


def _ordinary(batch: Batch) -> Batch:
    return unpad(batch) if isinstance(batch, FixedSizeBatch) else batch


class _Unpadding(Collate):
    """For a library that builds a loader of its own around the `collate_fn`."""

    def __call__(self, samples: Sequence[Sample]) -> Batch:
        return _ordinary(super().__call__(samples))


class _Noting:
    """Mixed into the class of a loader. Being on the class, its state survives when Lightning builds that again."""

    _shapes: Shapes
    _needs: Callable[[], Needs]
    _numbers: weakref.WeakKeyDictionary[_Noting, int]

    def __iter__(self) -> Iterator[Batch]:
        if self not in self._numbers:  # It may have another sampler than the loader that it was built from.
            self._numbers[self] = self._shapes.add(self._needs())
        return self._noted(super().__iter__(), self._numbers[self])  # type: ignore[misc]

    def _noted(self, batches: Iterator[Batch], number: int) -> Iterator[Batch]:
        for batch in map(_ordinary, batches):
            self._shapes.note(batch, number)
            yield batch

    def peek(self, count: int | None = None) -> Iterator[Batch]:
        return map(_ordinary, super().peek(count))  # type: ignore[misc]

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        raise TypeError("A prepared loader belongs to its model and its process.\nPickle the original loader.")


def _noting(loader: Any, shapes: Shapes, needs: Callable[[Any], Needs]) -> Any:
    noting = alias(loader, _Noting, _shapes=shapes, _needs=needs, _numbers=weakref.WeakKeyDictionary())
    noting._numbers[noting] = shapes.add(needs(loader))
    return noting
