"""The order that a loader was asked for, and drawing it from a user's sampler."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any, Iterator, Sequence

import numpy as np
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ..planning.plan import NO_PLAN, Plan, chunks
from ..planning.rng import derive_seed
from ..planning.steps import Sharding
from ..sources.scan import length_of
from ..sources.seeding import Randomness, seeded
from ..sources.source import Source
from .samplers import OneShot, detached
from .state import Position, from_hex, to_hex

#: How much is read at a time from a sampler that has no length, and so may have no end.
_PIECE_GRAPHS, _PIECE_BATCHES = 4096, 64
#: Trials draw about this many indices in all.
_TRIAL_IDS = 400_000
#: The batch size under a batch sampler, where no budget limits it.
ANY_SIZE = 2**40
_RANDOM = tuple(cls.__iter__ for cls in (RandomSampler, SubsetRandomSampler, WeightedRandomSampler))


@dataclass(frozen=True)
class Order:
    shuffle: bool = False
    #: The user's sampler, or with `grouped` the batch sampler.
    sampler: Any = None
    grouped: bool = False
    drop_last: bool | str = False
    #: A `DistributedSampler`, which is consulted but never iterated.
    distributed: DistributedSampler[int] | None = None
    #: For a loader that draws as torch's does: its batch size, and the generator that it shuffles with.
    like_torch: int = 0
    torch_generator: torch.Generator | None = None

    @classmethod
    def of(cls, shuffle: bool | None, arguments: dict[str, Any]) -> Order:
        """Take the samplers and `drop_last` out of a loader's further arguments."""
        sampler, batch_sampler = arguments.pop("sampler", None), arguments.pop("batch_sampler", None)
        drop_last = arguments.pop("drop_last", False)
        if isinstance(drop_last, str) and drop_last != "step":
            raise ValueError(f"drop_last must be True, False or 'step', but is {drop_last!r}.")
        drop_last = drop_last if drop_last == "step" else bool(drop_last)
        if sampler is not None and shuffle:
            raise ValueError("sampler sets the order, so shuffle=True cannot.\nLeave out one of them.")
        if batch_sampler is not None and (shuffle or sampler is not None or drop_last is True):
            raise ValueError("batch_sampler cannot be combined with shuffle, sampler or drop_last.")
        if isinstance(sampler, DistributedSampler) and type(sampler).__iter__ is DistributedSampler.__iter__:
            return cls(sampler.shuffle, drop_last=drop_last, distributed=sampler)
        users = sampler if batch_sampler is None else batch_sampler
        users = OneShot(users) if isinstance(users, Iterator) and not hasattr(users, "__dict__") else users
        return cls(bool(shuffle), users, batch_sampler is not None, drop_last)

    @classmethod
    def of_loader(cls, loader: DataLoader[Any], drop_last: bool | str | None) -> tuple[Order, int]:
        """The order of a torch loader over a dataset that can be indexed, and its batch size."""
        batches, sampler, size = loader.batch_sampler, loader.sampler, 1
        if type(batches) is BatchSampler:
            sampler, size, drop_last = batches.sampler, batches.batch_size, drop_last or batches.drop_last
        elif batches is not None:
            return cls.of(False, {"batch_sampler": batches, "drop_last": drop_last and "step"}), ANY_SIZE
        whole = length_of(sampler) == length_of(loader.dataset)
        shuffle = whole and type(sampler) is RandomSampler and not sampler.replacement
        own = None if shuffle or (whole and type(sampler) is SequentialSampler) else sampler
        return cls.of(shuffle, {"sampler": own, "drop_last": drop_last}), size

    @property
    def name(self) -> str:
        return "sampled" if self.sampler is not None else "shuffled" if self.shuffle else "kept"

    @property
    def is_random(self) -> bool:
        """Whether the sampler is one of torch's or PyG's random ones, whose order means nothing."""
        return not self.grouped and getattr(type(self.sampler), "__iter__", None) in _RANDOM

    @property
    def per_rank(self) -> bool:
        """Whether the sampler itself gives each rank another share."""
        return isinstance(self.sampler, DistributedSampler) and self.sampler.num_replicas > 1

    @property
    def generator(self) -> torch.Generator | None:
        """The torch generator that the order is drawn from, if it has one of its own."""
        return self.torch_generator if self.sampler is None else _generator_of(self.sampler)

    def check(self, source: Source) -> None:
        """Insist that the order suits a dataset."""
        if source.ordered is not None and (self.name != "kept" or self.distributed is not None):
            raise ValueError(
                "An IterableDataset sets its own order, so shuffle and samplers do not apply.\n"
                "Shuffle and shard inside the dataset, or write it to a GraphStore."
            )
        if self.distributed is not None and length_of(self.distributed.dataset) != len(source.sizes):
            raise ValueError(
                f"The DistributedSampler is for {length_of(self.distributed.dataset)} graphs, but the dataset has "
                f"{len(source.sizes)}.\nMake it from the same dataset."
            )

    def generator_state(self, sharding: Sharding) -> str | None:
        """Where the generator stands that an epoch starting now would draw from, unless the seed decides that."""
        generator = self.generator or (torch.default_generator if self.like_torch and not sharding.shared else None)
        return to_hex(generator) if generator and sharding.ranks == 1 and self.name != "kept" else None

    def sharded(self, sharding: Sharding) -> Sharding:
        sampler = self.distributed
        if sampler is None:
            return sharding
        if sharding.ranks > 1:
            raise ValueError("Both options.Distributed and sampler shard the dataset.\nLeave out the sampler.")
        return replace(sharding, rank=sampler.rank, ranks=sampler.num_replicas, seed=sampler.seed)

    def draw(self, count: int, start: Position, sharding: Sharding, look: bool, attempt: int = 0) -> Iterator[Plan]:
        """An epoch's indices into `count` graphs, in pieces. With `look`, nothing moves."""
        seed = derive_seed(start.seed, start.epoch, *[attempt] * bool(attempt))
        shared = sharding.ranks > 1 and start.earlier is None  # The ranks' own generators need not agree.
        sampler = self.sampler
        if sampler is None and sharding.shared:
            return iter([self._torch_shards(count, start, sharding)])
        if sampler is None:
            sampler = RandomSampler(range(count), generator=self.torch_generator) if count else []
        own = _generator_of(sampler)
        if look or attempt or (shared and own is not None):
            sampler = detached(sampler)
            own = _generator_of(sampler)
        if own is not None and (shared or attempt):
            own.manual_seed(seed)
        elif own is not None and start.generator:
            own.set_state(from_hex(start.generator))
        if not self.like_torch or sharding.shared:
            return self._seeded_pieces(sampler, count, seed)
        replay = Randomness(None, from_hex(start.generator) if own is None else None) if start.generator else None
        return replay.iterate(self._pieces(sampler, count)) if replay else self._pieces(sampler, count)

    def trials(self, count: int) -> list[Plan]:
        """Orders that the sampler might draw. They follow from no random state, and are the same on all ranks."""
        trials: list[Plan] = []
        ranks = self.sampler.num_replicas if self.per_rank else 1
        sampler, rounds = detached(self.sampler, 0), 200
        while len(trials) < rounds:
            number = len(trials)
            if self.per_rank:
                sampler.rank = number % ranks
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(number // ranks)
            pieces = itertools.islice(self._seeded_pieces(sampler, count, number), 64 if self.grouped else 1)
            trials.append(functools.reduce(Plan.then, pieces))
            rounds = max(min(200, _TRIAL_IDS // max(len(trials[0].ids), 1)), 4, ranks)
            if number == max(8, ranks) and all(np.array_equal(each.ids, trials[0].ids) for each in trials):
                break
        if self.per_rank and np.array_equal(trials[0].ids, trials[1].ids):  # It chose its share when it was made.
            share = -(-count // ranks)
            return [Plan.of_counts(np.random.RandomState(n).permutation(count)[:share], [share]) for n in range(32)]
        return trials

    def _seeded_pieces(self, sampler: Any, count: int, seed: int) -> Iterator[Plan]:
        pieces, whole = self._pieces(sampler, count), length_of(sampler) is not None
        while True:
            with seeded(seed := seed if whole else derive_seed(seed)):
                piece = next(pieces, None)
            if piece is None:
                return
            yield piece

    @property
    def in_pieces(self) -> bool:
        """Whether the sampler is read as the epoch goes, rather than at its start."""
        return self.sampler is not None and length_of(self.sampler) is None

    def _pieces(self, sampler: Any, count: int) -> Iterator[Plan]:
        most = None
        if (
            type(sampler) is RandomSampler
            and not sampler.replacement
            and 0 < len(sampler) == len(sampler.data_source) <= count
        ):
            yield Plan.of_counts(_permutation_of(sampler), [len(sampler)])
            return
        if self.in_pieces or self.adapts:
            most = (1 if self.grouped else self.like_torch) if self.like_torch else None
            most = most or (_PIECE_BATCHES if self.grouped else _PIECE_GRAPHS)
        items, empty = iter(sampler), True
        while piece := list(itertools.islice(items, most)):
            groups = [list(group) for group in piece] if self.grouped else [piece]
            ids = _indices([*itertools.chain(*groups)], None if self.like_torch else count)
            yield Plan.of_counts(ids, [*map(len, groups)])
            empty = False
        if empty:
            yield NO_PLAN

    @property
    def adapts(self) -> bool:
        """Whether a sampler may react to training, as torch allows by reading it one batch at a time."""
        listed = self.sampler is None or self.is_random or isinstance(self.sampler, (Sequence, np.ndarray))
        return bool(self.like_torch) and not listed and not self.per_rank and self.distributed is None

    def _torch_shards(self, count: int, start: Position, sharding: Sharding) -> Plan:
        """The order in which each rank's batches are those of a `DistributedSampler`, less its repeats."""
        generator, ranks = torch.Generator().manual_seed(start.seed + start.epoch), sharding.ranks
        ids = torch.randperm(count, generator=generator).numpy() if self.shuffle else np.arange(count)
        if self.distributed is not None and self.distributed.drop_last:
            ids = ids[: count - count % ranks]
        size, step = self.like_torch * sharding.repeats, self.like_torch * sharding.group
        whole = len(ids) // step * step
        parts = [] if self.drop_last else [ids[whole + rank :: ranks] for rank in range(ranks)]
        rest = [batch for part in parts for batch in chunks(part, self.like_torch).batches()]
        rounds = ids[:whole].reshape(-1, size, ranks).transpose(0, 2, 1).reshape(-1)
        counts = [self.like_torch] * (whole // self.like_torch) + [len(part) for part in rest]
        return Plan.of_counts(np.concatenate([rounds, *rest]), counts)


def _permutation_of(sampler: RandomSampler) -> np.ndarray:
    """What torch's sampler draws, from the same random numbers, but with no list of Python integers."""
    generator = sampler.generator or torch.Generator().manual_seed(int(torch.empty((), dtype=torch.int64).random_()))
    ids = torch.randperm(len(sampler), generator=generator).numpy()
    if sampler.generator:  # It ends by drawing another, of which it takes nothing.
        torch.randperm(len(sampler), generator=generator)
    return ids


def _generator_of(sampler: object) -> torch.Generator | None:
    found = (getattr(holder, "generator", None) for holder in (sampler, getattr(sampler, "sampler", None)))
    return next((each for each in found if isinstance(each, torch.Generator)), None)


def _indices(values: list[Any], count: int | None) -> np.ndarray:
    """With no `count`, the values may be any keys."""
    if count is None and not set(map(type, values)) <= {int, np.int64}:
        keys = np.empty(len(values), dtype=object)
        for at, value in enumerate(values):
            keys[at] = value
        return keys
    ids = np.array(values) if values else np.zeros(0, dtype=np.int64)
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise TypeError(f"The sampler must yield integers, but yields {values[0]!r}.\nPass lists as batch_sampler.")
    if count is None:
        return ids
    for index in ids[(ids < -count) | (ids >= count)][:1]:
        raise IndexError(f"The sampler yields the index {index}, but the dataset has {count} graphs.")
    return ids.astype(np.int64) % max(count, 1)
