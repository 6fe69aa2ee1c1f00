"""The modules of `poptorch_geometric`, as a table of this library's names."""

from __future__ import annotations

import functools
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType
from typing import Callable, Collection, Sequence

from torch_geometric import nn as gnn
from torch_geometric.data import Batch, Data, HeteroData

from ...assembly.combine import CombinedBatchingCollater
from ...assembly.unpadded.nested import collate
from ...loaders.collater import make_exclude_keys
from ...loaders.packing_sampler import StreamPackingSampler
from ...loaders.plain import DataLoader
from ...nn.rules.searches import Searches
from ...options import FixedSizeOptions
from ...planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..aggregation import set_aggregation_dim_size
from ..parser import PyGArgsParser, registerCustomArgParsers
from ..stepper import TrainingStepper
from . import loaders, masker

_PACKAGE = "poptorch_geometric"


class Collater:
    """`fixedbatch.collate` as a `collate_fn` with its keys."""

    def __init__(
        self, follow_batch: Collection[str] | None = None, exclude_keys: Collection[str] | None = None
    ) -> None:
        self.follow_batch, self.exclude_keys = follow_batch or [], exclude_keys or []

    def __call__(self, batch: Sequence[object]) -> object:
        return collate(batch, follow_batch=self.follow_batch, exclude_keys=self.exclude_keys)


def call_once(function: Callable[..., object]) -> Callable[..., object]:
    """A function that calls `function` the first time, and from then on returns `None`."""
    waiting = [function]
    return functools.wraps(function)(lambda *args, **kwargs: waiting.pop()(*args, **kwargs) if waiting else None)


MODULES: dict[str, ModuleType] = {}


def _module(path: str, *values: Callable[..., object], **renamed: object) -> None:
    """Add a module that holds `values` under their own names, and `renamed` under the given ones."""
    name = f"{_PACKAGE}.{path}".rstrip(".")
    module = MODULES[name] = module_from_spec(ModuleSpec(name, None, is_package=path in ("", "ops")))
    vars(module).update({value.__name__: value for value in values}, **renamed)
    parent, _, child = name.rpartition(".")
    if parent:
        vars(MODULES[parent]).setdefault(child, module)


_BUDGETS = FixedSizeOptions, FixedSizeStrategy, OverSizeStrategy
_PARSING = PyGArgsParser, registerCustomArgParsers
_TOOLS = TrainingStepper, set_aggregation_dim_size
_COLLATERS = Collater, CombinedBatchingCollater, loaders.FixedSizeCollater

_module("", loaders.FixedSizeDataLoader, make_exclude_keys, call_once, *_BUDGETS, *_PARSING, *_TOOLS)
vars(MODULES[_PACKAGE])["__version__"] = "3.4.0+fixedbatch"
_module("cluster_loader", loaders.FixedSizeClusterLoader, *_BUDGETS)
_module("collate", make_exclude_keys, FixedSizeOptions, *_COLLATERS)
_module("common", call_once, DataBatch=type(Batch(_base_cls=Data)), HeteroDataBatch=type(Batch(_base_cls=HeteroData)))
_module("dataloader", loaders.DataLoader, loaders.FixedSizeDataLoader, *_BUDGETS)
_module("fixed_size_options", FixedSizeOptions)
_module("masker", **{name: value for name, value in vars(masker).items() if name[0].isupper()})
_module("neighbor_loader", loaders.FixedSizeNeighborLoader, loaders.PyGFixedSizeNeighborLoader, *_BUDGETS)
_module("override")
_module("pyg_cluster_loader", *_BUDGETS, FixedSizeClusterLoader=loaders.PyGFixedSizeClusterLoader)
_module("pyg_collate", Collater)
_module("pyg_dataloader", DataLoader, *_BUDGETS, FixedSizeDataLoader=loaders.PyGFixedSizeDataLoader)
_module("stream_packing_sampler", StreamPackingSampler)
_module("types", *_PARSING)
_module("utils", *_TOOLS)

# The emulator gives PyG's own layers their static forms, so they stand for Graphcore's.
_SEARCHES = Searches()
_OPERATIONS = {
    "aggregation_base": [gnn.aggr.Aggregation],
    "cluster_gcn_conv": [gnn.ClusterGCNConv],
    "hetero_linear": [gnn.HeteroLinear],
    "instance_norm": [gnn.InstanceNorm],
    "knn": [_SEARCHES.knn],
    "knn_graph": [_SEARCHES.knn_graph],
    "knn_interpolate": [_SEARCHES.knn_interpolate],
    "mf_conv": [gnn.MFConv],
    "radius": [_SEARCHES.radius, _SEARCHES.radius_graph],
}
_module("ops", *(value for values in _OPERATIONS.values() for value in values))
for _name, _values in _OPERATIONS.items():
    _module(f"ops.{_name}", *_values)
