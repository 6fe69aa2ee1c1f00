"""Loops, branches and calls to the host."""

from __future__ import annotations

from typing import Callable, Sequence, Union

import torch
from torch import Tensor
from torch.nn import Module

from ....assembly.statics import Spec, difference, signature
from ....sources.nested.tensors import map_tensors
from ..errors import require, require_type
from ..program import HostCall, running, traced

Body = Callable[..., Union[Tensor, Sequence[Tensor]]]


def for_loop(count: int, body: Body, inputs: list[Tensor]) -> list[Tensor]:
    """Call `body` `count` times, each time on its last results, which must have the shapes of `inputs`."""
    require_type("inputs", inputs, list)
    for at, tensor in enumerate(inputs):
        require_type(f"inputs[{at}]", tensor, Tensor)
    values = [tensor.clone() for tensor in inputs]
    if traced():
        _require_alike(values, _listed(body(*values)), "The body of for_loop must return what it takes")
        return values
    for _ in range(count):
        values = _listed(body(*values))
    return values


def cond(
    condition: Tensor, then_body: Body, then_inps: list[Tensor], else_body: Body, else_inps: list[Tensor]
) -> list[Tensor]:
    """The results of one of two branches, which must agree in their shapes."""
    require_type("then_inps", then_inps, list)
    require_type("else_inps", else_inps, list)
    if program := traced():
        program.branches, results = True, _listed(then_body(*then_inps))
        _require_alike(results, _listed(else_body(*else_inps)), "Both branches of cond must return the same shapes")
        return results
    return _listed(then_body(*then_inps) if condition else else_body(*else_inps))


class CPU:
    """A layer or function that runs on the host, where it may read values. No gradient passes through it."""

    def __init__(self, layer_to_call: Body, ID: str) -> None:
        self._layer, self._id = layer_to_call, ID
        if isinstance(layer_to_call, Module):
            layer_to_call.requires_grad_(False)

    def __call__(self, *inputs: Tensor) -> Tensor | Sequence[Tensor]:
        program = traced()
        if program is None:
            with running(None):
                return map_tensors(self._layer(*map(Tensor.detach, inputs)), Tensor.detach)
        specs = tuple(Spec(tuple(tensor.shape), tensor.dtype) for tensor in inputs)
        outputs, key = program.host_outputs, (self._id, specs)
        if key not in outputs:  # As PopTorch does, find the shapes of its results from a call on zeros.
            raise HostCall(lambda: outputs.update({key: self(*(torch.zeros(s.shape, dtype=s.dtype) for s in specs))}))
        return map_tensors(outputs[key], lambda tensor: torch.zeros(tensor.shape, dtype=tensor.dtype))


def _listed(results: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def _require_alike(first: list[Tensor], second: list[Tensor], rule: str) -> None:
    change = difference(signature(first, "result"), signature(second, "result"))
    require(not change, f"{rule}, but {change}.")
