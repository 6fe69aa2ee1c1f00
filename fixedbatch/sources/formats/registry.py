"""Finding the format of a sample."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from types import SimpleNamespace
from typing import Any, Sequence

from torch_geometric.data.data import BaseData

from ...errors import SchemaError
from ...schema import pyg
from ...schema.fields import Schema
from ...schema.roles import attach
from ...schema.survey import Ids
from .format import GraphFormat

#: By name, each format with its class.
_FORMATS: dict[str, tuple[type | str, GraphFormat]] = {}


def register_format(cls: type | str, format: GraphFormat) -> None:
    """Read each instance of `cls`, or of a subclass, as one graph of this format. A later format goes first.

    `cls` may be a dotted name, such as "dgl.DGLGraph", which is looked up among the modules that are imported.

    Examples:
        >>> from collections import namedtuple
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, GraphFormat, register_format
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> Mesh = namedtuple("Mesh", "points src dst")
        >>> register_format(Mesh, GraphFormat(write=dict, edges=("src", "dst"), axes={"points": "node"}))
        >>> meshes = [Mesh(graph.x, *graph.edge_index) for graph in graphs]
        >>> batch = FixedSizeDataLoader(meshes, batch_size=8).first()
        >>> batch["src"].shape == batch["edges_mask"].shape
        True
    """
    if not isinstance(cls, (type, str)) or not isinstance(format, GraphFormat):
        raise TypeError(f"register_format takes a class and a GraphFormat, but got {cls!r} and {format!r}.")
    if isinstance(cls, type) and issubclass(cls, BaseData):
        raise TypeError(f"{cls.__name__} is a PyG graph, which needs no format.\nOverride its __inc__, or pass axes=.")
    if format.matches is not None and not format.name:
        raise ValueError("A format with matches shares its class with others.\nGive it a name.")
    name = format.name or (cls.rpartition(".")[2] if isinstance(cls, str) else cls.__qualname__)
    _FORMATS.pop(name, None)
    _FORMATS[name] = cls, replace(format, name=name)
    _formats_for.cache_clear()


def format_of(item: object) -> GraphFormat | None:
    cls: type = type(item)
    for format in _formats_for(cls):
        if format.matches is None or format.matches(item):
            return format
    return None


def format_named(name: str) -> GraphFormat | None:
    """The format that a schema names, if it is registered and its library is imported."""
    found = _FORMATS.get(name)
    return found[1] if found and _resolved(found[0]) else None


def blank_state(schema: Schema) -> dict[str, object]:
    """What `pyg.new_graph` needs to make graphs that are read again in the schema's format."""
    state = pyg.blank_state(schema.data_class)
    if schema.format in _FORMATS:
        attach(pyg.stores(SimpleNamespace(**state))[None], _FORMATS[schema.format][1].roles)
    return state


def library_of(item: object) -> str | None:
    """Which library's graph this is: "pyg", or the name of a format."""
    if isinstance(item, BaseData):
        return "pyg"
    format = format_of(item)
    return format.name if format else None


def adopt(graphs: Sequence[Any], ids: Ids, alike: bool = False) -> Sequence[BaseData]:
    """The graphs as PyG's, sharing their values. `ids` name them in errors. With `alike`, they have one format."""
    if not graphs or isinstance(graphs[0], BaseData):
        return graphs
    adopted: list[BaseData] = []
    try:
        for graph, format in zip(graphs, repeat(format_of(graphs[0])) if alike else map(format_of, graphs)):
            adopted.append(format.to_graph(graph) if format else graph)
    except SchemaError as error:
        raise SchemaError(f"graph {ids[len(adopted)]} cannot be read, since {error}") from error
    return adopted


@lru_cache(maxsize=256)
def _formats_for(cls: type) -> list[GraphFormat]:
    return [format for base, format in reversed(_FORMATS.values()) if issubclass(cls, _resolved(base) or ())]


def _resolved(cls: type | str) -> type | None:
    if isinstance(cls, type):
        return cls
    module, _, name = cls.rpartition(".")
    return getattr(sys.modules.get(module), name, None)
