"""The options for what another loader yields: its schema, and a budget for every axis."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from typing import Any, Iterator

import numpy as np

from ..epochs.order import Order
from ..epochs.overflow import WINDOW
from ..epochs.samplers import OneShot, detached
from ..options import FixedSizeOptions
from ..planning.plan import Plan, chunks, largest
from ..planning.rng import new_state, permutation
from ..schema.axes import EXTRA
from ..schema.fields import Schema
from ..schema.sampled import RAGGED
from ..sizing import planned_sizes
from ..sources.handles import leaving_files_closed
from ..sources.objects import with_headroom
from ..sources.opening import open_source
from ..sources.scan import length_of
from ..sources.seeding import seeded
from ..sources.source import Settings
from ..sources.subgraphs.batches import Trial, try_batches
from ..sources.subgraphs.bounds import safe_load
from ..sources.subgraphs.source import SubgraphSource, batches_graphs

#: Batches looked at for the schema, for a budget, and at most from a loader of unknown length.
_SCHEMA_BATCHES, _BUDGET_BATCHES, _STREAMED_BATCHES = 4, 100, 2000


@dataclass(frozen=True)
class Sampled:
    """A loader, with its source if its batches can be planned, their order, and the items in each."""

    loader: Any
    source: SubgraphSource | None
    order: Order
    size: int

    def epochs(self) -> Iterator[Plan]:
        """Epochs that it might have, which follow from no random state."""
        assert self.source is not None
        count, order = len(self.source.sizes), self.order
        if order.sampler is not None:
            trials = order.trials(count)
            return itertools.cycle(trials if order.grouped else [chunks(each.ids, self.size) for each in trials])
        ids = (permutation(count, new_state(n)) if order.shuffle else np.arange(count) for n in itertools.count())
        return (chunks(each, self.size) for each in ids)

    def tried(self, batches: int, settings: Settings) -> Trial:
        """Some batches from all parts of an epoch, or from several. A list of batches is looked at whole."""
        loader, source = self.loader, self.source
        with seeded(0), leaving_files_closed(None if source is None or source.calm else source.dataset):
            if source is None:
                most = batches if batches < _BUDGET_BATCHES else length_of(loader) or _STREAMED_BATCHES
                items = detached(loader) if isinstance(loader, OneShot) else loader
                return try_batches(itertools.islice(items, most), loader, settings)
            if source.loader is None:
                return try_batches(loader, loader, settings)
            first = next(self.epochs())
            groups = (
                itertools.chain.from_iterable(plan.batches() for plan in self.epochs()) if first.num_batches else ()
            )
            spread = itertools.islice(groups, 0, None, max(first.num_batches // batches, 1))
            taken = itertools.islice(spread, max(batches, first.num_batches // max(first.num_batches // batches, 1)))
            samples = (source.sample(ids.tolist(), seed) for seed, ids in enumerate(taken))
            return try_batches(samples, loader, settings)


def complete_options(given: FixedSizeOptions | None, sampled: Sampled, settings: Settings) -> FixedSizeOptions:
    if given is not None and isinstance(given.schema, Schema) and not settings.axes:
        options = given.copy()
        options.schema = schema = given.schema.without(settings.exclude)[0]
    elif given is not None:
        options, settings = given.copy(), replace(settings, ragged=given.extra_sizes)
        trial = sampled.tried(_SCHEMA_BATCHES, settings)
        options.schema = schema = trial.schema
        _add_extra_sizes(options, trial, sampled, settings)
    else:
        options = _default_options(sampled, settings)
        assert isinstance(options.schema, Schema)
        schema = options.schema
    if any(field.name == "batch" for field in schema.fields):
        # In a disjoint sample, pad nodes belong to a seed past the last.
        budget = zip(schema.axes, options.budget(schema).rows.tolist())
        options.pad_values.setdefault("batch", max((rows for a, rows in budget if "input_id" in a.keys), default=0))
    return options


def _default_options(sampled: Sampled, settings: Settings) -> FixedSizeOptions:
    schema, loads, counts = sampled.tried(_SCHEMA_BATCHES, settings)
    loader, size = sampled.loader, sampled.size
    if sampled.source is not None and sampled.source.loader is None:
        return FixedSizeOptions.above(schema, largest(loads), int(counts.max()) + 1)
    if sampled.source is not None and batches_graphs(loader):
        graphs = open_source(loader.dataset, replace(settings, schema=schema))
        if sampled.order.grouped:
            size = max(int(plan.counts.max(initial=1)) for plan in itertools.islice(sampled.epochs(), 32))
        assert graphs.schema is not None
        return FixedSizeOptions.above(graphs.schema, largest(planned_sizes(graphs).whole) * size, size + 1)
    trial = schema, loads, counts = sampled.tried(_BUDGET_BATCHES, settings)
    if sampled.source is None:
        return FixedSizeOptions.above(schema, with_headroom(largest(loads)), int(counts.max()) + 1)
    # Room on the axes of seeds and labels costs little, and lets a batch take what another could not hold.
    spare = np.array([1.125 if axis.kind == EXTRA else 1.05 for axis in schema.axes])
    rows = np.ceil(_likely_rows(trial, next(sampled.epochs()), sampled.order.name == "kept", spare)).astype(np.int64)
    bound = None if sampled.order.grouped else safe_load(loader, schema, largest(loads), size)
    if bound is not None and (bound <= 1.05 * rows).all():
        return FixedSizeOptions.above(schema, bound, int(counts.max()) + 1)
    single = safe_load(loader, schema, rows * 0, 1)
    if bound is not None and single is not None:  # Any one seed fits, where a bound says what that takes.
        rows = np.minimum(rows, bound) if size == 1 else np.maximum(rows, single * (single < bound))
    # A hub crowds out most of its batch's seeds, so the others take as many more as their rows allow.
    mean, extra = np.maximum(trial.loads.mean(axis=0), 1), spare > 1.1
    more = min((rows / mean)[~extra].min(initial=2), 2) if size > 1 else 1
    rows = np.where(extra, np.maximum(rows, np.ceil(mean * more)), rows).astype(np.int64)
    options = FixedSizeOptions.above(schema, rows, int(counts.max() * 1.125) + 1)
    options.adaptive = True
    return options


def _likely_rows(trial: Trial, epoch: Plan, kept: bool, spare: np.ndarray) -> np.ndarray:
    """Rows that few batches exceed, and that leave the others room for what those overflow."""
    loads, batches = trial.loads, epoch.num_batches
    full = loads[np.resize(epoch.counts, len(loads)) == epoch.counts.max()] if len(loads) >= batches else loads
    mean, deviation = full.mean(axis=0), full.std(axis=0)
    # As many deviations as some 15% of padding buys. In a short epoch, few other batches can help out.
    least = 4 if epoch.counts.max() == 1 else max(2.3, 5 / math.sqrt(min(batches, WINDOW)))
    chance = np.clip(0.15 * mean / np.maximum(deviation, 1e-9), least, 6)
    if kept and len(loads) >= 2 * batches:  # Each batch has been seen several times, and is always much the same.
        each = loads[: len(loads) // batches * batches].reshape(-1, batches, loads.shape[1])
        return np.maximum((each.mean(axis=0) + 4 * each.std(axis=0)).max(axis=0), mean * spare)
    rows = np.max([mean + chance * deviation, mean * spare, largest(loads) * (kept or epoch.counts.max() == 1)], axis=0)
    # With few items a batch, either most batches have room for one more, or next to none may overflow.
    roomy, safe = mean * (1 + 1 / epoch.counts.max()) + 1.5 * deviation, mean + 6 * deviation
    return np.maximum(rows, min(roomy, safe, key=lambda each: (each / np.maximum(mean, 1)).max()))


def _add_extra_sizes(options: FixedSizeOptions, trial: Trial, sampled: Sampled, settings: Settings) -> None:
    """A full batch has the most seeds and labels. Any other further axis is sampled at length."""
    extras, load = [(at, a) for at, a in enumerate(trial.schema.axes) if a.kind == EXTRA], largest(trial.loads)
    missing = [(at, axis) for at, axis in extras if not any(name in options.extra_sizes for name in axis.names)]
    if any(set(axis.keys).isdisjoint((*RAGGED, "edge_label_index")) for _, axis in missing):
        wider = sampled.tried(_BUDGET_BATCHES, settings)
        load = with_headroom(largest(wider.loads) if wider.schema == trial.schema else load)
    options.extra_sizes.update({axis.name: int(load[at]) + 1 for at, axis in missing})
