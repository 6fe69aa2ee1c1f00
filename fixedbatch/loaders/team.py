"""Who shares an epoch: the micro-batches of a step, and the ranks."""

from __future__ import annotations

from typing import Any, NamedTuple

from torch.utils.data import DistributedSampler


class Team(NamedTuple):
    #: Micro-batches in a step.
    repeats: int = 1
    rank: int = 0
    ranks: int = 1
    #: The seed that all ranks share, where one was given.
    seed: int | None = None

    @property
    def group(self) -> int:
        """Batches in one step of all ranks together."""
        return self.repeats * self.ranks


def team_of(options: Any, sampler: DistributedSampler[Any] | None = None) -> Team:
    """Read a `poptorch.Options`, or the emulator's, and a `DistributedSampler`."""
    team = Team()
    if options is not None:
        if not hasattr(options, "device_iterations"):
            raise TypeError(
                f"options must be a poptorch.Options or fixedbatch.ipu.Options, but is a {type(options).__name__}.\n"
                "A budget goes in fixed_size_options."
            )
        inputs = options.replication_factor // options.input_group_size
        repeats = options.device_iterations * inputs * options.Training.gradient_accumulation
        seed = options.random_seed if options.exists("random_seed") else None
        team = Team(repeats, options.Distributed.processId, options.Distributed.numProcesses, seed)
    if sampler is not None:
        if team.ranks > 1:
            raise ValueError("Both options.Distributed and sampler shard the dataset.\nLeave out the sampler.")
        return Team(team.repeats, sampler.rank, sampler.num_replicas, sampler.seed)
    # Hosts must agree on the plan, and their own generators need not agree.
    return team._replace(seed=0) if team.ranks > 1 and team.seed is None else team
