"""The arguments of one call of a model, taken apart and put together again."""

from __future__ import annotations

import copy
from functools import lru_cache
from typing import Any, Hashable, Mapping, Sequence

from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from ..assembly.batch import batch_class
from ..schema import pyg
from ..schema.pyg import Attributes
from ..sources.nested.walk import walk


class Arguments:
    """`leaves` are the tensors and plain values, in containers and in graphs, and `names` say where each lies."""

    def __init__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        self.args, self.kwargs = args, kwargs
        self.graphs: list[BaseData] = []
        self.leaves: list[Any] = []
        self.names: list[str] = []
        walk((args, kwargs), self._take, whole=is_graph, name="")

    def _take(self, leaf: object, name: str | None) -> object:
        if isinstance(leaf, BaseData):
            self.graphs.append(leaf)
            for store, held in pyg.attributes(leaf).items():
                walk(held, self._take, name=f"{name}.{store!r}", in_graph=True)
        else:
            self.leaves.append(leaf)
            self.names.append(str(name))
        return leaf

    @property
    def kind(self) -> Hashable:
        """Calls of different kinds are never padded alike."""
        return *self.names, *map(type, self.graphs), *map(_kind, self.leaves, self.names)

    @property
    def num_graphs(self) -> int | None:
        """Those of the batch among the arguments, if there is one."""
        return self.graphs[0].num_graphs if self.graphs and isinstance(self.graphs[0], Batch) else None

    def replaced(self, leaves: Sequence[object], masks: Attributes, slots: int, padded: bool) -> Any:
        """`args` and `kwargs` with other leaves, and a list of the graphs in them, which get `masks` too."""
        remaining, graphs = iter(leaves), []

        def put(leaf: object, _: object) -> object:
            if not isinstance(leaf, BaseData):
                return next(remaining)
            held = {store: walk(values, put, in_graph=True) for store, values in pyg.attributes(leaf).items()}
            for store in held.keys() & masks.keys():
                held[store] = {**masks[store], **held[store]}
            graphs.append(_padded_like(leaf, held, slots) if padded else _like(leaf, held))
            return graphs[-1]

        return (*walk((self.args, self.kwargs), put, whole=is_graph), graphs)


def is_graph(value: object) -> bool:
    return isinstance(value, BaseData)


def in_graph(name: str) -> bool:
    """Whether the leaf of this name is an attribute of a graph or of a record."""
    return "." in name


def _kind(leaf: object, name: str) -> object:
    if isinstance(leaf, Tensor):
        return leaf.dim(), leaf.dtype, leaf.layout
    # A switch may choose other code. A graph's own strings are data.
    return leaf if isinstance(leaf, bool) or (isinstance(leaf, str) and not in_graph(name)) else type(leaf)


def _like(graph: BaseData, held: Attributes) -> BaseData:
    result = copy.copy(graph)
    for store, values in pyg.attributes(result).items():
        values.update(held[store])
    return result


def _padded_like(graph: BaseData, held: Attributes, slots: int) -> BaseData:
    own: type = type(graph)
    cls, blank = _padded_class(own)
    return pyg.new_graph(cls, {**blank, "_slots": slots}, held)


@lru_cache(maxsize=None)
def _padded_class(cls: type) -> tuple[type, dict[str, object]]:
    data_class = next(base for base in cls.__mro__ if issubclass(base, BaseData) and not issubclass(base, Batch))
    sampled = {} if issubclass(cls, Batch) else {"_sampled": True}
    return batch_class(data_class), {**pyg.blank_state(data_class), **sampled}
