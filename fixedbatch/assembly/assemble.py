"""Assembly: columns and a list of graphs in, a padded batch out."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from ..options import FixedSizeOptions
from ..schema import paths, pyg
from ..schema.fields import CPU, GRAPHS, OBJECT, Field
from ..schema.pyg import Attributes
from ..sources.columnar.columns import Columns, Deferred
from ..sources.columnar.objects import copies
from . import padding
from .batch import EXTENTS, Extents, Losses, batch_class
from .device.gather import TorchGather
from .device.pads import PaddedLayout
from .device.plan import DevicePlan
from .inert import InertPadding
from .kernel.program import write_program
from .kernel.runner import Runner
from .layout import VALUE, Layout, Output
from .memory.buffers import Buffers

#: Holds the place of a tensor that torch is about to make.
_LATER = torch.empty(0)


class Assembler:
    """Makes batches of one layout. With `repeats`, each holds that many, concatenated on dimension 0."""

    def __init__(self, layout: Layout, options: FixedSizeOptions, repeats: int = 1) -> None:
        schema, budget = layout.schema, layout.budget
        padding.check_keys(schema, options)
        self.layout, self.repeats = PaddedLayout(layout, options), repeats
        self._tensors = [output for output in layout.outputs if output.field.form != OBJECT]
        self._objects = [
            (output.number, padding.pad_object(output.field, options))
            for output in layout.outputs
            if output.field.form == OBJECT
        ]
        pads = {output.number: self.layout.pattern(output) for output in self._tensors if output.role == VALUE}
        hosted = [output for output in self._tensors if output.field.device == CPU]
        self._runner = Runner(*write_program(layout, hosted, pads))
        self._limits = np.array([layout.rows, [*budget.room(budget.slots), budget.slots], layout.per_slot], np.int64)
        self._inert = InertPadding(layout, self._tensors, options) or None
        self._table_shape = (repeats, 2 * len(layout.rows) + 3, budget.num_graphs)
        shapes, dtypes = [out.shape for out in hosted], [out.field.dtype for out in hosted]
        self._buffers = Buffers(shapes, dtypes, repeats)
        self._moved = [at for at, output in enumerate(self._tensors) if output.field.device != CPU]
        self._place = {output.number: at for at, output in enumerate(self._tensors)}
        self._by_torch = _ByTorch(self.layout, self._tensors)
        fields = [output.field for output in self._tensors] + [schema.fields[number] for number, _ in self._objects]
        self._builder = BatchBuilder(self.layout, fields)

    def assemble(
        self, columns: Columns, ids: np.ndarray, bounds: np.ndarray, names: np.ndarray, losses: Losses | None = None
    ) -> Batch | None:
        """The batch of the graphs `ids[bounds[0]:bounds[-1]]`, known to users as `names`; `None` if over size."""
        values, outputs = self._buffers.lend()
        objects: list[list[object]] = []
        tables = np.empty(self._table_shape, dtype=np.int64)
        foreign = self._runner.run(columns, ids, bounds, names, self._limits, outputs, tables, self._buffers.size)
        if foreign is None:
            return None
        offsets = None
        if foreign or self._moved or self._objects:
            groups = [ids[bounds[k] : bounds[k + 1]] for k in range(self.repeats)]
            for at in self._moved:
                values.insert(at, _LATER)
            deferred = {number for number in foreign if _is_deferred(columns, number)}
            for number in deferred:
                _write_deferred(columns, number, groups, values[self._place[number]])
            if places := sorted({*self._moved, *map(self._place.__getitem__, foreign - deferred)}):
                offsets = self._by_torch.fill(values, places, columns, ids, bounds, names)
            slots = self.layout.budget.num_graphs
            for number, pad in self._objects:
                objects.append([])
                for group in groups:
                    objects[-1] += columns.objects(number, group) + copies([pad] * (slots - len(group)))
        if self._inert is not None:
            if offsets is None:
                self._inert.by_kernel(columns, ids, bounds, outputs, tables)
            else:
                self._inert.by_torch(values, offsets)
        return self._builder.build([*values, *objects], Extents(self.layout, tables, losses))


class _ByTorch:
    """Makes the tensors that are on a device, or have a gradient."""

    def __init__(self, layout: PaddedLayout, outputs: list[Output]) -> None:
        self._layout, self._outputs = layout, outputs
        self._plans: dict[torch.device, DevicePlan] = {}
        self._gathers: dict[torch.device, TorchGather] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return _ByTorch, (self._layout, self._outputs)

    def fill(
        self,
        values: list[Tensor],
        places: list[int],
        columns: Columns,
        ids: np.ndarray,
        bounds: np.ndarray,
        names: np.ndarray,
    ) -> Tensor:
        """Returns the offsets: micro-batches by axes by slots."""
        for device in dict.fromkeys(self._outputs[at].field.device for at in places):
            here = [at for at in places if self._outputs[at].field.device == device]
            gather = self._gathers.get(device)
            if gather is None or gather.columns is not columns:
                outputs = [self._outputs[at] for at in here]
                gather = self._gathers[device] = TorchGather(self._layout, outputs, columns, device)
            if device not in self._plans:
                self._plans[device] = DevicePlan(device, self._layout.budget.num_graphs)
            gather.check(ids[bounds[0] : bounds[-1]], names[bounds[0] : bounds[-1]])
            made, offsets = gather(*self._plans[device].step(ids, bounds, names))
            for at, value in zip(here, made):
                values[at] = value
        return offsets


def _is_deferred(columns: Columns, number: int) -> bool:
    """Whether a column that the kernel cannot read is neither on a device nor has a gradient."""
    gradient = any(getattr(part[number], "requires_grad", False) for part in columns.parts)
    return columns.schema.fields[number].device == CPU and not gradient


def _write_deferred(columns: Columns, number: int, groups: list[np.ndarray], padded: Tensor) -> None:
    """Put the real rows in front of the pad rows that the kernel wrote."""
    field, column = columns.schema.fields[number], columns.parts[0][number]
    if isinstance(column, Deferred) and len(groups) == 1 and columns.is_just(groups[0]):
        rows = len(groups[0]) if field.axis == GRAPHS else columns.starts.item(-1, field.axis)
        column.write(out=padded.narrow(0, 0, rows * field.unit))
        return
    for group, micro in zip(groups, padded.tensor_split(len(groups))):
        real = columns.gather(number, group)
        micro.narrow(field.dim, 0, real.size(field.dim)).copy_(real)


class BatchBuilder:
    """Makes the `Batch` object around values that are in the order of `fields`."""

    def __init__(self, layout: Layout, fields: list[Field]) -> None:
        self._arguments = layout, fields
        schema = layout.schema
        self._class = batch_class(schema.data_class)
        self._blank = {**pyg.blank_state(schema.data_class), "_slots": layout.budget.num_graphs}
        self._constants = {
            store.key: {"num_nodes": layout.rows[store.nodes]} if store.stated and store.nodes is not None else {}
            for store in schema.stores
        }
        self._places = [(field.store, field.path) for field in fields]
        flat = len(schema.stores) == 1 and all(len(field.path) == 1 for field in fields)
        self._names = [field.path[0] for field in fields] if flat else None

    def __reduce__(self) -> tuple[object, ...]:
        return BatchBuilder, self._arguments

    def build(self, values: Sequence[object], extents: Extents) -> Batch:
        attributes: Attributes
        if self._names is not None:
            attributes = {None: dict(zip(self._names, values), **self._constants[None])}
        else:
            attributes = {key: dict(constants) for key, constants in self._constants.items()}
            for (store, path), value in zip(self._places, values):
                if len(path) == 1:
                    attributes[store][path[0]] = value
                else:
                    paths.put(attributes[store], path, value)
        batch = pyg.new_graph(self._class, self._blank, attributes)
        batch.__dict__[EXTENTS] = extents
        return batch
