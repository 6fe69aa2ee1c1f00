"""What crosses between host and device: a step's arguments as micro-batches, and their outputs as one."""

from __future__ import annotations

import abc
import dataclasses
from typing import Any, Iterable, Iterator, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ...assembly.batch import EXTENTS
from ...assembly.statics import Spec, static_part
from ...sources.nested.tensors import tensors_of
from ...sources.nested.walk import walk
from ..parser import PyGArgsParser, check_tensor
from .enums import OutputMode
from .errors import Error, require
from .options import Options

#: The device has one width of integer. Torch on the CPU indexes with 64 bits, so that stands in for it.
_INWARD = {torch.float64: torch.float32, torch.bfloat16: torch.float32, torch.int32: torch.int64}
_OUTWARD = {torch.float64: torch.float32, torch.int64: torch.int32}
_SAME_OPTIONS = "Give the loader and the model the same options."


class ICustomArgParser(abc.ABC):
    """Finds the tensors in an argument of a class of the user's, and puts others in their place."""

    @abc.abstractmethod
    def yieldTensors(self, struct: Any) -> Iterable[Tensor]: ...

    @abc.abstractmethod
    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[Tensor]) -> object: ...


ICustomArgParser.register(PyGArgsParser)
_PARSERS: dict[type, ICustomArgParser] = {}


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser | None) -> None:
    """Use a parser for a class and its subclasses, or with `None` no longer. Graphs need none."""
    require(arg_parser is None or isinstance(arg_parser, ICustomArgParser), "arg_parser is no ICustomArgParser.")
    _PARSERS.pop(arg_data_type, None)
    # `flatten` reads a graph as this parser does, and names its tensors too.
    if arg_parser is not None and type(arg_parser) is not PyGArgsParser:
        _PARSERS[arg_data_type] = arg_parser


def _parser_of(value: object) -> ICustomArgParser | None:
    if not _PARSERS:
        return None
    return _PARSERS.get(type(value)) or next((p for cls, p in _PARSERS.items() if isinstance(value, cls)), None)


def _is_opaque(value: object) -> bool:
    """PopTorch itself sees only into dicts, lists and tuples."""
    return isinstance(value, BaseData) or dataclasses.is_dataclass(value) or _parser_of(value) is not None


class Flat(NamedTuple):
    """A nested value, taken apart as PopTorch does."""

    #: The value, with only the static part of each graph.
    structure: object
    #: By the expression that reaches each.
    tensors: dict[str, Tensor]
    #: As `statics.signature` gives it.
    signature: dict[str, object]
    #: The micro-batches in each graph that a loader has padded.
    counts: dict[str, int]

    def holding(self, tensors: Iterable[Tensor]) -> Any:
        """The same structure around other tensors."""
        remaining = iter(tensors)

        def put(leaf: object, _: str | None) -> object:
            if isinstance(leaf, Tensor):
                return next(remaining)
            return parser.reconstruct(leaf, remaining) if (parser := _parser_of(leaf)) else leaf

        return walk(self.structure, put, whole=_parser_of if _PARSERS else None)  # type: ignore[arg-type]


def flatten(values: dict[str, object]) -> Flat:
    """Take apart a model's arguments or its output, given by name."""
    flat = Flat({}, {}, {}, {})

    def note(leaf: object, name: str | None) -> object:
        if isinstance(leaf, Tensor):
            flat.tensors[str(name)], flat.signature[str(name)] = leaf, Spec(tuple(leaf.shape), leaf.dtype)
        elif parser := _parser_of(leaf):
            walk(list(parser.yieldTensors(leaf)), note, name=name)
        elif isinstance(leaf, BaseData):
            if EXTENTS in vars(leaf):
                flat.counts[str(name)] = len(vars(leaf)[EXTENTS].tables)
            return walk(static_part(leaf), note, name=name)
        elif not isinstance(leaf, (int, float, str)) and tensors_of([leaf, getattr(leaf, "__dict__", None)]):
            raise Error(
                f"{name} is a {type(leaf).__name__}, in which PopTorch would not find the tensors.\n"
                "Use a tuple or a dict, or call registerCustomArgParser."
            )
        else:
            flat.signature[str(name)] = leaf
        return leaf

    return flat._replace(structure={key: walk(v, note, whole=_is_opaque, name=key) for key, v in values.items()})


def split(arguments: Flat, count: int) -> list[list[Tensor]]:
    """The tensors of each of `count` micro-batches, as views of the host's."""
    for name, held in arguments.counts.items():
        # The device cannot know this, and would compute nonsense wherever the lengths happen to divide.
        if held != count:
            raise Error(f"{name} holds {held} micro-batches, but the model's options ask for {count}.\n{_SAME_OPTIONS}")
    for name, tensor in arguments.tensors.items():
        check_tensor(name, tensor)
        if tensor.is_complex() or tensor.layout != torch.strided or not tensor.is_cpu:
            raise Error(f"{name} is complex, sparse or on another device.\nPass a real, dense tensor on the CPU.")
        if count > 1 and (tensor.shape[0] if tensor.dim() else 1) % count:
            raise Error(
                f"{name} has the shape {list(tensor.shape)}, which does not split into {count} micro-batches "
                f"on dimension 0.\n{_SAME_OPTIONS}"
            )
    parts = [tensor.detach().chunk(count) if count > 1 else [tensor.detach()] for tensor in arguments.tensors.values()]
    return [[part[at] for part in parts] for at in range(count)]


def to_device(tensor: Tensor) -> Tensor:
    return tensor.to(_INWARD.get(tensor.dtype, tensor.dtype), copy=True, memory_format=torch.contiguous_format)


def check_finite(name: str, tensor: Tensor) -> None:
    if not tensor.isfinite().all():
        raise Error(f"Floating-point exception: {name} holds an infinity or a NaN.\nLook for a division by pad rows.")


class Outputs:
    """Gathers the outputs of a step's runs, of which there is one for each replica in each round."""

    def __init__(self, options: Options, rounds: int, checked: bool) -> None:
        self._mode, self._replicas, self._checked = options.output_mode, options.replication_factor, checked
        self._period = rounds if self._mode is OutputMode.Final else options.output_return_period
        self._kept: list[Flat] = []

    def add(self, output: object, round_: int) -> None:
        """PopART counts each replica's micro-batches for `EveryN`, whether they end an iteration or not."""
        kept = (round_ + 1) % self._period == 0
        if kept or self._checked:
            flat = flatten({"output": output})
            for name, tensor in flat.tensors.items():
                check_tensor(name, tensor)
                if self._checked:
                    check_finite(name, tensor)
                flat.tensors[name] = tensor.detach().to(_OUTWARD.get(tensor.dtype, tensor.dtype), copy=True)
            if kept:
                self._kept.append(flat)

    def joined(self) -> object:
        columns = zip(*(flat.tensors.values() for flat in self._kept))
        return self._kept[0].holding(map(self._join, columns))["output"]

    def _join(self, tensors: tuple[Tensor, ...]) -> Tensor:
        if self._mode is OutputMode.Sum:
            tensors = torch.stack(tensors).unflatten(0, (-1, self._replicas)).sum(0).to(tensors[0].dtype).unbind()
        return tensors[0] if len(tensors) == 1 else torch.cat(tensors) if tensors[0].dim() else torch.stack(tensors)
