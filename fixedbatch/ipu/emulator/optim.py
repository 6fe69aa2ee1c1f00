"""The emulator's `poptorch.optim`: torch's optimizers with PopTorch's further arguments, and LAMB."""

from __future__ import annotations

import copy
import inspect
import math
from typing import Any, Callable, ClassVar, Dict, Iterable

import torch
from torch import Tensor

from .errors import require
from .ops.hints import require_float

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "VariableAttributes"]

#: Torch's own records: the running values of one weight, and a group of weights with its settings.
Moments = Dict[str, Any]
Group = Dict[str, Any]

_COMMON: dict[str, object] = {"loss_scaling": 1.0, "accum_type": torch.float32}
_MOMENTS = dict.fromkeys(["first_order_momentum_accum_type", "second_order_momentum_accum_type"], torch.float32)


class VariableAttributes:
    """Which settings may change after compilation. At first, those that the optimizer was given."""

    def __init__(self, variable_attributes: Iterable[str], allowed_attributes: Iterable[str]) -> None:
        self._variable, self._allowed = set(variable_attributes), list(allowed_attributes)

    def isConstant(self, attr: str) -> bool:
        return attr not in self._variable

    def markAsConstant(self, attr: str) -> None:
        self._variable.discard(self._known(attr))

    def markAsVariable(self, attr: str) -> None:
        self._variable.add(self._known(attr))

    def _known(self, attr: str) -> str:
        require(attr in self._allowed, f"Unknown attribute {attr!r}: the optimizer has {self._allowed}.")
        return attr


class Optimizer(torch.optim.Optimizer):
    """The base of PopTorch's optimizers. Only these can save the device's moments, and load them onto it."""

    #: PopTorch's further arguments, with their defaults. Each becomes an attribute.
    _further: ClassVar[dict[str, object]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = {name: value for name, value in kwargs.items() if value is not None}
        variable = [*list(inspect.signature(super().__init__).parameters)[: len(args)], *given]
        further = {name: given.pop(name, default) for name, default in self._further.items()}
        for name in (name for name in further if name.endswith("accum_type")):
            require_float(name, further[name])
        super().__init__(*args, **given)
        vars(self).update(further)
        self.variable_attrs = VariableAttributes(variable, [*self.defaults, "loss_scaling"])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), **{name: vars(self)[name] for name in (*self._further, "variable_attrs")}}

    def state_dict(self) -> dict[str, Any]:
        """A copy, which later steps leave alone."""
        return copy.deepcopy(super().state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # Torch casts the moments to the type of their weight, but the device's have 32 bits beside any weight.
        for saved, group in zip(state_dict["param_groups"], self.param_groups):
            for key, weight in zip(saved["params"], group["params"]):
                for name, value in state_dict["state"].get(key, {}).items():
                    if isinstance(value, Tensor) and weight.dtype == torch.float16:
                        self.state[weight][name] = value.clone()

    get_state_dict, set_state_dict = state_dict, load_state_dict

    def has_state(self) -> bool:
        return any(self.state.values())


class SGD(Optimizer, torch.optim.SGD):
    _further: ClassVar = {
        **_COMMON,
        "max_grad_norm": math.inf,
        "use_combined_accum": False,
        "velocity_accum_type": torch.float32,
        "velocity_scaling": 1.0,
    }


class Adam(Optimizer, torch.optim.Adam):
    _further: ClassVar = {**_COMMON, **_MOMENTS, "max_grad_norm": math.inf}


class AdamW(Optimizer, torch.optim.AdamW):
    _further: ClassVar = {**_COMMON, **_MOMENTS, "max_grad_norm": math.inf, "bias_correction": True}


class RMSprop(Optimizer, torch.optim.RMSprop):
    _further: ClassVar = {**_COMMON, **_MOMENTS, "use_tf_variant": False}


class _Lamb(torch.optim.Optimizer):
    bias_correction: bool

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[Group],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_weight_norm: float = 65500.0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "max_weight_norm": max_weight_norm})

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        loss = closure() if closure else None
        update_each(self, self._update)
        return loss

    def _update(self, weight: Tensor, gradient: Tensor, state: Moments, group: Group) -> None:
        direction = adamw_direction(weight, gradient, state, group, self.bias_correction)
        size, length = min(float(weight.norm()), group["max_weight_norm"]), float(direction.norm())
        weight.sub_(direction, alpha=group["lr"] * (size / length if size and length else 1))


class LAMB(Optimizer, _Lamb):
    """AdamW's direction, scaled for each weight tensor to that tensor's own norm."""

    _further: ClassVar = {**_COMMON, **_MOMENTS, "bias_correction": True}


def update_each(optimizer: torch.optim.Optimizer, rule: Callable[[Tensor, Tensor, Moments, Group], None]) -> None:
    """Call `rule(weight, gradient, state, group)` for each weight that has a gradient."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None:
                rule(weight.data, weight.grad, optimizer.state[weight], group)


def adamw_direction(weight: Tensor, gradient: Tensor, state: Moments, group: Group, corrected: bool) -> Tensor:
    """Move the moments on, and return what AdamW subtracts at a learning rate of 1."""
    count = state["step"] = state.get("step", 0) + 1
    moments = []
    for name, beta, sample in zip(("exp_avg", "exp_avg_sq"), group["betas"], (gradient, gradient.square())):
        state[name] = beta * state.get(name, 0) + (1 - beta) * sample
        moments.append(state[name] / (1 - beta**count) if corrected else state[name])
    return moments[0] / (moments[1].sqrt() + group["eps"]) + group["weight_decay"] * weight
