"""A schema as JSON, for a store's manifest and for saved options. Its class is named, but never imported."""

from __future__ import annotations

import math
import reprlib
from contextlib import suppress
from typing import Any, Callable, Sequence

import numpy as np
from torch_geometric.data import Data, HeteroData

from . import literals
from .axes import EDGE, EXTRA, NODE, Axis, StoreKey
from .dtypes import INDEX_DTYPES
from .fields import CAT, CPU, GRAPHS, NOWHERE, NUMBER, OBJECT, STACK, Field, Schema, Store
from .paths import Path, Position
from .quantities import AXES

_HOLDS = {cls.__name__: cls for cls in (str, bytes, list, tuple, dict, np.ndarray, object)}


def encode(schema: Schema) -> dict[str, object]:
    return {
        "class": schema.data_class.__name__,
        "heterogeneous": issubclass(schema.data_class, HeteroData),
        "stores": [_set_only(store._asdict(), "format") for store in schema.stores],
        "axes": [_set_only(axis._asdict(), "per_slot") for axis in schema.axes],
        "fields": [_field_json(field) for field in schema.fields],
    }


def decode(body: object, data_class: type | None = None) -> Schema:
    """Raises a `ValueError` that names the key, unless `body` is what `encode` gives."""
    schema = _Entry(body, "schema")
    axes = tuple(map(_axis, schema.entries("axes")))
    stores = tuple(_store(entry, axes) for entry in schema.entries("stores"))
    keys = {store.key for store in stores}
    schema.get("stores", lambda _: None in keys and len(keys) == len(stores))
    fields = tuple(_field(entry, len(axes), keys) for entry in schema.entries("fields"))
    schema.get("fields", lambda _: len({(field.store, field.path) for field in fields}) == len(fields))
    base = HeteroData if schema.get("heterogeneous", _is_flag) else Data
    return Schema(data_class or base, stores, axes, fields)


def is_portable(schema: Schema) -> bool:
    """Whether `decode(encode(schema))` gives it back without further help."""
    plain = schema.data_class in (Data, HeteroData)
    return plain and all(field.device == CPU for field in schema.fields)


def _field_json(field: Field) -> dict[str, object]:
    steps = [{"position": int(s)} if isinstance(s, Position) else literals.encode(s, field.label) for s in field.path]
    entry: dict[str, object] = {"store": field.store, "path": steps, "form": field.form}
    if field.form == OBJECT:
        return {**entry, "holds": field.holds.__name__ if field.holds in _HOLDS.values() else "object"}
    shape = {name: getattr(field, name) for name in ("outer", "inner", "axis", "unit", "targets")}
    return _set_only({**entry, "dtype": str(field.dtype), **shape, "quantity": field.quantity}, "quantity")


def _set_only(entry: dict[str, object], optional: str) -> dict[str, object]:
    return {key: value for key, value in entry.items() if value or key != optional}


class _Entry:
    """A JSON object whose values are checked as they are taken. Lists come back as tuples."""

    def __init__(self, body: object, name: str) -> None:
        if not isinstance(body, dict):
            raise ValueError(f"{name} must be an object, but is {reprlib.repr(body)}")
        self._body, self._name = body, name

    def get(self, key: str, sound: Callable[[Any], object], default: object = ...) -> Any:
        value = self._body.get(key, default)
        with suppress(LookupError, RuntimeError, TypeError, ValueError):
            if sound(value):
                return tuple(value) if isinstance(value, list) else value
        how = "is missing" if value is ... else f"cannot be {reprlib.repr(value)}"
        raise ValueError(f"{self._name}[{key!r}] {how}")

    def entries(self, key: str) -> list[_Entry]:
        bodies = self.get(key, _list_of(lambda _: True))
        return [_Entry(body, f"{self._name}[{key!r}][{at}]") for at, body in enumerate(bodies)]


def _list_of(sound: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda values: isinstance(values, (list, tuple)) and all(map(sound, values))


def _between(low: int, end: int) -> Callable[[object], bool]:
    return lambda value: type(value) is int and low <= value < end


def _is_flag(value: object) -> bool:
    return isinstance(value, bool)


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_key(value: Sequence[object] | None) -> bool:
    return value is None or isinstance(value, str) or (_are_names(value) and len(value) == 3)


_is_size, _are_names = _between(0, 1 << 40), _list_of(_is_text)


def _axis(entry: _Entry) -> Axis:
    kind = entry.get("kind", (NODE, EDGE, EXTRA).__contains__)
    keys = entry.get("keys", lambda keys: _are_names(keys) and bool(keys) == (kind == EXTRA))
    spare = entry.get("spare", _between(int(kind == NODE), 3))
    per_slot = entry.get("per_slot", _between(0, 1 + (kind == NODE)), 0)
    return Axis(kind, entry.get("store", _is_key), keys, spare, entry.get("links", _is_flag), per_slot)


def _store(entry: _Entry, axes: tuple[Axis, ...]) -> Store:
    nodes = entry.get("nodes", lambda at: at is None or (_is_size(at) and axes[at].kind == NODE))
    counter = entry.get("counted_by", lambda key: key is None or isinstance(key, str))
    stated, assigned = (entry.get(name, _is_flag) for name in ("stated", "assigned"))
    return Store(entry.get("key", _is_key), nodes, counter, stated, assigned, entry.get("format", _is_text, ""))


def _path(steps: Sequence[object]) -> Path:
    return tuple(
        Position(s["position"]) if isinstance(s, dict) and "position" in s else literals.decode(s) for s in steps
    )


def _field(entry: _Entry, axes: int, stores: set[StoreKey]) -> Field:
    store = entry.get("store", lambda key: (tuple(key) if isinstance(key, list) else key) in stores)
    path = _path(
        entry.get("path", lambda steps: isinstance(steps, list) and _are_names(steps[:1]) and set(_path(steps)))
    )
    form = entry.get("form", (CAT, STACK, NUMBER, OBJECT).__contains__)
    if form == OBJECT:
        return Field(store, path, form, holds=_HOLDS[entry.get("holds", _HOLDS.__contains__)])
    dtype = literals.DTYPES[entry.get("dtype", literals.DTYPES.__contains__)]
    outer, inner = (entry.get(name, _list_of(_is_size)) for name in ("outer", "inner"))
    axis = entry.get("axis", _between(GRAPHS, axes if form == CAT else 0))
    unit = entry.get("unit", _is_size if (form, axis) == (CAT, GRAPHS) else _between(1, 2))
    widths = (0, math.prod(outer + inner) * (dtype in INDEX_DTYPES))
    targets = entry.get("targets", lambda aims: _list_of(_between(NOWHERE, axes))(aims) and len(aims) in widths)
    quantity = entry.get("quantity", ("", *AXES).__contains__, "")
    return Field(store, path, form, dtype, outer, inner, CPU, axis, unit, targets, quantity=quantity)
