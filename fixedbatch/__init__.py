"""PyTorch Geometric batches of one fixed shape."""

from importlib import import_module

from .assembly.combine import CombinedBatchingCollater
from .assembly.micro import micro_batches
from .assembly.native import to_native
from .assembly.unpad import unpad
from .assembly.unpadded.nested import collate
from .assembly.unpadded.sequences import Padded
from .devices import neighbours  # noqa: F401  (It introduces each batch class to export, XLA and PopTorch.)
from .errors import OverSizeError, OverSizeWarning, SchemaError, StoreError
from .loaders.collater import FixedSizeCollater, make_exclude_keys
from .loaders.dense import DenseDataLoader
from .loaders.fixed import FixedSizeDataLoader
from .loaders.lists import DataListLoader
from .loaders.packing_sampler import StreamPackingSampler
from .loaders.padded import PaddedLoader
from .loaders.plain import DataLoader
from .loaders.replay import ExperienceReplay
from .loaders.subgraphs import FixedSizeClusterLoader, FixedSizeNeighborLoader
from .options import FixedSizeOptions
from .planning.strategies import FixedSizeStrategy, OverSizeStrategy
from .sources.formats import GraphFormat, register_format
from .sources.nested.tree import register_collate
from .sources.zipped import zip_datasets
from .store.graph_store import GraphStore

__version__ = "0.1.0"

__all__ = [
    "CombinedBatchingCollater",
    "DataListLoader",
    "DataLoader",
    "DenseDataLoader",
    "ExperienceReplay",
    "FixedSizeClusterLoader",
    "FixedSizeCollater",
    "FixedSizeDataLoader",
    "FixedSizeNeighborLoader",
    "FixedSizeOptions",
    "FixedSizeStrategy",
    "GraphFormat",
    "GraphStore",
    "OverSizeError",
    "OverSizeStrategy",
    "OverSizeWarning",
    "Padded",
    "PaddedLoader",
    "PyGArgsParser",
    "SchemaError",
    "StoreError",
    "StreamPackingSampler",
    "TrainingStepper",
    "collate",
    "make_exclude_keys",
    "micro_batches",
    "prepare",
    "register_collate",
    "register_format",
    "set_aggregation_dim_size",
    "to_native",
    "unpad",
    "zip_datasets",
]

#: Names that are imported at first use, with their modules. `__all__` lacks those that need DGL or jraph.
_LAZY = {
    "PyGArgsParser": ".ipu.parser",
    "TrainingStepper": ".ipu.stepper",
    "prepare": ".porting.prepare",
    "set_aggregation_dim_size": ".ipu.aggregation",
    "to_dgl": ".devices.dgl",
    "to_jraph": ".devices.jax",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
