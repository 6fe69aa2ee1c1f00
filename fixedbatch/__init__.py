"""PyTorch Geometric batches of one fixed shape."""

from importlib import import_module
from typing import Any

from .collate.collater import FixedSizeCollater, make_exclude_keys
from .collate.micro import micro_batches
from .collate.unpad import unpad
from .devices import neighbours  # noqa: F401  (It introduces each batch class to export, XLA and PopTorch.)
from .errors import OverSizeError, OverSizeWarning, SchemaError, StoreError
from .loaders.fixed import FixedSizeDataLoader
from .loaders.packing_sampler import StreamPackingSampler
from .loaders.padded import PaddedLoader
from .loaders.subgraphs import FixedSizeClusterLoader, FixedSizeNeighborLoader
from .options import FixedSizeOptions
from .planning.strategies import FixedSizeStrategy, OverSizeStrategy
from .store import GraphStore

__version__ = "0.1.0"

__all__ = [
    "CombinedBatchingCollater",
    "FixedSizeClusterLoader",
    "FixedSizeCollater",
    "FixedSizeDataLoader",
    "FixedSizeNeighborLoader",
    "FixedSizeOptions",
    "FixedSizeStrategy",
    "GraphStore",
    "OverSizeError",
    "OverSizeStrategy",
    "OverSizeWarning",
    "PaddedLoader",
    "PyGArgsParser",
    "SchemaError",
    "StoreError",
    "StreamPackingSampler",
    "TrainingStepper",
    "make_exclude_keys",
    "micro_batches",
    "set_aggregation_dim_size",
    "unpad",
]

#: Names that are imported at first use, with their modules. `to_jraph` needs jraph, so `__all__` lacks it.
_LAZY = {
    "CombinedBatchingCollater": ".ipu.combine",
    "PyGArgsParser": ".ipu.parser",
    "TrainingStepper": ".ipu.stepper",
    "set_aggregation_dim_size": ".ipu.aggregation",
    "to_jraph": ".devices.jax",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
