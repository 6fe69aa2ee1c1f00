"""The one walk over nested values: dicts, lists, tuples, named tuples, dataclasses and graphs."""

from __future__ import annotations

import copy
import dataclasses
from collections import UserDict
from collections.abc import Mapping, Sequence
from typing import Any, Callable, Hashable

from torch import Tensor
from torch_geometric.data.data import BaseData

from ...schema import pyg

#: What a visit returns to leave a value out of its dict, list or graph.
DROP = object()


def walk(
    value: object,
    visit: Callable[[Any, str | None], object],
    kind: type = Tensor,
    whole: Callable[[object], bool] | None = None,
    name: str | None = None,
    in_graph: bool = False,
) -> Any:
    """A copy of `value`, in containers of the same classes, with `visit(leaf, name)` in place of each leaf.

    A leaf is an instance of `kind`, anything that `whole` accepts, or anything that is no container. Inside a
    graph the only containers are those that PyG collates through: dicts, and lists that begin with a `kind`.
    If `value` has a `name`, each leaf's is the expression that reaches it.
    """
    if isinstance(value, kind) or (whole is not None and whole(value)):
        return visit(value, name)
    if in_graph:
        if type(value) is not dict and not (type(value) is list and value and isinstance(value[0], kind)):
            return visit(value, name)
    elif isinstance(value, BaseData):
        graph = copy.copy(value)
        for store, held in pyg.attributes(graph).items():
            prefix = name if store is None or name is None else f"{name}[{store!r}]"
            for key, inside in list(held.items()):
                held[key] = walk(inside, visit, kind, whole, None if name is None else f"{prefix}.{key}", True)
                if held[key] is DROP:
                    del held[key]
        return graph
    elif not isinstance(value, (Mapping, list, tuple)) and not is_record(value):
        return visit(value, name)
    step = "{}.{}" if is_record(value) else "{}[{!r}]"
    items = {
        key: walk(inside, visit, kind, whole, None if name is None else step.format(name, key), in_graph)
        for key, inside in contents(value).items()
    }
    return _like(value, {key: inside for key, inside in items.items() if inside is not DROP})


def is_record(value: object) -> bool:
    """Whether it is a named tuple or an instance of a dataclass."""
    if isinstance(value, tuple):
        return hasattr(value, "_fields")
    return dataclasses.is_dataclass(value) and not isinstance(value, (type, Mapping))


def contents(container: Any) -> Mapping[Hashable, object]:
    """A container's values by key, field name or position."""
    if isinstance(container, Mapping):
        return container
    if isinstance(container, Sequence):
        return dict(zip(getattr(container, "_fields", range(len(container))), container))
    return {f.name: getattr(container, f.name) for f in dataclasses.fields(container) if hasattr(container, f.name)}


def rebuild(cls: type, items: dict[Hashable, object], instance: object = None) -> object:
    """A container of class `cls`. A dataclass's own checks are not run: they are for one sample, not for a batch."""
    if issubclass(cls, Mapping):
        return items
    if issubclass(cls, (list, tuple)):
        return getattr(cls, "_make", cls)(list(items.values()))
    instance = object.__new__(cls) if instance is None else instance
    for key, value in items.items():
        object.__setattr__(instance, str(key), value)
    return instance


def _like(container: object, items: dict[Hashable, object]) -> object:
    if type(container) is dict or not isinstance(container, (dict, UserDict)):
        return rebuild(type(container), items, copy.copy(container) if dataclasses.is_dataclass(container) else None)
    result = copy.copy(container)
    for key, value in items.items():
        result[key] = value
    return result
