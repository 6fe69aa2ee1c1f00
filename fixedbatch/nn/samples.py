"""A few batches of a loader, taken without moving it."""

from __future__ import annotations

import copy
import random
from itertools import islice
from typing import Any, Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from .. import loaders
from ..assembly.micro import micro_batches
from ..loaders.fixed import FixedSizeDataLoader
from ..sources.scan import length_of
from ..sources.seeding import seeded
from .stretch import layout_of

#: Batches taken from the start, and batches searched for the short one where each must be made to be seen.
_FIRST, _SEARCHED = 2, 100


def sample_batches(loader: Any) -> list[Any]:
    """The first batches of an epoch, and the one with the fewest real graphs."""
    if isinstance(loader, Iterator):
        raise TypeError("An iterator would lose the batches that are checked.\nPass the loader, or a list of batches.")
    loader = _detached(loader, {})
    with seeded(0):
        if isinstance(loader, FixedSizeDataLoader) and loader.batch_sampler is not None:
            steps = _first_and_least(islice(loader.batch_sampler, length_of(loader) or _SEARCHED), len)
            loader = DataLoader(loader.dataset, batch_sampler=steps, collate_fn=loader.collate_fn)
        batches = (batch for step in islice(loader, _SEARCHED) if layout_of(step) for batch in micro_batches(step))
        chosen = _first_and_least((batch for batch in batches if _real_graphs(batch)), _real_graphs)
    if not chosen:
        raise ValueError("The loader has no batches.\nCheck the model on a dataset with at least one graph.")
    return chosen


def _real_graphs(batch: Any) -> int:
    return int(batch.graphs_mask.sum())


def _first_and_least(items: Iterator[Any], size: Any) -> list[Any]:
    first, least = list(islice(items, _FIRST)), None
    for item in items:
        if least is None or size(item) <= size(least):
            least = item
    return first if least is None else [*first, least]


def _detached(value: Any, memo: dict[int, Any]) -> Any:
    """A copy of the loaders, samplers and generators in `value`, without workers. The data is shared."""
    if id(value) in memo:
        return memo[id(value)]
    result = value
    if isinstance(value, torch.Generator):
        result = torch.Generator(value.device).set_state(value.get_state())
    elif isinstance(value, (np.random.Generator, np.random.RandomState, random.Random)):
        result = copy.deepcopy(value)
    elif type(value) in (list, dict, set):
        result = copy.copy(value)
    elif isinstance(value, (DataLoader, Sampler)) or type(value).__module__.startswith(loaders.__name__):
        if isinstance(value, tuple):
            return value._make(_detached(inside, memo) for inside in value)  # type: ignore[attr-defined]
        result = memo[id(value)] = object.__new__(type(value))
        vars(result).update({name: _detached(inside, memo) for name, inside in vars(value).items()})
        if isinstance(value, DataLoader):
            vars(result).update(num_workers=0, persistent_workers=False, timeout=0, _iterator=None)
    memo[id(value)] = result
    return result
