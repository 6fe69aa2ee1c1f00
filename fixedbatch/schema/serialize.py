"""A schema as JSON, for a store's manifest and for saved options. Its class is named, but never imported."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from . import literals
from .axes import Axis
from .fields import CAT, GRAPHS, NOWHERE, NUMBER, OBJECT, STACK, Field, Schema, Store
from .paths import Position

_HOLDS = {cls.__name__: cls for cls in (str, bytes, list, tuple, dict, np.ndarray, object)}


def encode(schema: Schema) -> dict[str, Any]:
    return {
        "class": schema.data_class.__name__,
        "heterogeneous": issubclass(schema.data_class, HeteroData),
        "stores": [store._asdict() for store in schema.stores],
        "axes": [axis._asdict() for axis in schema.axes],
        "fields": [_field_json(field) for field in schema.fields],
    }


def decode(body: dict[str, Any], data_class: type | None = None) -> Schema:
    return Schema(
        data_class or (HeteroData if body["heterogeneous"] else Data),
        tuple(Store(**{**store, "key": _key(store["key"])}) for store in body["stores"]),
        tuple(Axis(**{**a, "store": _key(a["store"]), "keys": tuple(a["keys"])}) for a in body["axes"]),
        tuple(_field(field, len(body["axes"])) for field in body["fields"]),
    )


def is_portable(schema: Schema) -> bool:
    """Whether `decode(encode(schema))` gives it back without further help."""
    plain = schema.data_class in (Data, HeteroData)
    return plain and all(field.form == OBJECT or field.device.type == "cpu" for field in schema.fields)


def _key(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _field_json(field: Field) -> dict[str, Any]:
    steps = [{"position": int(s)} if isinstance(s, Position) else literals.encode(s, field.label) for s in field.path]
    entry = {"store": field.store, "path": steps, "form": field.form}
    if field.form == OBJECT:
        return {**entry, "holds": field.holds.__name__ if field.holds in _HOLDS.values() else "object"}
    shape = {name: getattr(field, name) for name in ("outer", "inner", "axis", "unit", "targets")}
    return {**entry, "dtype": str(field.dtype), **shape}


def _field(entry: dict[str, Any], axes: int) -> Field:
    steps = entry["path"]
    path = tuple(
        Position(s["position"]) if isinstance(s, dict) and "position" in s else literals.decode(s) for s in steps
    )
    if entry["form"] == OBJECT:
        return Field(_key(entry["store"]), path, OBJECT, holds=_HOLDS[entry["holds"]])
    outer, inner, targets = (tuple(entry[name]) for name in ("outer", "inner", "targets"))
    kind = entry["form"], literals.DTYPES[entry["dtype"]], outer, inner, torch.device("cpu")
    field = Field(_key(entry["store"]), path, *kind, entry["axis"], entry["unit"], targets)
    in_range = GRAPHS <= field.axis < axes and all(NOWHERE <= target < axes for target in targets)
    if not in_range or field.form not in (CAT, STACK, NUMBER) or len(targets) not in (0, field.width):
        raise ValueError(f"{field.label} makes no sense")
    return field
