"""`.npy` files that are written piece by piece, and mapped into memory."""

from __future__ import annotations

import math
import os
import tempfile
import warnings
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from ..schema.dtypes import item_size, numpy_dtype
from ..sources.columnar.narrow import Range
from .manifest import damaged

#: The header has a fixed size, so that it can be written last.
HEADER_BYTES = 256
_BLOCK_BYTES = 1 << 20


def _header(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    text = repr({"descr": numpy_dtype(dtype).str, "fortran_order": False, "shape": shape})
    size = HEADER_BYTES - 10
    return b"\x93NUMPY\x01\x00" + size.to_bytes(2, "little") + (text.ljust(size - 1) + "\n").encode()


class ArrayWriter:
    """Appends rows to an array of shape `(*outer, rows, *inner)`. `stack` closes its files.

    With `narrow`, its `dtype` is the smallest that has held every value so far, and is at most `wide`.
    """

    def __init__(
        self,
        stack: ExitStack,
        path: Path,
        wide: torch.dtype,
        outer: tuple[int, ...] = (),
        inner: tuple[int, ...] = (),
        narrow: bool = False,
    ) -> None:
        self.path, self.wide, self._outer, self._inner = path, wide, outer, inner
        self._range = Range() if narrow else None
        self.dtype = Range().dtype(wide) if narrow else wide
        self.rows = 0
        self._file = stack.enter_context(path.open("xb+"))
        self._file.write(bytes(HEADER_BYTES))
        # Only the first lane can go to its place at once. The others wait here, piece after piece.
        self._lanes, self._pieces = math.prod(outer), [0]
        self._spill = stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) if outer else None  # noqa: SIM115

    def append(self, tensor: Tensor) -> None:
        self.rows += tensor.size(len(self._outer))
        if not tensor.numel():
            return
        values = tensor.detach().cpu().flatten().contiguous()
        if self._range is not None:
            self._range = self._range.including(values)
            before, self.dtype = self.dtype, self._range.dtype(self.wide)
            for file, start in ((self._file, HEADER_BYTES), (self._spill, 0)):
                if file and before != self.dtype:
                    _widen(file, start, before, self.dtype)
        lanes = _bytes(values, self.dtype).reshape(self._lanes, -1)
        self._file.write(lanes[0].data)
        if self._spill:
            self._spill.write(lanes[1:].data)
            self._pieces.append(len(values) // self._lanes)

    def finish(self) -> list[int]:
        """Complete the file and wait until it is on disk. Returns its size and checksum."""
        for lane in range(self._lanes - 1):
            assert self._spill is not None
            start = 0
            for size in (count * item_size(self.dtype) for count in self._pieces):
                self._spill.seek(start + lane * size)
                self._file.write(self._spill.read(size))
                start += size * (self._lanes - 1)
        size = self._file.tell()
        self._file.seek(0)
        self._file.write(_header(self.dtype, (*self._outer, self.rows, *self._inner)))
        self._file.flush()
        os.fsync(self._file.fileno())
        return [size, _checksum(self.path)]


def _bytes(values: Tensor, dtype: torch.dtype) -> np.ndarray:
    return values.to(dtype).view(torch.uint8).numpy()


def _widen(file: IO[bytes], start: int, before: torch.dtype, after: torch.dtype) -> None:
    """Convert the values from byte `start` on where they lie: the last first, so that none is overwritten unread."""
    old, new = item_size(before), item_size(after)
    count = (file.tell() - start) // old
    for at in reversed(range(0, count, _BLOCK_BYTES)):
        file.seek(start + at * old)
        values = torch.frombuffer(bytearray(file.read(min(_BLOCK_BYTES, count - at) * old)), dtype=before)
        file.seek(start + at * new)
        file.write(_bytes(values, after).data)
    file.seek(start + count * new)


def _checksum(path: Path) -> int:
    """The CRC-32 of a file's data, followed by its header."""
    found = 0
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        while block := file.read(_BLOCK_BYTES):
            found = zlib.crc32(block, found)
    return zlib.crc32(header, found)


def check(path: Path, checksum: int) -> None:
    if _checksum(path) != checksum:
        raise damaged(path, "its checksum does not match")


def open_array(path: Path, dtype: torch.dtype, shape: tuple[int, ...], mapped_from: int) -> Tensor:
    """The file as a tensor that must not be written to, if it has exactly this dtype and shape.

    A file of fewer bytes than `mapped_from` is read instead of mapped.
    """
    size = HEADER_BYTES + math.prod(shape) * item_size(dtype)
    if not path.is_file() or path.stat().st_size != size:
        raise damaged(
            path, f"it has {path.stat().st_size:,} bytes, not {size:,}" if path.is_file() else "it is missing"
        )
    with path.open("rb") as file:
        if file.read(HEADER_BYTES) != _header(dtype, shape):
            raise damaged(path, f"its header does not say {dtype} and {shape}")
    raw = torch.from_numpy(np.fromfile(path, np.uint8)) if size < mapped_from else _map(path, size)
    return raw[HEADER_BYTES:].view(dtype).view(shape)


def _map(path: Path, size: int) -> Tensor:
    try:
        return torch.from_file(str(path), False, size, dtype=torch.uint8)  # This holds no file descriptor.
    except RuntimeError:  # The system counts it as memory that may be written, and refuses one that is very large.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # That the array is read-only.
            return torch.from_numpy(np.memmap(path, mode="r"))
