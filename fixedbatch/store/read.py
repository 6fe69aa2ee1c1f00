"""Opening a store as columns."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from ..errors import SchemaError, StoreError
from ..schema import literals
from ..schema.fields import OBJECT
from ..sources.columnar.columns import Columns, Mapped
from ..sources.columnar.conform import concat_conforming
from . import manifest, npy
from .write import OFFSETS

#: Smaller files are read. A mapping would take whole pages, and a process can have only so many.
_MAPPED_BYTES = 1 << 14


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
                part.append(_Objects(file, text.numpy(), offsets))
            else:
                part.append(npy.open_array(file, field.stored_dtype, field.shape(ends[field.axis]), mapped_from))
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


class _Objects:
    def __init__(self, file: Path, text: np.ndarray, offsets: np.ndarray) -> None:
        self._file, self._text, self._offsets = file, text.data, offsets.data

    def __getitem__(self, index: int) -> object:
        try:
            return literals.decode(
                json.loads(str(self._text[self._offsets[index] : self._offsets[index + 1]], "ascii"))
            )
        except (LookupError, TypeError, ValueError) as error:
            raise manifest.damaged(self._file, f"entry {index} cannot be read") from error
