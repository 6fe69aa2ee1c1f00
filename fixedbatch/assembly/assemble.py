"""Assembly: columns and a list of graphs in, a padded batch out."""

from __future__ import annotations

from typing import Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from ..options import FixedSizeOptions
from ..schema import paths, pyg
from ..schema.fields import GRAPHS, OBJECT, Field
from ..schema.pyg import Attributes
from ..sources.columnar.columns import Columns, Deferred
from ..sources.columnar.objects import copies
from . import padding
from .batch import EXTENTS, Extents, Losses, batch_class
from .kernel.program import write_program
from .kernel.runner import Runner
from .layout import VALUE, Layout
from .memory.buffers import Buffers


class Assembler:
    """Makes batches of one layout. With `repeats`, each holds that many, concatenated on dimension 0."""

    def __init__(self, layout: Layout, options: FixedSizeOptions, repeats: int = 1) -> None:
        schema, budget = layout.schema, layout.budget
        padding.check_keys(schema, options)
        self.layout, self.repeats = layout, repeats
        self._tensors = [output for output in layout.outputs if output.field.form != OBJECT]
        self._objects = [
            (output.number, padding.pad_object(output.field, options))
            for output in layout.outputs
            if output.field.form == OBJECT
        ]
        pads = {
            number: padding.pad_rows(field, schema, options, layout.rows[field.axis])
            for role, field, _, number in self._tensors
            if role == VALUE
        }
        self._runner = Runner(*write_program(layout, self._tensors, pads))
        self._limits = np.array([layout.rows, [*budget.capacity, budget.slots]], dtype=np.int64)
        self._table_shape = (repeats, 2 * len(layout.rows) + 3, budget.num_graphs)
        shapes, dtypes = [out.shape for out in self._tensors], [out.field.dtype for out in self._tensors]
        self._buffers = Buffers(shapes, dtypes, repeats)
        self._moved = [at for at, out in enumerate(self._tensors) if out.field.device.type != "cpu"]
        self._place = {output.number: at for at, output in enumerate(self._tensors)}
        fields = [output.field for output in self._tensors] + [schema.fields[number] for number, _ in self._objects]
        self._builder = BatchBuilder(layout, fields)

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
        if foreign or self._moved or self._objects:
            groups = [ids[bounds[k] : bounds[k + 1]] for k in range(self.repeats)]
            for number in foreign:
                at = self._place[number]
                values[at] = self._copy_by_torch(columns, number, groups, values[at])
            for at in self._moved:
                values[at] = values[at].to(self._tensors[at].field.device)
            slots = self.layout.budget.num_graphs
            for number, pad in self._objects:
                objects.append([])
                for group in groups:
                    objects[-1] += columns.objects(number, group) + copies([pad] * (slots - len(group)))
        return self._builder.build([*values, *objects], Extents(self.layout, tables, losses))

    def _copy_by_torch(self, columns: Columns, number: int, groups: list[np.ndarray], padded: Tensor) -> Tensor:
        """Put the real rows in front of the pad rows that the kernel wrote."""
        field, column = columns.schema.fields[number], columns.parts[0][number]
        if isinstance(column, Deferred) and len(groups) == 1 and columns.is_just(groups[0]):
            rows = len(groups[0]) if field.axis == GRAPHS else columns.starts.item(-1, field.axis)
            column.write(out=padded.narrow(0, 0, rows * field.unit))
            return padded
        pieces = []
        for group, micro in zip(groups, padded.tensor_split(len(groups))):
            real = columns.gather(number, group)
            rows = real.size(field.dim)
            tail = micro.narrow(field.dim, rows, micro.size(field.dim) - rows)
            pieces.append(torch.cat([real, tail.to(real.device)], field.dim))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)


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
