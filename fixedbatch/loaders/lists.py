"""`DataListLoader`."""

from __future__ import annotations

from typing import Any

from ..assembly.unpadded.collators import FunctionCollator
from ..epochs.ranks import StepOptions
from ..sources.source import Dataset
from .plain import UnpaddedLoader, open_samples


class DataListLoader(UnpaddedLoader):
    """Yields lists of graphs, as `torch_geometric.nn.DataParallel` takes them.

    Args:
        options: PopTorch's or the emulator's `Options`. Each list then holds the graphs of a whole step.
        **kwargs: Arguments of `torch.utils.data.DataLoader`.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import DataListLoader
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> len(DataListLoader(graphs, batch_size=16).first())
        16
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        shuffle: bool | None = False,
        *,
        options: StepOptions = None,
        **kwargs: Any,
    ) -> None:
        collator = FunctionCollator(kwargs.pop("collate_fn", None) or list)
        self._set_up_like_torch(open_samples(dataset), collator, batch_size, shuffle, options, kwargs, join=False)
