"""A few batches of a loader, taken without moving it."""

from __future__ import annotations

from itertools import islice
from typing import Iterable, Iterator

import numpy as np
from torch_geometric.data import Batch

from ..assembly.batch import extents_in
from ..assembly.micro import micro_batches
from ..sources.seeding import Randomness
from .stretch import layout_of

#: Batches taken from the start, and steps searched for those with the most padding.
_FIRST, _SEARCHED = 2, 200


def sample_batches(loader: Iterable[Batch]) -> list[Batch]:
    """The first batches of an epoch, and for each axis the one with the fewest real rows."""
    if isinstance(loader, Iterator):
        raise TypeError("An iterator would lose the batches that are checked.\nPass the loader, or a list of batches.")
    with Randomness(None).running(last=True):
        steps = loader.extremes(_SEARCHED) if hasattr(loader, "extremes") else islice(loader, _SEARCHED)
        batches = (batch for step in steps if layout_of(step) for batch in micro_batches(step) if _rows(batch)[-1])
        chosen = list(islice(batches, _FIRST))
        least: dict[int, Batch] = {}
        for batch in batches:
            for axis, rows in enumerate(_rows(batch)):
                if axis not in least or rows <= _rows(least[axis])[axis]:
                    least[axis] = batch
    if not chosen:
        raise ValueError("The loader has no batches.\nCheck the model on a dataset with at least one graph.")
    return chosen + list({id(batch): batch for batch in least.values()}.values())


def _rows(batch: Batch) -> np.ndarray:
    """Its real rows on each axis, with the graphs last."""
    return extents_in(batch)[0].offsets(0)[:, -1]
