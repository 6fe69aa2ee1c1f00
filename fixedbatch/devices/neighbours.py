"""Making each batch class known to the libraries that the program has imported. It imports none of them itself."""

from __future__ import annotations

import sys

from torch_geometric.data import Data, HeteroData

from ..assembly.batch import CLASS_HOOKS, FixedSizeBatch, batch_class
from . import pytree


def introduce(cls: type) -> None:
    if FixedSizeBatch in cls.__mro__:  # PyG's own classes, of unpadded steps, are not this library's to change.
        pytree.register(cls)
        if sys.modules.get("torch_xla"):
            from . import xla

            xla.register(cls)
    if sys.modules.get("poptorch"):
        from ..ipu import parser

        parser.register(cls)


# `torch.export.load` looks these two up by name, in a process that may have made no batch yet.
pytree.register(batch_class(Data))
pytree.register(batch_class(HeteroData))
CLASS_HOOKS.append(introduce)
