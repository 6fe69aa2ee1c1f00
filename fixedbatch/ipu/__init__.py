"""PopTorch's names: its own where it is installed, and otherwise a strict CPU emulator's.

Beside them are the loaders with Graphcore's defaults, and `install`, which lets Graphcore's programs run unchanged.

Examples:
    >>> from torch_geometric.datasets import FakeDataset
    >>> from fixedbatch import ipu
    >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
    >>> options = ipu.Options().deviceIterations(4)
    >>> step = next(iter(ipu.FixedSizeDataLoader(graphs, batch_size=6, options=options)))
    >>> step.graphs_mask.shape
    torch.Size([24])
"""

from __future__ import annotations

import pkgutil
import sys
from types import ModuleType
from typing import Any

from .aliases import install
from .backend import current, is_emulated, use
from .geometric.loaders import FixedSizeClusterLoader, FixedSizeDataLoader, FixedSizeNeighborLoader

__all__ = [
    "FixedSizeClusterLoader",
    "FixedSizeDataLoader",
    "FixedSizeNeighborLoader",
    "install",
    "is_emulated",
    "use",
]

_SUBMODULES = {module.name for module in pkgutil.iter_modules(__path__)}

# As with `os.path`, the name can be imported as a module, and the attribute stays the back end's own.
_optim = sys.modules[f"{__name__}.optim"] = ModuleType(f"{__name__}.optim", "The back end's `poptorch.optim`.")
vars(_optim)["__getattr__"] = lambda name: __getattr__(name) if name[0] == "_" else getattr(current().optim, name)


def __getattr__(name: str) -> Any:
    # Importing a submodule asks for it by name first, and must not choose a back end.
    if name.startswith("_") or name in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(current(), name)
