"""`PaddedLoader`: static batches from any other loader."""

from __future__ import annotations

import itertools
from contextlib import nullcontext
from typing import Any, Collection, Iterator, Mapping

import numpy as np

from ..assembly.padder import Style
from ..assembly.seeds import mark_sampled
from ..options import FixedSizeOptions
from ..planning.report import Report
from ..planning.rng import derive_seed
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..schema.axes import EXTRA
from ..schema.fields import Schema
from ..schema.sampled import RAGGED, SEEDS, graphs_in
from ..sources.batches import largest_batch
from ..sources.columnar.columns import Columns
from ..sources.indexed import key_set, with_headroom
from ..sources.scan import length_of
from ..sources.seeding import seeded
from .bounds import safe_load, steady_seeds
from .clock import Clock
from .collater import GraphPadder
from .extras import Extras
from .ledger import Ledger
from .neighbors import Neighborhoods
from .team import team_of

#: Batches looked at for the schema, and for a budget where no bound exists.
_SCHEMA_BATCHES, _BUDGET_BATCHES = 4, 200


class PaddedLoader(Extras):
    """Pads whatever another loader yields: sampled subgraphs, lists of graphs, or PyG batches.

    Args:
        loader: Any loader that can be iterated again, or with options, any iterator.
        fixed_size_options: The budget. By default it is a bound that PyG's samplers cannot exceed; for other
            loaders, and after a transform, the largest of 200 batches with headroom.
        over_size_strategy: What happens to a batch that does not fit. Trimming keeps the seeds.
        options: PopTorch's or the emulator's `Options`. Each item is then a step of micro-batches.

    The other arguments are those of `FixedSizeDataLoader`.

    Example:
        >>> from torch_geometric.loader import RandomNodeLoader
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
        options: Any = None,
        *,
        axes: Mapping[Any, str] | None = None,
    ) -> None:
        self.inner, self.options, self._team = loader, options, team_of(options)
        self._exclude, self._axes = key_set("exclude_keys", exclude_keys), dict(axes or {})
        if isinstance(loader, Iterator) and fixed_size_options is None:
            raise ValueError(
                "An iterator can be read only once, so no budget can be derived.\nPass fixed_size_options."
            )
        self.fixed_size_options = self._complete(fixed_size_options)
        self.padded_batch_size = self.fixed_size_options.num_graphs
        follow, advice = key_set("follow_batch", follow_batch), "choose an over_size_strategy that trims"
        style = Style(OverSizeStrategy(over_size_strategy), add_pad_masks, follow, False, self._team.repeats, advice)
        self._padder = GraphPadder(self.fixed_size_options, style, self._exclude, None)
        self._clock, self._ledger = Clock(getattr(loader, "generator", None), self._team.seed), Ledger()

    def __getattr__(self, name: str) -> Any:
        """Attributes such as `data` and `sampler` are the inner loader's."""
        if name.startswith("_") or name == "inner":
            raise AttributeError(name)
        return getattr(self.inner, name)

    def __len__(self) -> int:
        batches = length_of(self.inner)
        if batches is None:
            raise TypeError("The loader has no length, because the one inside has none.")
        return -(-batches // self._team.group)

    def __iter__(self) -> Iterator[Any]:
        team, schema = self._team, self._padder.engine([])[0].schema
        sampled = any(field.name == SEEDS for field in schema.fields)
        whole = (length_of(self.inner) or 1) % team.group == 0
        seeds = (
            steady_seeds(self.inner) if whole and self._padder.style.over_size is not OverSizeStrategy.Skip else None
        )
        seed, done = derive_seed(*self._clock.start()), 0
        self._clock.move(self._clock.epoch + 1)
        self._ledger.open(observe=True)
        direct = Neighborhoods.serves(self.inner, schema)
        for items in self._steps(Neighborhoods(self.inner, schema) if direct else self.inner, seed):
            groups = [[item] if direct else graphs_in(item) for item in items]
            graphs = [graph for group in groups for graph in group]
            bounds = np.array(
                [0, *itertools.accumulate(map(len, groups)), *[len(graphs)] * (team.repeats - len(items))]
            )
            places = np.arange(len(graphs))
            if direct and graphs:
                batch = self._padder.engine([])[1].pad(
                    Columns.concat(graphs), places, bounds, places + done, seed + done
                )
            else:
                batch = self._padder.pad(graphs, bounds, places + done, seed + done)
            done += len(graphs)
            if sampled:
                mark_sampled(batch, seeds)
            self._ledger.enter(batch)
            yield batch

    def set_epoch(self, epoch: int) -> None:
        self._clock.set_epoch(epoch)
        for target in (self.inner, getattr(self.inner, "sampler", None), getattr(self.inner, "batch_sampler", None)):
            if target is not None and hasattr(target, "set_epoch"):
                target.set_epoch(epoch)

    def report(self) -> Report:
        """The fill and the losses of the latest epoch."""
        report = self._ledger.report_of_batches(self._padder.budget, FixedSizeStrategy.PadToMax)
        if min(list(report.fill.values())[:-1], default=1) < 0.5:
            report.suggestion = "FixedSizeOptions.from_loader(loader.inner), with an over_size_strategy that trims"
        return report

    def _steps(self, loader: Any, seed: int) -> Iterator[list[Any]]:
        """This host's items, step by step. Given a seed, hosts sample alike, and each keeps its share."""
        team, items = self._team, _lazily(loader)
        while True:
            with nullcontext() if team.seed is None else seeded(seed := derive_seed(seed)):
                step = list(itertools.islice(items, team.group))
            if not step:
                return
            yield step[team.rank :: team.ranks]

    def _complete(self, given: FixedSizeOptions | None) -> FixedSizeOptions:
        """Options with a schema, and with a budget for every axis."""
        if given is not None and isinstance(given.schema, Schema) and not self._axes:
            options, schema = given.copy(), given.schema
        else:
            schema, load, count = self._sample(_SCHEMA_BATCHES, given)
            if given is None:
                bound = safe_load(self.inner, schema, load, count, self._exclude)
                if bound is None:
                    schema, load, count = self._sample(_BUDGET_BATCHES, None)
                    bound = with_headroom(load), count
                options = FixedSizeOptions.above(schema, *bound)
            else:
                options = given.copy()
                self._add_extra_sizes(options, schema, load)
                options.schema = schema
        if any(field.name == "batch" for field in schema.fields):
            # In a disjoint sample, pad nodes belong to a seed past the last.
            budget = zip(schema.axes, options.budget(schema).rows.tolist())
            options.pad_values.setdefault("batch", max((rows for a, rows in budget if "input_id" in a.keys), default=0))
        return options

    def _add_extra_sizes(self, options: FixedSizeOptions, schema: Schema, load: np.ndarray) -> None:
        """The first batch has the most seeds and labels. Any other further axis is sampled at length."""
        extras = [(at, axis) for at, axis in enumerate(schema.axes) if axis.kind == EXTRA]
        missing = [(at, axis) for at, axis in extras if not any(name in options.extra_sizes for name in axis.names)]
        if any(set(axis.keys).isdisjoint((*RAGGED, "edge_label_index")) for _, axis in missing):
            wider = self._sample(_BUDGET_BATCHES, options)
            load = with_headroom(wider[1] if wider[0] == schema else load)
        options.extra_sizes.update({axis.name: int(load[at]) + 1 for at, axis in missing})

    def _sample(self, batches: int, given: FixedSizeOptions | None) -> tuple[Schema, np.ndarray, int]:
        items = self.inner
        if isinstance(items, Iterator):
            items = list(itertools.islice(items, batches))
            self.inner = itertools.chain(items, self.inner)
        with seeded(0):
            first = itertools.islice(items, batches)
            return largest_batch(first, self.inner, self._exclude, self._axes, given.extra_sizes if given else ())


def _lazily(loader: Any) -> Iterator[Any]:
    yield from loader
