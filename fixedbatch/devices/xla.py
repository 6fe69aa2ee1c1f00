"""Letting torch_xla's `MpDeviceLoader` and `send_cpu_data_to_device` move a batch."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch_xla.utils.utils import DataWrapper

from ..sources.nested.tensors import tensors_of, with_tensors


class _BatchWrapper(DataWrapper):
    def get_tensors(self) -> list[Tensor]:
        return tensors_of(self)

    def from_tensors(self, tensors: list[Tensor]) -> Any:
        return with_tensors(self, tensors)


def register(cls: type) -> None:
    # torch_xla asks `isinstance` of a plain class, so only a base will do. It goes last, behind PyG's `__init__`.
    if not issubclass(cls, DataWrapper):
        cls.__bases__ += (_BatchWrapper,)
