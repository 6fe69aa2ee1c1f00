"""One forward and backward pass of a model, recorded, with nothing left to chance."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data.data import BaseData

from ..assembly.batch import FixedSizeBatch
from .calling import Forward
from .catalog import is_static, label
from .probe import repeatable
from .sandbox import duplicate, map_tensors, sandbox
from .static import original_of, use_masks

#: What each random operation gives instead. Dropout of any kind then keeps everything.
_STEADY = {"bernoulli": 1.0, "rand": 0.99, "uniform": 0.99, "randn": 0.5, "normal": 0.5}


class Visit(NamedTuple):
    """One call of a layer."""

    name: str
    layer: Module
    inputs: list[Tensor]
    outputs: list[Tensor]

    @property
    def label(self) -> str:
        return label(self.name, self.layer)


class Trial(NamedTuple):
    outputs: list[Tensor]
    gradients: dict[str, Tensor]
    buffers: dict[str, Tensor]
    #: In the order in which they ended.
    visits: list[Visit]


class _Steady(TorchDispatchMode):
    """A seed cannot make padded and unpadded runs draw alike, since they draw tensors of different shapes."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.replace("_like", "").rstrip("_")
        if name == "native_dropout":
            args = (args[0], 0.0, *args[2:])
        result = func(*args, **(kwargs or {}))
        return result.fill_(_STEADY[name]) if name in _STEADY else result


def call(model: Module, forward: Forward, batch: Any) -> Any:
    """`forward(model, batch)`. On an unpadded batch, a static model runs its original."""
    with ExitStack() as stack:
        if not isinstance(batch, FixedSizeBatch):
            for static in filter(is_static, model.modules()):
                stack.enter_context(use_masks(static, None))
        elif is_static(model):
            stack.enter_context(use_masks(model, batch))
        return forward(model, batch)


def set_mode(model: Module, training: bool) -> None:
    """Layers that are frozen in a model that trains stay frozen."""
    if model.training != training:
        model.train(training)


def run(model: Module, forward: Forward, batch: Any, training: bool, dtype: Any, like: Trial | None = None) -> Trial:
    """Run in `dtype`, if given. Gradients are those of a random weighting of the outputs' rows that `like` has."""
    names = {
        layer: name
        for prefix, root in model.named_modules()
        if root is model or is_static(root)
        for tree in (root, original_of(root))
        for name, layer in tree.named_modules(prefix=prefix)
    }
    inputs: list[list[Tensor]] = []
    visits: list[Visit] = []

    def enter(_: Module, args: Any) -> None:
        # A batch is left out: it may hold NaN labels, and its real rows agree by construction.
        inputs.append(_tensors([arg for arg in args if not isinstance(arg, BaseData)], duplicate))

    def leave(layer: Module, _: Any, output: Any) -> None:
        before = inputs.pop()
        if layer in names:
            visits.append(Visit(names[layer], layer, before, _tensors(output, duplicate)))

    with repeatable(model), sandbox([model], lambda tensor: duplicate(tensor, dtype)):
        set_mode(model, training)
        with register_module_forward_pre_hook(enter), register_module_forward_hook(leave), _Steady():
            outputs = _tensors(call(model, forward, map_tensors(batch, lambda tensor: duplicate(tensor, dtype))))
        if like is not None and len(like.outputs) == len(outputs):
            outputs = [head(output, real) for output, real in zip(outputs, like.outputs)]
        random = torch.Generator().manual_seed(0)
        terms = [(y * torch.randn(y.shape, generator=random).to(y) / 8).sum() for y in outputs if y.requires_grad]
        parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
        found = torch.autograd.grad(terms, list(parameters.values()), allow_unused=True) if terms and parameters else ()
        gradients = {name: gradient for name, gradient in zip(parameters, found) if gradient is not None}
        return Trial([y.detach() for y in outputs], gradients, dict(model.named_buffers()), visits)


def head(padded: Tensor, real: Tensor) -> Tensor:
    """The part of `padded` that corresponds to `real`."""
    return padded[tuple(map(slice, real.shape))] if padded.dim() == real.dim() else padded


def _tensors(value: Any, convert: Any = lambda tensor: tensor) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(value, lambda tensor: found.append(convert(tensor)) if tensor.layout == torch.strided else None)
    return found
