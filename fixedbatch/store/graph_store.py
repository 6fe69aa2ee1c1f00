"""`GraphStore`: a dataset that keeps its graphs as columns, in memory or on disk."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, Collection, Iterable, Mapping

import torch
from torch.utils.data import Dataset
from torch_geometric.data.data import BaseData

from ..errors import SchemaError
from ..schema.fields import OBJECT, Schema
from ..sources.columnar.dataset import ColumnarDataset, as_array
from ..sources.opening import columns_of, open_source
from ..sources.scan import is_indexed
from ..sources.source import Settings, key_set
from . import manifest
from .chunks import chunks_of
from .read import Shard, join
from .write import write


class GraphStore(ColumnarDataset):
    """A PyG dataset with one flat array for each attribute, which the loaders copy from directly.

    Index, slice, shuffle and split it like any PyG dataset. Each array has the smallest dtype that loses nothing;
    graphs and batches have the dtypes that went in, and are copies. A store on disk is pickled as its paths.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import GraphStore
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> store = GraphStore.from_dataset(graphs)
        >>> len(store[:80]), torch.equal(store[7].x, graphs[7].x)
        (80, True)
    """

    _shards: tuple[Shard, ...] = ()

    @classmethod
    def from_dataset(
        cls,
        dataset: Iterable[BaseData] | Dataset[BaseData],
        *,
        exclude_keys: Collection[str] | None = None,
        axes: Mapping[Any, str] | None = None,
        progress_bar: bool | None = None,
    ) -> GraphStore:
        """Read every graph of a dataset or an iterable once, and keep the result in memory.

        A transform runs now, and not again. The store is a copy: later edits to the dataset do not show in it.

        Examples:
            >>> from torch_geometric.datasets import FakeDataset
            >>> from fixedbatch import GraphStore
            >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
            >>> store = GraphStore.from_dataset(graphs)
            >>> len(store[:10])
            10
        """
        return cls(columns_of(dataset, exclude_keys, axes, progress_bar).narrowed())

    @classmethod
    def write(
        cls,
        graphs: Iterable[BaseData] | Dataset[BaseData],
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        exclude_keys: Collection[str] | None = None,
        axes: Mapping[Any, str] | None = None,
        progress_bar: bool | None = None,
    ) -> GraphStore:
        """Stream a dataset or any iterable into the folder `path`, in bounded memory, and open the result.

        If the write fails or is killed, whatever was at `path` is still there. A stream's schema comes from
        its first graphs, and later ones must match it.
        """
        exclude, axes, folder = key_set("exclude_keys", exclude_keys), dict(axes or {}), Path(path).absolute()
        try:
            schema = write(chunks_of(graphs, exclude, axes, None, progress_bar), folder, overwrite)
        except SchemaError:
            if not is_indexed(graphs):
                raise
            # The first graphs may have lacked a type, or hidden an axis. All of them together tell.
            whole = open_source(graphs, Settings(exclude, axes, progress_bar=progress_bar)).schema
            if not isinstance(whole, Schema):
                raise
            schema = write(chunks_of(graphs, exclude, axes, whole, progress_bar), folder, overwrite)
        return cls.open(folder, data_class=schema.data_class)

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        data_class: type | None = None,
        transform: Callable[[BaseData], object] | None = None,
    ) -> GraphStore:
        """Map a store into memory, or several, in order, as one.

        Args:
            data_class: The graphs' class, if they were of a subclass of `Data` or `HeteroData`.
            transform: Applied to each graph when it is read, as in any PyG dataset.
        """
        folders = [Path(each).absolute() for each in ([path] if isinstance(path, (str, os.PathLike)) else path)]
        if not folders:
            raise ValueError("The list of paths is empty.\nPass the folder of at least one store.")
        shards = [Shard(folder, manifest.read(folder, data_class)) for folder in folders]
        store = cls(join(shards), transform)
        store._shards = tuple(shards)
        return store

    def to(self, device: torch.device | str | int) -> GraphStore:
        """Move the graphs to a device, where the fixed-size loaders then gather their batches. Returns the store.

        The arrays keep their narrow dtypes. A selection moves only its own graphs, and leaves its parent alone.

        Examples:
            >>> from torch_geometric.datasets import FakeDataset
            >>> from fixedbatch import FixedSizeDataLoader, GraphStore
            >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
            >>> store = GraphStore.from_dataset(graphs).to("meta")
            >>> FixedSizeDataLoader(store, batch_size=8).first().x.device
            device(type='meta')
        """
        device = torch.empty(0, device=device).device  # With its index, as tensors name it.
        if len(self) and any(field.form != OBJECT and field.device != device for field in self.columns.schema.fields):
            whole = self._indices is None and len(self.columns.parts) == 1
            columns = self.columns if whole else self.columns.select(as_array(self.indices())).narrowed()
            self.columns, self._indices = columns.to(device), None
        return self

    def cpu(self) -> GraphStore:
        return self.to("cpu")

    def cuda(self, device: torch.device | str | int | None = None) -> GraphStore:
        return self.to("cuda" if device is None else device)

    def verify(self) -> None:
        """Read every file of a store on disk, and raise a `StoreError` that names any that has changed."""
        for shard in self._shards:
            shard.verify()

    def __copy__(self) -> GraphStore:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "columns": None if self._shards and self.columns.on_disk else self.columns}

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        if state["columns"] is None:
            for shard in self._shards:
                shard.check_current()
            self.columns = join(list(self._shards))
