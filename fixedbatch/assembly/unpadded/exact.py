"""Ordinary PyG batches, without padding, from the same kernel."""

from __future__ import annotations

from typing import Collection

import numpy as np
import torch
from torch_geometric.data import Batch

from ...planning.budget import Budget, spare_rows
from ...schema import paths
from ...schema.fields import CPU, OBJECT, Schema
from ...schema.pyg import Attributes
from ...sources.columnar.columns import Columns
from ..kernel.program import check_dtype, write_program
from ..kernel.runner import Runner
from ..layout import POINTER, VALUE, Layout, Output
from .separable import stock_batch


class ExactAssembler:
    """Makes what `Batch.from_data_list` does.

    With `fresh`, the columns hold just the batch's graphs and belong to it, so only indices are rewritten.
    """

    def __init__(self, schema: Schema, follow_batch: Collection[str], fresh: bool) -> None:
        self.schema, self._fresh = schema, fresh
        layout = Layout(schema, Budget(schema.axes, spare_rows(schema.axes), 1), follow_batch, False, False)
        self._outputs = layout.outputs
        self._written = [
            output for output in layout.outputs if output.field.form != OBJECT and not (fresh and _is_final(output))
        ]
        self._runner = Runner(*write_program(layout, self._written, None))
        self._narrow = [field for field in schema.fields if field.targets and field.dtype != torch.int64]

    def assemble(self, columns: Columns, ids: np.ndarray, names: np.ndarray) -> Batch:
        schema, count = self.schema, len(ids)
        rows = [*columns.loads(ids).tolist(), count]
        for field in self._narrow:
            check_dtype(field, schema, rows)
        written = [
            torch.empty(
                (count + 1,) if role == POINTER else field.shape(rows[field.axis]), dtype=field.dtype, device="cpu"
            )
            for role, field, _, _ in self._written
        ]
        sizes = [each.numel() * each.element_size() for each in written]
        outputs = np.array([(each.data_ptr(), size) for each, size in zip(written, sizes)], dtype=np.int64)
        tables = np.empty((1, 2 * len(rows) + 3, count + 1), dtype=np.int64)
        limits, bounds = np.array([rows, rows, [0] * len(rows)]), np.array([0, count])
        foreign = self._runner.run(columns, ids, bounds, names, limits, outputs.reshape(-1, 2), tables, sum(sizes))
        assert foreign is not None

        attributes: Attributes = {store.key: {} for store in schema.stores}
        made = dict(zip(map(id, self._written), written))
        for output in self._outputs:
            _, field, _, number = output
            tensor = made.get(id(output))
            if tensor is None and self._fresh:
                value = columns.parts[0][number]
            elif tensor is None or number in foreign:
                value = columns.values(number, ids)
            else:
                value = tensor if field.device == CPU else tensor.to(field.device)
            paths.put(attributes[field.store], field.path, value)
        return stock_batch(schema, schema.fields, attributes, tables[0, : len(rows)])


def _is_final(output: Output) -> bool:
    return output.role == VALUE and not output.field.targets and output.field.stored_dtype == output.field.dtype
