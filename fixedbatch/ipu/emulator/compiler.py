"""Compiling a model: one run on tensors without values, and the checks that the device's compiler makes."""

from __future__ import annotations

import sys
from collections import OrderedDict
from contextlib import ExitStack, contextmanager
from typing import Callable, Iterator, Sequence
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from ...nn.shapes import find_dynamic_shape
from .enums import OutputMode
from .errors import WAY_OUT, Error, require, require_type
from .options import Options
from .program import HostCall, Program, running, traced

_BEFORE: OrderedDict[int, Callable[[], object]] = OrderedDict()
_AFTER: OrderedDict[int, Callable[[], object]] = OrderedDict()


def registerPreCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Call `hook` before any model is compiled."""
    return _register(_BEFORE, hook)


def registerPostCompileHook(hook: Callable[[], object]) -> RemovableHandle:
    """Call `hook` after any model is compiled, or has failed to."""
    return _register(_AFTER, hook)


def _register(hooks: OrderedDict[int, Callable[[], object]], hook: Callable[[], object]) -> RemovableHandle:
    require(callable(hook), f"A compile hook must be callable, but is a {type(hook).__name__}.")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


def settle(given: Options, training: bool) -> Options:
    """Freeze the caller's options, and return a copy with the output mode decided."""
    require_type("options", given, Options)
    if not training and given.Training.gradient_accumulation != 1:
        raise Error("Inference has no gradient accumulation.\nGive it options of its own, with deviceIterations.")
    if training and given.Distributed.numProcesses > 1:
        raise Error(f"The emulator does not join the gradients of several processes (Options.Distributed).\n{WAY_OUT}")
    if given.device_iterations % given.output_return_period:
        raise Error(
            f"output_return_period={given.output_return_period} does not divide the {given.device_iterations} "
            "device iterations.\nChange one of them."
        )
    options = given.clone()
    if options.defaultOutputMode():
        options.outputMode(OutputMode.Final if training else OutputMode.All)
    given._freeze()
    options._freeze()
    return options


def trace(
    run: Callable[[Sequence[Tensor]], object],
    tensors: Sequence[Tensor],
    model: Module,
    options: Options,
    training: bool,
) -> Program:
    """What `run(tensors)`, which calls `model`, is as a program. One that the device would not take is an `Error`."""
    program = Program()
    with ExitStack() as stack:
        for hook in reversed(_AFTER.values()):
            stack.callback(hook)
        for hook in _BEFORE.values():
            hook()
        while True:
            try:
                with running(program), _kernel_shapes():
                    fault = find_dynamic_shape(lambda fakes, _: run(fakes), tensors, model)
                break
            except HostCall as call:
                call.make()
                program = Program(host_outputs=program.host_outputs)
    if fault:
        raise Error(f"The IPU cannot compile this model.\n{fault}")
    _check_pipeline(options.execution_strategy.ipus_of(program.blocks), options, training)
    program.tracing = False
    return program


def _check_pipeline(ipus: list[int], options: Options, training: bool) -> None:
    """A stage begins wherever the IPU changes, and training passes all but the last a second time."""
    if not options.execution_strategy.overlaps:
        return
    stages = 1 + sum(before != after for before, after in zip([0, *ipus], ipus))
    name, given = "deviceIterations", options.device_iterations
    if training:
        name, given, stages = "Training.gradientAccumulation", options.Training.gradient_accumulation, 2 * stages - 1
    if given < stages:
        raise Error(
            f"Options.{name} must be at least the number of pipeline stages ({stages}), but is {given}.\n"
            "Raise it, or use ShardedExecution."
        )
    if len(set(ipus)) > 1 and options.output_mode is OutputMode.EveryN:
        raise Error("A pipelined model cannot return OutputMode.EveryN.\nChoose another mode, or ShardedExecution.")


@contextmanager
def _kernel_shapes() -> Iterator[None]:
    """PopTorch compiles `bincount` and `torch_scatter`'s kernels, which cannot run on tensors without values."""
    count = torch.bincount

    def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
        if minlength and traced():
            return (input if weights is None else weights).new_zeros(minlength)
        return count(input, weights, minlength)

    def product(src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None) -> Tensor:
        if out is not None:
            return out
        shape = list(src.shape)
        shape[dim] = int(index.max()) + 1 if dim_size is None else dim_size
        return src.new_zeros(shape)

    def extreme(
        src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
    ) -> tuple[Tensor, Tensor]:
        values = product(src, index, dim, out, dim_size)
        return values, index.new_zeros(values.shape)

    with ExitStack() as stack:
        for owner in (torch, Tensor):
            stack.enter_context(patch.object(owner, "bincount", bincount))
        if sys.modules.get("torch_scatter"):
            rules = {"scatter_max": extreme, "scatter_min": extreme, "scatter_mul": product}
            stack.enter_context(patch.dict(vars(torch.ops.torch_scatter), rules))
        yield
