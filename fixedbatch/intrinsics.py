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
_Typed = Tuple[Signature, Callable[..., object]]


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
def load(typing: Context, base: Type, index: Type, width: Type) -> _Typed:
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
def store(typing: Context, base: Type, index: Type, width: Type, value: Type) -> _Typed:
    """Write element `index` of the integers of `width` bytes at `base`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        def emit(pointer: ir.Value, element: ir.Type) -> None:
            builder.store(builder.trunc(arguments[3], element), pointer, align=1)

        _by_width(builder, arguments[0], arguments[1], arguments[2], emit)

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def narrow(typing: Context, to: Type, source: Type) -> _Typed:
    """Copy one `float64` as a `float32`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        value = builder.fptrunc(builder.load(_pointer(builder, arguments[1], ir.DoubleType())), ir.FloatType())
        builder.store(value, _pointer(builder, arguments[0], ir.FloatType()))

    return types.void(types.int64, types.int64), generate


@intrinsic
def copy(typing: Context, to: Type, source: Type, count: Type) -> _Typed:
    """`memcpy`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        cgutils.raw_memcpy(builder, _pointer(builder, arguments[0]), _pointer(builder, arguments[1]), arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def fill(typing: Context, to: Type, byte: Type, count: Type) -> _Typed:
    """`memset`."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        cgutils.memset(builder, _pointer(builder, arguments[0]), arguments[2], builder.trunc(arguments[1], _BYTE))

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def prefetch(typing: Context, address: Type) -> _Typed:
    """Start loading a cache line. ir.Value address is safe."""

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_BYTE.as_pointer(), _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_BYTE.as_pointer()], kind)
        builder.call(function, [_pointer(builder, arguments[0]), _INT32(0), _INT32(3), _INT32(1)])

    return types.void(types.int64), generate


def _line_shifter(width: int) -> Callable[..., int]:
    """An intrinsic that copies up to a cache line of integers, adding an offset, without a branch."""
    count, element = 64 // width, ir.IntType(8 * width)
    vector, flags = ir.VectorType(element, count), ir.VectorType(ir.IntType(1), count)

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        def spread(value: ir.Value) -> ir.Value:
            one = builder.insert_element(vector(ir.Undefined), builder.trunc(value, element), _INT32(0))
            return builder.shuffle_vector(one, one, ir.VectorType(_INT32, count)([0] * count))

        def masked(name: str, result: ir.Type, *operands: ir.Value) -> ir.Value:
            kind = ir.FunctionType(result, [operand.type for operand in operands])
            full = f"llvm.masked.{name}.v{count}i{8 * width}.p0"
            return builder.call(cgutils.get_or_insert_function(builder.module, kind, full), operands)

        to, source = (_pointer(builder, address, vector) for address in arguments[:2])
        wanted, offset, last = map(spread, arguments[2:])
        inside = builder.icmp_signed("<", vector(list(range(count))), wanted)
        values = masked("load", vector, source, _INT32(1), inside, vector(None))
        masked("store", ir.VoidType(), builder.add(values, offset), to, _INT32(1), inside)
        bad = builder.and_(builder.icmp_unsigned(">", values, last), inside)
        assert bad.type == flags
        return builder.zext(builder.bitcast(bad, ir.IntType(count)), _INT64)

    @intrinsic
    def shift_line(typing: Context, to: Type, source: Type, wanted: Type, offset: Type, last: Type) -> _Typed:
        return types.int64(*[types.int64] * 5), generate

    return shift_line


#: `(to, source, count, offset, last)`. Each returns other than 0 if a value was not in `0..last`.
shift_line_8, shift_line_4, shift_line_2 = map(_line_shifter, (8, 4, 2))
