"""Opening a store as columns."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import SchemaError, StoreError
from ..schema import literals
from ..schema.fields import OBJECT
from ..sources.columnar.columns import Columns, Mapped
from ..sources.columnar.conform import concat_conforming
from . import manifest, npy
from .write import OFFSETS


class Shard(NamedTuple):
    path: Path
    manifest: manifest.Manifest

    def check_current(self) -> None:
        if manifest.read(self.path, self.manifest.schema.data_class) != self.manifest:
            raise StoreError(f"{self.path} was written again after it was opened.\nOpen it again.")

    def verify(self) -> None:
        self.check_current()
        self.columns()
        for name, (_, checksum) in self.manifest.files.items():
            npy.check(self._file(name), checksum)

    def columns(self) -> Columns:
        schema, count = self.manifest.schema, self.manifest.num_graphs
        starts = self._offsets(OFFSETS, (count + 1, len(schema.axes)))
        ends = [*starts[-1].tolist(), count]
        part = Mapped()
        for number, field in enumerate(schema.fields):
            file = self._file(f"{number}.npy")
            if field.form == OBJECT:
                offsets = self._offsets(f"{number}.{OFFSETS}", (count + 1,))
                part.append(_Objects(file, npy.map_array(file, torch.uint8, (int(offsets[-1]),)).numpy(), offsets))
            else:
                part.append(npy.map_array(file, field.stored_dtype, field.shape(ends[field.axis])))
        return Columns(schema, [part], starts)

    def _file(self, name: str) -> Path:
        return self.path / self.manifest.folder / Path(name).name

    def _offsets(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Offsets decide what is read, so they are checked in full whenever a store is opened."""
        offsets = npy.map_array(self._file(name), torch.int64, shape).numpy()
        npy.check(self._file(name), self.manifest.files[name][1])
        if offsets[:1].any() or (offsets[1:] < offsets[:-1]).any():
            raise manifest.damaged(self._file(name), "its offsets do not rise from zero")
        return offsets


def join(shards: list[Shard]) -> Columns:
    columns = [shard.columns() for shard in shards]
    try:
        return concat_conforming(columns)
    except SchemaError as error:
        odd = next(shard for shard in shards if shard.manifest.schema != shards[0].manifest.schema)
        raise StoreError(
            f"{odd.path} and {shards[0].path} do not hold graphs of one kind.\n"
            f"Write the stores from graphs that agree. Counting within each store: {error}"
        ) from error


class _Objects:
    def __init__(self, file: Path, text: np.ndarray, offsets: np.ndarray) -> None:
        self._file, self._text, self._offsets = file, text.data, offsets.data

    def __getitem__(self, index: int) -> Any:
        try:
            return literals.decode(
                json.loads(str(self._text[self._offsets[index] : self._offsets[index + 1]], "ascii"))
            )
        except (LookupError, TypeError, ValueError) as error:
            raise manifest.damaged(self._file, f"entry {index} cannot be read") from error
