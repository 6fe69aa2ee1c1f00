"""The class of a padded batch."""

from __future__ import annotations

from functools import lru_cache
from multiprocessing.reduction import ForkingPickler
from typing import Callable, NamedTuple, Sequence

import numpy as np
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.data import BaseData

from ..sources.nested.tree import fields_in
from .layout import Layout
from .memory.transport import reduce_for_worker

#: The entry of a batch's instance dict that holds its `Extents`. No tensor operation or model reads it.
EXTENTS = "_extents"
#: Each is called with a batch class whenever it is asked for, to make it known to another library.
CLASS_HOOKS: list[Callable[[type], None]] = []


class Losses(NamedTuple):
    """What the over-size strategy took from a batch."""

    skipped: list[int]
    trimmed: list[int]
    #: Rows trimmed, by axis.
    rows: np.ndarray


class Extents(NamedTuple):
    """Where a batch's real graphs lie."""

    layout: Layout
    #: Micro-batches by axes by slots: each slot's first row. Row `len(axes)` counts graphs.
    tables: np.ndarray
    losses: Losses | None = None

    def offsets(self, micro: int) -> np.ndarray:
        """Axes, with the graphs last, by slots. The last column holds the real rows."""
        return self.tables[micro, : len(self.layout.rows)]

    def padded_offsets(self) -> np.ndarray:
        """The first micro-batch's offsets, with the pad rows in their slots, and so with a further column."""
        offsets = self.offsets(0)
        free = (np.arange(offsets.shape[1]) - offsets[-1, -1]).clip(0)
        offsets = np.column_stack([offsets + np.outer(self.layout.per_slot, free), self.layout.rows])
        offsets[-1] = np.arange(offsets.shape[1])
        return offsets


def extents_in(batch: object) -> list[Extents]:
    """Those of a padded batch, or of each graph field of a nested one."""
    if isinstance(batch, FixedSizeBatch):
        return [batch.__dict__[EXTENTS]]
    return [graph.__dict__[EXTENTS] for graph in fields_in(batch) if isinstance(graph, FixedSizeBatch)]


class FixedSizeBatch(Batch):
    """A PyG `Batch` whose tensors have one fixed shape. Real rows come first; `unpad` cuts off the rest."""

    @property
    def num_graphs(self) -> int:
        """The graph slots, real or not."""
        return self.__dict__["_slots"]

    @property
    def batch_size(self) -> int:
        """`num_graphs`, as in PyG; but for a sampled subgraph, the number of its seeds."""
        return self.__getattr__("batch_size") if "_sampled" in self.__dict__ else self.num_graphs

    @property
    def num_nodes(self) -> int | None:
        """The node rows, real or not. PyG's own goes through `super()`, which `torch.compile` cannot follow."""
        counts = [store.num_nodes for store in self.node_stores]
        return None if None in counts else sum(counts)

    @num_nodes.setter
    def num_nodes(self, count: int | None) -> None:
        self.stores[0].num_nodes = count

    def get_example(self, idx: int) -> BaseData:
        return self._separable().get_example(idx)

    def index_select(self, idx: slice | Tensor | np.ndarray | Sequence[int]) -> list[BaseData]:
        return self._separable().index_select(idx)

    def to_data_list(self) -> list[BaseData]:
        """One graph for each slot. The last holds the padding."""
        return self._separable().to_data_list()

    def _separable(self) -> Batch:
        from .unpad import as_pyg  # It takes this class apart, so it imports this module.

        return as_pyg(self, padded=True)

    def __reduce__(self) -> tuple[object, ...]:
        return _new_batch, (type(self).__bases__[1],), self.__dict__.copy()


def batch_class(data_class: type) -> type:
    """The subclass of both `FixedSizeBatch` and a dataset's own graph class."""
    cls = _make_class(data_class)
    for hook in CLASS_HOOKS:
        hook(cls)
    return cls


@lru_cache(maxsize=None)
def _make_class(data_class: type[BaseData]) -> type:
    members = {"__module__": __name__}
    if data_class.num_nodes not in (Data.num_nodes, HeteroData.num_nodes):
        members["num_nodes"] = data_class.num_nodes
    metaclass = type("Metaclass", (type(FixedSizeBatch), type(data_class)), {"__call__": type.__call__})
    cls = metaclass(f"{data_class.__name__}Batch", (FixedSizeBatch, data_class), members)
    ForkingPickler.register(cls, reduce_for_worker)
    return cls


def _new_batch(data_class: type) -> Batch:
    return object.__new__(batch_class(data_class))
