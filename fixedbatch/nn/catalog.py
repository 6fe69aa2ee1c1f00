"""Which layers are converted, which are safe as they are, and which are refused."""

from __future__ import annotations

import re
from typing import Any, Collection, Iterator

from torch import nn
from torch_geometric import nn as gnn

from . import messages, norms
from .batch_norm import MaskedBatchNorm
from .layer import Converted

_NORMS: dict[Any, type[Converted] | None] = {
    nn.BatchNorm1d: norms.BatchNorm,  # And 2d and 3d, which have the same forward.
    gnn.LayerNorm: norms.LayerNorm,
    gnn.InstanceNorm: norms.InstanceNorm,
    gnn.HeteroBatchNorm: norms.HeteroBatchNorm,
    **dict.fromkeys([gnn.GraphNorm, gnn.GraphSizeNorm, gnn.PairNorm, gnn.MeanSubtractionNorm], norms.GroupedNorm),
    **dict.fromkeys([nn.GroupNorm, nn.InstanceNorm1d, nn.LocalResponseNorm], norms.RowNorm),
    **dict.fromkeys([nn.LayerNorm, getattr(nn, "RMSNorm", nn.LayerNorm), gnn.MessageNorm, gnn.HeteroLayerNorm]),
    MaskedBatchNorm: None,
}
_LOOPS = {gnn.GCNConv: messages.GCNLoops, gnn.GATConv: messages.AttentionLoops, gnn.GATv2Conv: messages.AttentionLoops}
_NORM_NAME = re.compile(r"(Norm|Renorm|Normali[sz](e|er|ation))(?![a-z])")


def conversions(model: nn.Module, keep: Collection[Any]) -> Iterator[tuple[str, type[Converted]]]:
    """The name of each layer that may need conversion, with the mixin that does it."""
    classes = tuple(entry for entry in keep if isinstance(entry, type))
    kept = [m for m in model.modules() if isinstance(m, classes) or m in keep or is_static(m)]
    skipped = {inside for module in kept for inside in module.modules()}
    aggregations = {m.aggr_module for m in model.modules() if isinstance(m, gnn.MessagePassing)}
    for name, layer in model.named_modules():
        if layer in skipped:
            continue
        # A subclass with a forward of its own may compute anything, so the forward is what is looked up.
        forward = getattr(getattr(layer, "forward", None), "__func__", None)
        mixins = [mixin for cls, mixin in {**_NORMS, **_LOOPS}.items() if cls.forward is forward]
        if mixins and mixins[0] and getattr(layer, "add_self_loops", True):
            yield name, mixins[0]
        elif layer in aggregations:
            yield name, messages.QuietAggregation
        elif not mixins and is_norm(layer) and not any(map(is_norm, list(layer.modules())[1:])):
            raise refusal(name, layer, "is a norm that make_static does not know")


def is_norm(layer: nn.Module) -> bool:
    names = [cls.__name__ for cls in type(layer).__mro__] + [getattr(layer, "original_name", "")]
    return any(map(_NORM_NAME.search, names)) and not type(layer).__module__.startswith("torch.nn.utils")


def is_static(model: nn.Module) -> bool:
    return "_recipe" in vars(model)


def label(name: str, layer: nn.Module) -> str:
    return f"{f'Layer {name!r}' if name else 'The model'} ({type(layer).__name__})"


def refusal(name: str, layer: nn.Module, reason: str) -> ValueError:
    return ValueError(
        f"{label(name, layer)} {reason}.\nIf padding cannot affect it, list it or its class in keep=. Otherwise "
        "give it a mask of your own, as with MaskedBatchNorm, or use a layer that make_static converts."
    )
