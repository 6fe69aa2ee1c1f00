"""`GraphFormat`: how another library's graph is read, and how its batch is handed back."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Callable, Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from ...errors import SchemaError
from ...schema import pyg, quantities
from ...schema.axes import EDGE, GRAPH, NODE
from ...schema.pyg import Attributes
from ...schema.roles import Role, Roles, attach
from ..nested.walk import contents, is_record, walk

_BLANK = {cls: pyg.blank_state(cls) for cls in (Data, HeteroData)}
_NO_EDGES = np.zeros((2, 0))
_READY = {Tensor, int, float, str}


def _attributes(sample: Any) -> Mapping[Any, object]:
    return contents(sample) if isinstance(sample, Mapping) or is_record(sample) else vars(sample)


@dataclass(frozen=True)
class GraphFormat:
    """What the keys of another library's graph mean. Keys that it does not name follow the rules for a `Data`.

    Args:
        read: Gives one graph's values by key. By default these are its items, its fields or its attributes.
            `num_nodes` among them counts the nodes; otherwise the coordinates or a node attribute do.
        write: Makes the library's batch from a padded batch's values by key. Without it, batches are PyG's.
        edges: The key of the `[2, E]` edge index, or the keys of the sources and of the targets.
        indices: Further keys that point at rows, each with "node" or "edge".
        counts: Keys that count a graph's rows, each with "node" or "edge". They are added where they are absent,
            and in a batch they sum to the padded totals.
        axes: Keys whose axis is known, each with "node", "edge" or "graph".
        coordinates: The keys of the positions of atoms.
        cells: The keys of 3 by 3 cells.
        shifts: The keys of what is added to `target - source` of each edge, as a length.
        cell_shifts: Likewise, as multiples of the cell's rows.
        species: The keys that say of which kind each atom is.
        collate: The library's own function from a list of graphs to a batch without padding.
        matches: Tells these graphs from other instances of their class, such as other dicts.
        name: What a store calls the format. By default, the name of the class.

    Examples:
        >>> from fixedbatch import GraphFormat
        >>> format = GraphFormat(write=dict, edges=("src", "dst"), coordinates=["r"], counts={"size": "node"})
    """

    read: Callable[[Any], Mapping[str, object] | BaseData] = _attributes
    write: Callable[[dict[str, Any]], object] | None = None
    edges: str | tuple[str, str] = "edge_index"
    indices: Mapping[str, str] = field(default_factory=dict)
    counts: Mapping[str, str] = field(default_factory=dict)
    axes: Mapping[str, str] = field(default_factory=dict)
    coordinates: Collection[str] = ()
    cells: Collection[str] = ()
    shifts: Collection[str] = ()
    cell_shifts: Collection[str] = ()
    species: Collection[str] = ()
    collate: Callable[[Sequence[Any]], object] | None = None
    matches: Callable[[Any], bool] | None = None
    name: str = ""

    def __post_init__(self) -> None:
        for name, choices in (("indices", (NODE, EDGE)), ("counts", (NODE, EDGE)), ("axes", (NODE, EDGE, GRAPH))):
            given = getattr(self, name)
            if not isinstance(given, Mapping) or not set(given.values()) <= set(choices):
                raise ValueError(f"{name} must be a dict that gives each key one of {choices}, but is {given!r}.")
        for name in ("coordinates", "cells", "shifts", "cell_shifts", "species"):
            if isinstance(keys := getattr(self, name), str):
                raise ValueError(f"{name} must be a list of keys, but is a string. Pass {name}=[{keys!r}].")
        if not isinstance(self.edges, str) and len(self.edges) != 2:
            raise ValueError(f"edges must be one key, or those of the sources and the targets, but is {self.edges!r}.")

    def to_graph(self, sample: object) -> BaseData:
        """The sample as a PyG graph that shares its values."""
        values = self.read(sample)
        if type(values) is not dict and isinstance(values, BaseData):
            return values
        held: dict[str, Any] = dict(values)
        if not _READY.issuperset(map(type, held.values())):
            held = {key: walk(value, _as_tensor) for key, value in held.items() if value is not None}
        if isinstance(self.edges, str):
            if self.edges != "edge_index" and self.edges in held:
                held["edge_index"] = held.pop(self.edges)
        elif self.edges[0] in held:
            held["edge_index"] = self._stacked([held.pop(key, None) for key in self.edges])
        if "ptr" in held and isinstance(held["ptr"], Tensor):
            require_one_graph(sample, held["ptr"].numel() - 1)
        if "num_nodes" not in held:
            held["num_nodes"] = self._count_nodes(held)
        for key, axis in self.counts.items():
            if key not in held:
                held[key] = held["num_nodes"] if axis == NODE else held.get("edge_index", _NO_EDGES).shape[-1]
            elif isinstance(held[key], Tensor):
                require_one_graph(sample, held[key].numel())
        return new_graph({None: held}, {None: self.roles})

    def to_batch(self, values: dict[str, Any]) -> object:
        """The library's batch around a PyG batch's values, whose dict it takes over."""
        assert self.write is not None
        if self.edges != "edge_index" and "edge_index" in values:
            links = values.pop("edge_index")
            values.update({self.edges: links} if isinstance(self.edges, str) else zip(self.edges, links))
        return self.write(values)

    @cached_property
    def roles(self) -> Roles:
        """What each graph of this format carries with it."""
        named = {
            quantities.COORDINATES: self.coordinates,
            quantities.CELL: self.cells,
            quantities.SHIFT: self.shifts,
            quantities.CELL_SHIFT: self.cell_shifts,
            quantities.SPECIES: self.species,
            quantities.NODE_COUNT: [key for key, axis in self.counts.items() if axis == NODE],
            quantities.EDGE_COUNT: [key for key, axis in self.counts.items() if axis == EDGE],
        }
        holds = {key: quantity for quantity, keys in named.items() for key in keys}
        axes = {**{key: quantities.AXES[quantity] for key, quantity in holds.items()}, **self.axes}
        keys = {key: Role(axes.get(key), self.indices.get(key), holds.get(key, "")) for key in (*axes, *self.indices)}
        return Roles(keys, self.name if self.write else "")

    @cached_property
    def _node_keys(self) -> list[str]:
        return [key for key, role in self.roles.keys.items() if role.axis == NODE] + quantities.USUAL_COORDINATES

    def _stacked(self, ends: list[Any]) -> Tensor:
        try:
            return torch.stack(ends)
        except (RuntimeError, TypeError) as error:
            raise SchemaError(f"its {self.edges} are not two arrays of one length.\nMend the graph.") from error

    def _count_nodes(self, held: dict[str, Any]) -> int:
        for key in self._node_keys:
            if key in held and isinstance(held[key], Tensor) and (shape := held[key].shape):
                return shape[0]
        if counter := pyg.counting_key(held):
            return held[counter].shape[0]
        raise SchemaError(
            f"nothing among its keys {list(held)} says how many nodes it has.\nGive it num_nodes, or an x or a pos."
        )


def new_graph(attributes: Attributes, roles: Mapping[Any, Roles]) -> BaseData:
    """A graph around `attributes`, whose stores know their keys' `roles`."""
    cls = Data if len(attributes) == 1 else HeteroData
    graph = pyg.new_graph(cls, _BLANK[cls], attributes)
    for key, store in pyg.stores(graph).items():
        attach(store, roles[key])
    return graph


def require_one_graph(sample: object, count: int) -> None:
    if count != 1:
        raise SchemaError(f"this {type(sample).__name__} is a batch of {count} graphs.\nSplit it into single ones.")


def _as_tensor(value: object, _: object) -> object:
    """Arrays of NumPy and JAX become tensors."""
    if isinstance(value, Tensor) or not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        return value
    return torch.from_numpy(array if array.flags.writeable and min(array.strides, default=0) >= 0 else array.copy())
