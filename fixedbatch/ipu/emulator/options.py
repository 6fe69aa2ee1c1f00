"""The emulator's `poptorch.options`."""

from __future__ import annotations

import copy
import functools
import json
import os
import sys
from pathlib import Path
from typing import Any, ClassVar, Mapping, Sequence, TypeVar

import torch

from ...errors import whole_number
from . import enums
from .enums import CommGroupType, ConnectionType, MeanReductionStrategy, OutputMode, ReductionType, SyncPattern
from .errors import WAY_OUT, ConfigFileError, Error, not_emulated, require, require_type
from .ops.hints import Attribute, require_float
from .strategies import (
    ExecutionStrategy,
    ParallelPhasedExecution,
    Phase,
    PipelinedExecution,
    SerialPhasedExecution,
    ShardedExecution,
    Stage,
)

__all__ = [
    "Attribute",
    "ConfigFileError",
    "Options",
    "ParallelPhasedExecution",
    "Phase",
    "PipelinedExecution",
    "SerialPhasedExecution",
    "ShardedExecution",
    "Stage",
    "TensorLocationSettings",
]

G = TypeVar("G", bound="_Group")


class _Group:
    """Settings that change through their methods only, until a model or a loader has been made with them."""

    _name: ClassVar[str]
    #: Methods that cannot change a result beyond rounding, each with the type that PopTorch asks of its argument.
    _harmless: ClassVar[Mapping[str, type | tuple[type, ...]]] = {}
    _frozen = False

    def __getattr__(self, name: str) -> Any:
        if name not in self._harmless:
            raise not_emulated(f"{self._name}.{name}")

        def accept(*args: object, **kwargs: object) -> _Group:
            for value in (*args, *kwargs.values()):
                require_type(f"The argument of {name}", value, self._harmless[name])
            return self._set()

        return accept

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"{self._name}.{name} cannot be assigned.\nCall its method, as in deviceIterations(4).")

    def __repr__(self) -> str:
        values = (f"{name}={value!r}" for name, value in vars(self).items() if name != "_frozen")
        return f"{self._name}({', '.join(values)})"

    def exists(self, option: str) -> bool:
        return option in vars(self)

    def _set(self: G, **values: object) -> G:
        if self._frozen:
            raise AttributeError("These options are frozen, since they are in use.\nChange a clone().")
        vars(self).update(values)
        return self

    def _freeze(self, frozen: bool = True) -> None:
        for group in [self, *(value for value in vars(self).values() if isinstance(value, _Group))]:
            vars(group)["_frozen"] = frozen


class _Training(_Group):
    _name = "Options.Training"
    _harmless: ClassVar = {
        "setAutomaticLossScaling": object,
        "setConvolutionDithering": object,
        "setMeanAccumulationAndReplicationReductionStrategy": MeanReductionStrategy,
    }

    def __init__(self) -> None:
        self.gradientAccumulation(1).accumulationAndReplicationReductionType(ReductionType.Mean)

    def gradientAccumulation(self, gradient_accumulation: int) -> _Training:
        """Micro-batches that each replica runs for one update of the weights."""
        return self._set(gradient_accumulation=whole_number("gradient_accumulation", gradient_accumulation, 1))

    def accumulationAndReplicationReductionType(self, reduction_type: ReductionType) -> _Training:
        known = reduction_type is ReductionType.Mean or reduction_type is ReductionType.Sum
        require(known, f"reduction_type must be ReductionType.Mean or .Sum, but is {reduction_type!r}.")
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
    _harmless: ClassVar = {
        "enableStochasticRounding": object,
        "halfFloatCasting": object,
        "runningStatisticsAlwaysFloat": bool,
    }

    def __init__(self) -> None:
        self.enableFloatingPointExceptions(False)

    def enableFloatingPointExceptions(self, enabled: bool) -> _Precision:
        """Refuse an infinity or a NaN in the loss, a gradient or an output."""
        return self._set(floating_point_exceptions=bool(enabled))

    def setPartialsType(self, dtype: torch.dtype) -> _Precision:
        require_float("The partials type", dtype)
        return self._set()


