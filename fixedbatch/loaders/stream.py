"""Batches from an `IterableDataset`, planned a window at a time."""

from __future__ import annotations

import itertools
from typing import Any, Iterator

import numpy as np
import torch
from torch.utils.data import IterableDataset

from ..assembly.batch import Losses
from ..assembly.memory.transport import for_sending
from ..planning.plan import NO_IDS
from ..planning.planner import Planner
from ..planning.steps import close_steps, whole_steps
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..sources.indexed import SAMPLE
from .collater import GraphPadder
from .parts import Forwarder

#: How many steps' worth of graphs are read at a time, at the least. `BinPack` chooses among them.
_WINDOW_STEPS = {FixedSizeStrategy.BinPack: 16}


class BatchStream(Forwarder, IterableDataset):
    """Yields padded steps, and `Losses` for skipped graphs. In a worker, it reads that worker's stream."""

    def __init__(self, dataset: Any, padder: GraphPadder, strategy: FixedSizeStrategy, drop_last: bool) -> None:
        super().__init__(dataset)
        self._padder, self._strategy, self._drop_last = padder, strategy, drop_last

    def __len__(self) -> int:
        return len(self.__wrapped__)

    def __iter__(self) -> Iterator[Any]:
        padder, style, strategy = self._padder, self._padder.style, self._strategy
        window = max(SAMPLE, (padder.options.num_graphs - 1) * style.repeats * _WINDOW_STEPS.get(strategy, 1))
        stream, seed = iter(self.__wrapped__), int(torch.randint(2**62, ()))
        held: list[Any] = []
        tables: list[np.ndarray] = []
        names, done, final = NO_IDS, 0, False
        while not final:
            graphs = list(itertools.islice(stream, window))
            final = len(graphs) < window
            if graphs:
                reader, engine = padder.engine(graphs)
                new, done = np.arange(done, done + len(graphs)), done + len(graphs)
                held, names, tables = held + graphs, np.append(names, new), [*tables, reader.sizes(graphs, new)]
            if not held:
                continue
            sizes, order = np.concatenate(tables), np.arange(len(held))
            if style.over_size is OverSizeStrategy.Skip:
                fits = (sizes <= engine.budget.capacity).all(axis=1)
                order = order[fits]
                if not fits.all():
                    yield Losses(names[~fits].tolist(), [], np.zeros_like(sizes[0]))
            plan = Planner(sizes, engine.budget, strategy, style.over_size, self._drop_last, False).in_order(
                order, final
            )
            plan, rest = (
                (whole_steps(plan, style.repeats, self._drop_last), plan) if final else close_steps(plan, style.repeats)
            )
            for at in range(0, plan.num_batches, style.repeats):
                bounds = plan.bounds[at : at + style.repeats + 1]
                ids = plan.ids[bounds[0] : bounds[-1]]
                yield padder.pad(
                    [held[i] for i in ids.tolist()], bounds - bounds[0], names[ids], seed := seed + style.repeats
                )
            held, names, tables = [held[i] for i in rest.ids.tolist()], names[rest.ids], [sizes[rest.ids]]


def send(item: Any) -> Any:
    return item if isinstance(item, Losses) else for_sending(item)
