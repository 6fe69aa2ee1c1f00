"""Keeping workers from sharing a file that the dataset opened while it was read before they were forked."""

from __future__ import annotations

import os
import stat
from contextlib import contextmanager, suppress
from typing import Iterator

from .edits import deep_watch

#: The descriptors that stayed open all the same, as in a module's cache, with the file that each was for.
_LEFT_OPEN: dict[int, os.stat_result] = {}


@contextmanager
def leaving_files_closed(dataset: object) -> Iterator[None]:
    """If the block leaves a file open, the dataset gets its earlier attributes back, and so opens it anew."""
    before, watch = _open_files(), deep_watch(dataset, contents=False, longest=1024)
    try:
        yield
    finally:
        if _open_files().keys() - before.keys():
            watch.restore()
            _LEFT_OPEN.update({number: file for number, file in _open_files().items() if number not in before})


def unshare_files() -> None:
    """In a forked worker, give each file that was left open a position of its own."""
    while _LEFT_OPEN:
        import fcntl  # Where this is missing, so is fork, and nothing is listed.

        number, file = _LEFT_OPEN.popitem()
        with suppress(OSError):
            if os.path.samestat(file, os.fstat(number)) and fcntl.fcntl(number, fcntl.F_GETFL) & 3 == os.O_RDONLY:
                own = os.open(f"/proc/self/fd/{number}", os.O_RDONLY)
                os.lseek(own, os.lseek(number, 0, os.SEEK_CUR), os.SEEK_SET)
                os.dup2(own, number)
                os.close(own)


def _open_files() -> dict[int, os.stat_result]:
    files = {}
    for number in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else ()):
        with suppress(OSError):
            files[number] = os.fstat(number)
    return {number: file for number, file in files.items() if stat.S_ISREG(file.st_mode)}
