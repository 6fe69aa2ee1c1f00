"""What crosses between host and device: a step's arguments as micro-batches, and their outputs as one."""

from __future__ import annotations

from typing import Any, Iterator

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ...assembly.batch import EXTENTS
from ...assembly.statics import leaves, static_part
from ...sources.nested.tensors import map_tensors
from ..parser import check_tensor
from .enums import OutputMode
from .errors import Error
from .options import Options

#: The device has one width of integer. Torch on the CPU indexes with 64 bits, so that stands in for it.
_INWARD = {torch.float64: torch.float32, torch.bfloat16: torch.float32, torch.int32: torch.int64}
_OUTWARD = {torch.float64: torch.float32, torch.int64: torch.int32}
_SAME_OPTIONS = "Give the loader and the model the same options."


def split(name: str, argument: Any, count: int) -> list[Any]:
    """One argument, as each of `count` micro-batches sees it."""
    argument = _as_parsed(name, argument, count)
    for label, tensor in _tensors(argument, name):
        check_tensor(label, tensor)
        if tensor.is_complex() or tensor.layout != torch.strided or not tensor.is_cpu:
            raise Error(f"{label} is complex, sparse or on another device.\nPass a real, dense tensor on the CPU.")
        if (len(tensor) if tensor.dim() else 1) % count:
            raise Error(
                f"{label} has the shape {list(tensor.shape)}, which does not split into {count} micro-batches "
                f"on dimension 0.\n{_SAME_OPTIONS}"
            )

    def part(at: int) -> Any:
        return map_tensors(argument, lambda tensor: _to_device(tensor.tensor_split(count)[at] if count > 1 else tensor))

    return [part(at) for at in range(count)]


def _as_parsed(name: str, value: Any, count: int) -> Any:
    """With each graph as `PyGArgsParser` hands it over."""

    def parse(graph: Any) -> Any:
        # The device cannot know this, and would compute nonsense wherever the lengths happen to divide.
        if EXTENTS in vars(graph) and (held := len(vars(graph)[EXTENTS].tables)) != count:
            raise Error(f"{name} holds {held} micro-batches, but the model's options ask for {count}.\n{_SAME_OPTIONS}")
        return static_part(graph)

    if isinstance(value, BaseData):
        return parse(value)
    if isinstance(value, dict):
        return {key: _as_parsed(name, inside, count) for key, inside in value.items()}
    if isinstance(value, (list, tuple)):
        return getattr(value, "_make", type(value))([_as_parsed(name, inside, count) for inside in value])
    return value


def _to_device(tensor: Tensor) -> Tensor:
    dtype = _INWARD.get(tensor.dtype, tensor.dtype)
    return tensor.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)


def to_host(output: Any, options: Options) -> Any:
    """One micro-batch's output, in the types that the device returns."""
    for name, tensor in _tensors(output, "output"):
        check_tensor(name, tensor)
        check_finite(name, tensor, options)
    return map_tensors(output, lambda tensor: tensor.detach().to(_OUTWARD.get(tensor.dtype, tensor.dtype), copy=True))


def check_finite(name: str, tensor: Tensor, options: Options) -> None:
    if options.Precision.floating_point_exceptions and not tensor.isfinite().all():
        raise Error(f"Floating-point exception: {name} holds an infinity or a NaN.\nLook for a division by pad rows.")


def join(outputs: list[Any], options: Options) -> Any:
    """A step's output. `outputs` has each micro-batch's, with the replicas side by side."""
    replicas, mode, period = options.replication_factor, options.output_mode, options.output_return_period

    def joined(tensors: tuple[Tensor, ...]) -> Tensor:
        rounds = torch.stack(tensors).unflatten(0, (-1, replicas))
        if mode is OutputMode.Sum:
            rounds = rounds.sum(0, keepdim=True).to(rounds.dtype)
        kept = (rounds[-1:] if mode is OutputMode.Final else rounds[period - 1 :: period]).flatten(0, 1)
        return kept[0] if len(kept) == 1 else kept.reshape(-1, *kept.shape[2:])

    columns = map(joined, zip(*([tensor for _, tensor in _tensors(output, "")] for output in outputs)))
    return map_tensors(outputs[0], lambda _: next(columns))


def _tensors(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    return ((label, leaf) for label, leaf in leaves(value, name) if isinstance(leaf, Tensor))
