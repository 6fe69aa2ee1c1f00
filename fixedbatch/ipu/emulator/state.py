"""The device's own copy of a model: its weights, buffers and attributes, and its random numbers."""

from __future__ import annotations

from contextlib import contextmanager
from typing import Collection, Iterator, Mapping, MutableMapping, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils.hooks import RemovableHandle

from ..parser import check_tensor
from .errors import Error
from .options import Options

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


class _Slot(NamedTuple):
    """One place in which a module holds a weight or a buffer. Tied tensors have several, with one name."""

    table: MutableMapping[str, Tensor]
    key: str
    name: str


class DeviceState:
    """What compilation took from a model. Later changes on the host do not reach it, unless they are uploaded.

    `groups` has, for each weight that differs between replicas, the row of it that each replica holds.
    """

    def __init__(self, model: Module, options: Options, groups: Mapping[str, list[int]]) -> None:
        self._options, self._groups = options, dict(groups)
        self.weights, buffers = dict(model.named_parameters()), dict(model.named_buffers())
        names = {tensor: name for name, tensor in {**self.weights, **buffers}.items()}
        for tensor, name in names.items():
            check_tensor(f"model.{name}", tensor)
        self._modules = list(model.modules())
        #: Such as `training`, a dropout rate and the hooks. Each run starts from these, as the one trace did.
        self._attributes = [
            {**vars(module), **{key: vars(module)[key].copy() for key in _HOOKS}} for module in self._modules
        ]
        tables = [vars(module)[kind] for module in self._modules for kind in ("_parameters", "_buffers")]
        self._slots = [_Slot(table, key, names[t]) for table in tables for key, t in table.items() if t is not None]
        self._weight_data = {name: _on_device(weight) for name, weight in self.weights.items()}
        self._buffer_data = [
            {name: _on_device(buffer) for name, buffer in buffers.items()} for _ in range(options.replication_factor)
        ]
        self.generator = torch.Generator()
        if options.exists("random_seed"):
            self.generator.manual_seed(options.random_seed)
        else:
            self.generator.set_state(torch.get_rng_state())

    def upload(self, names: Collection[str] | None = None) -> None:
        for table, key, name in self._slots:
            if names is None or name in names:
                for data in [self._weight_data] if name in self.weights else self._buffer_data:
                    data[name].copy_(table[key].data)

    def download(self) -> None:
        """The host gets the first replica's buffers."""
        data = {**self._weight_data, **self._buffer_data[0]}
        for table, key, name in self._slots:
            table[key].data.copy_(data[name])

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """In this block the model's own parameters hold the device's values, and torch draws the device's numbers."""
        weights = [(weight, weight.data, weight.grad) for weight in self.weights.values()]
        attributes, held = list(map(vars, self._modules)), [table[key] for table, key, _ in self._slots]
        random_state = torch.get_rng_state()
        try:
            torch.set_rng_state(self.generator.get_state())
            for weight, data in zip(self.weights.values(), self._weight_data.values()):
                weight.grad, weight.data = None, data
            yield
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(random_state)
            for weight, data, gradient in weights:
                weight.data, weight.grad = data, gradient
            for (table, key, _), tensor in zip(self._slots, held):
                table[key] = tensor
            for module, values in zip(self._modules, attributes):
                object.__setattr__(module, "__dict__", values)

    @contextmanager
    def replica(self, number: int) -> Iterator[None]:
        """One run of the model, inside `loaded`."""
        for module, values in zip(self._modules, self._attributes):
            object.__setattr__(module, "__dict__", values.copy())
        # A buffer that the last run wrote into is part of that run's autograd graph, and a detached one is not.
        buffers = {name: data.detach() for name, data in self._buffer_data[number].items()}
        shards = {name: self.weights[name][rows[number]] for name, rows in self._groups.items()}
        tensors = {**self.weights, **shards, **buffers}
        for table, key, name in self._slots:
            table[key] = tensors[name]
        versions, first_hook = [buffer._version for buffer in buffers.values()], RemovableHandle.next_id
        yield
        if RemovableHandle.next_id != first_hook:
            for hooks in (values[key] for values in self._attributes for key in _HOOKS):
                for key in [key for key in hooks if key >= first_hook]:
                    del hooks[key]
        for table, key, name in self._slots:
            if table[key] is not tensors[name]:
                raise Error(f"model.{name} was replaced while the model ran.\nChange it in place, with copy_.")
        if self._options.replication_factor > 1 and self._options.broadcast_buffers:
            for name in (name for (name, buffer), was in zip(buffers.items(), versions) if buffer._version != was):
                raise Error(
                    f"The model changes its buffer {name}, and PopTorch cannot keep replicas' buffers equal.\n"
                    "Call options.broadcastBuffers(False) to let each replica have its own."
                )


def _on_device(tensor: Tensor) -> Tensor:
    return tensor.data.to(torch.float32 if tensor.dtype == torch.float64 else tensor.dtype, copy=True)
