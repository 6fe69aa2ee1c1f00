"""PyG's own batches by the quick route, and by PyG itself wherever the two could differ."""

from __future__ import annotations

from typing import Collection, Sequence

import numpy as np
import torch
from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.data import BaseData

from ...errors import SchemaError
from ...schema import paths, pyg
from ...schema.fields import NUMBER, Schema
from ...schema.infer import infer
from ...schema.survey import survey
from ...sources.columnar.columns import Columns
from ...sources.columnar.reader import MISMATCHES, Reader
from ...sources.nested.tensors import tensors_of
from .exact import ExactAssembler

#: A schema from one batch may not suit the next. After this many that did not, PyG does all the work.
_GUESSES = 4
#: For fewer graphs than this, PyG's loop is over before the quick route has begun.
_FEW = 3


class GraphBatcher:
    """PyG accepts graphs that no static shape would, such as sparse ones, or indices of -1."""

    def __init__(self, follow_batch: Collection[str], exclude_keys: Collection[str]) -> None:
        self._follow, self._exclude = follow_batch, exclude_keys
        self._assembler: ExactAssembler | None = None
        self._guesses = 0

    def of_columns(self, columns: Columns, ids: np.ndarray) -> Batch | None:
        """The batch of the graphs `ids`, or `None` if they must be read one by one."""
        if self._assembler is None or ids.dtype != np.int64 or ids.ndim != 1 or not len(ids):
            return None
        try:
            return self._assembler.assemble(columns, ids, ids)
        except SchemaError:
            return None

    def of_graphs(self, graphs: list[BaseData]) -> Batch:
        if len(graphs) >= _FEW and (self._assembler or self._guesses < _GUESSES):
            ids = np.arange(len(graphs))
            try:
                if self._assembler is None:
                    self._guesses += 1
                    schema = infer(survey(graphs, ids, self._exclude), {})
                    self._reader = Reader(schema, self._exclude, strict=True)
                    self.prepare(schema, graphs[:1], fresh=True)
                if self._assembler is not None and self._numbers_agree(graphs):
                    return self._assembler.assemble(self._reader.read_quickly(graphs, False), ids, ids)
            except MISMATCHES:
                self._assembler = None
        return Batch.from_data_list(graphs, self._follow, self._exclude)

    def prepare(self, schema: Schema, examples: Sequence[BaseData], fresh: bool) -> None:
        """Choose the quick route, unless PyG would keep a tensor subclass or widen an index."""
        typed = issubclass(schema.data_class, HeteroData)
        widened = typed and any(field.targets and field.dtype != torch.int64 for field in schema.fields)
        if not widened and all(type(tensor) is torch.Tensor for each in examples for tensor in tensors_of(each)):
            self._assembler = ExactAssembler(schema, self._follow, fresh)
            self._numbers = [f for f in schema.fields if f.form == NUMBER and f.dtype != torch.bool]

    def _numbers_agree(self, graphs: list[BaseData]) -> bool:
        """PyG takes the dtype of Python numbers from each batch."""
        for field in self._numbers:
            stores = pyg.contents(pyg.stores_of_type(graphs, field.store))
            if torch.tensor([paths.get(held, field.path) for held in stores]).dtype != field.dtype:
                return False
        return True