class _Jit(_Group):
    _name = "Options.Jit"

    def traceModel(self, trace_model: bool) -> _Jit:
        require(not trace_model, "PopTorch no longer supports Jit.traceModel(True).")
        return self


class _Popart(_Group):
    _name = "Options._Popart"
    _harmless: ClassVar = {"setEngineOptions": dict, "setPatterns": (dict, int)}
    #: Keys that change what a step holds or computes, unless they are switched off.
    _decisive = (
        "accumulationAndReplicationReductionType",
        "accumulationFactor",
        "enableDistributedReplicatedGraphs",
        "globalReplicationFactor",
        "replicatedGraphCount",
        "syntheticDataMode",
    )

    def __init__(self) -> None:
        self._set(options={})

    def set(self, key: str, value: object) -> _Popart:
        require_type("key", key, str)
        if key in self._decisive and (value or key != "syntheticDataMode"):
            raise Error(f"The emulator does not model PopART's {key}, which changes the results.\n{WAY_OUT}")
        return self._set(options={**self.options, key: value})


class TensorLocationSettings(_Group):
    """Where one kind of tensor is kept."""

    _name = "TensorLocationSettings"
    _harmless: ClassVar = {
        **dict.fromkeys(["minElementsForOffChip", "minElementsForReplicatedTensorSharding"], int),
        **dict.fromkeys(["useIOTilesToLoad", "useIOTilesToStore", "useReplicatedTensorSharding"], bool),
        "useOnChipStorage": (bool, type(None)),
    }


class _TensorLocations(_Group):
    _name = "Options.TensorLocations"
    _harmless: ClassVar = {
        f"set{kind}Location": TensorLocationSettings for kind in ("Accumulator", "Activation", "Optimizer", "Weight")
    }

    def numIOTiles(self, num_tiles: int) -> _TensorLocations:
        require(num_tiles in range(32, 193, 2), f"numIOTiles must be even, from 32 to 192, but is {num_tiles!r}.")
        return self._set()


