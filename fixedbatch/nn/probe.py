"""Finding the axis of each layer, by one run on a batch whose axes all differ in length."""

from __future__ import annotations

import copy
from contextlib import contextmanager, nullcontext
from typing import Any, Collection, Iterator, NamedTuple

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parameter import is_lazy
from torch_geometric.data.data import BaseData

from ..sources.seeding import seeded
from .calling import Forward
from .catalog import conversions, label, refusal
from .layer import Converted, Mixin, Unsupported
from .mirror import Change, mirror
from .sandbox import duplicate, map_tensors, sandbox
from .scope import Rows
from .stretch import stretch


class Conversion(NamedTuple):
    name: str
    mixin: type[Converted]
    calls: tuple[tuple[Rows, ...], ...]


class _Watched(Mixin):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        self._watch(self._original, args, kwargs)
        return super().forward(*args, **kwargs)


class _Entry(Mixin):
    def forward(self, *args: Any, masks: Any = None, **kwargs: Any) -> Any:
        self._arguments.extend([*args, *kwargs.values()])
        return super().forward(*args, **kwargs)


@contextmanager
def repeatable(model: Module) -> Iterator[None]:
    """Within the block, a run of `model` has gradients and a fixed seed, and leaves the random state alone."""
    gpus = list({tensor.device for tensor in model.parameters() if tensor.is_cuda})
    with seeded(0), torch.random.fork_rng(gpus), torch.enable_grad():
        yield


def probe(model: Module, example: Any, forward: Forward, keep: Collection[Any]) -> tuple[list[Conversion], bool]:
    """The layers to convert, and whether `forward` hands the model a whole batch."""
    mixins = dict(conversions(model, keep))
    tensors = [*model.parameters(), *model.buffers()]
    batch, lengths = stretch(example, {size for tensor in tensors if not is_lazy(tensor) for size in tensor.shape})
    lazy = any(map(is_lazy, tensors))
    if lazy:  # A run fills in lazy parameters for good.
        with repeatable(model):
            model = copy.deepcopy(model)
    names = {model.get_submodule(name): name for name in mixins}
    calls: dict[str, list[Any]] = {name: [] for name in mixins}
    arguments: list[Any] = []

    def watch(layer: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            calls[names[layer]].append(mixins[names[layer]].locate(layer, lengths, *args, **kwargs))
        except Unsupported as reason:
            raise refusal(names[layer], layer, str(reason)) from None

    def catch_detour(layer: Module, _: Any) -> None:
        if layer in names and not mixins[names[layer]].optional:
            raise ValueError(
                f"{label(names[layer], layer)} is reached through a closure, a plain list or a compiled module, "
                "where it cannot be replaced.\nCall it as a submodule of the model that forward= is given, and "
                "compile after make_static."
            )

    changes = {layer: Change((_Watched,), {"_watch": watch}) for layer in names}
    entry = (_Entry, *changes.get(model, Change()).mixins)
    watched = mirror(model, {**changes, model: Change(entry, {"_watch": watch, "_arguments": arguments})})
    isolated = nullcontext() if lazy else sandbox([watched])
    with register_module_forward_pre_hook(catch_detour), repeatable(model), isolated:
        forward(watched, map_tensors(batch, duplicate))

    found = []
    for name, seen in calls.items():
        if None not in seen and (seen or not mixins[name].optional):
            found.append(Conversion(name, mixins[name], tuple(seen[:1] if len(set(seen)) == 1 else seen)))
    return found, any(isinstance(argument, BaseData) for argument in arguments)
