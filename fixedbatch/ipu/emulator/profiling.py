"""The emulator's `poptorch.profiling` and log level. There is no profiler to report to."""

from __future__ import annotations

import logging
from contextlib import nullcontext
from typing import ContextManager, TypeVar

T = TypeVar("T")

#: PopTorch's name and number for each level, with Python's.
_LEVELS = {
    ("TRACE", 0): logging.DEBUG,
    ("TRACE_ALL", 0): logging.DEBUG,
    ("DEBUG", 1): logging.DEBUG,
    ("DEBUG_IR", 1): logging.DEBUG,
    ("INFO", 2): logging.INFO,
    ("WARN", 3): logging.WARNING,
    ("ERR", 4): logging.ERROR,
    ("OFF", 6): logging.CRITICAL,
}


def setLogLevel(level: str | int) -> None:
    """Set the level of the logger `fixedbatch.ipu`, by one of PopTorch's names or numbers."""
    found = [value for names, value in _LEVELS.items() if level in names]
    if not found:
        raise ValueError(f"Unknown log level: {level!r}.\nChoose TRACE, DEBUG, INFO, WARN, ERR or OFF.")
    logging.getLogger("fixedbatch.ipu").setLevel(found[0])


class Channel:
    """A channel for trace points, which does nothing, as PopTorch's does while profiling is off."""

    def __init__(self, name: str) -> None:
        self.name = name

    def instrument(self, obj: T, *methods: str) -> T:
        return obj

    def tracepoint(self, name: str) -> ContextManager[None]:
        return nullcontext()
