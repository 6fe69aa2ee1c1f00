"""PopTorch's names: its own where it is installed, and otherwise a strict CPU emulator's.

Example:
    >>> from fixedbatch import ipu
    >>> options = ipu.Options().deviceIterations(4)
    >>> step = next(iter(FixedSizeDataLoader(graphs, batch_size=8, options=options)))
    >>> step.graphs_mask.shape
    torch.Size([32])
"""

from __future__ import annotations

from typing import Any

from .backend import current, is_emulated, use

__all__ = ["is_emulated", "use"]


def __getattr__(name: str) -> Any:
    # Importing a submodule asks for it by name first, and must not choose a back end.
    if name.startswith("_") or name in ("aggregation", "emulator", "parser", "stepper"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(current(), name)
