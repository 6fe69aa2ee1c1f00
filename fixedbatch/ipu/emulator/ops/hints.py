"""Operations that steer the compiler or print. The emulator checks their arguments, and passes the values on."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from typing import Mapping, Sequence, TypeVar

import torch
from torch import Tensor

from ..enums import MatMulSerializationMode, MultiConvPlanType, OverlapMode
from ..errors import require, require_type
from ..program import isRunningOnIpu, traced

T = TypeVar("T")


def nop(tensor: Tensor) -> Tensor:
    require_type("tensor", tensor, Tensor)
    return tensor


def set_available_memory(tensor: Tensor, available_memory_proportion: float) -> Tensor:
    require_type("available_memory_proportion", available_memory_proportion, (float, int))
    return nop(tensor)


def set_overlap_for_input(input_tensors: T, mode: OverlapMode) -> T:
    require_type("mode", mode, OverlapMode)
    return input_tensors


def set_overlap_for_output(output_tensors: T, mode: OverlapMode) -> T:
    return set_overlap_for_input(output_tensors, mode)


def recomputationCheckpoint(*tensors: Tensor | Sequence[Tensor]) -> Tensor | Sequence[Tensor]:
    """One tensor, one list or tuple of them, or several as a tuple."""
    given = tensors[0] if len(tensors) == 1 else tensors
    for tensor in given if isinstance(given, (list, tuple)) else [given]:
        require_type("Each checkpoint", tensor, Tensor)
    return given  # type: ignore[return-value]


def serializedMatMul(
    lhs: Tensor, rhs: Tensor, mode: MatMulSerializationMode, factor: int = 0, keep_precision: bool = False
) -> Tensor:
    require_type("mode", mode, MatMulSerializationMode)
    require_type("factor", factor, int)
    require_type("keep_precision", keep_precision, bool)
    return torch.matmul(lhs, rhs)


def ipu_print_tensor(
    tensor: Tensor, title: str = "", print_gradient: bool = True, *args: object, **layout: object
) -> Tensor:
    """Print the tensor at each run, and its gradient too, in torch's own layout."""
    tensor = nop(tensor).clone()
    if isRunningOnIpu() and not traced():
        print(f"{title}: {tensor.detach()}", file=sys.stderr)
        if print_gradient and tensor.requires_grad:
            tensor.register_hook(lambda gradient: print(f"{title}_gradient: {gradient}", file=sys.stderr))
    return tensor


class NameScope(nullcontext):
    """Names the operations inside its `with` block in a profile."""

    def __init__(self, name: str) -> None:
        require_type("name", name, str)
        super().__init__()
        self.name = name


class Attribute(nullcontext):
    """Attaches notes for the compiler to the operations inside its `with` block."""

    def __init__(self, **attributes: Mapping[str, str]) -> None:
        for name, values in attributes.items():
            require_type(name, values, dict)
        super().__init__()


class MultiConv(nullcontext):
    """Plans the convolutions inside its `with` block together."""

    def availableMemoryProportions(self, value: float | Sequence[float] | None) -> MultiConv:
        return self._each("An available memory proportion", value, float)

    def partialsTypes(self, value: torch.dtype | Sequence[torch.dtype]) -> MultiConv:
        for dtype in value if isinstance(value, Sequence) else [value]:
            require_float("A partials type", dtype)
        return self

    def enableConvDithering(self, value: bool | Sequence[bool] | None) -> MultiConv:
        return self._each("value", value, bool)

    def planType(self, value: MultiConvPlanType | None) -> MultiConv:
        return self._each("value", value, MultiConvPlanType)

    def perConvReservedTiles(self, value: int) -> MultiConv:
        return self._each("value", [value], int)

    def cycleBackOff(self, value: float) -> MultiConv:
        return self._each("value", [value], float)

    def _each(self, name: str, values: object, kind: type) -> MultiConv:
        for value in values if isinstance(values, (list, tuple)) else [] if values is None else [values]:
            require_type(name, value, kind)
        return self


def require_float(name: str, dtype: object) -> None:
    require(dtype in (torch.float16, torch.float32), f"{name} must be torch.float16 or torch.float32, not {dtype}.")
