"""The manifest: a store's version, schema and files, as JSON."""

from __future__ import annotations

import json
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import torch
from torch_geometric.data import Data, HeteroData

from ..errors import StoreError
from ..schema import literals, serialize
from ..schema.dtypes import NARROWER
from ..schema.fields import Schema

NAME, FORMAT, VERSION = "manifest.json", "fixedbatch.GraphStore", 2
#: The folder of one write's arrays.
FOLDER = re.compile(r"columns-[0-9a-f]{16}")


class Manifest(NamedTuple):
    schema: Schema
    num_graphs: int
    folder: str
    #: Each file's size and checksum.
    files: dict[str, list[int]]
    #: That of each file that is narrower than its field.
    dtypes: dict[str, torch.dtype]

    def to_json(self) -> str:
        body = {
            "format": FORMAT,
            "version": VERSION,
            "num_graphs": self.num_graphs,
            **serialize.encode(self.schema),
            "folder": self.folder,
            "files": self.files,
            "dtypes": {name: str(dtype) for name, dtype in self.dtypes.items()},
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
        schema = serialize.decode(body, _data_class(body, data_class, file))
        dtypes = {name: literals.DTYPES[text] for name, text in (body["dtypes"] if body["version"] > 1 else {}).items()}
        for name, dtype in dtypes.items():
            if dtype not in NARROWER[schema.fields[int(Path(name).stem)].stored_dtype]:
                raise ValueError(f"{name} cannot have the dtype {dtype}")
        return Manifest(schema, body["num_graphs"], body["folder"], body["files"], dtypes)
    except StoreError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise damaged(file, f"{type(error).__name__}: {error}") from error


def damaged(file: Path, how: str) -> StoreError:
    return StoreError(f"{file} is damaged ({how}).\nRestore it from a copy, or write the store again.")


def _checksum(body: dict[str, object]) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def _data_class(body: dict[str, object], given: type | None, file: Path) -> type:
    base = HeteroData if body["heterogeneous"] else Data
    if given is None and body["class"] != base.__name__:
        raise StoreError(
            f"{file} describes graphs of the class {body['class']!r}, and a store imports nothing by name.\n"
            "Pass that class as data_class."
        )
    if given is not None and issubclass(given, HeteroData) != body["heterogeneous"]:
        raise StoreError(f"{file} describes a kind of {base.__name__}, but data_class is {given.__name__}.")
    return given or base
