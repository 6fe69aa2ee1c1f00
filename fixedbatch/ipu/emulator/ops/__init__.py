"""The emulator's `poptorch.ops`: what a model calls in its `forward`."""

from typing import NoReturn

from ..errors import not_emulated
from .blocks import BeginBlock, Block, BlockFunction, removeBlocks
from .control import CPU, cond, for_loop
from .hints import (
    Attribute,
    MultiConv,
    NameScope,
    ipu_print_tensor,
    nop,
    recomputationCheckpoint,
    serializedMatMul,
    set_available_memory,
    set_overlap_for_input,
    set_overlap_for_output,
)
from .indexing import dynamic_slice, dynamic_update, fps, nearest
from .losses import identity_loss

__all__ = [
    "CPU",
    "Attribute",
    "BeginBlock",
    "Block",
    "BlockFunction",
    "MultiConv",
    "NameScope",
    "cond",
    "dynamic_slice",
    "dynamic_update",
    "for_loop",
    "fps",
    "identity_loss",
    "ipu_print_tensor",
    "nearest",
    "nop",
    "recomputationCheckpoint",
    "removeBlocks",
    "serializedMatMul",
    "set_available_memory",
    "set_overlap_for_input",
    "set_overlap_for_output",
]


def __getattr__(name: str) -> NoReturn:
    raise not_emulated(f"poptorch.ops.{name}")
