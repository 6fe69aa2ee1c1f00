"""`GraphStore`: a dataset that keeps its graphs as columns."""

from __future__ import annotations

from typing import Any, Callable, Collection, Mapping

from torch_geometric.data import Dataset

from .. import pyg
from .columns import Columns


class GraphStore(Dataset):
    """A PyG dataset with one flat array for each attribute, which the loaders copy from directly.

    Index, slice, shuffle and split it like any PyG dataset. Its graphs are views of its arrays.
    """

    def __init__(self, columns: Columns, transform: Callable[[Any], Any] | None = None) -> None:
        super().__init__(transform=transform)
        self.columns = columns
        self._blank = pyg.blank_state(columns.schema.data_class)

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        *,
        exclude_keys: Collection[str] | None = None,
        axes: Mapping[Any, str] | None = None,
        progress_bar: bool | None = None,
    ) -> GraphStore:
        """Read every graph of a dataset or an iterable once, and keep the result in memory.

        A transform runs now, and not again. A plain `InMemoryDataset` is shared rather than copied.

        Example:
            >>> store = GraphStore.from_dataset(graphs)
            >>> len(store[:10])
            10
        """
        from .source import columns_of  # It recognizes this class, so it imports this module.

        return cls(columns_of(dataset, exclude_keys, axes, progress_bar))

    def len(self) -> int:
        return len(self.columns)

    def get(self, idx: int) -> Any:
        return self.columns.graph(int(idx), self._blank)
