"""Opening a store as columns."""

from __future__ import annotations

import itertools
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..errors import SchemaError, StoreError
from ..intrinsics import copy, load, prefetch
from ..jit import kernel
from ..schema import literals
from ..schema.fields import OBJECT
from ..sources.columnar.columns import Columns, Mapped
from ..sources.columnar.conform import concat_conforming
from ..sources.columnar.objects import Objects
from . import manifest, npy
from .write import OFFSETS

#: Smaller files are read. A mapping would take whole pages, and a process can have only so many.
_MAPPED_BYTES = 1 << 14
_OPEN, _COMMA, _CLOSE = b"[,]"
_NO_TEXT = np.zeros(0, dtype=np.uint8)


class Shard(NamedTuple):
    path: Path
    manifest: manifest.Manifest

    def check_current(self) -> None:
        if manifest.read(self.path, self.manifest.schema.data_class) != self.manifest:
            raise StoreError(f"{self.path} was written again after it was opened.\nOpen it again.")

    def verify(self) -> None:
        self.check_current()
        self.columns(_MAPPED_BYTES)
        for name, (_, checksum) in self.manifest.files.items():
            npy.check(self._file(name), checksum)

    def columns(self, mapped_from: int) -> Columns:
        schema, count = self.manifest.schema, self.manifest.num_graphs
        starts = self._offsets(OFFSETS, (count + 1, len(schema.axes)), mapped_from)
        ends = [*starts[-1].tolist(), count]
        part = Mapped()
        for number, field in enumerate(schema.fields):
            file = self._file(f"{number}.npy")
            if field.form == OBJECT:
                offsets = self._offsets(f"{number}.{OFFSETS}", (count + 1,), mapped_from)
                text = npy.open_array(file, torch.uint8, (int(offsets[-1]),), mapped_from)
                part.append(_Texts(file, text.numpy(), offsets))
            else:
                dtype = self.manifest.dtypes.get(file.name, field.stored_dtype)
                part.append(npy.open_array(file, dtype, field.shape(ends[field.axis]), mapped_from))
        return Columns(schema, [part], starts)

    def _file(self, name: str) -> Path:
        return self.path / self.manifest.folder / Path(name).name

    def _offsets(self, name: str, shape: tuple[int, ...], mapped_from: int) -> np.ndarray:
        """Offsets decide what is read, so they are checked in full whenever a store is opened."""
        offsets = npy.open_array(self._file(name), torch.int64, shape, mapped_from).numpy()
        npy.check(self._file(name), self.manifest.files[name][1])
        if offsets[:1].any() or (offsets[1:] < offsets[:-1]).any():
            raise manifest.damaged(self._file(name), "its offsets do not rise from zero")
        return offsets


def join(shards: list[Shard]) -> Columns:
    mapped_from = _mapped_from([size for shard in shards for size, _ in shard.manifest.files.values()])
    columns = [shard.columns(mapped_from) for shard in shards]
    try:
        return concat_conforming(columns)
    except SchemaError as error:
        odd = next(shard for shard in shards if shard.manifest.schema != shards[0].manifest.schema)
        raise StoreError(
            f"{odd.path} and {shards[0].path} do not hold graphs of one kind.\n"
            f"Write the stores from graphs that agree. Counting within each store: {error}"
        ) from error


def _mapped_from(sizes: list[int]) -> int:
    """The size from which files are mapped, so that they take at most half of the mappings that are left."""
    sizes = sorted((size for size in sizes if size >= _MAPPED_BYTES), reverse=True)
    room = _free_mappings() // 2 if sizes else 0
    if len(sizes) <= room:
        return _MAPPED_BYTES
    read = sum(size for size in sizes if size <= sizes[room])
    if read > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4:
        raise StoreError(
            f"These stores have {len(sizes):,} files to map, but there is room for {room:,} mappings, and the rest "
            f"would take {read:,} bytes of memory.\nJoin them into fewer with GraphStore.write, or raise "
            "vm.max_map_count."
        )
    return sizes[room] + 1


def _free_mappings() -> int:
    try:
        return int(Path("/proc/sys/vm/max_map_count").read_bytes()) - Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:  # Only Linux has this limit.
        return 1 << 62


class _Texts(Objects):
    """Python objects as JSON texts. A batch's are parsed together."""

    _decode = json.JSONDecoder(object_hook=literals.decode_entry).decode

    def __init__(self, file: Path, text: np.ndarray, offsets: np.ndarray) -> None:
        self._file, self._arrays, self._addresses = file, (text, offsets), (text.ctypes.data, offsets.ctypes.data)
        self._count = len(offsets) - 1

    def __reduce__(self) -> tuple[object, ...]:
        return _Texts, (self._file, *self._arrays)

    @staticmethod
    def fresh(columns: list[_Texts], rows: np.ndarray) -> list[object]:
        table = np.array([(*column._addresses, column._count) for column in columns], dtype=np.int64)
        text = np.empty(_as_json_list(table, rows, _NO_TEXT), dtype=np.uint8)
        _as_json_list(table, rows, text)
        with suppress(LookupError, RuntimeError, TypeError, ValueError):
            values = _Texts._decode(str(text.data, "ascii"))
            if len(values) == len(rows):
                return values
        if len(rows) == 1:
            raise manifest.damaged(columns[0]._file, f"entry {rows[0]} cannot be read")
        return [_Texts.fresh([column], row)[0] for column, row in zip(itertools.cycle(columns), rows[:, None])]


@kernel
def _as_json_list(table: np.ndarray, rows: np.ndarray, text: np.ndarray) -> int:
    """The length of the entries `rows` between brackets and commas. They are written if `text` is not empty."""
    end = 1
    for at in range(len(rows)):
        source, offsets, count = table[at % len(table), 0], table[at % len(table), 1], table[at % len(table), 2]
        low, high = (load(offsets, rows[at], 8), load(offsets, rows[at] + 1, 8)) if 0 <= rows[at] < count else (0, 0)
        prefetch(source + low)
        if len(text):
            copy(np.int64(text.ctypes.data) + end, source + low, high - low)
            text[end + high - low] = _COMMA
        end += high - low + 1
    if len(text):
        text[0], text[end - 1] = _OPEN, _CLOSE
    return end
