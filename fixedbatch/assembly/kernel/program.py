"""Turning a layout into a program for the copy kernel, once, so that the hot loop decides nothing."""

from __future__ import annotations

import math
from collections import Counter
from typing import Iterator

import numpy as np
import torch
from torch import Tensor

from ...errors import SchemaError
from ...schema import quantities
from ...schema.axes import EDGE
from ...schema.dtypes import numpy_dtype
from ...schema.fields import GRAPHS, NOWHERE, Field, Schema
from ..layout import ASSIGNMENT, GRAPH_IDS, MASK, POINTER, VALUE, Layout, Output
from . import gather
from .gather import Op

_KINDS = {MASK: gather.MASK, ASSIGNMENT: gather.ASSIGN, POINTER: gather.OFFSETS, GRAPH_IDS: gather.IDS}


def write_program(
    layout: Layout, outputs: list[Output], pads: dict[int, Tensor] | None
) -> tuple[np.ndarray, np.ndarray]:
    """The operations that write `outputs`, and the bytes that they pad with.

    `pads` is by field number, or `None` for no padding.
    """
    ops: list[Op] = []
    patterns = bytearray()
    for place, output in enumerate(outputs):
        field = output.field
        size = numpy_dtype(field.dtype).itemsize
        op = Op(0, place, field.axis % len(layout.rows), field.unit * math.prod(field.inner), size)
        if output.role == VALUE:
            check_dtype(field, layout.schema, layout.rows)
            pad = torch.zeros(field.shape(1), dtype=field.dtype) if pads is None else pads[output.number]
            ops += _value_ops(op._replace(field=output.number), field, layout, pad, patterns)
        else:
            ops.append(op._replace(kind=_KINDS[output.role]))
    ops = [op for op in ops if pads is not None or op.kind not in (gather.PAD, gather.PAD_INDEX, gather.COUNTS)]
    program = np.array(ops, dtype=np.int64).reshape(-1, len(Op._fields))
    return program, np.frombuffer(patterns + b"\0", dtype=np.uint8)


def _value_ops(op: Op, field: Field, layout: Layout, pad: Tensor, patterns: bytearray) -> Iterator[Op]:
    if op.span == 0 or field.width == 0:
        return
    across = math.prod(field.inner)
    turns: Counter[int] = Counter()
    for lane, rows in enumerate(pad.reshape(math.prod(field.outer), -1)):
        op = op._replace(lane=lane)
        targets = field.targets[lane * across : (lane + 1) * across] or (NOWHERE,)
        uniform = len(set(targets)) == 1 and NOWHERE not in targets
        yield (
            op._replace(kind=gather.SHIFT, target=targets[0] % len(layout.rows))
            if uniform
            else op._replace(kind=gather.COPY)
        )
        if (counted := quantities.counted_axis(field, layout.schema)) is not None:
            _check_holds(field, layout.schema, counted, layout.rows[counted], "counts")
            yield op._replace(kind=gather.COUNTS, target=counted)
        elif NOWHERE in targets:
            pattern = rows.contiguous().view(torch.uint8).numpy().tobytes()
            yield op._replace(
                kind=gather.PAD, stride=len(targets), start=len(patterns), length=len(pattern) * any(pattern)
            )
            patterns += pattern * any(pattern)
        for first, target in enumerate(targets):
            if target == NOWHERE:
                continue
            index = op._replace(target=target % len(layout.rows), first=first, stride=across)
            if not uniform:
                yield index._replace(kind=gather.SHIFT_IN_PLACE)
            ends = _ends_apart(field, target, layout.schema)
            yield index._replace(kind=gather.PAD_INDEX, start=turns[target], length=ends)
            turns[target] += 1


def _ends_apart(field: Field, target: int, schema: Schema) -> int:
    """How many different rows of `target` a pad row points at; 0 for an assignment, which names only the last.

    Pad edges are loops, the one way to be both sorted and evenly spread, unless that would give them length zero.
    """
    if target == GRAPHS or "batch" in field.name:
        return 0
    loops = field.axis != GRAPHS and schema.axes[field.axis].kind == EDGE and schema.axes[target].spare < 2
    return 1 if loops else field.targets.count(target)


def check_dtype(field: Field, schema: Schema, budget: list[int]) -> None:
    """Insist that an index can point at every row of its targets."""
    for target in set(field.targets) - {NOWHERE}:
        _check_holds(field, schema, target, budget[target], "indices")


def _check_holds(field: Field, schema: Schema, target: int, rows: int, what: str) -> None:
    needed, most = rows - (what == "indices"), torch.iinfo(field.dtype).max
    if needed > most:
        setting = "num_graphs" if target == GRAPHS else schema.axes[target].setting
        raise SchemaError(
            f"{field.label} has dtype {field.dtype}, which holds at most {most}, but {setting}={rows} needs "
            f"{what} up to {needed}.\nGive it a wider dtype, or lower {setting}."
        )
