"""The emulator's `poptorch.Options`."""

from __future__ import annotations

import copy
import os
from typing import Any, ClassVar, TypeVar

import torch

from ...errors import whole_number
from .enums import OutputMode, ReductionType
from .errors import not_emulated

G = TypeVar("G", bound="_Group")


class _Group:
    """Settings that change through their methods only, until a model has been made with them."""

    _name: ClassVar[str]
    #: Methods that cannot change a result. They are accepted, and do nothing.
    _harmless: ClassVar[tuple[str, ...]] = ()
    _frozen = False

    def __getattr__(self, name: str) -> Any:
        if name in self._harmless:
            return lambda *args, **kwargs: self._set()
        raise not_emulated(f"{self._name}.{name}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{self._name}.{name} cannot be assigned.\nCall its method, as in deviceIterations(4).")

    def exists(self, option: str) -> bool:
        return option in vars(self)

    def _set(self: G, **values: Any) -> G:
        if self._frozen:
            raise AttributeError("These options are frozen, since a model was made with them.\nChange a clone().")
        vars(self).update(values)
        return self

    def _freeze(self, frozen: bool = True) -> None:
        for group in [self, *(value for value in vars(self).values() if isinstance(value, _Group))]:
            vars(group)["_frozen"] = frozen


class _Training(_Group):
    _name = "Options.Training"

    def __init__(self) -> None:
        self.gradientAccumulation(1).accumulationAndReplicationReductionType(ReductionType.Mean)

    def gradientAccumulation(self, gradient_accumulation: int) -> _Training:
        """Micro-batches that each replica runs for one update of the weights."""
        return self._set(gradient_accumulation=whole_number("gradient_accumulation", gradient_accumulation, 1))

    def accumulationAndReplicationReductionType(self, reduction_type: ReductionType) -> _Training:
        if reduction_type is not ReductionType.Mean and reduction_type is not ReductionType.Sum:
            raise ValueError(f"reduction_type must be ReductionType.Mean or .Sum, but is {reduction_type!r}.")
        return self._set(accumulation_and_replication_reduction_type=reduction_type)


class _Distributed(_Group):
    _name = "Options.Distributed"

    def __init__(self) -> None:
        self.setEnvVarNames("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK")

    def configureProcessId(self, process_id: int, num_processes: int) -> _Distributed:
        process_id = whole_number("process_id", process_id, 0)
        num_processes = whole_number("num_processes", num_processes, process_id + 1, f" for process_id={process_id}")
        return self._set(processId=process_id, numProcesses=num_processes)

    def setEnvVarNames(self, var_num_processes: str, var_process_id: str) -> _Distributed:
        return self.configureProcessId(int(os.getenv(var_process_id, 0)), int(os.getenv(var_num_processes, 1)))

    def disable(self) -> _Distributed:
        return self.configureProcessId(0, 1)


class _Precision(_Group):
    _name = "Options.Precision"

    def __init__(self) -> None:
        self.enableFloatingPointExceptions(False)

    def enableFloatingPointExceptions(self, enabled: bool) -> _Precision:
        """Refuse an infinity or a NaN in the loss, a gradient or an output."""
        return self._set(floating_point_exceptions=bool(enabled))


class Options(_Group):
    """The options that decide what a step holds and computes. Every setter returns the object it belongs to."""

    _name = "Options"
    _harmless = (
        "autoRoundNumIPUs",
        "disableModuleNamescope",
        "enableExecutableCaching",
        "enableProfiling",
        "logDir",
        "maxRepeatLogs",
        "modelName",
        "relaxOptimizerAttributesChecks",
        "setAvailableMemoryProportion",
        "showCompilationProgressBar",
        "useIpuId",
        "useIpuModel",
    )

    def __init__(self) -> None:
        self._set(Training=_Training(), Distributed=_Distributed(), Precision=_Precision(), input_group_size=1)
        self.deviceIterations(1).replicationFactor(1).outputMode(OutputMode.Default).broadcastBuffers(True)

    def deviceIterations(self, device_iterations: int) -> Options:
        """Updates of the weights, or rounds of inference, in one step."""
        return self._set(device_iterations=whole_number("device_iterations", device_iterations, 1))

    def replicationFactor(self, replication_factor: int) -> Options:
        """Copies of the model, each with its own micro-batches and buffers."""
        return self._set(replication_factor=whole_number("replication_factor", replication_factor, 1))

    def outputMode(self, output_mode: OutputMode, output_return_period: int | None = None) -> Options:
        if not isinstance(output_mode, OutputMode):
            raise ValueError(f"output_mode must be an OutputMode, but is {output_mode!r}.")
        every = output_mode is OutputMode.EveryN
        period = whole_number("output_return_period", output_return_period, 1) if every else 1
        return self._set(output_mode=output_mode, output_return_period=period)

    def defaultOutputMode(self) -> bool:
        return self.output_mode is OutputMode.Default

    def broadcastBuffers(self, broadcast_buffers: bool = True) -> Options:
        """Replicas may change their buffers, as BatchNorm does, only if this is `False`."""
        return self._set(broadcast_buffers=bool(broadcast_buffers))

    def randomSeed(self, random_seed: int) -> Options:
        """Seed torch, and the loaders that are given these options."""
        self._set(random_seed=whole_number("random_seed", random_seed, 0))
        torch.manual_seed(random_seed)
        return self

    def clone(self) -> Options:
        """A copy that is not frozen."""
        options = copy.deepcopy(self)
        options._freeze(False)
        return options
