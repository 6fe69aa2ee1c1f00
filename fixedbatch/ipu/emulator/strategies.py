"""Execution strategies. They only place blocks on IPUs, so the emulator checks them and computes the same."""

from __future__ import annotations

from typing import Iterable, Sequence, TypeVar

from .enums import AutoStage, Liveness
from .errors import require, require_type

P = TypeVar("P", bound="_PhasedExecution")


class Stage:
    """Blocks that run together on one IPU."""

    def __init__(self, *block_ids: str) -> None:
        for block in block_ids:
            require_type("A block's id", block, str)
        self.blocks = block_ids
        self.placed: int | None = None

    def ipu(self, ipu: int) -> Stage:
        require_type("ipu", ipu, int)
        self.placed = ipu
        return self


class Phase:
    """Stages that run at one time, or the ids of the blocks of its only stage."""

    def __init__(self, *parts: Stage | str) -> None:
        stages, blocks = [p for p in parts if isinstance(p, Stage)], [p for p in parts if not isinstance(p, Stage)]
        require(not (stages and blocks), "A Phase takes either stages or the ids of blocks, but got both.")
        self.stages = stages or [Stage(*blocks)]

    def stage(self, idx: int) -> Stage:
        return self.stages[idx]

    def ipus(self, *ipus: int) -> None:
        require(len(ipus) == len(self.stages), f"The phase has {len(self.stages)} stages, but got {len(ipus)} IPUs.")
        for stage, ipu in zip(self.stages, ipus):
            stage.ipu(ipu)


class ExecutionStrategy:
    #: Whether stages overlap in time, so that a step must be long enough to fill them.
    overlaps = False

    def __init__(self, stages: Iterable[Stage], auto_stage: AutoStage = AutoStage.SameAsIpu) -> None:
        self._stages, self._auto_stage = list(stages), auto_stage
        self._numbers: dict[str, int] = {}
        for number, stage in enumerate(self._stages):
            for block in stage.blocks:
                require(block not in self._numbers, f"The block {block!r} is in more than one stage.")
                self._numbers[block] = number

    def stage(self, block_id: str) -> Stage:
        require(block_id in self._numbers, f"Unknown Block {block_id!r}: the strategy has {list(self._numbers)}.")
        return self._stages[self._numbers[block_id]]

    def ipus_of(self, blocks: Sequence[tuple[str, int | None]]) -> list[int]:
        """The IPU of each block that a model enters, given its id and the IPU that it asks for."""
        numbers, ipus = dict(self._numbers), []
        for block, asked in blocks:
            placed = self.stage(block).placed if self._numbers else None
            if block not in numbers and self._auto_stage is AutoStage.SameAsIpu:
                require(asked is not None, f"The block {block!r} has no IPU.\nGive it an ipu_id, or a Stage.")
            number = numbers.setdefault(block, len(numbers) + 1)
            ipus.append(next(ipu for ipu in (placed, asked, number) if ipu is not None))
        return ipus


class PipelinedExecution(ExecutionStrategy):
    """Stages, as `Stage`s, block ids or lists of them, or one `AutoStage`. Each works on another micro-batch."""

    overlaps = True

    def __init__(self, *stages: Stage | str | Sequence[str] | AutoStage) -> None:
        named = [stage for stage in stages if not isinstance(stage, AutoStage)]
        auto = [stage for stage in stages if isinstance(stage, AutoStage)]
        require(not auto or len(stages) == 1, "An AutoStage must be the strategy's only argument.")
        made = (s if isinstance(s, Stage) else Stage(s) if isinstance(s, str) else Stage(*s) for s in named)
        super().__init__(made, *auto)


class ShardedExecution(PipelinedExecution):
    """The same stages, one after the other."""

    overlaps = False


class _PhasedExecution(ExecutionStrategy):
    def __init__(self, *phases: Phase | Stage | str | list[Stage] | list[str]) -> None:
        require(phases, f"{type(self).__name__} needs its phases.")
        self._phases = [p if isinstance(p, Phase) else Phase(*p) if isinstance(p, list) else Phase(p) for p in phases]
        super().__init__(stage for phase in self._phases for stage in phase.stages)

    def phase(self, phase: int) -> Phase:
        require(isinstance(phase, int) and phase >= 0, f"A phase is a number from 0, and {phase!r} is none.")
        return self._phases[phase]

    def useSeparateBackwardPhase(self: P, use: bool = True) -> P:
        require_type("use", use, bool)
        return self


class SerialPhasedExecution(_PhasedExecution):
    """Phases that take turns on one group of IPUs."""

    def setTensorsLiveness(self, liveness: Liveness) -> SerialPhasedExecution:
        require_type("liveness", liveness, Liveness)
        return self


class ParallelPhasedExecution(_PhasedExecution):
    """Phases that alternate between two groups of IPUs."""

    def sendTensorsOffChipAfterFwd(self, off_chip: bool = True) -> ParallelPhasedExecution:
        require_type("off_chip", off_chip, bool)
        return self
