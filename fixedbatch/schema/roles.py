"""What the library that a graph came from says of its keys, which their names need not tell."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from torch_geometric.data.storage import BaseStorage

_ENTRY = "_roles"


class Role(NamedTuple):
    #: The kind of axis that it runs along, and that it points into.
    axis: str | None = None
    target: str | None = None
    #: One of those in `quantities`.
    quantity: str = ""


class Roles(NamedTuple):
    keys: Mapping[str, Role] = {}
    #: The format that batches are handed back in.
    format: str = ""


_NONE = Roles()


def attach(store: BaseStorage, roles: Roles) -> None:
    """They are no attribute, but stay with the store when it is copied or pickled."""
    vars(store)[_ENTRY] = roles


def roles_of(store: BaseStorage) -> Roles:
    return vars(store).get(_ENTRY, _NONE)
