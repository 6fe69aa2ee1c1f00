"""The optimizer as the device holds it."""

from __future__ import annotations

import copy
import inspect
import math
from collections import defaultdict
from typing import Iterable

import torch
from torch import Tensor

from ...sources.nested.tensors import map_tensors
from . import optim
from .errors import Error, warn
from .optim import Group, Moments

_NAMES = ("SGD", "Adam", "AdamW", "RMSprop")
_SUPPORTED = (optim.LAMB, *(getattr(module, name) for name in _NAMES for module in (optim, torch.optim)))
#: The settings of a group that the device knows of.
_SETTINGS = ("lr", "betas", "eps", "weight_decay", "momentum", "dampening", "nesterov", "alpha", "max_weight_norm")
#: What decides the compiled update, beside the optimizer's class.
_VARIANTS = {"bias_correction": True, "use_tf_variant": False}
#: The argument that gives each moment its type.
_MOMENT_TYPES = {
    "exp_avg": "first_order_momentum_accum_type",
    "exp_avg_sq": "second_order_momentum_accum_type",
    "square_avg": "first_order_momentum_accum_type",
    "grad_avg": "second_order_momentum_accum_type",
    "momentum_buffer": "velocity_accum_type",
}


class DeviceOptimizer:
    """It has the settings that were last sent, and moments that outlive the optimizer objects of the host."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        self.host = self._engine = optimizer
        self._state: defaultdict[Tensor, Moments] = defaultdict(dict)
        self.receive(optimizer, compiled=False)

    def receive(self, optimizer: torch.optim.Optimizer, compiled: bool) -> None:
        """Take an optimizer's settings, and its moments only if it is PopTorch's and holds some."""
        _check(optimizer)
        if compiled:
            _check_replacement(self._engine, optimizer)
        if optimizer is not self.host and isinstance(self.host, optim.Optimizer):
            self._state = defaultdict(dict, map_tensors(dict(self.host.state), torch.clone))
        if not isinstance(optimizer, optim.Optimizer):
            if any(optimizer.state.values()):
                warn("The device cannot load the moments of one of torch's optimizers.\nUse one from poptorch.optim.")
        elif optimizer is not self.host and not optimizer.has_state():
            optimizer.state = self._state
        self.host, self._engine = optimizer, copy.copy(optimizer)
        plain = {"foreach": True, "fused": False, "capturable": False, "differentiable": False}
        self._engine.param_groups = [{**group, **plain, **_settings(group)} for group in optimizer.param_groups]
        if isinstance(optimizer, optim.Optimizer):
            vars(self._engine)["variable_attrs"] = copy.deepcopy(optimizer.variable_attrs)
        self._halves = {name for name, value in vars(optimizer).items() if value is torch.float16}

    def is_stale(self) -> bool:
        return list(map(_settings, self.host.param_groups)) != list(map(_settings, self._engine.param_groups))

    @property
    def loss_scaling(self) -> float:
        return vars(self._engine).get("loss_scaling", 1.0)

    def step(self, weights: Iterable[Tensor]) -> None:
        """Update the weights from their gradients, which are those of the scaled loss. It computes in 32 bits."""
        engine, scale = self._engine, self.loss_scaling
        state = self.host.state if isinstance(self.host, optim.Optimizer) else self._state
        if state is not engine.state:  # It may have been loaded beside 64-bit weights.
            state.update(map_tensors(dict(state), Tensor.float))
            engine.state = state
        gradients = {weight: weight.grad for weight in weights if weight.grad is not None}
        narrow = {weight: weight.data for weight in gradients if weight.dtype != torch.float32}
        if narrow or scale != 1 or self._halves:
            for weight, gradient in gradients.items():
                weight.grad, weight.data = None, weight.data.float()
                weight.grad = (gradient.half() if "accum_type" in self._halves else gradient).float() / scale
        if (limit := vars(engine).get("max_grad_norm", math.inf)) != math.inf:
            torch.nn.utils.clip_grad_norm_(gradients, limit)
        self._update()
        for moments in state.values() if self._halves else ():
            for name in (name for name, value in moments.items() if torch.is_tensor(value)):
                if _MOMENT_TYPES.get(name) in self._halves:
                    moments[name] = moments[name].half().float()
        for weight, data in narrow.items():
            weight.grad, weight.data = None, data.copy_(weight.data)

    def _update(self) -> None:
        engine = self._engine
        if isinstance(engine, optim.AdamW) and not vars(engine)["bias_correction"]:
            optim.update_each(engine, _uncorrected_adamw)
        elif vars(engine).get("use_tf_variant"):
            optim.update_each(engine, _tensorflow_rmsprop)
        else:
            if isinstance(engine, torch.optim.SGD) and any(group["dampening"] for group in engine.param_groups):
                optim.update_each(engine, _start_at_rest)
            engine.step()


def _uncorrected_adamw(weight: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
    weight.sub_(group["lr"] * optim.adamw_direction(weight, gradient, state, group, corrected=False))


def _tensorflow_rmsprop(weight: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
    """The mean square starts at 1, `eps` is under the root, and the momentum holds the learning rate."""
    gradient, alpha = gradient + group["weight_decay"] * weight, group["alpha"]
    spread = state["square_avg"] = alpha * state.get("square_avg", 1) + (1 - alpha) * gradient.square()
    state["step"] = state.get("step", 0) + 1
    if group["centered"]:
        state["grad_avg"] = alpha * state.get("grad_avg", 0) + (1 - alpha) * gradient
        spread = spread - state["grad_avg"].square()
    change = group["lr"] * gradient / (spread + group["eps"]).sqrt()
    if group["momentum"]:
        change = state["momentum_buffer"] = group["momentum"] * state.get("momentum_buffer", 0) + change
    weight.sub_(change)


def _start_at_rest(weight: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
    """Torch's first velocity is the whole gradient. The device dampens it like any other."""
    if state.get("momentum_buffer") is None:
        state["momentum_buffer"] = torch.zeros_like(weight)


