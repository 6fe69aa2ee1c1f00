"""PopTorch's enumerations, with its values."""

from enum import Enum, IntEnum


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


class SharingStrategy(IntEnum):
    """How an asynchronous loader's process is started and fed."""

    SharedMemory = 0
    FileSystem = 1
    Fork = 2
    ForkServer = 3


class ConnectionType(IntEnum):
    """When the device is taken. With `Never` a model compiles, but does not run."""

    Always = 0
    OnDemand = 1
    Never = 2


class CommGroupType(IntEnum):
    """Which replicas form a group: all, neighbours, those a stride apart, or each alone."""

    All = 0
    Consecutive = 1
    Orthogonal = 2
    NoGrouping = 3


class VariableRetrievalMode(IntEnum):
    """Whether the host holds a grouped weight once for each group or once for each replica."""

    OnePerGroup = 0
    AllReplicas = 2


class AutoStage(IntEnum):
    """How blocks become stages where the strategy names none."""

    SameAsIpu = 0
    AutoIncrement = 1


class MeanReductionStrategy(IntEnum):
    """When the sum of gradients is divided."""

    Running = 0
    Post = 1
    PostAndLoss = 2


class HalfFloatCastingBehavior(IntEnum):
    """For `Precision.halfFloatCasting`, which PopTorch ignores."""

    FloatDowncastToHalf = 0
    HalfUpcastToFloat = 1
    Default = 2


class SyncPattern(IntEnum):
    """Which IPUs wait for each other."""

    Full = 0
    SinglePipeline = 1
    ReplicaAndLadder = 2


class Liveness(IntEnum):
    """When phased execution moves tensors off the chip."""

    AlwaysLive = 0
    OffChipAfterFwd = 1
    OffChipAfterFwdNoOverlap = 2
    OffChipAfterEachPhase = 3


class MultiConvPlanType(IntEnum):
    """Whether convolutions run side by side."""

    Parallel = 0
    Serial = 1


class MatMulSerializationMode(Enum):
    """The dimension along which a product is cut up."""

    InputChannels = "input_channels"
    ReducingDim = "reducing_dim"
    OutputChannels = "output_channels"
    Disabled = "none"


class OverlapMode(Enum):
    """Which loop hides a transfer."""

    NoOverlap = "no_overlap"
    OverlapAccumulationLoop = "overlap_accumulation_loop"
    OverlapDeviceIterationLoop = "overlap_device_iteration_loop"
