"""Access to memory by address from inside a kernel, so that one call can serve columns of every dtype."""

from __future__ import annotations

from typing import Callable, Sequence, Tuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

_BYTE, _INT32, _INT64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
#: What defines an intrinsic: its signature, and the function that emits its code.
Typed = Tuple[Signature, Callable[..., object]]


def _pointer(builder: ir.IRBuilder, address: ir.Value, element: ir.Type = _BYTE) -> ir.Value:
    return builder.inttoptr(address, element.as_pointer())


def _by_width(
    builder: ir.IRBuilder, base: ir.Value, index: ir.Value, width: ir.Value, emit: Callable[[ir.Value, ir.Type], None]
) -> None:
    """Call `emit(pointer, element)` in a branch for each integer width. A constant width leaves one branch."""
    done = builder.append_basic_block()
    switch = builder.switch(width, done)
    for size in (1, 2, 4, 8):
        block = builder.append_basic_block()
        switch.add_case(_INT64(size), block)
        builder.position_at_end(block)
        element = ir.IntType(8 * size)
        emit(builder.gep(_pointer(builder, base, element), [index]), element)
        builder.branch(done)
    builder.position_at_end(done)


@intrinsic
def load(typing: Context, base: Type, index: Type, width: Type) -> Typed:
    """Element `index` of the integers of `width` bytes at `base`, read as unsigned."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        result = cgutils.alloca_once_value(builder, _INT64(0))

        def emit(pointer: ir.Value, element: ir.Type) -> None:
            builder.store(builder.zext(builder.load(pointer, align=1), _INT64), result)

        _by_width(builder, arguments[0], arguments[1], arguments[2], emit)
        return builder.load(result)

    return types.int64(types.int64, types.int64, types.int64), generate


@intrinsic
def store(typing: Context, base: Type, index: Type, width: Type, value: Type) -> Typed:
    """Write element `index` of the integers of `width` bytes at `base`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        def emit(pointer: ir.Value, element: ir.Type) -> None:
            builder.store(builder.trunc(arguments[3], element), pointer, align=1)

        _by_width(builder, arguments[0], arguments[1], arguments[2], emit)

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def copy(typing: Context, to: Type, source: Type, count: Type) -> Typed:
    """`memcpy`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        cgutils.raw_memcpy(builder, _pointer(builder, arguments[0]), _pointer(builder, arguments[1]), arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def fill(typing: Context, to: Type, byte: Type, count: Type) -> Typed:
    """`memset`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        cgutils.memset(builder, _pointer(builder, arguments[0]), arguments[2], builder.trunc(arguments[1], _BYTE))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def prefetch(typing: Context, address: Type) -> Typed:
    """Start loading a line into the second-level cache, which can wait for the most at once. Any address is safe."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE.as_pointer()], kind)
        builder.call(function, [_pointer(builder, arguments[0]), _INT32(0), _INT32(2), _INT32(1)])

    return types.void(types.int64), generate


@intrinsic
def fetch_add(typing: Context, address: Type, amount: Type) -> Typed:
    """Add to the `int64` at `address`, as one step that no other thread can split, and return what it was."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.atomic_rmw("add", _pointer(builder, arguments[0], _INT64), arguments[1], "seq_cst")

    return types.int64(types.int64, types.int64), generate
