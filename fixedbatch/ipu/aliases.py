"""Making `poptorch` and `poptorch_geometric` importable."""

from __future__ import annotations

import sys
from pathlib import Path

from .backend import current, is_emulated

_POPTORCH_MODULES = ("enums", "ops", "optim", "options", "profiling", "testing")


def install() -> None:
    """Let this process and its workers import `poptorch` and `poptorch_geometric`, with their public submodules.

    `poptorch` is the back end of `fixedbatch.ipu`: the real one where it is installed, and otherwise the emulator.
    `poptorch_geometric` is always this library, with Graphcore's defaults. A second call changes nothing.

    Examples:
        >>> from fixedbatch import ipu
        >>> ipu.install()
        >>> import poptorch
        >>> poptorch.Options is ipu.Options
        True
    """
    from .geometric.modules import MODULES  # It brings in the models' tools, which nothing else here needs.

    backend, folder = current(), str(Path(__file__).with_name("importable"))
    if is_emulated():
        sys.modules["poptorch"] = backend
        sys.modules.update({f"poptorch.{name}": getattr(backend, name) for name in _POPTORCH_MODULES})
    sys.modules.update(MODULES)
    if folder not in sys.path:
        sys.path.insert(0 if is_emulated() else len(sys.path), folder)
