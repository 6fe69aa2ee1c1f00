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
    """

    def __init__(self, axes: Sequence[Axis], rows: Sequence[int] | np.ndarray, num_graphs: int) -> None:
        self.axes = tuple(axes)
        self.rows = np.array(rows, dtype=np.int64)
        self.capacity = self.rows - spare_rows(axes)
        #: By axis, the most nodes that one graph has, and the most edges that one node has.
        self.per_graph = self.capacity
        self.num_graphs = num_graphs
        self.slots = num_graphs - 1
        for axis, count in zip(axes, self.rows):
            if count < axis.spare:
                raise ValueError(f"{axis.setting}={count} is too small: padding alone needs {axis.spare} {axis.label}.")

    @classmethod
    def holding(cls, axes: Sequence[Axis], capacity: np.ndarray, slots: int, multiple: int = 1) -> Budget:
        rows = np.maximum(np.ceil(capacity).astype(np.int64) + spare_rows(axes), 1)  # Devices refuse empty tensors.
        return cls(axes, -(-rows // multiple) * multiple, slots + 1)

    def rigid(self, over_size: OverSizeStrategy) -> np.ndarray:
        """Which axes the over-size strategy cannot trim."""
        soft = [over_size.trims_nodes or (over_size.trims_edges and axis.links) for axis in self.axes]
        return ~np.array(soft, dtype=bool)

    def error(self, who: str, load: np.ndarray, advice: str, among: np.ndarray | bool = True) -> OverSizeError:
        """Say why `load`, the rows of `who` on each axis, does not fit."""
        at = int(np.argmax((load > self.capacity) & among))
        axis = self.axes[at]
        kept = f", as padding needs {axis.spare}" if axis.spare and load[at] <= self.rows[at] else ""
        return OverSizeError(
            f"{who} has {load[at]} {axis.label}, but {axis.setting}={self.rows[at]} leaves room for "
            f"{self.capacity[at]}{kept}.\nRaise {axis.setting} to {load[at] + axis.spare}, or {advice}."
        )

    def check_count(self, count: int, who: str) -> None:
        """Insist that `count` graphs leave a slot for padding."""
        if count > self.slots:
            raise OverSizeError(
                f"{who} has {count} graphs, but num_graphs={self.num_graphs} leaves room for {self.slots}, "
                f"as padding needs one slot.\nRaise num_graphs to {count + 1}, or make smaller batches."
            )


def spare_rows(axes: Sequence[Axis]) -> np.ndarray:
    return np.array([axis.spare for axis in axes], dtype=np.int64)


def name_graphs(ids: Sequence[int] | np.ndarray) -> str:
    """Name the graphs of one batch in a message."""
    if len(ids) == 1:
        return f"graph {ids[0]}"
    more = f" and {len(ids) - 4} more" if len(ids) > 4 else ""
    return f"the batch of graphs {', '.join(map(str, ids[:4]))}{more}"
