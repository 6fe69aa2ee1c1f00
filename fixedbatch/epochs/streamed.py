"""Epochs over a stream, which is planned a window at a time by whichever process reads it."""

from __future__ import annotations

import itertools
import zlib
from collections import deque
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Iterator, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, get_worker_info

from ..assembly.batch import extents_in
from ..assembly.collator import Batch, Collator
from ..errors import SchemaError
from ..planning.batching import Rules
from ..planning.plan import NO_IDS, Plan
from ..planning.planner import Planner
from ..planning.rng import derive_seed
from ..planning.sizes import SizeTable
from ..planning.steps import Sharding, Step
from ..planning.strategies import OverSizeStrategy
from ..sources.edits import Watch, deep_watch
from ..sources.handles import unshare_files
from ..sources.nested.walk import walk
from ..sources.scan import length_of
from ..sources.seeding import Randomness, other_states
from ..sources.snapshots import snapshots
from ..sources.source import Sample, Source
from .pipeline import Epoch, Pipeline
from .planned import RECENT
from .proxy import Proxy
from .ranks import process_rank
from .state import Position, State, from_hex, to_hex
from .workers import Pool


class Windows(Protocol):
    """What a loader makes of a stream's items."""

    @property
    def collator(self) -> Collator: ...

    @property
    def size(self) -> int:
        """The items that are read at a time."""

    def __call__(self, held: dict[int, Sample]) -> tuple[Source, Rules]:
        """For some items, by their places in the stream."""


@dataclass
class Delivery:
    """A step, or none, on its way from a worker."""

    batch: Batch | None
    #: Of the first item of each window so far.
    checksum: int
    skipped: list[int]
    #: Whether the stream has drawn from the global generators.
    random: bool

    def pin_memory(self) -> Delivery:
        return replace(self, batch=torch.utils.data._utils.pin_memory.pin_memory(self.batch))


class StreamedPipeline(Pipeline):
    """`rules` need not have the budget's rows. With `live`, the stream draws from the global generators."""

    direct = False

    def __init__(
        self, source: Source, windows: Windows, rules: Rules, sharding: Sharding, described: State, live: bool = False
    ) -> None:
        self.source, self.windows, self.rules, self.sharding = source, windows, rules, sharding
        self.collator, self._described, self._live = windows.collator, described, live
        #: What a look has read, and the rest of its pass: the stream may be one that can be read only once.
        self._begun: tuple[int | None, Watch, list[Sample], Iterator[Sample], Randomness] | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_begun": None}

    def epoch(self, start: Position, look: bool) -> Epoch:
        return StreamedEpoch(self, start, look)

    def length(self, start: Position) -> int | None:
        count = length_of(self.source.dataset)
        if count is None or (self._described["num_workers"] > 1 and not self._live):
            return None
        return Planner(SizeTable.without_axes(0), self.rules, self.sharding).count(count, False)

    def setting(self, saved: State | None = None) -> State:
        setting = {"order": "streamed", "number of micro-batches": self.sharding.repeats, **self._described}
        return setting if saved is not None else {**setting, "number of ranks": self.sharding.ranks}

    @property
    def live(self) -> bool:
        """Ranks that shard a stream themselves may count on their global generators, to agree or to differ."""
        return self.sharding.ranks == 1 and (self._live or process_rank() is not None)

    def deliveries(self, seed: int, randomness: Randomness | None, look: bool = False) -> Iterator[Delivery]:
        items, randomness = self._open(seed, randomness, look)
        held: dict[int, Sample] = {}
        read = checksum = 0
        final, size = False, self.windows.size * self.sharding.ranks
        while not final:
            with randomness.running() if randomness else nullcontext():
                new = list(itertools.islice(items, size))
            if look and self._begun is not None:
                self._begun[2].extend(new[len(self._begun[2]) - read :])
                self._begun = (self._begun[0], deep_watch(self.source.dataset), *self._begun[2:])
            held.update(enumerate(new, read))
            read, final, checksum = read + len(new), len(new) < size, _checksum(new[:1] + new[-1:], checksum)
            if held:
                source, plan, held = self._plan(held, final)
                delivery = Delivery(None, checksum, plan.skipped.tolist(), bool(randomness and randomness.used))
                yield delivery
                for step in self.sharding.steps(plan, derive_seed(seed, read)):
                    yield replace(delivery, batch=self.windows.collator.collate(source, step), skipped=[])

    def _open(self, seed: int, randomness: Randomness | None, look: bool) -> tuple[Iterator[Sample], Randomness | None]:
        begun = self._begun
        if begun is not None and not begun[1].changed() and (begun[0] == seed or not begun[4].used):
            self._begun = begun if look else None
            if randomness is None and begun[4].used:
                begun[4].publish()
                return itertools.chain(begun[2][:], begun[3]), None
            return itertools.chain(begun[2][:], begun[3]), begun[4] if begun[4].used or look else randomness
        items = snapshots(self.source.dataset)
        self._begun = (seed, Watch().start(), [], items, randomness) if look and randomness else None
        return items, randomness

    def _plan(self, held: dict[int, Sample], final: bool) -> tuple[Source, Plan, dict[int, Sample]]:
        source, rules = self.windows(held)
        names, order, skipped = np.fromiter(held, np.int64), np.arange(len(held)), NO_IDS
        if rules.over_size is OverSizeStrategy.Skip:
            fits = (source.sizes.whole <= rules.budgets[-1].room(1)).all(axis=1)
            order, skipped = order[fits], names[~fits]
        planner = Planner(source.sizes, rules, self.sharding, pads=self.collator.pads)
        plan, rest = planner.window(Plan.of_counts(order, [len(order)]), False, final)
        return (
            source,
            plan._replace(ids=names[plan.ids], skipped=skipped),
            {n: held[n] for n in names[rest.ids].tolist()},
        )


