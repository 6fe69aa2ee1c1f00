"""Which layers and functions are converted, which are safe as they are, and which are refused."""

from __future__ import annotations

import inspect
import re
from functools import partial
from types import MethodType
from typing import Any, Callable, Collection, Iterable, Iterator

import torch
from torch import nn
from torch_geometric import nn as gnn

from ..batch_norm import MaskedBatchNorm
from ..layers import aggregations, attention, messages, norms, relations
from ..layers.recurrence import Recurrence, has_stand_in
from ..rules import dense
from ..rules.recompute import checkpoint
from ..rules.scope import Scope
from ..rules.searches import Searches
from .rebind import Rebinder, is_open

#: Layers, or classes of layers.
Keep = Collection[Any]


class Refusal(ValueError):
    """A model cannot be made exact."""


def _pygs(table: dict[str, Any]) -> dict[Any, Any]:
    """By the `forward` of each class that this PyG has. A subclass with one of its own may compute anything."""
    found = {name: getattr(gnn, name, None) or getattr(gnn.attention, name, None) for name in table}
    return {cls.forward: table[name] for name, cls in found.items() if cls is not None}


_NORMS: dict[Any, type | None] = {
    nn.BatchNorm1d.forward: norms.BatchNorm,  # And 2d and 3d, which have the same forward.
    **dict.fromkeys([nn.GroupNorm.forward, nn.InstanceNorm1d.forward, nn.LocalResponseNorm.forward], norms.RowNorm),
    **dict.fromkeys([nn.LayerNorm.forward, getattr(nn, "RMSNorm", nn.LayerNorm).forward, MaskedBatchNorm.forward]),
    **_pygs({"LayerNorm": norms.LayerNorm, "InstanceNorm": norms.InstanceNorm}),
    **_pygs({"HeteroBatchNorm": norms.HeteroBatchNorm, "MessageNorm": None, "HeteroLayerNorm": None}),
    **_pygs(dict.fromkeys(["GraphNorm", "GraphSizeNorm", "PairNorm", "MeanSubtractionNorm"], norms.GroupedNorm)),
}
#: Those that need no masks, and that poptorch_geometric replaces too.
UNMASKED = _pygs({"HeteroLinear": relations.TypedLinear, "MFConv": relations.ByDegree})
UNMASKED.update(_pygs({"ClusterGCNConv": messages.ClusterGCN}))
_LAYERS = {
    **UNMASKED,
    **_pygs({"RGCNConv": relations.Relational, "MaskLabel": relations.KnownLabels}),
    **_pygs({"ChebConv": messages.Chebyshev, "HANConv": messages.SemanticAttention}),
    **_pygs({"SuperGATConv": messages.SampledLoss, "DMoNPooling": attention.Modularity, "QFormer": attention.Querying}),
    **_pygs({"SGFormerAttention": attention.SimpleGlobal, "PolynormerAttention": attention.Polynomial}),
    **_pygs(dict.fromkeys(["LSTMAggregation", "GRUAggregation"], aggregations.Recurrent)),
    **_pygs({"LCMAggregation": aggregations.Monoid, "PatchTransformerAggregation": aggregations.Patches}),
    **_pygs({"EquilibriumAggregation": aggregations.Equilibrium}),
}
_PLAIN = (gnn.SumAggregation, gnn.MeanAggregation, gnn.MaxAggregation, gnn.MinAggregation)
DENSE_BATCH = "torch_geometric.utils._to_dense_batch.to_dense_batch"
#: Each takes the call under way first.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    DENSE_BATCH: dense.to_dense_batch,
    "torch_geometric.utils._to_dense_adj.to_dense_adj": dense.to_dense_adj,
    "torch_geometric.nn.dense.diff_pool.dense_diff_pool": dense.dense_diff_pool,
    "torch_geometric.nn.dense.mincut_pool.dense_mincut_pool": dense.dense_mincut_pool,
    "torch_geometric.nn.attention.performer.linear_attention": attention.linear_attention,
    "torch_geometric.nn.conv.han_conv.group": messages.group,
}
_NORM_NAME = re.compile(r"(Norm|Renorm|Normali[sz](e|er|ation))(?![a-z])")


def forms_of(scope: Scope) -> dict[str, Callable[..., Any]]:
    """The functions that a static model calls in place of the libraries', apart from the searches."""
    forms = {name: scope.bind(name.rpartition(".")[2], form) for name, form in _FUNCTIONS.items()}
    return {**forms, "torch.utils.checkpoint.checkpoint": partial(checkpoint, scope)}


