"""How a model is called on a batch."""

from __future__ import annotations

import inspect
from typing import Any, Callable

from torch.nn import Module
from torch_geometric.data import HeteroData
from torch_geometric.data.data import BaseData

#: `forward(model, batch)` calls a model with what it takes from a batch.
Forward = Callable[[Any, BaseData], object]
#: Optional arguments that a model is given too, since it computes something else without them.
_USUAL = ("batch", "edge_type")


def default_forward(model: Module, example: BaseData) -> Forward:
    """Pass the batch itself, or else the batch's attributes that the model's required arguments name."""
    parameters = [p for p in inspect.signature(model.forward).parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    names = [p.name for p in parameters if p.default is p.empty]
    keys, typed = set(example.keys()), isinstance(example, HeteroData)
    wanted = [name[: -len("_dict")] if typed and name.endswith("_dict") else name for name in names]
    if len(names) <= 1 and not keys.intersection(wanted) - {"batch"}:
        return lambda model, batch: model(batch)
    if not keys.issuperset(wanted):
        raise TypeError(
            f"{type(model).__name__} takes {names}, but the batch has no {sorted(set(wanted) - keys)}.\n"
            "Say how to call it, as in forward=lambda model, batch: model(batch.x, batch.edge_index)."
        )
    if typed:
        return lambda model, batch: model(*(batch.collect(key) or batch[key] for key in wanted))
    usual = [p.name for p in parameters if p.name not in names and p.name in _USUAL and p.name in keys]
    return lambda model, batch: model(*(batch[key] for key in wanted), **{key: batch[key] for key in usual})
