"""Copying runs of values from a narrow dtype to a wide one, in vector code that any processor can run."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.types import Type
from numba.core.typing import Context, Signature
from numba.extending import intrinsic

from ...intrinsics import Typed, copy
from ...jit import kernel
from ...schema.dtypes import INDEX_DTYPES, NARROWER, item_size

_PAIRS = [
    *((narrow, wide) for wide, narrower in NARROWER.items() for narrow in narrower),
    *((dtype, dtype) for dtype in INDEX_DTYPES),
    # Python floats become `float32` in a batch, and trimming works on `int32`.
    (torch.float64, torch.float32),
    (torch.int32, torch.float32),
    (torch.int64, torch.int32),
]
#: The code of a copy that changes nothing, in a dtype that `convert` does not know.
RAW = -1
_CODES = {pair: code for code, pair in enumerate(_PAIRS)}
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def code_of(source: torch.dtype, to: torch.dtype, shifts: bool) -> int:
    """What `convert` calls this pair of dtypes."""
    return RAW if source == to and not shifts else _CODES[source, to]


def _element(dtype: torch.dtype) -> ir.Type:
    floats = {torch.float32: ir.FloatType(), torch.float64: ir.DoubleType()}
    return floats.get(dtype, ir.IntType(8 * item_size(dtype)))


def _spread(builder: ir.IRBuilder, value: ir.Value, vector: ir.VectorType) -> ir.Value:
    one = builder.insert_element(vector(ir.Undefined), builder.trunc(value, vector.element), _INT32(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT32, vector.count)(None))


def _cast(builder: ir.IRBuilder, values: ir.Value, source: torch.dtype, to: torch.dtype) -> ir.Value:
    count = values.type.count
    vector, words = ir.VectorType(_element(to), count), ir.VectorType(_INT32, count)
    if source.is_floating_point:
        return builder.fptrunc(values, vector)
    extend = builder.sext if source.is_signed else builder.zext
    if not to.is_floating_point:
        return (builder.trunc if item_size(to) < item_size(source) else extend)(values, vector)
    if item_size(to) > 2:
        return builder.sitofp(extend(values, words), vector)
    # Few processors have 16-bit floats. These values are bytes, so dropping a float32's low bits is exact.
    bits = builder.bitcast(builder.sitofp(extend(values, words), ir.VectorType(ir.FloatType(), count)), words)
    high = builder.lshr(bits, words([16] * count))
    if to == torch.float16:
        rest = builder.sub(builder.lshr(bits, words([13] * count)), words([(127 - 15) << 10] * count))
        half = builder.or_(builder.and_(high, words([0x8000] * count)), builder.and_(rest, words([0x7FFF] * count)))
        high = builder.select(builder.icmp_unsigned("==", bits, words(None)), bits, half)
    return builder.trunc(high, vector)


def _emit_blocks(
    builder: ir.IRBuilder, pair: tuple[torch.dtype, torch.dtype], block: int, arguments: Sequence[ir.Value]
) -> ir.Value:
    """Convert a run of at least `block` values. The last block overlaps the one before, so no tail is left."""
    (narrow, wide), (to, source, count, offset, last) = pair, arguments
    loaded, stored = (ir.VectorType(_element(dtype), block) for dtype in pair)
    shifts = not wide.is_floating_point
    if shifts:
        most = _INT64(torch.iinfo(narrow).max)
        last = _spread(builder, builder.select(builder.icmp_signed("<", last, most), last, most), loaded)
        offset = _spread(builder, offset, stored)
    final, largest = builder.sub(count, _INT64(block)), cgutils.alloca_once_value(builder, loaded(None))
    with cgutils.for_range_slice(builder, _INT64(0), count, _INT64(block)) as (at, _):
        at = builder.select(builder.icmp_signed("<", at, final), at, final)

        def pointer(base: ir.Value, vector: ir.VectorType) -> ir.Value:
            first = builder.gep(builder.inttoptr(base, vector.element.as_pointer()), [at])
            return builder.bitcast(first, vector.as_pointer())

        values = builder.load(pointer(source, loaded), align=1)
        result = _cast(builder, values, narrow, wide)
        builder.store(builder.add(result, offset) if shifts else result, pointer(to, stored), align=1)
        if shifts:
            before = builder.load(largest)
            builder.store(builder.select(builder.icmp_unsigned(">", values, before), values, before), largest)
    if not shifts:
        return _INT64(0)
    return builder.zext(
        builder.bitcast(builder.icmp_unsigned(">", builder.load(largest), last), ir.IntType(block)), _INT64
    )


@intrinsic
def convert(typing: Context, code: Type, to: Type, source: Type, count: Type, offset: Type, last: Type) -> Typed:
    """Copy `count` values between the dtypes of `code`, touching nothing beyond them.

    Integers gain `offset`, and the result is other than 0 if one of them was not in `0..last`.
    """

    def generate(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, arguments: Sequence[ir.Value]
    ) -> ir.Value:
        bad, done = cgutils.alloca_once_value(builder, _INT64(0)), builder.append_basic_block()
        switch = builder.switch(arguments[0], done)
        for number, pair in enumerate(_PAIRS):
            start = builder.append_basic_block()
            switch.add_case(_INT64(number), start)
            builder.position_at_end(start)
            for block in (32, 8, 1):
                with builder.if_then(builder.icmp_signed(">=", arguments[3], _INT64(block))):
                    builder.store(_emit_blocks(builder, pair, block, arguments[1:]), bad)
                    builder.branch(done)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(bad)

    return types.int64(*[types.int64] * 6), generate


#: The rows of a table of runs, which has a column for each graph. Strides are in bytes, from lane to lane.
ADDRESS, STRIDE, COUNT, CODE = range(4)


@kernel
def join_runs(runs: np.ndarray, lane: int, width: int, to: int, bounds: np.ndarray) -> int:
    """Lay one lane of some runs end to end at `to`, as values of `width` bytes.

    With `bounds`, run `k` holds indices, which are moved to `bounds[k]:bounds[k + 1]`. Returns the first run
    with an index that does not land there, or -1.
    """
    for at in range(runs.shape[1]):
        source, count = runs[ADDRESS, at] + lane * runs[STRIDE, at], runs[COUNT, at]
        low, rows = (bounds[at], bounds[at + 1] - bounds[at]) if len(bounds) else (0, 0)
        if runs[CODE, at] == RAW:
            copy(to, source, count * width)
        elif (convert(runs[CODE, at], to, source, count, low, rows - 1) or (count and not rows)) and len(bounds):
            return at
        to += count * width
    return -1
