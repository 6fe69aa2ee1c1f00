"""Axes: the counts that vary from graph to graph, and how options and messages name them."""

from __future__ import annotations

from typing import NamedTuple, Tuple, Union

#: A node type, an edge type, or `None` for the attributes that sit on the graph itself.
StoreKey = Union[None, str, Tuple[str, str, str]]

NODE, EDGE, EXTRA = "node", "edge", "extra"
#: Where the kind of an axis is chosen, this stands for the graphs themselves.
GRAPH = "graph"


class Axis(NamedTuple):
    """The nodes of one type, the edges of one type, or any further count (faces, triplets)."""

    kind: str
    store: StoreKey = None
    #: The attributes that run along a further axis. Any of them names it.
    keys: tuple[str, ...] = ()
    #: Rows of the budget that are kept for padding.
    spare: int = 0
    #: Whether its rows link other rows, as edges and faces do.
    links: bool = False
    #: Further rows that each free slot before the last one takes, so that no slot is empty.
    per_slot: int = 0

    @property
    def name(self) -> StoreKey | tuple[StoreKey, str]:
        """Its key in a dict of budgets or sizes."""
        if self.kind != EXTRA:
            return f"num_{self.kind}s" if self.store is None else self.store
        return self.keys[0] if self.store is None else (self.store, self.keys[0])

    @property
    def names(self) -> list[object]:
        """Every key that means this axis, the most specific first."""
        return [self.name, *((self.store, key) for key in self.keys), *self.keys]

    @property
    def label(self) -> str:
        """What its rows are called in a message."""
        if self.kind == EXTRA:
            return f"rows of {self.name!r}"
        return f"{self.kind}s" if self.store is None else f"{self.store!r} {self.kind}s"

    @property
    def setting(self) -> str:
        """The option that sets its budget."""
        if self.kind == EXTRA:
            return f"extra_sizes[{self.name!r}]"
        return f"num_{self.kind}s" + ("" if self.store is None else f"[{self.store!r}]")
