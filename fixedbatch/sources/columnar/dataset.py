"""Columns as a PyG dataset."""

from __future__ import annotations

import copy
from typing import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from torch_geometric.data import Dataset
from torch_geometric.data.data import BaseData

from ..formats import blank_state
from .columns import Columns
from .cutting import cut_columns


class ColumnarDataset(Dataset):
    _indices: Sequence[int] | np.ndarray | None

    def __init__(self, columns: Columns, transform: Callable[[BaseData], object] | None = None) -> None:
        super().__init__(transform=transform)
        self.columns = columns
        self._blank = blank_state(columns.schema)

    def len(self) -> int:
        return len(self.columns)

    def get(self, idx: int) -> BaseData:
        return self.graphs(np.array([int(idx)]))[0]

    def graphs(self, ids: np.ndarray) -> list[BaseData]:
        """What `get` gives for each of `ids`, more quickly."""
        return cut_columns(self.columns, ids, self._blank)

    def index_select(self, idx: slice | ArrayLike) -> ColumnarDataset:
        """As in PyG, but the selection is an array: a list of millions is large, and forked workers copy it."""
        if isinstance(idx, slice):
            return super().index_select(idx)
        ids = np.asarray(idx).reshape(-1)
        selection = copy.copy(self)
        selection._indices = as_array(self.indices())[ids if len(ids) else slice(0)]
        return selection


def as_array(indices: ArrayLike) -> np.ndarray:
    return np.arange(indices.start, indices.stop, indices.step) if isinstance(indices, range) else np.asarray(indices)
