"""The schema: for each attribute, the axis that it runs along and the axes that it points into."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Collection, Iterator, Mapping, NamedTuple, TypeVar

import torch

from . import paths
from .axes import EXTRA, NODE, Axis, StoreKey
from .paths import Path

T = TypeVar("T")

#: In place of an axis number: the graphs themselves. Tables by axis keep them in their last row.
GRAPHS = -1
#: In place of a target: values that are not shifted.
NOWHERE = -2

#: How a graph holds a value: a tensor to concatenate, a tensor to stack, a Python number, or anything else.
CAT, STACK, NUMBER, OBJECT = "cat", "stack", "number", "object"


@dataclass(frozen=True)
class Field:
    """One value of each graph. In a batch it has the shape `(*outer, rows, *inner)`."""

    store: StoreKey
    path: Path
    form: str
    dtype: Any = None
    outer: tuple[int, ...] = ()
    inner: tuple[int, ...] = ()
    device: Any = None
    axis: int = GRAPHS
    #: Rows for each step along the axis. Only a graph-level vector has other than one.
    unit: int = 1
    #: For an index, the axis that each element of `(*outer, *inner)` points into.
    targets: tuple[int, ...] = ()
    #: For an object, its class.
    holds: Any = dataclasses.field(default=None, compare=False)

    @property
    def name(self) -> str:
        return paths.dotted(self.path)

    @property
    def label(self) -> str:
        return paths.describe(self.store, self.path)

    @property
    def dim(self) -> int:
        return len(self.outer)

    @property
    def stored_dtype(self) -> Any:
        """That of its column. Python floats keep their precision there, and lose it in a batch, as in PyG."""
        return torch.float64 if (self.form, self.dtype) == (NUMBER, torch.float32) else self.dtype

    @cached_property
    def width(self) -> int:
        """Elements in one row."""
        return math.prod(self.outer) * math.prod(self.inner)

    def shape(self, steps: int) -> tuple[int, ...]:
        return (*self.outer, steps * self.unit, *self.inner)

    def components(self, tensor: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
        """Each target of an index, with the view of a contiguous `tensor` that points there, row by row."""
        across = math.prod(self.inner)
        lanes = tensor.view(math.prod(self.outer), tensor.size(self.dim), across)
        for at, target in enumerate(self.targets):
            if target != NOWHERE:
                yield target, lanes[at // across, :, at % across]

    def lookup(self, values: Mapping[Any, T]) -> tuple[Any, T] | None:
        """The most specific entry for this field in a dict by key, or by `(type, key)`."""
        names = ((self.store, self.name), (self.store, self.path[0]), self.name, self.path[0])
        return next(((name, values[name]) for name in names if name in values), None)


class Store(NamedTuple):
    """What a node type, an edge type or the graph itself has beside its fields."""

    key: StoreKey
    #: Its node axis, if it has nodes.
    nodes: int | None = None
    #: The tensor whose length is its node count, unless `num_nodes` says otherwise.
    counted_by: str | None = None
    #: Whether graphs set `num_nodes` by hand, so that batches have it too.
    stated: bool = False
    #: Whether batches get `batch` and `ptr`.
    assigned: bool = False


@dataclass(frozen=True)
class Schema:
    data_class: type
    stores: tuple[Store, ...]
    axes: tuple[Axis, ...]
    fields: tuple[Field, ...]

    def __deepcopy__(self, memo: Any) -> Schema:
        return self

    def without(self, keys: Collection[str]) -> tuple[Schema, list[int], list[int]]:
        """The schema less some keys, and the numbers of the fields and the axes that remain."""
        kept = [at for at, field in enumerate(self.fields) if field.path[0] not in keys]
        fields = [self.fields[at] for at in kept]
        used = {store.nodes for store in self.stores}.union(*((f.axis, *f.targets) for f in fields))
        axes = [at for at in range(len(self.axes)) if at in used]
        number: dict[Any, Any] = {None: None, GRAPHS: GRAPHS, NOWHERE: NOWHERE}
        number.update({old: new for new, old in enumerate(axes)})

        def renamed(at: int) -> Axis:
            axis, names = self.axes[at], tuple(field.name for field in fields if field.axis == at)
            pointed = any(at in field.targets for field in fields)
            axis = axis._replace(spare=1 + ("pos" in names) if axis.kind == NODE else int(pointed))
            return axis._replace(keys=names) if axis.kind == EXTRA and names else axis

        schema = Schema(
            self.data_class,
            tuple(s._replace(nodes=number[s.nodes], stated=s.stated and "num_nodes" not in keys) for s in self.stores),
            tuple(map(renamed, axes)),
            tuple(replace(f, axis=number[f.axis], targets=tuple(number[t] for t in f.targets)) for f in fields),
        )
        return schema, kept, axes


def require_schema(schema: T | None) -> T:
    if schema is None:
        raise ValueError("There are no graphs to derive a budget from.\nPass graphs, or a FixedSizeOptions.")
    return schema
