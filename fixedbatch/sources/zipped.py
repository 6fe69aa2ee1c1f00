"""Datasets side by side."""

from __future__ import annotations

from typing import Any, Sequence

from torch.utils.data import Dataset, Subset


class ZipDataset(Dataset):
    def __init__(self, datasets: Sequence[Any]) -> None:
        self.datasets = tuple(datasets)
        len(self)

    def __len__(self) -> int:
        lengths = [len(dataset) for dataset in self.datasets]
        if len(set(lengths)) != 1:
            raise ValueError(
                f"zip_datasets needs datasets of one length, but theirs are {lengths}.\nCut them to match."
            )
        return lengths[0]

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(dataset[index] for dataset in self.datasets)


def zip_datasets(*datasets: Any) -> ZipDataset:
    """A dataset of tuples, one item from each dataset. Loaders give a tuple of aligned batches for it.

    Example:
        >>> pairs = zip_datasets(graphs[:50], graphs[50:])
        >>> left, right = FixedSizeDataLoader(pairs, batch_size=8, shuffle=True).first()
        >>> torch.equal(left.graph_ids, right.graph_ids)
        True
    """
    return ZipDataset(datasets)


def zipped_parts(dataset: Any) -> tuple[Any, ...] | None:
    """The datasets side by side in `dataset`, which may be a `Subset` of them, so that each can be viewed."""
    if type(dataset) is Subset:
        parts = zipped_parts(dataset.dataset)
        return parts and tuple(Subset(part, dataset.indices) for part in parts)
    return dataset.datasets if type(dataset) is ZipDataset else None
