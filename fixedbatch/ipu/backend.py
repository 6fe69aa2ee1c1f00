"""The choice between PopTorch and the emulator."""

from __future__ import annotations

import importlib
import importlib.util
import logging
import os
import sys
from types import ModuleType

from .parser import registerCustomArgParsers

_VARIABLE = "FIXEDBATCH_IPU"
_EMULATOR = f"{__package__}.emulator"
_log = logging.getLogger(__package__)
_chosen: ModuleType | None = None


def use(backend: str) -> None:
    """Take `fixedbatch.ipu`'s names from "poptorch" or the "emulator"; "auto" takes PopTorch if it is installed.

    Without this call, the environment variable `FIXEDBATCH_IPU` decides in the same words.

    Examples:
        >>> from fixedbatch import ipu
        >>> ipu.use("emulator")
        >>> ipu.is_emulated()
        True
    """
    global _chosen
    if backend not in ("auto", "emulator", "poptorch"):
        raise ValueError(f"The back end ({_VARIABLE}) must be 'auto', 'emulator' or 'poptorch', but is {backend!r}.")
    absent = backend == "auto" and not _is_installed()
    module = importlib.import_module(_EMULATOR) if absent or backend == "emulator" else _poptorch()
    if backend == "poptorch" and module.__name__ == _EMULATOR:
        raise ImportError("PopTorch cannot be used, since install() has put the emulator in its place.")
    if module is not _chosen and absent:
        _log.warning("PopTorch is not installed, so fixedbatch.ipu emulates the IPU on the CPU.")
    elif module is not _chosen:
        _log.info("fixedbatch.ipu uses %s.", module.__name__)
    _chosen = module


def current() -> ModuleType:
    if _chosen is None:
        use(os.environ.get(_VARIABLE) or "auto")
    assert _chosen is not None
    return _chosen


def is_emulated() -> bool:
    """Whether models run on the emulator rather than on PopTorch.

    Examples:
        >>> from fixedbatch import ipu
        >>> where = "the emulator" if ipu.is_emulated() else "PopTorch"
    """
    return current().__name__ == _EMULATOR


def _is_installed() -> bool:
    """A mere folder of that name, such as a checkout of its source, is not PopTorch."""
    if sys.modules.get("poptorch") and not hasattr(sys.modules["poptorch"], "__path__"):
        return True
    spec = importlib.util.find_spec("poptorch")
    return spec is not None and spec.origin is not None


def _poptorch() -> ModuleType:
    try:
        poptorch = importlib.import_module("poptorch")
        registerCustomArgParsers()
    except Exception as error:  # For the wrong version of torch, it raises an AssertionError.
        raise ImportError(
            f"PopTorch cannot be used: {error}\n"
            f"Install and enable the Poplar SDK, or set {_VARIABLE}=emulator to run on the CPU."
        ) from error
    return poptorch
