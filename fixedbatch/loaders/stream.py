"""Batches from an `IterableDataset`, planned a window at a time."""

from __future__ import annotations

import itertools
from typing import Any, Iterator

import numpy as np
import torch
from torch.utils.data import IterableDataset

from ..collate.batch import Losses
from ..collate.collater import GraphPadder
from ..data.source import SAMPLE
from ..planning.plan import NO_IDS
from ..planning.planner import Planner
from ..planning.rng import derive_seed
from ..planning.steps import close_steps, whole_steps
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from .parts import Forwarder

#: How many steps' worth of graphs are read at a time. `BinPack` chooses among them.
_WINDOW_STEPS = {FixedSizeStrategy.BinPack: 16}


class BatchStream(Forwarder, IterableDataset):
    """Yields padded steps, and `Losses` for skipped graphs. In a worker, it reads that worker's stream."""

    def __init__(self, dataset: Any, padder: GraphPadder, strategy: FixedSizeStrategy, drop_last: bool) -> None:
        super().__init__(dataset)
        self._padder, self._strategy, self._drop_last = padder, strategy, drop_last

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __iter__(self) -> Iterator[Any]:
        style = self._padder.style
        window = (self._padder.options.num_graphs - 1) * style.repeats * _WINDOW_STEPS.get(self._strategy, 1)
        stream, seed = iter(self.__wrapped__), int(torch.randint(2**62, ()))
        held: list[Any] = []
        names, done, final = NO_IDS, 0, False
        while not final:
            wanted = window if done or self._padder.options.schema else max(window, SAMPLE)
            graphs = list(itertools.islice(stream, wanted))
            final = len(graphs) < wanted
            if graphs:
                reader, padder = self._padder.engine(graphs)
                new = np.arange(done, done + len(graphs))
                held, names, done = [*held, reader.read(graphs, new)], np.append(names, new), done + len(graphs)
            if not held:
                return
            columns = type(held[0]).concat(held)
            sizes, order = columns.sizes(), np.arange(len(names))
            if style.over_size is OverSizeStrategy.Skip:
                fits = (sizes <= padder.budget.capacity).all(axis=1)
                order = order[fits]
                if not fits.all():
                    yield Losses(names[~fits].tolist(), [], np.zeros_like(sizes[0]))
            planner = Planner(sizes, padder.budget, self._strategy, style.over_size, self._drop_last, exact=False)
            plan = planner.in_order(order, final)
            if final:
                plan = whole_steps(plan, style.repeats, self._drop_last)
            else:
                plan, rest = close_steps(plan, style.repeats)
            called = names[plan.ids]
            for at in range(0, plan.num_batches, style.repeats):
                seed = derive_seed(seed)
                yield padder.pad(columns, plan.ids, plan.bounds[at : at + style.repeats + 1], called, seed)
            if not final:
                held, names = [columns.take(rest.ids)] if len(rest.ids) else [], names[rest.ids]


def unchanged(item: Any) -> Any:
    return item
