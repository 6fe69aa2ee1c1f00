"""The LSTM or GRU inside one of PyG's layers, in a form that `torch.compile` accepts."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import GRU, LSTM, Module

from ..masks import is_compiling


def has_stand_in(layer: Module) -> bool:
    return type(layer) in (LSTM, GRU) and not layer.dropout and not layer.proj_size


class Recurrence(Module):
    """The compiler refuses any instance of torch's recurrent classes, but takes their cells, step by step."""

    #: The names of the weights of each direction of each layer.
    _cells: tuple[tuple[str, ...], ...]

    def __init__(self, layer: LSTM | GRU) -> None:
        super().__init__()
        vars(self).update(_original=layer, _parameters=layer._parameters, _cells=tuple(map(tuple, layer._all_weights)))
        self.is_lstm, self.num_layers, self.hidden_size = isinstance(layer, LSTM), layer.num_layers, layer.hidden_size
        self.directions, self.time = 1 + layer.bidirectional, int(layer.batch_first)

    def forward(self, x: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        if not is_compiling():
            return vars(self)["_original"](x, state)
        if state is None:
            zeros = x.new_zeros(len(self._cells), x.size(1 - self.time), self.hidden_size)
            state = (zeros, zeros) if self.is_lstm else zeros
        lasts = []
        for layer in range(self.num_layers):
            cells = range(layer * self.directions, (layer + 1) * self.directions)
            runs = [self._run(x, at, (state[0][at], state[1][at]) if self.is_lstm else state[at]) for at in cells]
            x = torch.cat([run[0] for run in runs], dim=2)
            lasts += [run[1] for run in runs]
        return x, tuple([torch.stack(each) for each in zip(*lasts)]) if self.is_lstm else torch.stack(lasts)

    def _run(self, x: Tensor, cell: int, state: Any) -> tuple[Tensor, Any]:
        weights: list[Any] = [self._parameters[name] for name in self._cells[cell]]
        order, outputs = -1 if cell % self.directions else 1, []
        for step in x.unbind(self.time)[::order]:
            state = torch.lstm_cell(step, state, *weights) if self.is_lstm else torch.gru_cell(step, state, *weights)
            outputs.append(state[0] if self.is_lstm else state)
        return torch.stack(outputs[::order], dim=self.time), state

    def train(self, mode: bool = True) -> Recurrence:
        vars(self)["_original"].train(mode)
        return super().train(mode)

    def reset_parameters(self) -> None:
        vars(self)["_original"].reset_parameters()

    def _apply(self, *args: Any, **kwargs: Any) -> Recurrence:
        vars(self)["_original"]._apply(*args, **kwargs)  # It keeps the weights in the one block that cuDNN wants.
        return self
