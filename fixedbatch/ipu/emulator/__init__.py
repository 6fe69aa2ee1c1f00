"""PopTorch on the CPU: it computes what the device would, and refuses what the device or it cannot do."""

from __future__ import annotations

from typing import Any

from . import optim
from .enums import DataLoaderMode, OutputMode, ReductionType
from .errors import Error, not_emulated
from .executor import PoplarExecutor, inferenceModel, trainingModel
from .losses import identity_loss
from .options import Options

__all__ = [
    "DataLoaderMode",
    "Error",
    "Options",
    "OutputMode",
    "PoplarExecutor",
    "ReductionType",
    "identity_loss",
    "inferenceModel",
    "ipuHardwareIsAvailable",
    "optim",
    "trainingModel",
]


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    return False


def __getattr__(name: str) -> Any:
    raise not_emulated(f"poptorch.{name}")
