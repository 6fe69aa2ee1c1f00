"""The manifest: a store's version, schema and files, as JSON."""

from __future__ import annotations

import json
import re
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData

from ... import literals
from ...axes import Axis
from ...errors import StoreError
from ..paths import Position
from ..schema import CAT, GRAPHS, NOWHERE, NUMBER, OBJECT, STACK, Field, Schema, Store

NAME, FORMAT, VERSION = "manifest.json", "fixedbatch.GraphStore", 1
#: The folder of one write's arrays.
FOLDER = re.compile(r"columns-[0-9a-f]{16}")
_HOLDS = {cls.__name__: cls for cls in (str, bytes, list, tuple, dict, np.ndarray, object)}


class Manifest(NamedTuple):
    schema: Schema
    num_graphs: int
    folder: str
    #: Each file's size and checksum.
    files: dict[str, list[int]]

    def to_json(self) -> str:
        schema = self.schema
        body = {
            "format": FORMAT,
            "version": VERSION,
            "num_graphs": self.num_graphs,
            "class": schema.data_class.__name__,
            "heterogeneous": issubclass(schema.data_class, HeteroData),
            "stores": [store._asdict() for store in schema.stores],
            "axes": [axis._asdict() for axis in schema.axes],
            "fields": [_field_json(field) for field in schema.fields],
            "folder": self.folder,
            "files": self.files,
        }
        return json.dumps({**body, "checksum": _checksum(body)}, indent=1)


def read(path: Path, data_class: type | None) -> Manifest:
    file = path / NAME
    if not file.exists():
        cause = "A write to it may have been cut short; write it again" if path.is_dir() else "Check the path"
        raise FileNotFoundError(f"{file} does not exist, so there is no store at {path}.\n{cause}.")
    try:
        body = json.loads(file.read_bytes())
        if body["format"] == FORMAT and body["version"] > VERSION:
            raise StoreError(
                f"{file} has format version {body['version']}, but this fixedbatch reads up to {VERSION}.\n"
                "Upgrade fixedbatch."
            )
        if body.pop("checksum") != _checksum(body) or not FOLDER.fullmatch(body["folder"]):
            raise ValueError("its checksum does not match")
        schema = Schema(
            _data_class(body, data_class, file),
            tuple(Store(**{**store, "key": _key(store["key"])}) for store in body["stores"]),
            tuple(Axis(**{**a, "store": _key(a["store"]), "keys": tuple(a["keys"])}) for a in body["axes"]),
            tuple(_field(field, len(body["axes"])) for field in body["fields"]),
        )
        return Manifest(schema, body["num_graphs"], body["folder"], body["files"])
    except StoreError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(file, f"{type(error).__name__}: {error}") from error


def damaged(file: Path, how: str) -> StoreError:
    return StoreError(f"{file} is damaged ({how}).\nRestore it from a copy, or write the store again.")


def _checksum(body: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def _key(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _data_class(body: dict[str, Any], given: type | None, file: Path) -> type:
    base = HeteroData if body["heterogeneous"] else Data
    if given is None and body["class"] != base.__name__:
        raise StoreError(
            f"{file} describes graphs of the class {body['class']!r}, and a store imports nothing by name.\n"
            "Pass that class as data_class."
        )
    if given is not None and issubclass(given, HeteroData) != body["heterogeneous"]:
        raise StoreError(f"{file} describes a kind of {base.__name__}, but data_class is {given.__name__}.")
    return given or base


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