class _InWorker(Proxy):
    """The stream as a worker's dataset. Its seed is in shared memory, which reaches persistent workers too."""

    __slots__ = ("_pipeline", "_seed")

    def __init__(self, pipeline: StreamedPipeline, seed: torch.Tensor) -> None:
        super().__init__(pipeline.source.dataset)
        object.__setattr__(self, "_pipeline", pipeline)
        object.__setattr__(self, "_seed", seed)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _InWorker, (self._pipeline, self._seed)

    def __iter__(self) -> Iterator[Delivery]:
        unshare_files()
        seed = derive_seed(int(self._seed), getattr(get_worker_info(), "id", 0))
        self._pipeline._begun = None
        return self._pipeline.deliveries(seed, None if self._pipeline.live else Randomness(seed))


class StreamedEpoch(Epoch):
    plan = None

    def __init__(self, pipeline: StreamedPipeline, start: Position, look: bool) -> None:
        self._pipeline, self._look, self.skipped, self._replayed = pipeline, look, [], start.generator
        fresh = pipeline.live and not start.generator
        self.start = (
            replace(start, generator=to_hex(torch.default_generator), others=other_states()) if fresh else start
        )
        self.length = pipeline.length(start) if pipeline.setting()["num_workers"] <= 1 else None
        self._checksums: deque[tuple[int, int]] = deque(maxlen=RECENT)

    def steps(self) -> Iterator[Step]:
        raise TypeError("A stream has no steps apart from its batches.")

    def batches(self, pool: Pool) -> Iterator[Batch]:
        """To resume, the stream is read again from its start, and must give what it gave before."""
        start, position, checksum, layout = self.start, 0, 0, None
        comparable = start.rank in (None, process_rank()) and start.order is not None
        for delivery in self._deliveries(pool):
            self.skipped += delivery.skipped
            if delivery.batch is None:
                continue
            if pool.workers.count > 1:
                layout = _check_alike(delivery.batch, layout)
            position, checksum = position + 1, zlib.crc32(delivery.checksum.to_bytes(4, "little"), checksum)
            self._checksums.append((position, checksum))
            if position > start.position:
                yield delivery.batch
            elif position == start.position and (
                checksum != start.order if comparable else start.earlier and delivery.random
            ):
                raise ValueError(
                    "The stream gives another order, or other graphs, than when the state was saved, so the epoch "
                    "cannot go on.\nLet it draw from the global generators, or seed it by its set_epoch."
                )
        if position == 0 and getattr(self._pipeline.source, "scanned", False) and not self._pipeline.rules.drop_last:
            raise RuntimeError(
                "The stream is empty after the scan for a budget, so it can be read only once.\n"
                "Make it anew, and pass fixed_size_options."
            )
        if position < start.position:
            raise ValueError(f"The state's position is {start.position}, but the stream has only {position} steps.")

    def reached(self, position: int) -> Position:
        order = dict(self._checksums).get(position, self.start.order)
        rank = process_rank() if self._pipeline.live else None
        return replace(self.start, position=position, order=order, rank=rank, earlier=None)

    def _deliveries(self, pool: Pool) -> Iterator[Delivery]:
        pipeline, start, workers = self._pipeline, self.start, pool.workers
        seed = derive_seed(start.seed, start.epoch)

        def begin(loader: DataLoader[Delivery]) -> None:
            loader.dataset._seed.fill_(seed)  # type: ignore[attr-defined]

        if workers.count:
            if pipeline.live and self._replayed and not start.earlier:
                pool.generator.set_state(from_hex(self._replayed))
            elif pipeline.live:
                self.start = replace(start, generator=to_hex(pool.generator), others=None)
            dataset = _InWorker(pipeline, torch.zeros((), dtype=torch.int64).share_memory_())
            return pool.iterate(pipeline, pipeline.source.dataset, begin, dataset, batch_size=None, collate_fn=_same)
        randomness: Randomness | None = Randomness(seed := derive_seed(seed, 0))
        if pipeline.live:
            state = from_hex(start.generator or "")
            randomness = Randomness.like(state, start.others) if self._look or self._replayed else None
            seed = zlib.crc32(repr(start.others).encode(), zlib.crc32(state.numpy().data))
        deliveries = pipeline.deliveries(seed, randomness, self._look)
        pins = workers.arguments.get("pin_memory") and torch.cuda.is_available()
        return map(Delivery.pin_memory, deliveries) if pins else deliveries


def _same(delivery: Delivery) -> Delivery:
    return delivery


def _checksum(items: list[Sample], checksum: int) -> int:
    """Of the shapes and the first values of some items: enough to tell one order from another."""
    seen: list[object] = []

    def note(leaf: object, _: object) -> None:
        if isinstance(leaf, np.ndarray) or (
            isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.layout is torch.strided
        ):
            seen.append((tuple(leaf.shape), leaf.reshape(-1)[:8].tolist()))
        elif isinstance(leaf, (int, float, str)):
            seen.append(leaf)

    walk(items, note)
    return zlib.crc32(repr(seen).encode(), checksum)


def _check_alike(batch: Batch, before: object) -> object:
    """Insist that all steps have the same tensors, though each worker found its own schema."""
    outputs = [extents.layout.outputs for extents in extents_in(batch)]
    layout = [{(out.field.store, out.field.path, out.field.dtype, out.field.inner) for out in each} for each in outputs]
    if before not in (None, layout):
        raise SchemaError(
            "The workers' first graphs differ in their types or axes, and so would their batches.\n"
            "Make the options with FixedSizeOptions.from_dataset, which gives all workers one schema."
        )
    return layout
