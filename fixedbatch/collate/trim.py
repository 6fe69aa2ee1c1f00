"""Removing nodes or edges until a batch fits.

Each candidate row draws a time of removal, and a row that points at another goes no later than it does.
Trimming then takes the earliest moment at which the batch fits.
"""

from __future__ import annotations

from typing import Iterator, NamedTuple

import numpy as np
import torch

from ..axes import EDGE
from ..data.columns import Columns
from ..data.sampled import SEEDS
from ..data.schema import GRAPHS, Field
from ..planning.budget import Budget, name_graphs
from ..planning.plan import running_total
from ..planning.strategies import OverSizeStrategy
from .runner import index_error

_ADVICE = "choose an over_size_strategy that trims them; even then a graph keeps one node, and all its seeds"


class _Link(NamedTuple):
    """One component of an index field: for each row along `axis`, a row along `target`."""

    field: Field
    axis: int
    target: int
    rows: np.ndarray


def trim(columns: Columns, names: np.ndarray, budget: Budget, how: OverSizeStrategy, seed: int) -> Columns:
    """Trim a compact copy of a batch's graphs, which this may overwrite."""
    trimmer = _Trimmer(columns, names, budget, np.random.default_rng(seed))
    axes = range(len(budget.axes))
    for axis in axes if how.trims_nodes else ():
        if not budget.axes[axis].links:
            trimmer.remove_nodes(axis)
    for axis in axes:
        if budget.axes[axis].links and how.trims_edges:
            trimmer.remove_links(axis)
        elif budget.axes[axis].links:
            trimmer.remove_nodes(axis)
    load = np.array([alive.sum() for alive in trimmer.alive], dtype=np.int64)
    if (load > budget.capacity).any():
        raise budget.error(f"After trimming, {name_graphs(names)}", load, _ADVICE)
    return trimmer.compact()


