"""`.npy` files that are written piece by piece, and mapped into memory."""

from __future__ import annotations

import math
import os
import tempfile
import warnings
import zlib
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..schema.dtypes import numpy_dtype
from .manifest import damaged

#: The header has a fixed size, so that it can be written last.
HEADER_BYTES = 256
_BLOCK_BYTES = 1 << 20


def _header(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    text = repr({"descr": numpy_dtype(dtype).str, "fortran_order": False, "shape": shape})
    size = HEADER_BYTES - 10
    return b"\x93NUMPY\x01\x00" + size.to_bytes(2, "little") + (text.ljust(size - 1) + "\n").encode()


class ArrayWriter:
    """Appends rows to an array of shape `(*outer, rows, *inner)`. `stack` closes its files."""

    def __init__(
        self, stack: ExitStack, path: Path, dtype: torch.dtype, outer: tuple[int, ...] = (), inner: tuple[int, ...] = ()
    ) -> None:
        self.path, self._dtype, self._outer, self._inner = path, dtype, outer, inner
        self.rows = self._checksum = 0
        self._file = stack.enter_context(path.open("xb"))
        self._file.seek(HEADER_BYTES)
        # Only the first lane can go to its place at once. The others wait here, piece after piece.
        self._lanes, self._pieces = math.prod(outer), [0]
        if outer:
            self._spill = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115

    def append(self, tensor: Tensor) -> None:
        self.rows += tensor.size(len(self._outer))
        if tensor.numel():
            lanes = tensor.detach().cpu().flatten().contiguous().view(torch.uint8).view(self._lanes, -1).numpy()
            self._write(lanes[0].data)
            if self._outer:
                self._spill.write(lanes[1:].data)
                self._pieces.append(lanes.shape[1])

    def finish(self) -> list[int]:
        """Complete the file and wait until it is on disk. Returns its size and checksum."""
        for lane in range(self._lanes - 1):
            start = 0
            for size in self._pieces:
                self._spill.seek(start + lane * size)
                self._write(self._spill.read(size))
                start += size * (self._lanes - 1)
        size, header = self._file.tell(), _header(self._dtype, (*self._outer, self.rows, *self._inner))
        self._file.seek(0)
        self._write(header)
        self._file.flush()
        os.fsync(self._file.fileno())
        return [size, self._checksum]

    def _write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._checksum = zlib.crc32(data, self._checksum)


def check(path: Path, checksum: int) -> None:
    """Compare the CRC-32 of a file's data, followed by its header."""
    found = 0
    with path.open("rb") as file:
        header = file.read(HEADER_BYTES)
        while block := file.read(_BLOCK_BYTES):
            found = zlib.crc32(block, found)
    if zlib.crc32(header, found) != checksum:
        raise damaged(path, "its checksum does not match")


def open_array(path: Path, dtype: torch.dtype, shape: tuple[int, ...], mapped_from: int) -> Tensor:
    """The file as a tensor that must not be written to, if it has exactly this dtype and shape.

    A file of fewer bytes than `mapped_from` is read instead of mapped.
    """
    size = HEADER_BYTES + math.prod(shape) * numpy_dtype(dtype).itemsize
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