def _settings(group: Group) -> dict[str, object]:
    """A scheduler writes into a learning rate that is a tensor, so that is read out."""
    values = {name: group[name] for name in _SETTINGS if name in group}
    return {name: float(value) if isinstance(value, Tensor) else value for name, value in values.items()}


def _check(optimizer: torch.optim.Optimizer) -> None:
    if type(optimizer) not in _SUPPORTED:
        raise Error(
            f"The IPU runs optimizers of its own, and {type(optimizer).__name__} is not one.\n"
            f"Use one of {', '.join(_NAMES)} and LAMB, and no subclass."
        )
    for name in ("amsgrad", "maximize"):
        if any(group.get(name) for group in optimizer.param_groups):
            raise Error(f"The IPU's optimizers have no {name}.\nLeave it out.")


def _check_replacement(old: torch.optim.Optimizer, new: torch.optim.Optimizer) -> None:
    if _kind(old) != _kind(new):
        raise Error(
            f"The model was compiled for {_kind(old)}, and cannot change to {_kind(new)}.\n"
            "Call destroy(), and make another trainingModel."
        )
    before, now = _constants(old), _constants(new)
    if changed := sorted({name for (_, name), _ in before.items() ^ now.items()}):
        warn(
            f"An IPU would refuse this optimizer, since {', '.join(changed)} is a constant of the compiled program.\n"
            "Use poptorch.optim, and give the first optimizer and this one every setting that is to change."
        )


def _kind(optimizer: torch.optim.Optimizer) -> str:
    values = {name: vars(optimizer).get(name, usual) for name, usual in _VARIANTS.items()}
    unusual = "".join(f" with {name}={value}" for name, value in values.items() if value != _VARIANTS[name])
    return f"{type(optimizer).__name__}{unusual} of {len(optimizer.param_groups)} group(s)"


def _constants(optimizer: torch.optim.Optimizer) -> dict[tuple[int, str], str]:
    """PopTorch compiles in what its own optimizers were not given, and what torch's have at their default."""
    groups = enumerate(map(_settings, optimizer.param_groups))
    settings = {(at, name): value for at, group in groups for name, value in group.items()}
    if isinstance(optimizer, optim.Optimizer):
        fixed = [key for key in settings if optimizer.variable_attrs.isConstant(key[1])]
    else:
        usual = inspect.signature(type(optimizer)).parameters
        fixed = [key for key, value in settings.items() if key[1] != "lr" and value == usual[key[1]].default]
    return {key: repr(settings[key]) for key in fixed}
