"""The shapes that a model runs in, which all of its loaders share."""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass
from typing import Dict, Hashable, Iterable, Iterator, Mapping, NamedTuple, Sequence

from torch import Tensor
from torch_geometric.data.data import BaseData

from ..planning.budget import Budget
from ..schema import pyg
from ..schema.axes import StoreKey
from ..schema.fields import Schema

#: Real rows by the name of their axis. The graphs are under `None`.
Capacity = Dict[Hashable, int]
#: Training takes the shapes of evaluation too, unless those have this many times the rows.
_WORTH_A_SHAPE = 1.02


class Needs(NamedTuple):
    """What the batches of one loader ask for."""

    schema: Schema
    #: From the smallest up.
    budgets: Sequence[Budget]
    #: Whether its order is random, as that of a loader for training is.
    random: bool


@dataclass(frozen=True, eq=False)
class Note:
    """A batch as its loader made it."""

    schema: Schema
    sizes: Mapping[tuple[StoreKey, str], Sequence[int]]


class Shapes:
    """Evaluation has room for every loader. Training keeps to the shuffled ones, whose budget is far tighter."""

    def __init__(self) -> None:
        self._needs: list[Needs] = []
        self._by_mode: dict[bool, list[Capacity]] = {}
        #: By axis, the most rows of one graph.
        self.per_graph: Capacity = {}
        self._held: weakref.WeakValueDictionary[Note, BaseData] = weakref.WeakValueDictionary()
        self._latest: BaseData | None = None

    def add(self, needs: Needs) -> int:
        """Make room for a loader. Returns the number that `note` knows it by."""
        self._needs.append(needs)
        tight, wide = _merged([each for each in self._needs if each.random] or self._needs), _merged(self._needs)
        alike = all(rows <= tight[-1].get(name, 0) * _WORTH_A_SHAPE for name, rows in wide[-1].items())
        self._by_mode = {True: wide if alike else tight, False: wide}
        tops = [each.budgets[-1] for each in self._needs]
        self.per_graph = _most(dict(zip((axis.name for axis in top.axes), top.per_graph.tolist())) for top in tops)
        return len(self._needs) - 1

    def of(self, training: bool) -> list[Capacity]:
        """From the smallest up."""
        return self._by_mode[training]

    def note(self, batch: BaseData, loader: int) -> None:
        """Remember a batch for as long as the script holds it, since it tells what a model's arguments are."""
        held = [(store, *item) for store, values in pyg.attributes(batch).items() for item in values.items()]
        sizes = {(store, name): value.shape for store, name, value in held if isinstance(value, Tensor)}
        self._latest = self._held[Note(self._needs[loader].schema, sizes)] = batch

    def held(self) -> Iterator[tuple[Note, BaseData]]:
        """Those batches, from the latest back."""
        return reversed(list(self._held.items()))


def _merged(needs: Sequence[Needs]) -> list[Capacity]:
    """The largest shapes of all are merged, then the second largest, and so on."""
    depth = max(len(each.budgets) for each in needs)
    ranks = ([each.budgets[max(-rank, -len(each.budgets))] for each in needs] for rank in range(depth, 0, -1))
    return [_most(map(_capacity, budgets)) for budgets in ranks]


def _capacity(budget: Budget) -> Capacity:
    return {None: budget.slots, **dict(zip((axis.name for axis in budget.axes), budget.room(budget.slots).tolist()))}


def _most(capacities: Iterable[Capacity]) -> Capacity:
    most: Capacity = {}
    for name, rows in itertools.chain.from_iterable(capacity.items() for capacity in capacities):
        most[name] = max(rows, most.get(name, 0))
    return most
