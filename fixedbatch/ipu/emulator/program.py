"""What PopTorch's operations know of the model that calls them."""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Callable, Iterator, Sequence

from torch import Tensor

from ...assembly.statics import Spec
from .enums import CommGroupType


@dataclass
class Program:
    """What compiling a model has found out."""

    #: While this holds, tensors have shapes but no values.
    tracing: bool = True
    #: Each block that the model entered, with the IPU that it asked for.
    blocks: list[tuple[str, int | None]] = field(default_factory=list)
    #: The id of the next block that has none.
    auto_id: int = 0
    #: Whether one run may take a path that another does not.
    branches: bool = False
    #: The losses that every run computes, once one has shown how many they are.
    losses: int | None = None
    #: What each operation on the host returns, by its id and its inputs.
    host_outputs: dict[tuple[str, tuple[Spec, ...]], Tensor | Sequence[Tensor]] = field(default_factory=dict)


class HostCall(Exception):
    """Ends a trace that cannot go on until `make` has run on real tensors."""

    def __init__(self, make: Callable[[], None]) -> None:
        super().__init__()
        self.make = make


_RUNNING: ContextVar[Program | None] = ContextVar("program", default=None)


@contextmanager
def running(program: Program | None) -> Iterator[None]:
    token = _RUNNING.set(program)
    try:
        yield
    finally:
        _RUNNING.reset(token)


def current() -> Program | None:
    return _RUNNING.get()


def traced() -> Program | None:
    """The program that is being compiled, if there is one."""
    program = current()
    return program if program and program.tracing else None


def isRunningOnIpu() -> bool:
    """Whether an executor is running the code that asks."""
    return current() is not None


def replica_groups(kind: CommGroupType, size: int, replicas: int) -> list[int]:
    """The group of each replica."""
    size = {CommGroupType.All: replicas, CommGroupType.NoGrouping: 1}.get(kind, size)
    return [at % (replicas // size) if kind is CommGroupType.Orthogonal else at // size for at in range(replicas)]
