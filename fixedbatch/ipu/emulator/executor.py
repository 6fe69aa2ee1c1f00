"""Running a model step by step as the device would."""

from __future__ import annotations

import copy
import inspect
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Mapping, NamedTuple, Sequence
from weakref import WeakKeyDictionary

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from ...assembly.statics import difference
from ...epochs.ranks import sharding_of
from ...nn import masked_form, static_operations
from . import streams
from .compiler import settle, trace
from .enums import CommGroupType, ConnectionType, ReductionType, VariableRetrievalMode
from .errors import WAY_OUT, Error, not_emulated, require, require_type, warn
from .ops.losses import LossRecorder
from .optim import SGD
from .options import Options
from .program import Program, replica_groups, running
from .state import DeviceState
from .updates import DeviceOptimizer


@dataclass(eq=False)
class _Training:
    """A model's time in a training executor."""

    #: How often it has got new weights.
    version: int = 0


class _Executable(NamedTuple):
    #: The model, with static forms of the operations that `poptorch_geometric` replaces.
    model: Module
    program: Program
    state: DeviceState
    signature: dict[str, object]


_IN_TRAINING: WeakKeyDictionary[Module, _Training] = WeakKeyDictionary()


def trainingModel(
    model: Module | PoplarExecutor, options: Options | None = None, optimizer: torch.optim.Optimizer | None = None
) -> PoplarExecutor:
    """Wrap a model that computes its own loss. Each call then trains it on one step; by default with SGD at 0.01."""
    return PoplarExecutor(model, options, True, optimizer)


def inferenceModel(model: Module | PoplarExecutor, options: Options | None = None) -> PoplarExecutor:
    """Wrap a model for inference. Call `eval()` on either before the first call, which compiles the mode in."""
    return PoplarExecutor(model, options, False)