class Options(_Group):
    """The options that decide what a step holds and computes. Every setter returns the object it belongs to."""

    _name = "Options"
    _harmless: ClassVar = {
        **dict.fromkeys(["appendToLocationExcludes", "logDir"], str),
        **dict.fromkeys(["disableModuleNamescope", "enableExecutableCaching", "enableProfiling", "modelName"], object),
        **dict.fromkeys(["enableStableNorm", "logCycleCount", "relaxOptimizerAttributesChecks"], object),
        **dict.fromkeys(["showCompilationProgressBar", "sourceLocationExcludes", "useIpuModel"], object),
        "autoRoundNumIPUs": bool,
        "maxRepeatLogs": (int, type(None)),
        "syncPattern": SyncPattern,
        "useIpuId": int,
    }

    def __init__(self) -> None:
        self._set(Training=_Training(), Distributed=_Distributed(), Precision=_Precision(), Jit=_Jit())
        self._set(TensorLocations=_TensorLocations(), _Popart=_Popart())
        self.deviceIterations(1).replicationFactor(1).inputReplicaGrouping(1, CommGroupType.Consecutive)
        self.outputMode(OutputMode.Default).broadcastBuffers(True).connectionType(ConnectionType.Always)
        self.setExecutionStrategy(PipelinedExecution()).from_json(os.getenv("POPTORCH_DEFAULT_OPTIONS", "{}"))

    def deviceIterations(self, device_iterations: int) -> Options:
        """Updates of the weights, or rounds of inference, in one step."""
        return self._set(device_iterations=whole_number("device_iterations", device_iterations, 1))

    def replicationFactor(self, replication_factor: int) -> Options:
        """Copies of the model, each with its own micro-batches and buffers."""
        return self._set(replication_factor=whole_number("replication_factor", replication_factor, 1))

    def inputReplicaGrouping(self, input_group_size: int, input_group_type: CommGroupType) -> Options:
        """Give one micro-batch to each group of this many replicas."""
        require_type("input_group_type", input_group_type, CommGroupType)
        require(input_group_type is not CommGroupType.All, "input_group_type cannot be All.")
        size = whole_number(
            "input_group_size", 1 if input_group_type is CommGroupType.NoGrouping else input_group_size, 1
        )
        replicas = self.replication_factor
        require(replicas % size == 0, f"input_group_size={size} is no factor of the replication factor, {replicas}.")
        return self._set(input_group_size=size, input_cgt=input_group_type)

    def outputMode(self, output_mode: OutputMode, output_return_period: int | None = None) -> Options:
        require_type("output_mode", output_mode, OutputMode)
        every = output_mode is OutputMode.EveryN
        period = whole_number("output_return_period", output_return_period, 1) if every else 1
        return self._set(output_mode=output_mode, output_return_period=period)

    def defaultOutputMode(self) -> bool:
        return self.output_mode is OutputMode.Default

    def broadcastBuffers(self, broadcast_buffers: bool = True) -> Options:
        """Replicas may change their buffers, as BatchNorm does, only if this is `False`."""
        return self._set(broadcast_buffers=bool(broadcast_buffers))

    def updatableNamedBuffers(self, buffers: Sequence[str]) -> Options:
        """The buffers that `copyNamedBuffersToDevice` sends."""
        self._Popart.set("updatableNamedBuffers", list(buffers))
        return self

    def randomSeed(self, random_seed: int) -> Options:
        """Seed torch, the device, and the loaders that are given these options."""
        self._set(random_seed=whole_number("random_seed", random_seed, 0))
        torch.manual_seed(random_seed)
        return self

    def connectionType(self, connection_type: ConnectionType) -> Options:
        require_type("connection_type", connection_type, ConnectionType)
        return self._set(connection_type=connection_type)

    def setExecutionStrategy(self, strategy: ExecutionStrategy) -> Options:
        require_type("strategy", strategy, ExecutionStrategy)
        return self._set(execution_strategy=strategy)

    def setAvailableMemoryProportion(self, available_memory_proportion: Mapping[str, float]) -> Options:
        for key in available_memory_proportion:
            require(key[:3] == "IPU" and key[3:].isdigit(), f"The keys must be like 'IPU0', but one is {key!r}.")
        return self._set()

    def loadFromFile(self, filepath: str | Path) -> Options:
        """Run each line of a file, such as `deviceIterations(4)`, on these options. The lines are Python code."""
        names = {"options": self, "poptorch": sys.modules[str(__package__)]}
        for number, line in enumerate(map(str.strip, Path(filepath).read_text(encoding="utf-8").splitlines()), 1):
            if line and not line.startswith("#"):
                try:
                    exec(f"options.{line}", names)
                except SyntaxError as error:
                    raise ConfigFileError(
                        f"SyntaxError at line {number} of {filepath}: {error.msg}\n> {line}"
                    ) from None
        return self

    def from_json(self, string: str) -> Options:
        """Call options by name, as in `{"Training.gradientAccumulation": 2, "outputMode": "OutputMode.All"}`."""
        for name, value in json.loads(string).items():
            kind, _, member = str(value).partition(".")
            value = getattr(getattr(enums, kind, None), member, value)
            method: Any = functools.reduce(getattr, name.split("."), self)
            method(*(value if isinstance(value, list) else [value]))
        return self

    def clone(self) -> Options:
        """A copy that is not frozen."""
        return copy.deepcopy(self)

    def __deepcopy__(self, memo: dict[int, object]) -> Options:
        options = object.__new__(type(self))
        vars(options).update(copy.deepcopy(vars(self), memo))
        options._freeze(False)
        return options
