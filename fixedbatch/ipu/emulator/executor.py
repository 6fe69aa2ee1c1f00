"""Running a model step by step as the device would."""

from __future__ import annotations

import copy
import inspect
import warnings
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.nn import Module

from ...assembly.statics import difference, signature
from ...epochs.ranks import sharding_of
from ...nn import masked_form
from ...nn.shapes import find_dynamic_shape
from . import streams
from .enums import OutputMode, ReductionType
from .errors import WAY_OUT, Error, not_emulated
from .losses import LossRecorder
from .optim import SGD, DeviceOptimizer
from .options import Options
from .state import DeviceState

#: The models that a training executor holds, each with the number of times that it got new weights.
_IN_TRAINING: WeakKeyDictionary[Module, int] = WeakKeyDictionary()


def trainingModel(model: Any, options: Options | None = None, optimizer: Any = None) -> PoplarExecutor:
    """Wrap a model that computes its own loss. Each call then trains it on one step; by default with SGD at 0.01."""
    return PoplarExecutor(model, options, True, optimizer)


def inferenceModel(model: Any, options: Options | None = None) -> PoplarExecutor:
    """Wrap a model for inference. Call `model.eval()` first: the mode is part of what is compiled."""
    return PoplarExecutor(model, options, False)


class PoplarExecutor:
    """A model on the emulated device. It compiles at its first call, and never again. Attributes are the model's."""

    def __init__(self, model: Any, options: Options | None, training: bool, optimizer: Any = None) -> None:
        self.model: Module = model.model if isinstance(model, PoplarExecutor) else model
        if not isinstance(self.model, Module):
            raise TypeError(f"model must be a torch.nn.Module, but is a {type(model).__name__}.")
        self.options = _settle(Options() if options is None else options, training)
        # As in PopTorch, a later `train()` or `eval()` misses the outermost module, and reaches those inside it.
        self._module, self._training = copy.copy(self.model), training
        self._state: DeviceState | None = None
        self._signature: dict[str, Any] = {}
        self._version, self._attached = 0, False
        if training:
            if self.model in _IN_TRAINING:
                raise Error("The model is already in a trainingModel.\nCall destroy() on that one first.")
            self.setOptimizer(optimizer or SGD(self.model.parameters(), lr=0.01))
            _IN_TRAINING[self.model] = 0

    def __getattr__(self, name: str) -> Any:
        if hasattr(vars(self).get("model"), name):
            return getattr(self.model, name)
        raise not_emulated(f"PoplarExecutor.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        calls, replicas = self._prepare(args, kwargs), self.options.replication_factor
        state, outputs = self._compiled(), []
        if not self._attached:
            self.attachToDevice()
        if self._training and self._optimizer.is_stale():
            message = "The optimizer's settings have changed, but the device keeps the old ones.\nCall setOptimizer."
            warnings.warn(message, stacklevel=2)
        if not self._training and _IN_TRAINING.get(self.model, self._version) != self._version:
            self._version = _IN_TRAINING[self.model]
            state.upload()
        with state.loaded(), torch.set_grad_enabled(self._training):
            for number, call in enumerate(calls):
                with state.replica(number % replicas), LossRecorder() as losses:
                    output = self._forward(*call.args, **call.kwargs)
                outputs.append(streams.to_host(output, self.options))
                if self._training:
                    self._train(losses.final(), number + 1)
        if self._training:
            self.copyWeightsToHost()
        return streams.join(outputs, self.options)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Fix the arguments' shapes and the model's state, without running a step."""
        self._prepare(args, kwargs)

    def setOptimizer(self, optimizer: Any) -> None:
        """Send an optimizer's settings to the device. Until then, a scheduler's changes have no effect."""
        self._optimizer = DeviceOptimizer(optimizer)

    def copyWeightsToHost(self) -> None:
        self._compiled().download()
        if self._training:
            _IN_TRAINING[self.model] = _IN_TRAINING.get(self.model, 0) + 1

    def copyWeightsToDevice(self) -> None:
        self._compiled().upload()

    def load_state_dict(self, state_dict: dict[str, Any], strict: bool = True) -> Any:
        """Load into the model, and onto the device too."""
        keys = self.model.load_state_dict(state_dict, strict)
        if self._attached:
            self.copyWeightsToDevice()
        return keys

    def isCompiled(self) -> bool:
        return self._state is not None

    def isAttachedToDevice(self) -> bool:
        return self._attached

    def attachToDevice(self) -> None:
        self._attach(True).upload()

    def detachFromDevice(self) -> None:
        self._attach(False)

    def destroy(self) -> None:
        """Drop the compiled program. The model keeps its weights, and may be wrapped again."""
        if self._training and self.isCompiled():
            _IN_TRAINING.pop(self.model, None)
        self._state, self._attached = None, False

    def _attach(self, attached: bool) -> DeviceState:
        state = self._compiled()
        if attached == self._attached:
            raise Error(f"The device is {'already' if attached else 'not'} attached.")
        self._attached = attached
        return state

    def _compiled(self) -> DeviceState:
        if self._state is None:
            raise Error("The model is not compiled.\nCall it, or its compile method, first.")
        return self._state

    def _forward(self, *args: Any, **kwargs: Any) -> Any:
        with masked_form():
            return self._module(*args, **kwargs)

    def _prepare(self, args: Any, kwargs: Any) -> list[inspect.BoundArguments]:
        """Each micro-batch's arguments, once they are known to suit the compiled program."""
        bound = inspect.signature(self._module.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        now = {at: leaf for name, value in bound.arguments.items() for at, leaf in signature(value, name).items()}
        if self.isCompiled() and (change := difference(self._signature, now)):
            raise Error(
                f"The IPU runs only what it compiled at the first call, but {change}.\n"
                "Pad every batch with the same fixed_size_options, and pass a value that varies as a tensor."
            )
        count = sharding_of(self.options).repeats
        parts = {name: streams.split(name, value, count) for name, value in bound.arguments.items()}
        calls = [copy.copy(bound) for _ in range(count)]
        for number, call in enumerate(calls):
            call.arguments = {name: values[number] for name, values in parts.items()}
        if not self.isCompiled():
            state = DeviceState(self._module, self.options)
            with state.loaded(), state.replica(0):
                fault = find_dynamic_shape(self._forward, *calls[0].args, **calls[0].kwargs)
            if fault:
                raise Error(f"The IPU cannot compile this model.\n{fault}")
            self._state, self._signature, self._attached = state, now, True
        return calls

    def _train(self, loss: torch.Tensor, done: int) -> None:
        """Add one micro-batch's gradients, and update the weights if it is the last of its device iteration."""
        training, weights = self.options.Training, self._compiled().weights
        group = self.options.replication_factor * training.gradient_accumulation
        mean = training.accumulation_and_replication_reduction_type is ReductionType.Mean
        streams.check_finite("the loss", loss, self.options)
        (loss / group if mean else loss).backward()
        if done % group == 0:
            for name, weight in weights.items():
                if weight.grad is not None:
                    streams.check_finite(f"the gradient of {name}", weight.grad, self.options)
            self._optimizer.step(list(weights.values()))
            self._module.zero_grad(set_to_none=True)


def _settle(given: Options, training: bool) -> Options:
    """Freeze the caller's options, and return a copy with the output mode decided."""
    if not isinstance(given, Options):
        raise TypeError(f"options must be the emulator's Options, but is a {type(given).__name__}.")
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
