"""The schema: for each attribute, the axis that it runs along and the axes that it points into."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Collection, Hashable, Iterator, Mapping, NamedTuple, TypeVar

import torch

from . import paths
from .axes import EXTRA, NODE, Axis, StoreKey
from .paths import Path

T = TypeVar("T")
CPU = torch.device("cpu")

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
    dtype: torch.dtype = None  # type: ignore[assignment]  # Only an object has none.
    outer: tuple[int, ...] = ()
    inner: tuple[int, ...] = ()
    device: torch.device = CPU
    axis: int = GRAPHS
    #: Rows for each step along the axis. Only a graph-level vector has other than one.
    unit: int = 1
    #: For an index, the axis that each element of `(*outer, *inner)` points into.
    targets: tuple[int, ...] = ()
    #: For an object, its class.
    holds: type = dataclasses.field(default=object, compare=False)
    #: What its format says that it is, where its name need not.
    quantity: str = ""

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
    def stored_dtype(self) -> torch.dtype:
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

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The keys that mean this field in a user's dict, the most specific first."""
        return (self.store, self.name), (self.store, self.path[0]), self.name, self.path[0]

    def lookup(self, values: Mapping[Any, T]) -> tuple[Hashable, T] | None:
        """The most specific entry for this field in a dict by key, or by `(type, key)`."""
        return next(((name, values[name]) for name in self.names if name in values), None)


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
    #: In the graph's own store, the name of the format that batches are handed back in.
    format: str = ""


@dataclass(frozen=True)
class Schema:
    data_class: type
    stores: tuple[Store, ...]
    axes: tuple[Axis, ...]
    fields: tuple[Field, ...]

    def __deepcopy__(self, memo: object) -> Schema:
        return self

    @cached_property
    def format(self) -> str:
        return next(store.format for store in self.stores if store.key is None)

    @cached_property
    def has_coordinates(self) -> bool:
        return any(axis.kind == NODE and axis.spare > 1 for axis in self.axes)

    @cached_property
    def is_structure(self) -> bool:
        """Whether the graphs are for a potential, and so get all the padding that physics ignores."""
        return any(axis.per_slot for axis in self.axes)

    @cached_property
    def by_store(self) -> dict[StoreKey, list[tuple[int, Field]]]:
        """Each store's fields, with their numbers."""
        found: dict[StoreKey, list[tuple[int, Field]]] = {store.key: [] for store in self.stores}
        for number, field in enumerate(self.fields):
            found[field.store].append((number, field))
        return found

    def without(self, keys: Collection[str]) -> tuple[Schema, list[int], list[int]]:
        """The schema less some keys, and the numbers of the fields and the axes that remain."""
        from .quantities import with_room_for_padding  # It reads fields, so it imports this module.

        kept = [at for at, field in enumerate(self.fields) if field.path[0] not in keys]
        fields = [self.fields[at] for at in kept]
        used = {store.nodes for store in self.stores}.union(*((f.axis, *f.targets) for f in fields))
        axes = [at for at in range(len(self.axes)) if at in used]
        number: dict[int | None, Any] = {None: None, GRAPHS: GRAPHS, NOWHERE: NOWHERE}
        number.update({old: new for new, old in enumerate(axes)})
        pointed = {target for field in fields for target in field.targets}
        along: dict[int, list[str]] = {}
        for field in fields:
            along.setdefault(field.axis, []).append(field.name)

        needed = with_room_for_padding(self.axes, fields)

        def renamed(at: int) -> Axis:
            axis, names = self.axes[at], tuple(along.get(at, ()))
            spare = min(axis.spare, needed[at].spare) if axis.kind == NODE else int(at in pointed)
            axis = axis._replace(spare=spare, per_slot=min(axis.per_slot, needed[at].per_slot))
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
