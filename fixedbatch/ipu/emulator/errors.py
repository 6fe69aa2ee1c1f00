"""The emulator's ways of refusing."""

from __future__ import annotations

import warnings

WAY_OUT = "Use it only where `not fixedbatch.ipu.is_emulated()`."

_WHY_NOT = {
    "needs the Poplar compiler and its executables": "compileAndExport load loadExecutable save useOfflineIpuTarget",
    "needs an IPU": "ipuHardwareVersion",
    "measures an IPU": "compilationTime cycleCount getComputeLatency getHostIpuLatency getIpuHostLatency getLatency "
    "getPerfCounters",
    "names tensors of the compiled graph": "anchorTensor getAnchoredTensor getIpuTensorId getTensorNames",
    "runs code that is written for Poplar": "custom_op",
    "replaces the inputs with the device's own random numbers": "enableSyntheticData",
    "decodes speech and text with a kernel of the device's": "ctc_beam_search_decoder",
}


class Error(RuntimeError):
    """The model or its inputs would fail on the device, or need something that is not emulated."""


class RecoverableError(Error):
    """A fault of the hardware that a reset mends. The emulator has none."""


class UnrecoverableError(Error):
    """A fault of the hardware that a reset does not mend. The emulator has none."""


class ConfigFileError(Error):
    """A line of an options file is no call of an option."""


class ArgumentError(Error, AssertionError, ValueError):
    """An argument that PopTorch refuses. It does so with any of these three classes, and programs may catch each."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def require_type(name: str, value: object, kind: type | tuple[type, ...]) -> None:
    if not isinstance(value, kind):
        kinds = " or ".join(each.__name__ for each in (kind if isinstance(kind, tuple) else [kind]))
        raise ArgumentError(f"{name} must be of type {kinds}, but is a {type(value).__name__}.")


def warn(message: str) -> None:
    """For what an IPU would refuse or do in silence, where the emulator can go on."""
    warnings.warn(message, stacklevel=4)


def not_emulated(name: str) -> AttributeError:
    reasons = (why for why, names in _WHY_NOT.items() if name.rpartition(".")[2] in names.split())
    why = next(reasons, "is no name of PopTorch 3.4 that it knows")
    return AttributeError(f"The emulator does not model {name}, which {why}.\n{WAY_OUT}")
