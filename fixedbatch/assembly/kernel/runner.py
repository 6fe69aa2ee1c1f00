"""Running a program on columns: finding their addresses, and turning the kernel's faults into errors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ...errors import SchemaError
from ...schema.dtypes import item_size
from ...schema.fields import GRAPHS
from ...sources.columnar.columns import Columns, Deferred, Mapped, Scattered, is_plain
from ...sources.columnar.widen import code_of
from . import gather
from .threads import run_together, threads_for

#: Each thread's share is cut into this many pieces, so that one that starts late takes fewer.
_PIECES = 4


class _Binding(NamedTuple):
    columns: Columns
    #: Sharing a tensor with a worker moves its memory, so these addresses are compared at every run.
    tensors: list[Tensor]
    pointers: list[int]
    table: np.ndarray
    foreign: set[int]


class Runner:
    def __init__(self, program: np.ndarray, patterns: np.ndarray) -> None:
        self._program, self._patterns = program, patterns
        self._binding: _Binding | None = None
        #: By field, the rest of the description of a `Scattered`, which has its field's dtype.
        self._scattered: dict[int, tuple[int, int, int]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Runner, (self._program, self._patterns)

    def run(
        self,
        columns: Columns,
        ids: np.ndarray,
        bounds: np.ndarray,
        names: np.ndarray,
        limits: np.ndarray,
        outputs: np.ndarray,
        tables: np.ndarray,
        size: int,
    ) -> set[int] | None:
        """Call `gather.assemble`, to write `size` bytes. Returns `None` if the graphs do not fit.

        Otherwise it returns the fields that torch must copy: those with a gradient, on a device, or deferred.
        """
        binding = self._binding
        if binding is None or binding.columns is not columns or binding.pointers != _pointers(binding.tensors):
            binding = self._binding = _bind(columns, self._scattered)
        source = ids, names, bounds, columns.index, columns.starts, columns.part_rows, binding.table
        arguments = self._program, self._patterns, limits, *source, outputs
        threads, status = threads_for(size), None
        if threads > 1:
            counters, pieces = np.zeros(1 + len(tables), dtype=np.int64), threads * _PIECES

            def job(number: int) -> int:
                own = np.empty_like(tables) if number else tables
                return gather.assemble(*arguments, own, counters.ctypes.data, pieces)

            status = run_together(job, threads, counters, pieces * len(tables))
        if status is None or status > gather.OVER_SIZE:  # One thread finds the same fault first every time.
            status = gather.assemble(*arguments, tables, 0, 1)
        if status > gather.OVER_SIZE:
            raise self._error(status, columns, ids, names)
        return binding.foreign if status == gather.DONE else None

    def _error(self, status: int, columns: Columns, ids: np.ndarray, names: np.ndarray) -> Exception:
        if status & 7 != gather.BAD_INDEX:
            return SchemaError("The dataset's offsets lead outside its arrays.\nBuild the dataset again.")
        at, number = divmod(status >> 3, len(self._program))
        return index_error(columns, gather.Op(*self._program[number]).field, ids[at], names[at])


def index_error(columns: Columns, number: int, graph: int, name: int) -> SchemaError:
    """Find the index of one graph and field that a kernel found to be out of range."""
    field, ids = columns.schema.fields[number], np.array([graph])
    limits = [*columns.sizes(ids)[0].tolist(), 1]
    faults = (
        (target, int(value))
        for target, values in field.components(columns.gather(number, ids))
        for value in values[(values < 0) | (values.long() >= limits[target])][:1]
    )
    target, value = next(faults)
    rows = "graph" if target == GRAPHS else columns.schema.axes[target].label
    return SchemaError(
        f"In graph {name}, {field.label} holds the index {value}, but the graph has {limits[target]} {rows}.\n"
        "Mend the graph. If the attribute is no index, rename it or make __inc__ return 0 for it."
    )


def _pointers(tensors: list[Tensor]) -> list[int]:
    return list(map(Tensor.data_ptr, tensors))


def _bind(columns: Columns, scattered: dict[int, tuple[int, int, int]]) -> _Binding:
    tensors, foreign = [], set()
    cells: list[int] = []
    for part in columns.parts:
        for number, (field, column) in enumerate(zip(columns.schema.fields, part)):
            if isinstance(column, Scattered):
                if number not in scattered:
                    code = code_of(field.dtype, field.dtype, bool(field.targets))
                    scattered[number] = gather.SCATTERED, item_size(field.dtype), code
                cells += (column.address, *scattered[number])
            elif is_plain(column):
                width = column.element_size()
                code = code_of(column.dtype, field.dtype, bool(field.targets))
                cells += column.data_ptr(), column.numel() * width, width, code
                tensors += [] if type(part) is Mapped else [column]
            else:
                cells += 0, 0, 0, 0
                foreign.update([number] if isinstance(column, (Deferred, Tensor)) else [])
    table = np.array(cells, dtype=np.int64).reshape(len(columns.parts), len(columns.schema.fields), 4)
    return _Binding(columns, tensors, _pointers(tensors), table, foreign)
