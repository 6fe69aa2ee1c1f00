"""Who shares an epoch, and making sure that they share the same one."""

from __future__ import annotations

import zlib
from collections import Counter
from typing import Any

from torch import distributed

from ..planning.steps import Sharding

#: PopTorch's `Options`, or the emulator's.
StepOptions = Any

_MADE: Counter[object] = Counter()


def sharding_of(options: StepOptions) -> Sharding:
    if options is None:
        return Sharding()
    if not hasattr(options, "device_iterations"):
        raise TypeError(
            f"options must be a poptorch.Options or fixedbatch.ipu.Options, but is a {type(options).__name__}.\n"
            "A budget goes in fixed_size_options."
        )
    inputs, hosts = options.replication_factor // options.input_group_size, options.Distributed
    repeats = options.device_iterations * inputs * options.Training.gradient_accumulation
    # Hosts must agree on the plan, and their own generators need not agree.
    seed = options.random_seed if options.exists("random_seed") else 0 if hosts.numProcesses > 1 else None
    return Sharding(repeats, options.device_iterations, hosts.processId, hosts.numProcesses, seed)


def process_rank() -> int | None:
    """This process's rank, if it is one of several in torch's process group."""
    several = distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1
    return distributed.get_rank() if several else None


class Agreement:
    """Compares what the ranks of one loader see, through the process group's key-value store.

    Unlike a collective call, that waits for nobody, so a pass on one rank alone cannot hang.
    """

    def __init__(self, rank: int, ranks: int, kind: object) -> None:
        """Loaders of one `kind` are matched in the order in which the ranks make them."""
        self._name = None
        if process_rank() == rank and distributed.get_world_size() == ranks:
            _MADE[kind] += 1
            self._name = f"fixedbatch {kind} {_MADE[kind]}"

    def __bool__(self) -> bool:
        return self._name is not None

    def check(self, moment: object, view: object) -> None:
        mine = str(zlib.crc32(repr(view).encode()))
        store = distributed.distributed_c10d._get_default_store()
        if store.compare_set(f"{self._name} {moment}", "", mine).decode() != mine:
            raise RuntimeError(
                f"Rank {distributed.get_rank()} sees other sizes, another seed or another order than another rank "
                f"does, so together they would lose and repeat graphs. It sees {view}.\nGive all ranks the same "
                "dataset, arguments and seed, or pass upper bounds as sizes=."
            )
