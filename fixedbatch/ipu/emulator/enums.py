"""PopTorch's enumerations, with its values."""

from enum import IntEnum


class OutputMode(IntEnum):
    """Which micro-batches' outputs a step returns. `Default` is `Final` in training and `All` in inference."""

    Final = 0
    EveryN = 1
    All = 2
    Sum = 3
    Default = 4


class ReductionType(IntEnum):
    """How the gradients of replicas and of accumulated micro-batches are joined."""

    Sum = 0
    Mean = 1
    NoReduction = 2


class DataLoaderMode(IntEnum):
    """For a loader's `mode=`: anything but `Sync` prefetches."""

    Sync = 0
    Async = 1
    AsyncRebatched = 2
