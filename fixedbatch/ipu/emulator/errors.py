"""The emulator's two ways of refusing."""

from __future__ import annotations

WAY_OUT = "Use it only where `not fixedbatch.ipu.is_emulated()`."


class Error(RuntimeError):
    """The model or its inputs would fail on the device, or need something that is not emulated."""


def not_emulated(name: str) -> AttributeError:
    return AttributeError(f"The emulator does not model {name}, and ignoring it could change the results.\n{WAY_OUT}")