class PoplarExecutor:
    """A model on the emulated device. It compiles at its first call, and never again. Attributes are the model's."""

    def __init__(
        self,
        model: Module | PoplarExecutor,
        options: Options | None,
        training: bool,
        optimizer: torch.optim.Optimizer | None = None,
    ) -> None:
        given: Module = model.model if isinstance(model, PoplarExecutor) else model
        if not isinstance(given, Module):
            raise TypeError(f"model must be a torch.nn.Module, but is a {type(model).__name__}.")
        self._original: Module = model._original if isinstance(model, PoplarExecutor) else model
        self.options = settle(Options() if options is None else options, training)
        # PopTorch compiles a shallow copy. An inference executor stands for that copy, and a training executor for
        # the original, so that its `train()` and `eval()` miss the outermost module and reach those inside it.
        self._module, self._training = copy.copy(given), training
        self.model: Module = given if training else self._module
        self._parameters_of_forward = inspect.signature(self._module.forward)
        self._executable: _Executable | None = None
        self._groups: dict[str, list[int]] = {}
        self._attached = False
        if training:
            if self._original in _IN_TRAINING:
                raise Error("The model is already in a trainingModel.\nCall destroy() on that one first.")
            self._optimizer = DeviceOptimizer(optimizer or SGD(given.parameters(), lr=0.01))
            _IN_TRAINING[self._original] = _Training()
        self._follows, self._uploaded = _IN_TRAINING.get(self._original), self._host_version()

    def __getattr__(self, name: str) -> Any:
        if not hasattr(vars(self).get("model"), name):
            raise not_emulated(f"PoplarExecutor.{name}")
        value = getattr(self.model, name)
        if isinstance(value, Parameter):
            value = Parameter(value.data, value.requires_grad)
            vars(value)["replicaGrouping"] = partial(self._group, name)
        return value

    def __repr__(self) -> str:
        return repr(self.model)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        require(self._connects, "A model with ConnectionType.Never compiles, but cannot run.\nCall compile instead.")
        arguments, inputs = self._prepare(args, kwargs)
        if not self._attached:
            self.attachToDevice()
        if not self._training:
            self._follow_training()
            return self._step(arguments, inputs)
        if self._optimizer.is_stale():
            warn("The optimizer's settings have changed, but the device keeps the old ones.\nCall setOptimizer.")
        output = self._step(arguments, inputs)
        self.copyWeightsToHost()
        return output

    def compile(self, *args: object, **kwargs: object) -> None:
        """Fix the arguments' shapes and the model's state, without running a step."""
        if not self.isCompiled():
            self._prepare(args, kwargs)

    def setOptimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Send an optimizer's settings. The device keeps its moments, unless the optimizer has loaded others."""
        require(self._training, "An inference model has no optimizer.")
        self._optimizer.receive(optimizer, self.isCompiled())

    def copyWeightsToHost(self) -> None:
        self._compiled().state.download()
        if self._training and self._follows:
            self._follows.version += 1

    def copyWeightsToHostIfNeeded(self) -> bool:
        """The host has the weights after every step, so it never is."""
        return False

    def copyWeightsToDevice(self) -> None:
        self._compiled().state.upload()
        self._uploaded = self._host_version()

    def copyNamedBuffersToDevice(self) -> None:
        """Send the buffers that `Options.updatableNamedBuffers` names, and nothing else."""
        state, names = self._compiled().state, self.options._Popart.options.get("updatableNamedBuffers")
        require(names is not None, "No buffer is marked as updatable.\nName them in Options.updatableNamedBuffers.")
        unknown = set(names) - set(dict(self._module.named_buffers()))
        require(not unknown, f"updatableNamedBuffers names {sorted(unknown)}, which the model has not as buffers.")
        state.upload(names)

    def load_state_dict(self, state_dict: Mapping[str, object], strict: bool = True) -> object:
        """Load into the model, and onto the device too."""
        keys = self.model.load_state_dict(state_dict, strict)
        if self._attached:
            self.copyWeightsToDevice()
        return keys

    @property
    def rng_state(self) -> list[int]:
        """The seed and the state of the device's own generator. Assign it to draw the same numbers again."""
        generator = self._compiled().state.generator
        return [generator.initial_seed(), *generator.get_state().tolist()]

    @rng_state.setter
    def rng_state(self, state: list[int]) -> None:
        generator = self._compiled().state.generator.manual_seed(state[0])
        if state[1:]:
            generator.set_state(torch.tensor(state[1:], dtype=torch.uint8))

    def isCompiled(self) -> bool:
        return self._executable is not None

    def isAttachedToDevice(self) -> bool:
        return self._attached

    def attachToDevice(self) -> None:
        require(self._connects, "A model with ConnectionType.Never has no device to attach to.")
        self._attach(True)
        self.copyWeightsToDevice()

    def detachFromDevice(self) -> None:
        self._attach(False)

    def destroy(self) -> None:
        """Drop the compiled program. The model keeps its weights, and may be wrapped again."""
        if self._training and self.isCompiled():
            _IN_TRAINING.pop(self._original, None)
        self._executable, self._attached = None, False

    @property
    def _connects(self) -> bool:
        return self.options.connection_type is not ConnectionType.Never

    def _attach(self, attached: bool) -> None:
        self._compiled()
        if attached == self._attached:
            raise Error(f"The device is {'already' if attached else 'not'} attached.")
        self._attached = attached

    def _compiled(self) -> _Executable:
        if self._executable is None:
            raise Error("The model is not compiled.\nCall it, or its compile method, first.")
        return self._executable

    def _group(
        self, name: str, comm_group_type: CommGroupType, shards: int, variable_retrieval_mode: VariableRetrievalMode
    ) -> None:
        """Give each group of `shards` replicas one row of a weight."""
        require_type("comm_group_type", comm_group_type, CommGroupType)
        replicas, shape = self.options.replication_factor, list(getattr(self.model, name).shape)
        if comm_group_type in (CommGroupType.Consecutive, CommGroupType.Orthogonal):
            require(shards > 0 and replicas % shards == 0, f"shards={shards} is no factor of {replicas} replicas.")
        rows = replica_groups(comm_group_type, shards, replicas)
        if variable_retrieval_mode is VariableRetrievalMode.AllReplicas and len(set(rows)) < replicas:
            raise Error(f"The emulator holds a grouped weight once for each group, not for AllReplicas.\n{WAY_OUT}")
        require(
            shape[:1] == [len(set(rows))], f"{name} needs a row for each of {len(set(rows))} groups: it is {shape}."
        )
        self._groups[name] = rows

    def _host_version(self) -> tuple[_Training, int] | None:
        training = _IN_TRAINING.get(self._original) or vars(self).get("_follows")
        return (training, training.version) if training and training.version else None

    def _follow_training(self) -> None:
        if (now := self._host_version()) and now != self._uploaded:
            if now[0] is self._follows:
                self.copyWeightsToDevice()
            else:
                warn(
                    "The model has been trained, but an inferenceModel that was made before the trainingModel keeps "
                    "its old weights.\nCall its copyWeightsToDevice(), or make it afterwards."
                )

    def _prepare(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[streams.Flat, list[list[Tensor]]]:
        """The arguments, and each micro-batch's tensors, once they are known to suit the compiled program."""
        bound, options = self._parameters_of_forward.bind(*args, **kwargs), self.options
        bound.apply_defaults()
        arguments = streams.flatten(bound.arguments)
        if self._executable and (change := difference(self._executable.signature, arguments.signature)):
            raise Error(
                f"The IPU runs only what it compiled at the first call, but {change}.\n"
                "Pad every batch with the same fixed_size_options, and pass a value that varies as a tensor."
            )
        inputs = streams.split(arguments, sharding_of(options).repeats)
        if self._executable is None:
            state, tensors = DeviceState(self._module, options, self._groups), list(map(streams.to_device, inputs[0]))
            with state.loaded(), masked_form(), state.replica(0):
                model = static_operations(self._module)
                program = trace(partial(self._forward, model, arguments), tensors, model, options, self._training)
            self._executable = _Executable(model, program, state, arguments.signature)
            self._attached, self._uploaded = self._connects, self._host_version()
        return arguments, inputs

    def _forward(self, model: Module, arguments: streams.Flat, tensors: Sequence[Tensor]) -> object:
        call = inspect.BoundArguments(self._parameters_of_forward, arguments.holding(tensors))
        return model(*call.args, **call.kwargs)

    def _step(self, arguments: streams.Flat, inputs: list[list[Tensor]]) -> object:
        """As in PopART, a step is ordered by device iteration, then by accumulation, then by replica."""
        options, (model, program, state, _) = self.options, self._compiled()
        checked = options.Precision.floating_point_exceptions or options._Popart.options.get(
            "enableFloatingPointChecks"
        )
        groups = replica_groups(options.input_cgt, options.input_group_size, options.replication_factor)
        rounds = options.device_iterations * options.Training.gradient_accumulation
        outputs, width = streams.Outputs(options, rounds, checked), len(inputs) // rounds
        with state.loaded(), running(program), masked_form(), torch.set_grad_enabled(self._training):
            for round_ in range(rounds):
                for replica, group in enumerate(groups):
                    tensors, recorder = list(map(streams.to_device, inputs[round_ * width + group])), LossRecorder()
                    # The recorder slows every operation down, so a model that has shown no loss runs without it.
                    with state.replica(replica), nullcontext() if program.losses == 0 else recorder:
                        output = self._forward(model, arguments, tensors)
                    if self._training and program.losses is None:
                        recorder.check()
                    program.losses = None if program.branches else len(recorder.losses)
                    outputs.add(output, round_)
                    if self._training:
                        self._backward(recorder.losses[-1][1], checked)
                if self._training and (round_ + 1) % options.Training.gradient_accumulation == 0:
                    self._update(state.weights, checked)
        return outputs.joined()

    def _backward(self, loss: Tensor, checked: bool) -> None:
        training, scale = self.options.Training, self._optimizer.loss_scaling
        if checked:
            streams.check_finite("the loss", loss)
        if training.accumulation_and_replication_reduction_type is ReductionType.Mean:
            scale /= self.options.replication_factor * training.gradient_accumulation
        (loss if scale == 1 else loss * scale).backward()

    def _update(self, weights: Mapping[str, Tensor], checked: bool) -> None:
        for name, weight in weights.items() if checked else ():
            if weight.grad is not None:
                streams.check_finite(f"the gradient of {name}", weight.grad)
        self._optimizer.step(weights.values())
        for weight in weights.values():
            weight.grad = None
