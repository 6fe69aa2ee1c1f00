"""A layout that knows its padding, so that torch can write what the copy kernel does."""

from __future__ import annotations

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ...options import FixedSizeOptions
from ...schema.quantities import counted_axis
from .. import padding
from ..kernel.gather import PAD_INDEX, Op
from ..kernel.program import write_program
from ..layout import Layout, Output


class Pads(NamedTuple):
    #: The rows that are repeated, from the first pad row on.
    pattern: Tensor
    #: For an index, the kernel's operation for each of its components.
    indices: tuple[Op, ...] = ()
    #: For a count, the axis that it counts.
    counted: int | None = None


class PaddedLayout(Layout):
    def __init__(self, layout: Layout, options: FixedSizeOptions) -> None:
        vars(self).update(vars(layout))
        self._options = copy.copy(options)
        self._pads: dict[tuple[int, torch.device], Pads] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_pads": {}}  # It travels with each batch from a worker.

    def pattern(self, output: Output) -> Tensor:
        rows = padding.pad_rows(output.field, self.schema, self._options, self.rows[output.field.axis])
        return rows.clone(memory_format=torch.contiguous_format)  # A single element may have had any stride.

    def pads(self, output: Output, device: torch.device) -> Pads:
        """Those of a `VALUE`. They cross to a device once."""
        pads = self._pads.get((output.number, device))
        if pads is None:
            # They outlast this call, so they must be ordinary tensors even if it is being traced.
            with torch.inference_mode(False), _disable_current_modes():
                pattern = self.pattern(output)
                ops = map(Op._make, write_program(self, [output], {output.number: pattern})[0].tolist())
                indices = tuple(op for op in ops if op.kind == PAD_INDEX)
                pads = Pads(pattern.to(device), indices, counted_axis(output.field, self.schema))
            self._pads[output.number, device] = pads
        return pads
