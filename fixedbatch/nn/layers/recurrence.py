"""The LSTM or GRU inside one of PyG's layers, in a form that `torch.compile` accepts."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import GRU, LSTM, Module


def has_stand_in(layer: Module) -> bool:
    return type(layer) in (LSTM, GRU) and not layer.dropout and not layer.proj_size


class Recurrence(Module):
    """The compiler refuses any instance of torch's recurrent classes, but takes the operator that they call."""

    _names: tuple[str, ...]

    def __init__(self, layer: LSTM | GRU) -> None:
        super().__init__()
        vars(self).update(_original=layer, _parameters=layer._parameters, _names=tuple(layer._flat_weights_names))
        self.is_lstm, self.num_layers, self.hidden_size = isinstance(layer, LSTM), layer.num_layers, layer.hidden_size
        self.bias, self.bidirectional, self.batch_first = layer.bias, layer.bidirectional, layer.batch_first

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        if state is None:
            shape = self.num_layers * (2 if self.bidirectional else 1), x.size(0 if self.batch_first else 1)
            zeros = x.new_zeros(*shape, self.hidden_size)
            state = (zeros, zeros) if self.is_lstm else zeros
        weights: list[Any] = [self._parameters[name] for name in self._names]
        how = self.bias, self.num_layers, 0.0, torch.is_grad_enabled(), self.bidirectional, self.batch_first
        out, *last = (torch.lstm if self.is_lstm else torch.gru)(x, state, weights, *how)
        last = [each.reshape(-1, *each.shape[-2:]) for each in last]  # Some tracers give them a dimension too many.
        return out, tuple(last) if self.is_lstm else last[0]

    def train(self, mode: bool = True) -> Recurrence:
        vars(self)["_original"].train(mode)
        return super().train(mode)

    def reset_parameters(self) -> None:
        vars(self)["_original"].reset_parameters()

    def _apply(self, *args: Any, **kwargs: Any) -> Recurrence:
        vars(self)["_original"]._apply(*args, **kwargs)  # It keeps the weights in the one block that cuDNN wants.
        return self
