"""Paths to the values inside an attribute, which may be a dict or a list of tensors."""

from __future__ import annotations

from typing import Any, Tuple

from .axes import StoreKey

#: A key of a store, then the dict keys and list positions that lead to a value.
Path = Tuple[Any, ...]


class Position(int):
    """A step into a list, as opposed to an integer key of a dict."""


def get(container: Any, path: Path) -> Any:
    for step in path:
        container = container[step]
    return container


def put(container: Any, path: Path, value: object) -> None:
    """Store a value, making the dicts and lists on the way. A list must be filled in order."""
    if len(path) == 1 and type(container) is dict:
        container[path[0]] = value
        return
    step, *rest = path
    if isinstance(step, Position) and step == len(container):
        container.append(None)
    if not rest:
        container[step] = value
        return
    if (container[step] if isinstance(step, Position) else container.get(step)) is None:
        container[step] = [] if isinstance(rest[0], Position) else {}
    put(container[step], tuple(rest), value)


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def rule_key(path: Path) -> str:
    """The key that PyG passes to `__cat_dim__` and `__inc__` for the value at `path`."""
    return str(next(step for step in reversed(path) if not isinstance(step, Position)))


def describe(store: StoreKey, path: Path) -> str:
    """Name an attribute in a message."""
    return repr(dotted(path)) + ("" if store is None else f" of {store!r}")
