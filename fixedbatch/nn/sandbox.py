"""Running a model without leaving a trace on it or on its arguments."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Callable, Iterable, Iterator

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.parameter import is_lazy

from ..sources.seeding import seeded


def duplicate(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A copy outside any autograd graph, in `dtype` if it holds floats."""
    result = tensor.detach().to(dtype if dtype and tensor.is_floating_point() else tensor.dtype, copy=True)
    if isinstance(tensor, Parameter):
        return Parameter(result, tensor.requires_grad)
    return result.requires_grad_(tensor.requires_grad)


@contextmanager
def sandbox(known: Iterable[Any], convert: Callable[[Tensor], Tensor] = duplicate) -> Iterator[None]:
    """Within the block, modules hold `convert` of each of their tensors. Afterwards they are as they were.

    This applies to the modules among `known` at once, and to any other when it is first called.
    """
    saved: dict[int, tuple[dict[Any, Any], dict[Any, Any]]] = {}
    stand_ins: dict[int, Tensor] = {}

    def enter(module: Any, _: Any = None) -> None:
        if not isinstance(module, Module) or id(vars(module)) in saved:
            return
        for table in [vars(module), *(table for table in vars(module).values() if isinstance(table, dict))]:
            if id(table) in saved:
                continue
            saved[id(table)] = table, dict(table)
            for name, value in list(table.items()):
                if is_lazy(value):
                    raise ValueError(f"{type(module).__name__} has lazy parameters.\nCall the model once first.")
                if type(value) in (Tensor, Parameter):
                    if id(value) not in stand_ins:
                        stand_ins[id(value)] = convert(value)
                    table[name] = stand_ins[id(value)]
                enter(value)

    handle = register_module_forward_pre_hook(enter)
    try:
        for value in known:
            enter(value)
        yield
    finally:
        handle.remove()
        for table, before in saved.values():
            table.clear()
            table.update(before)


@contextmanager
def repeatable(model: Module, seed: int = 0) -> Iterator[None]:
    """Within the block, a run of `model` has gradients and a fixed seed, and leaves the random state alone."""
    gpus = list({tensor.device for tensor in model.parameters() if tensor.is_cuda})
    with seeded(seed), torch.random.fork_rng(gpus), torch.inference_mode(False), torch.enable_grad():
        yield


def set_mode(model: Module, training: bool) -> None:
    """Layers that are frozen in a model that trains stay frozen."""
    if model.training != training:
        model.train(training)
