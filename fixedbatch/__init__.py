"""PyTorch Geometric batches of one fixed shape."""

from .collate.collater import FixedSizeCollater, make_exclude_keys
from .collate.micro import micro_batches
from .collate.unpad import unpad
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
    "SchemaError",
    "StoreError",
    "StreamPackingSampler",
    "make_exclude_keys",
    "micro_batches",
    "unpad",
]
