"""Marking the parts of a model that a strategy places. The marks are noted while compiling, and compute nothing."""

from __future__ import annotations

import functools
from typing import Callable, TypeVar, cast

from torch.nn import Module

from ..errors import require
from ..program import traced

F = TypeVar("F", bound=Callable[..., object])


class Block(Module):
    """`with Block(id, ipu):` puts the operations inside into one block."""

    def __init__(self, user_id: str | None = None, ipu_id: int | None = None) -> None:
        super().__init__()
        self._user_id, self._ipu_id = user_id, ipu_id

    @staticmethod
    def useAutoId() -> None:
        """Number the blocks that have no id from 0 again."""
        if program := traced():
            program.auto_id = 0

    @staticmethod
    def start(user_id: str | None = None, ipu_id: int | None = None) -> None:
        if program := traced():
            program.blocks.append((user_id or str(program.auto_id), ipu_id))
            program.auto_id += not user_id

    def __enter__(self) -> None:
        self.start(self._user_id, self._ipu_id)

    def __exit__(self, *_: object) -> None:
        pass


class _Opening:
    """The hook that opens a block before a layer. A layer that runs twice keeps the id that it got first."""

    def __init__(self, user_id: str | None, ipu_id: int | None) -> None:
        self.user_id, self.ipu_id = user_id, ipu_id

    def __call__(self, *_: object) -> None:
        if program := traced():
            Block.start(self.user_id, self.ipu_id)
            self.user_id = program.blocks[-1][0]


class _OpeningCall(Module):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: object, **kwargs: object) -> object:
        return self.function(*args, **kwargs)


def BeginBlock(layer_to_call: Callable[..., object], user_id: str | None = None, ipu_id: int | None = None) -> Module:
    """Open a block at this layer, and return the same layer. A function comes back as a module."""
    require(callable(layer_to_call), f"BeginBlock takes a module or a function, not a {type(layer_to_call).__name__}.")
    layer = layer_to_call if isinstance(layer_to_call, Module) else _OpeningCall(layer_to_call)
    require(not _openings(layer), "The module has already been assigned to a block.\nCall removeBlocks first.")
    layer.register_forward_pre_hook(_Opening(user_id, ipu_id))
    return layer


def removeBlocks(module: Module) -> None:
    """Undo `BeginBlock` for a module and all inside it."""
    for layer in module.modules():
        for key in _openings(layer):
            del layer._forward_pre_hooks[key]


def BlockFunction(user_id: str | None = None, ipu_id: int | None = None) -> Callable[[F], F]:
    """A decorator that runs a function in a `Block`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def in_block(*args: object, **kwargs: object) -> object:
            with Block(user_id, ipu_id):
                return function(*args, **kwargs)

        return cast(F, in_block)

    return decorate


def _openings(layer: Module) -> list[int]:
    return [key for key, hook in layer._forward_pre_hooks.items() if isinstance(hook, _Opening)]
