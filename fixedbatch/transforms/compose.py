"""Several transforms as one."""

from __future__ import annotations

from typing import Callable, Iterable

from ..assembly.collator import Batch


class Compose:
    """Applies transforms in order. Each is any function from a batch to a batch.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.transforms import Compose, DropEdges, MaskFeatures
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> augment = Compose([DropEdges(0.2), MaskFeatures(0.1)])
        >>> augment(FixedSizeDataLoader(graphs, batch_size=8).first()).num_graphs
        8
    """

    def __init__(self, transforms: Iterable[Callable[[Batch], Batch]]) -> None:
        self.transforms = list(transforms)
        for transform in self.transforms:
            if not callable(transform):
                raise TypeError(f"Compose needs functions from a batch to a batch, but got {transform!r}.")

    @property
    def torch_only(self) -> bool:
        return all(getattr(transform, "torch_only", False) for transform in self.transforms)

    def __call__(self, batch: Batch) -> Batch:
        for transform in self.transforms:
            batch = transform(batch)
        return batch

    def __repr__(self) -> str:
        return f"Compose({self.transforms})"
