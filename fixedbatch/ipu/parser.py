"""Passing graphs and batches to a PopTorch model."""

from __future__ import annotations

import sys
from typing import Iterable, Iterator

from torch import Tensor
from torch_geometric.data.data import BaseData

from ..assembly.batch import FixedSizeBatch
from ..assembly.statics import leaves, static_part
from ..sources.nested.tensors import with_tensors
from .integers import check_fits_int32


class PyGArgsParser:
    """PopTorch's `ICustomArgParser` for any PyG graph or batch. Batches of this library get it by themselves.

    The model receives the tensors and numbers. Strings and other objects stay on the host, because PopTorch would
    keep the first batch's for ever.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from fixedbatch import PyGArgsParser
        >>> parser, data = PyGArgsParser(), Data(x=torch.ones(2, 1))
        >>> parser.reconstruct(data, (2 * tensor for tensor in parser.yieldTensors(data))).x.tolist()
        [[2.0], [2.0]]
    """

    def __init__(self) -> None:
        if poptorch := sys.modules.get("poptorch"):
            poptorch.ICustomArgParser.register(PyGArgsParser)

    def yieldTensors(self, struct: BaseData) -> Iterator[Tensor]:
        for name, leaf in leaves(struct, "batch"):
            if isinstance(leaf, Tensor):
                check_tensor(name, leaf)
                yield leaf

    def reconstruct(self, original_structure: BaseData, tensor_iterator: Iterable[Tensor]) -> BaseData:
        """Takes only as many tensors as the graph has. They may be a whole step's or one micro-batch's."""
        return with_tensors(static_part(original_structure), tensor_iterator)


def register(cls: type) -> None:
    """PopTorch prefers the parser of an exact type to a base class's, which `poptorch_geometric` may have claimed."""
    sys.modules["poptorch"].registerCustomArgParser(cls, PyGArgsParser())


def registerCustomArgParsers() -> None:
    """Let PopTorch take any graph or batch."""
    if sys.modules.get("poptorch"):
        for cls in (*FixedSizeBatch.__subclasses__(), BaseData):
            register(cls)


def check_tensor(name: str, tensor: Tensor) -> None:
    """Refuse on the host, and by name, what the device would refuse without one or silently change."""
    if not tensor.numel():
        raise ValueError(
            f"{name} has the shape {list(tensor.shape)}, and the IPU has no tensors of size zero.\n"
            "In a batch, give its axis a budget of at least 1, or leave it out with exclude_keys."
        )
    check_fits_int32(name, tensor)
