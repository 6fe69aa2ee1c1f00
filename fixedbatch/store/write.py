"""Writing a store, so that a failure at any point leaves what was there before."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Iterable

import numpy as np
import torch
from filelock import FileLock, Timeout

from ..errors import SchemaError
from ..planning.plan import running_total
from ..schema import literals
from ..schema.fields import OBJECT, Field, Schema
from ..sources.columnar.columns import Columns
from . import manifest
from .npy import ArrayWriter

OFFSETS, _LOCK = "offsets.npy", "write.lock"


def write(chunks: Iterable[Columns], path: Path, overwrite: bool) -> Schema:
    """Write the arrays into a new folder, then put a manifest that names it in place, in one rename."""
    _check_target(path, overwrite)
    created = not path.exists()
    path.mkdir(parents=True, exist_ok=True)
    folder = path / f"columns-{secrets.token_hex(8)}"
    try:
        with FileLock(path / _LOCK, timeout=0):
            _check_target(path, overwrite)
            _clear(path)
            schema = _commit(chunks, folder)
            _clear(path)
            return schema
    except Timeout as error:
        raise FileExistsError(f"Another process is writing {path}.\nGive each job a path of its own.") from error
    except BaseException:
        if created and not (path / manifest.NAME).exists():
            with suppress(OSError):
                (path / _LOCK).unlink(missing_ok=True)
                path.rmdir()
        raise


def _clear(path: Path) -> None:
    """Remove the folders that the manifest does not name: a killed write's, or a replaced store's."""
    text = (path / manifest.NAME).read_bytes() if (path / manifest.NAME).exists() else b""
    for old in path.iterdir():
        if manifest.FOLDER.fullmatch(old.name) and old.name.encode() not in text:
            shutil.rmtree(old, ignore_errors=True)


def _commit(chunks: Iterable[Columns], folder: Path) -> Schema:
    folder.mkdir()
    try:
        with ExitStack() as stack:
            written = _write_arrays(chunks, folder, stack)
        with (folder / manifest.NAME).open("x", encoding="utf-8") as file:
            file.write(written.to_json())
            file.flush()
            os.fsync(file.fileno())
        _sync(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    os.replace(folder / manifest.NAME, folder.parent / manifest.NAME)
    _sync(folder.parent)
    return written.schema


def _check_target(path: Path, overwrite: bool) -> None:
    if (path / manifest.NAME).exists() and manifest.FORMAT.encode() in (path / manifest.NAME).read_bytes():
        if not overwrite:
            raise FileExistsError(f"There is a store at {path}.\nChoose another path, or pass overwrite=True.")
    elif path.is_file() or any(e.name != _LOCK and not manifest.FOLDER.fullmatch(e.name) for e in path.glob("*")):
        raise FileExistsError(f"{path} exists, and is no store.\nChoose a new path or an empty folder.")


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write_arrays(chunks: Iterable[Columns], folder: Path, stack: ExitStack) -> manifest.Manifest:
    writers: list[ArrayWriter | _ObjectWriter] = []
    count, schema = 0, None
    for chunk in chunks:
        if schema is None:
            schema, ends = chunk.schema, chunk.starts[:1]
            offsets = ArrayWriter(stack, folder / OFFSETS, torch.int64, inner=(len(schema.axes),))
            offsets.append(torch.from_numpy(ends))
            writers = [_writer(stack, folder, number, field) for number, field in enumerate(schema.fields)]
        ends = ends[-1:] + chunk.starts[1:]
        offsets.append(torch.from_numpy(ends))
        for writer, column in zip(writers, chunk.parts[0]):
            writer.append(column)
        count += len(chunk)
    if schema is None:
        raise ValueError("There are no graphs to write, and so no schema.\nPass at least one graph.")
    arrays = [offsets, *(array for writer in writers for array in getattr(writer, "arrays", [writer]))]
    dtypes = {array.path.name: array.dtype for array in arrays if array.dtype != array.wide}
    return manifest.Manifest(schema, count, folder.name, {array.path.name: array.finish() for array in arrays}, dtypes)


def _writer(stack: ExitStack, folder: Path, number: int, field: Field) -> ArrayWriter | _ObjectWriter:
    if field.form == OBJECT:
        return _ObjectWriter(stack, folder, number, field)
    return ArrayWriter(stack, folder / f"{number}.npy", field.stored_dtype, field.outer, field.inner, narrow=True)


class _ObjectWriter:
    """Python objects as JSON texts laid end to end, with their offsets."""

    def __init__(self, stack: ExitStack, folder: Path, number: int, field: Field) -> None:
        self._label = field.label
        self.arrays = [
            ArrayWriter(stack, folder / f"{number}.npy", torch.uint8),
            ArrayWriter(stack, folder / f"{number}.{OFFSETS}", torch.int64),
        ]
        self.arrays[1].append(torch.zeros(1, dtype=torch.int64))

    def append(self, values: list[object]) -> None:
        text, offsets = self.arrays
        texts: list[str] = []
        try:
            texts.extend(json.dumps(literals.encode(value, self._label)) for value in values)
        except (RecursionError, TypeError) as error:
            raise SchemaError(f"In graph {offsets.rows - 1 + len(texts)}, {error}") from error
        offsets.append(torch.from_numpy(text.rows + running_total([*map(len, texts)])[1:]))
        text.append(torch.from_numpy(np.frombuffer(bytearray("".join(texts), "ascii"), dtype=np.uint8)))
