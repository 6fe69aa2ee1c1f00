"""PopTorch on the CPU: it computes what the device would, and refuses what the device or it cannot do."""

# ruff: noqa: F401, F403

from __future__ import annotations

from typing import NoReturn

from . import enums, ops, optim, options, profiling, testing
from .compiler import registerPostCompileHook, registerPreCompileHook
from .enums import *
from .errors import Error, RecoverableError, UnrecoverableError, not_emulated
from .executor import PoplarExecutor, inferenceModel, trainingModel
from .loaders import AsynchronousDataAccessor, DataLoader
from .ops import *
from .options import *
from .profiling import setLogLevel
from .program import isRunningOnIpu
from .streams import ICustomArgParser, registerCustomArgParser

#: The release whose source the emulator follows.
__version__ = "3.4.0+emulated"


def ipuHardwareIsAvailable(num_ipus: int = 1) -> bool:
    return False


def __getattr__(name: str) -> NoReturn:
    raise not_emulated(f"poptorch.{name}")