class _Trimmer:
    def __init__(self, columns: Columns, names: np.ndarray, budget: Budget, rng: np.random.Generator) -> None:
        self.columns, self.names, self.budget, self.rng = columns, names, budget, rng
        self.sizes = columns.sizes()
        self.owner = [np.repeat(np.arange(len(names)), counts) for counts in self.sizes.T]
        self.alive = [np.ones(len(owner), dtype=bool) for owner in self.owner]
        self.links = list(self._find_links())
        self.sampled = any(field.name == SEEDS for field in columns.schema.fields)
        self.safe = self._protect()

    def remove_nodes(self, axis: int) -> None:
        """Make `axis` fit by removing its rows or, if those link other rows, the nodes that they link."""
        reached, pending = set(), [axis]
        while pending:
            reached.add(here := pending.pop())
            if self.budget.axes[here].links:
                pending += {link.target for link in self.links if link.axis == here} - reached
        times = {}
        for each in sorted(reached):
            if not self.budget.axes[each].links:
                count = len(self.alive[each])
                # A sampler lists nodes hop by hop, and the farthest matter least.
                times[each] = np.linspace(1, 0, count) if self.sampled else self.rng.random(count)
        self._remove(axis, times)

    def remove_links(self, axis: int) -> None:
        """Make `axis` fit by removing its rows, an edge together with its reverse."""
        ends = self._ends(axis)
        if ends is None:
            self._remove(axis, {axis: self.rng.random(len(self.alive[axis]))})
            return
        group = {axis: ends}
        for other in range(len(self.alive)):
            theirs = self._ends(other)
            if other != axis and theirs and _mirrors(ends, theirs):
                group[other] = theirs
        keys = [_edge_keys(*pair) for pair in group.values()]
        number = np.unique(np.concatenate(keys), axis=0, return_inverse=True)[1].reshape(-1)
        times = np.split(self.rng.random(len(number))[number], np.cumsum([len(key) for key in keys])[:-1])
        self._remove(axis, dict(zip(group, times)))

    def compact(self) -> Columns:
        """The rows that are left, with their indices renumbered."""
        before = [running_total(alive) for alive in self.alive]
        starts = np.stack([counts[rows] for counts, rows in zip(before, self.columns.starts.T)], axis=1)
        links, values = iter(self.links), []
        for field, column in zip(self.columns.schema.fields, self.columns.parts[0]):
            for target, view in field.components(column) if field.targets else ():
                if target != GRAPHS:
                    rows = next(links).rows
                    view.copy_(torch.from_numpy(before[target][rows] - starts[self.owner[target][rows], target]))
            if field.axis != GRAPHS:
                kept = torch.from_numpy(np.flatnonzero(self.alive[field.axis]))
                column = column.index_select(field.dim, kept.to(column.device))
            values.append(column)
        return Columns(self.columns.schema, [values], starts)

    def _find_links(self) -> Iterator[_Link]:
        schema = self.columns.schema
        for field, column in zip(schema.fields, self.columns.parts[0]):
            for target, view in field.components(column) if field.targets else ():
                if target == GRAPHS:
                    continue
                graphs = np.arange(len(self.names))
                owner = graphs.repeat(field.unit) if field.axis == GRAPHS else self.owner[field.axis]
                local, limit = view.numpy().astype(np.int64), self.sizes[owner, target]
                for at in np.flatnonzero((local < 0) | (local >= limit))[:1]:
                    raise index_error(schema, field, self.names[owner[at]], local[at], target, limit[at])
                yield _Link(field, field.axis, target, local + self.columns.starts[owner, target])

    def _protect(self) -> list[np.ndarray]:
        """Rows that must stay: seeds, what a graph-level index names, a node of each graph, and their targets."""
        safe = [~alive for alive in self.alive]
        for field, column in zip(self.columns.schema.fields, self.columns.parts[0]):
            if field.name == SEEDS and field.axis != GRAPHS:
                safe[field.axis] |= column.cpu().numpy().astype(bool)
        for link in self.links:
            if link.axis == GRAPHS:
                safe[link.target][link.rows] = True
        nodes = [at for at, axis in enumerate(self.budget.axes) if not axis.links]
        anchored = np.zeros(len(self.names), dtype=bool)
        for axis in sorted(nodes, key=lambda at: (not safe[at].any(), -self.budget.capacity[at])):
            has = np.bincount(self.owner[axis][safe[axis]], minlength=len(self.names)) > 0
            # Each type keeps a node of each graph too, if it has the room.
            wanted = (self.sizes[:, axis] > 0) & ~has & (~anchored | (self.budget.capacity[axis] >= len(has)))
            safe[axis][self.columns.starts[:-1][wanted, axis] + self.rng.integers(self.sizes[wanted, axis])] = True
            anchored |= has | wanted
        count = -1
        while count < (count := sum(int(rows.sum()) for rows in safe)):
            for link in self.links:
                if link.axis != GRAPHS:
                    safe[link.target][link.rows[safe[link.axis]]] = True
        return safe

    def _remove(self, axis: int, drawn: dict[int, np.ndarray]) -> None:
        excess = int(self.alive[axis].sum() - self.budget.capacity[axis])
        if excess <= 0:
            return
        times = [np.where(safe, np.inf, drawn.get(at, np.inf)) for at, safe in enumerate(self.safe)]
        settled = False
        while not settled:
            settled = True
            for link in self.links:
                if link.axis != GRAPHS and (times[link.target][link.rows] < times[link.axis]).any():
                    times[link.axis] = np.minimum(times[link.axis], times[link.target][link.rows])
                    settled = False
        moment = min(np.partition(times[axis][self.alive[axis]], excess - 1)[excess - 1], 1.0)
        for alive, time in zip(self.alive, times):
            alive &= time > moment

    def _ends(self, axis: int) -> tuple[_Link, _Link] | None:
        links = [link for link in self.links if link.axis == axis]
        main = [link for link in links if link.field.name == "edge_index"] or links
        is_edge = len(main) == 2 and (self.budget.axes[axis].kind == EDGE or main[0].target == main[1].target)
        return (main[0], main[1]) if is_edge else None


def _edge_keys(source: _Link, target: _Link) -> np.ndarray:
    """Rows that are equal for an edge and its reverse, and differ between parallel edges."""
    one, other = source.rows + (source.target << 40), target.rows + (target.target << 40)
    order = np.lexsort((one, other))
    new = np.ones(len(order), dtype=bool)
    new[1:] = (np.diff(one[order]) != 0) | (np.diff(other[order]) != 0)
    copy = np.empty_like(order)
    copy[order] = np.arange(len(order)) - np.flatnonzero(new)[np.cumsum(new) - 1]
    return np.stack([np.minimum(one, other), np.maximum(one, other), copy], axis=1)


def _mirrors(ends: tuple[_Link, _Link], others: tuple[_Link, _Link]) -> bool:
    """Whether one edge type is the reverse of another."""
    if (ends[0].target, ends[1].target) != (others[1].target, others[0].target):
        return False
    pairs = [np.stack([a.rows, b.rows])[:, np.lexsort((a.rows, b.rows))] for a, b in (ends, others[::-1])]
    return np.array_equal(pairs[0], pairs[1])
