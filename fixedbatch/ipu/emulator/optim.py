"""The emulator's `poptorch.optim`: torch's optimizers with PopTorch's further arguments, and LAMB."""

from __future__ import annotations

import math
from typing import Any, Callable, ClassVar, Iterable

import torch

from .errors import WAY_OUT, Error

__all__ = ["LAMB", "SGD", "Adam", "AdamW", "RMSprop"]

#: For an argument that is accepted with any value, since it changes at most the rounding.
_ANY = object()
_COMMON: dict[str, Any] = {"loss_scaling": _ANY, "accum_type": torch.float32}
_MOMENTS = dict.fromkeys(["first_order_momentum_accum_type", "second_order_momentum_accum_type"], torch.float32)


class _Extended:
    #: PopTorch's further arguments, each with the one value that is emulated.
    _further: ClassVar[dict[str, Any]]
    #: The executor clips the gradients of all weights together to this norm.
    max_grad_norm: float | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        for name, emulated in self._further.items():
            value = kwargs.pop(name, None)
            if value is not None and emulated is not _ANY and value != emulated:
                raise Error(f"The emulator does not model {type(self).__name__}({name}={value}).\n{WAY_OUT}")
            if name == "max_grad_norm":
                self.max_grad_norm = value
        super().__init__(*args, **{name: value for name, value in kwargs.items() if value is not None})


class SGD(_Extended, torch.optim.SGD):
    _further: ClassVar = {
        **_COMMON,
        **dict.fromkeys(["max_grad_norm", "use_combined_accum", "velocity_scaling"], _ANY),
        "velocity_accum_type": torch.float32,
    }


class Adam(_Extended, torch.optim.Adam):
    _further: ClassVar = {**_COMMON, **_MOMENTS, "max_grad_norm": _ANY}


class AdamW(_Extended, torch.optim.AdamW):
    _further: ClassVar = {**_COMMON, **_MOMENTS, "max_grad_norm": _ANY, "bias_correction": True}


class RMSprop(_Extended, torch.optim.RMSprop):
    _further: ClassVar = {**_COMMON, **_MOMENTS, "use_tf_variant": False}


class _Lamb(torch.optim.Optimizer):
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_weight_norm: float = 65500.0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "max_weight_norm": max_weight_norm})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight.data, weight.grad, self.state[weight], group)
        return loss

    @staticmethod
    def _update(weight: torch.Tensor, gradient: torch.Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
        count = state["step"] = state.get("step", 0) + 1
        moments = []
        for name, beta, sample in zip(("exp_avg", "exp_avg_sq"), group["betas"], (gradient, gradient.square())):
            state[name] = beta * state.get(name, 0) + (1 - beta) * sample
            moments.append(state[name] / (1 - beta**count))
        direction = moments[0] / (moments[1].sqrt() + group["eps"]) + group["weight_decay"] * weight
        size, length = min(float(weight.norm()), group["max_weight_norm"]), float(direction.norm())
        weight.sub_(direction, alpha=group["lr"] * (size / length if size and length else 1))


class LAMB(_Extended, _Lamb):
    """AdamW's direction, scaled for each weight tensor to that tensor's own norm."""

    _further: ClassVar = {**_COMMON, **_MOMENTS, "bias_correction": True}


_SUPPORTED = (SGD, Adam, AdamW, RMSprop, LAMB, *(getattr(torch.optim, name) for name in __all__[1:]))


class DeviceOptimizer:
    """An optimizer as the device holds it: with the settings that it had when it was handed over."""

    def __init__(self, optimizer: torch.optim.Optimizer) -> None:
        if type(optimizer) not in _SUPPORTED:
            raise Error(
                f"The IPU runs optimizers of its own, and {type(optimizer).__name__} is not one.\n"
                f"Use one of {', '.join(__all__)}, and no subclass."
            )
        for name in ("amsgrad", "maximize"):
            if any(group.get(name) for group in optimizer.param_groups):
                raise Error(f"The IPU's optimizers have no {name}.\nLeave it out.")
        self.host, self._settings = optimizer, _settings(optimizer)

    def is_stale(self) -> bool:
        return _settings(self.host) != self._settings

    def step(self, weights: list[torch.Tensor]) -> None:
        if (limit := getattr(self.host, "max_grad_norm", None)) not in (None, math.inf):
            torch.nn.utils.clip_grad_norm_(weights, limit)
        groups = self.host.param_groups
        self.host.param_groups = [{**group, **frozen} for group, frozen in zip(groups, self._settings)]
        try:
            self.host.step()
        finally:
            self.host.param_groups = groups


def _settings(optimizer: torch.optim.Optimizer) -> list[dict[str, Any]]:
    return [{name: group[name] for name in optimizer.defaults} for group in optimizer.param_groups]
