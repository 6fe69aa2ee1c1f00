"""A budget, and the one rule for what fits it."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ..errors import OverSizeError
from ..schema.axes import Axis
from .strategies import OverSizeStrategy

SKIP_ADVICE = "pass over_size_strategy=OverSizeStrategy.Skip to leave it out"


class Budget:
    """The rows of a padded batch on each axis, and its graph slots.

    Real graphs may take `capacity` rows, which is `rows` less those kept for padding, and `slots` slots.
    Where a free slot takes a row, a graph that fills the slot gives that back. So it is the graphs' `costs` that
    must fit the capacity, and their sizes that must fit the `room`. On most axes these are the same.
    """

    def __init__(self, axes: Sequence[Axis], rows: Sequence[int] | np.ndarray, num_graphs: int) -> None:
        self.axes = tuple(axes)
        self.rows = np.array(rows, dtype=np.int64)
        self.per_slot = _per_slot(axes)
        self.capacity = self.rows - spare_rows(axes, num_graphs - 1)
        #: By axis, the most nodes that one graph has, and the most edges that one node has.
        self.per_graph = self.room(1)
        self.num_graphs = num_graphs
        self.slots = num_graphs - 1
        for axis, count, kept in zip(axes, self.rows, self.rows - self.capacity):
            if count < kept:
                raise ValueError(f"{axis.setting}={count} is too small: padding alone needs {kept} {axis.label}.")

    @classmethod
    def holding(cls, axes: Sequence[Axis], capacity: np.ndarray, slots: int, multiple: int = 1) -> Budget:
        rows = np.maximum(
            np.ceil(capacity).astype(np.int64) + spare_rows(axes, slots), 1
        )  # Devices refuse empty tensors.
        return cls(axes, -(-rows // multiple) * multiple, slots + 1)

    def room(self, count: int) -> np.ndarray:
        """The rows that so many graphs may have together."""
        return self.capacity + self.per_slot * count

    def rigid(self, over_size: OverSizeStrategy) -> np.ndarray:
        """Which axes the over-size strategy cannot trim."""
        soft = [over_size.trims_nodes or (over_size.trims_edges and axis.links) for axis in self.axes]
        return ~np.array(soft, dtype=bool)

    def error(
        self, who: str, load: np.ndarray, advice: str, among: np.ndarray | bool = True, count: int = 1
    ) -> OverSizeError:
        """Say why `load`, the cost of the `count` graphs `who` on each axis, does not fit."""
        at = int(np.argmax((load > self.capacity) & among))
        axis, load, room = self.axes[at], load + self.per_slot * count, self.room(count)[at]
        spare = self.rows[at] - room
        kept = f", as padding needs {spare}" if spare and load[at] <= self.rows[at] else ""
        return OverSizeError(
            f"{who} has {load[at]} {axis.label}, but {axis.setting}={self.rows[at]} leaves room for "
            f"{room}{kept}.\nRaise {axis.setting} to {load[at] + spare}, or {advice}."
        )

    def check_count(self, count: int, who: str) -> None:
        """Insist that `count` graphs leave a slot for padding."""
        if count > self.slots:
            raise OverSizeError(
                f"{who} has {count} graphs, but num_graphs={self.num_graphs} leaves room for {self.slots}, "
                f"as padding needs one slot.\nRaise num_graphs to {count + 1}, or make smaller batches."
            )


def spare_rows(axes: Sequence[Axis], free_slots: int = 0) -> np.ndarray:
    return np.array([axis.spare + axis.per_slot * free_slots for axis in axes], dtype=np.int64)


def costs(axes: Sequence[Axis], sizes: np.ndarray) -> np.ndarray:
    """What graphs of these sizes take of a capacity."""
    return np.maximum(sizes - _per_slot(axes), 0) if sizes.size and any(axis.per_slot for axis in axes) else sizes


def _per_slot(axes: Sequence[Axis]) -> np.ndarray:
    return np.array([axis.per_slot for axis in axes], dtype=np.int64)


def name_graphs(ids: Sequence[int] | np.ndarray) -> str:
    """Name the graphs of one batch in a message."""
    if len(ids) == 1:
        return f"graph {ids[0]}"
    more = f" and {len(ids) - 4} more" if len(ids) > 4 else ""
    return f"the batch of graphs {', '.join(map(str, ids[:4]))}{more}"
