"""Running a user's code on random numbers of its own, so that it can be repeated and leaves no trace."""

from __future__ import annotations

import itertools
import os
import random
import sys
import sysconfig
import threading
import traceback
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Callable, ContextManager, Iterator, Sequence, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

T = TypeVar("T")
_FUNCTIONS = ("bernoulli", "multinomial", "normal", "poisson", "rand", "randint", "randn", "randperm")
_METHODS = ("bernoulli", "bernoulli_", "exponential_", "multinomial", "normal_", "random_", "uniform_")
_DRAWS = {*(getattr(torch, name) for name in _FUNCTIONS), *(getattr(Tensor, name) for name in _METHODS)}


class Randomness:
    """A private run of Python's, NumPy's and torch's CPU generators. Each `running` block goes on from the last.

    The global generators are swapped for the block, unless another thread may be drawing from them. Then only
    torch's draws are private, since those can be diverted for one thread alone.
    """

    def __init__(self, seed: int | None, torch_state: Tensor | None = None) -> None:
        """With no seed, it begins where the global generators stand."""
        self.generator, self._seed = torch.Generator(), seed
        if seed is not None:
            self.generator.manual_seed(seed)
        if seed is None or torch_state is not None:
            self.generator.set_state(torch.get_rng_state() if torch_state is None else torch_state)
        self._states: tuple[Any, ...] = ()
        #: Whether any block has drawn a number.
        self.used = False

    @contextmanager
    def running(self, last: bool = False) -> Iterator[None]:
        """With `last`, nothing is kept of the run, which is quicker."""
        if _others_may_draw():
            before = self.generator.get_state()
            with _Diverted(self.generator):
                yield
            self.used |= not torch.equal(before, self.generator.get_state())
            return
        outside = _states()
        torch.set_rng_state(self.generator.get_state())
        if self._states:
            _restore(self._states)
        elif self._seed is not None:
            random.seed(self._seed)
            np.random.seed(self._seed % 2**32)
        start = () if last or self.used else _states()
        try:
            yield
        finally:
            if not last:
                self._states = _states()
                self.generator.set_state(self._states[2])
                self.used = self.used or _comparable(start) != _comparable(self._states)
            _restore(outside)

    @classmethod
    def like(cls, torch_state: Tensor, others: Sequence[Sequence[int]] | None) -> Randomness:
        """A run from where `other_states` found Python's and NumPy's generators."""
        randomness = cls(None, torch_state)
        if others is not None:
            python, (*keys, position) = others
            randomness._states = (
                (3, tuple(python), None),
                ("MT19937", np.array(keys, dtype=np.uint32), position),
                torch_state,
            )
        return randomness

    def publish(self) -> None:
        """Bring the global generators to where this run stands, as if it had drawn from them."""
        if self._states:
            _restore(self._states)
        else:
            torch.set_rng_state(self.generator.get_state())

    def iterate(self, items: Iterator[T]) -> Iterator[T]:
        """The same items, each made in a block of its own."""
        while True:
            with self.running():
                made = list(itertools.islice(items, 1))
            if not made:
                return
            yield made[0]


def seeded(seed: int) -> ContextManager[None]:
    """A context in which a random transform gives the same graphs, in whichever worker it runs."""
    return Randomness(seed).running(last=True)


@contextmanager
def torch_seeded(seed: int) -> Iterator[None]:
    """The same, far more cheaply, for code that draws from torch's generator alone."""
    if _others_may_draw():
        with seeded(seed):
            yield
        return
    outside = torch.get_rng_state()
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        torch.set_rng_state(outside)


def other_states() -> list[list[int]]:
    """Where Python's and NumPy's global generators stand, as plain values."""
    _, keys, position, *_ = np.random.get_state()
    return [list(random.getstate()[1]), [*np.asarray(keys).tolist(), int(position)]]


def _states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _restore(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    name, keys, *rest = states[1]
    np.random.set_state((name, keys.tolist(), *rest))  # NumPy reads a list three times as fast as an array.
    torch.set_rng_state(states[2])


def _comparable(states: tuple[Any, ...]) -> tuple[object, ...]:
    return states[0], states[1][1].tobytes(), states[1][2:], states[2].numpy().tobytes()


class _Diverted(TorchFunctionMode):
    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _DRAWS and kwargs.get("generator") is None:
            device = kwargs.get("device") or (args[0].device if args and isinstance(args[0], Tensor) else "cpu")
            if torch.device(device).type == "cpu":
                kwargs = {**kwargs, "generator": self._generator}
        return func(*args, **kwargs)


def _others_may_draw() -> bool:
    """Whether another thread is the main one, or runs the user's code. Progress bars and queues draw nothing."""
    if threading.active_count() == 1:
        return False
    if threading.current_thread() is not threading.main_thread():
        return True
    frames = sys._current_frames()
    others = (frames.get(t.ident or 0) for t in threading.enumerate() if t is not threading.current_thread())
    stacks = (traceback.walk_stack(frame) for frame in others if frame is not None)
    return any(_is_users(frame.f_code.co_filename) for stack in stacks for frame, _ in stack)


@lru_cache(maxsize=None)
def _is_users(file: str) -> bool:
    installed = {"site-packages", "dist-packages"} & set(file.split(os.sep))
    return not (
        installed
        or file.startswith((sysconfig.get_path("stdlib"), "<frozen", os.path.dirname(os.path.dirname(__file__))))
    )