class Functions:
    """Finds the functions of a layer that lead to a search or to one of `forms`, and gives copies that use those."""

    def __init__(self, searches: Searches, forms: dict[str, Callable[..., Any]]) -> None:
        self._usual = Rebinder({**searches.by_name(), **forms})
        self._of_layers = Rebinder({**searches.by_name(), **searches.of_layers()})

    def refresh(self) -> None:
        self._usual.refresh()

    def of(self, layer: nn.Module) -> dict[type | None, dict[str, Any]]:
        own = {
            name: value.__func__ if isinstance(value, MethodType) and value.__self__ is layer else value
            for name, value in vars(layer).items()
        }
        # The methods of PyG's two bases are the mixins' business.
        bases = [
            cls for cls in type(layer).__mro__ if is_open(cls) and cls not in (gnn.MessagePassing, gnn.Aggregation)
        ]
        found = {}
        for cls, members in [(None, own), *((cls, vars(cls)) for cls in bases)]:
            rebinder = self._of_layers if cls in (gnn.DynamicEdgeConv, gnn.GravNetConv, gnn.XConv) else self._usual
            pairs = [(name, value, rebinder.rebound(value)) for name, value in members.items() if name != "__init__"]
            found[cls] = {name: new for name, old, new in pairs if new is not old}
        return {cls: members for cls, members in found.items() if members}


def open_layers(model: nn.Module, keep: Keep = ()) -> Iterator[tuple[str, nn.Module]]:
    """The layers that may be converted: those in Python, and neither kept nor static already."""
    classes = (torch.jit.ScriptModule, *(entry for entry in keep if isinstance(entry, type)))
    kept = [m for m in model.modules() if isinstance(m, classes) or m in keep or is_static(m)]
    skipped = {inside for module in kept for inside in module.modules()}
    return ((name, layer) for name, layer in model.named_modules() if layer not in skipped)


def stand_ins(layers: Iterable[nn.Module]) -> dict[nn.Module, nn.Module]:
    """Modules of another class for some children of `layers`."""
    recurrent = (gnn.Set2Set, gnn.LSTMAggregation, gnn.GRUAggregation, gnn.JumpingKnowledge)
    children: list[Any] = [child for layer in layers if type(layer) in recurrent for child in layer.children()]
    return {child: Recurrence(child) for child in children if has_stand_in(child)}


def forward_of(layer: nn.Module) -> Any:
    return getattr(getattr(layer, "forward", None), "__func__", None)


def goes_dense(layer: nn.Module) -> bool:
    code = getattr(inspect.unwrap(layer.forward), "__code__", None)
    return isinstance(layer, gnn.Aggregation) and "to_dense_batch" in getattr(code, "co_names", ())


def conversions(model: nn.Module, keep: Keep) -> dict[str, tuple[type, ...]]:
    """Each layer that may be converted, with the mixins that it needs whatever it is called with."""
    of_messages = {m.aggr_module for m in model.modules() if isinstance(m, gnn.MessagePassing)}
    layers, found = dict(open_layers(model, keep)), {}
    for name, layer in model.named_modules():
        if isinstance(layer, torch.jit.ScriptModule) and not (layer in keep or type(layer) in keep):
            _refuse(name, layer)
    for name, layer in layers.items():
        _refuse(name, layer)
        mixin = {**_NORMS, **_LAYERS}.get(forward_of(layer))
        by_node = mixin is norms.LayerNorm and layer.mode == "node"
        if by_node or (mixin is messages.ClusterGCN and layer.aggr not in ("add", "sum")):
            mixin = None
        elif mixin is None and goes_dense(layer):
            mixin = aggregations.Dense
        elif mixin is None and layer in of_messages:
            mixin = aggregations.Spilled if type(layer) in _PLAIN else aggregations.Grouped
        normed = isinstance(layer, gnn.MessagePassing) and any(_NORMS.get(forward_of(m)) for m in layer.modules())
        found[name] = (*([mixin] if mixin else []), *[messages.Messages] * normed)
    return found


def _refuse(name: str, layer: nn.Module) -> None:
    if forward_of(layer) not in _NORMS and is_norm(layer) and not any(map(is_norm, list(layer.modules())[1:])):
        raise refusal(label(name, layer), "is a norm that make_static does not know")
    if isinstance(layer, gnn.WLConv):
        raise Refusal(
            f"{label(name, layer)} numbers colours as it meets them, so pad nodes would use some up.\n"
            "Colour the dataset beforehand, or use WLConvContinuous."
        )
    if isinstance(layer, gnn.EdgePooling) and layer.compute_edge_score is layer.compute_edge_score_softmax:
        raise Refusal(
            f"{label(name, layer)} has scores that tie, and the order of ties changes with the number of edges.\n"
            "Pass it edge_score_method=EdgePooling.compute_edge_score_sigmoid."
        )


def is_norm(layer: nn.Module) -> bool:
    names = [cls.__name__ for cls in type(layer).__mro__] + [getattr(layer, "original_name", "")]
    return any(map(_NORM_NAME.search, names)) and not type(layer).__module__.startswith("torch.nn.utils")


def is_static(model: nn.Module) -> bool:
    return "_recipe" in vars(model)


def label(name: str, layer: nn.Module) -> str:
    return f"{f'Layer {name!r}' if name else 'The model'} ({type(layer).__name__})"


def refusal(who: str, reason: str) -> Refusal:
    return Refusal(
        f"{who} {reason}.\nIf padding cannot affect it, list it or its class in keep=. Otherwise "
        "give it a mask of your own, as with MaskedBatchNorm, or use a layer that make_static converts."
    )
