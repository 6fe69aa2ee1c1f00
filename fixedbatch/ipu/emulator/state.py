"""The device's own copy of a model's weights, buffers and settings."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Any, Iterator, Mapping

import torch
from torch import Tensor
from torch.nn import Module

from ..parser import check_tensor
from .errors import Error
from .options import Options


class DeviceState:
    """What compilation took from a model. Later changes on the host do not reach it, unless they are uploaded."""

    def __init__(self, model: Module, options: Options) -> None:
        self._model, self._options = model, options
        self.weights, self._buffers = dict(model.named_parameters()), dict(model.named_buffers())
        for name, tensor in {**self.weights, **self._buffers}.items():
            check_tensor(f"model.{name}", tensor)
        #: Such as `training` and a dropout rate: constants of the compiled program.
        self._settings = {module: _plain_attributes(module) for module in model.modules()}
        self.upload()

    def upload(self) -> None:
        self._weight_data = _copies(self.weights)
        self._buffer_data = [_copies(self._buffers) for _ in range(self._options.replication_factor)]

    def download(self) -> None:
        """The host gets the first replica's buffers."""
        for tensors, data in ((self.weights, self._weight_data), (self._buffers, self._buffer_data[0])):
            for tensor, values in zip(tensors.values(), data):
                tensor.data.copy_(values)

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """In this block the model's own parameters hold the device's values, so that its optimizer can update them."""
        tensors = [*self.weights.values(), *self._buffers.values()]
        host = [(tensor.data, tensor.grad) for tensor in tensors]
        settings = {module: _plain_attributes(module) for module in self._settings}
        try:
            for weight, data in zip(self.weights.values(), self._weight_data):
                weight.grad, weight.data = None, data
            yield
        finally:
            for tensor, (data, gradient) in zip(tensors, host):
                tensor.data, tensor.grad = data, gradient
            _apply(settings)

    @contextmanager
    def replica(self, number: int) -> Iterator[None]:
        """One run of the model, inside `loaded`."""
        _apply(self._settings)
        for buffer, data in zip(self._buffers.values(), self._buffer_data[number]):
            buffer.data = data
        versions = {name: buffer._version for name, buffer in self._buffers.items()}
        yield
        now = {**dict(self._model.named_parameters()), **dict(self._model.named_buffers())}
        for name, tensor in {**self.weights, **self._buffers}.items():
            if now.get(name) is not tensor:
                raise Error(f"model.{name} was replaced after compilation.\nChange it in place, with copy_.")
        if self._options.replication_factor > 1 and self._options.broadcast_buffers:
            for name in (name for name, buffer in self._buffers.items() if buffer._version != versions[name]):
                raise Error(
                    f"The model changes its buffer {name}, and PopTorch cannot keep replicas' buffers equal.\n"
                    "Call options.broadcastBuffers(False) to let each replica have its own."
                )


def _copies(tensors: Mapping[str, Tensor]) -> list[Tensor]:
    return [t.data.to(torch.float32 if t.dtype == torch.float64 else t.dtype, copy=True) for t in tensors.values()]


def _plain_attributes(module: Module) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if isinstance(value, (int, float, str))}


def _apply(settings: dict[Module, dict[str, Any]]) -> None:
    for module, values in settings.items():
        vars(module).update(values)
