"""From datasets and the numbers that a user gives to a budget."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Sequence, Union

from torch.utils.data import Dataset as TorchDataset

from .errors import whole_number
from .planning.budget import costs
from .planning.fitting import Demand
from .planning.shapes import MAX_SHAPES
from .planning.sizes import SizeTable
from .planning.strategies import FixedSizeStrategy
from .schema.axes import EDGE, NODE, Axis
from .schema.fields import require_schema
from .sources.examine import AnySchema, Hints, examine
from .sources.objects import with_headroom
from .sources.opening import open_source
from .sources.scan import graphs_of, is_indexed
from .sources.seeding import seeded
from .sources.source import Dataset, Settings, Source

#: A count that holds for every type, or counts by type or key.
Counts = Union[int, "Mapping[Any, int]"]


def graph_slots(name: str, value: object) -> int:
    return whole_number(name, value, 2, " (one slot is kept for padding)")


def checked_shapes(max_shapes: object, options: object = None) -> int:
    """`options` are PopTorch's, if any."""
    if (count := whole_number("max_shapes", max_shapes, 1)) > MAX_SHAPES:
        raise ValueError(f"max_shapes={count} is past the limit of {MAX_SHAPES}, as each is compiled.\nLower it.")
    if count > 1 and options is not None:
        raise ValueError(
            f"PopTorch compiles one shape and never another, so options= cannot go with max_shapes={count}.\n"
            "Leave out max_shapes, and any smaller_shapes of the budget."
        )
    return count


def checked_counts(name: str, counts: Counts, least: int) -> Any:
    """A count, or a dict of them."""
    if isinstance(counts, Mapping):
        return {key: whole_number(f"{name}[{key!r}]", count, least) for key, count in counts.items()}
    return whole_number(name, counts, least)


def count_for(axis: Axis, counts: Counts) -> int | None:
    """What a count, or a dict of them, says of an axis; `None` if nothing."""
    if not isinstance(counts, Mapping):
        return counts
    return next((counts[name] for name in axis.names if name in counts), None)


def given_rows(schema: AnySchema, num_nodes: Counts | None, num_edges: Counts | None) -> dict[int, int]:
    """By axis number, the rows that the user has fixed."""
    given = {}
    for kind, counts in ((NODE, num_nodes), (EDGE, num_edges)):
        if counts is not None:
            counts = checked_counts(f"num_{kind}s", counts, int(kind == NODE))
            each = {at: count_for(axis, counts) for at, axis in enumerate(schema.axes) if axis.kind == kind}
            found = {at: count for at, count in each.items() if count is not None}
            if len(found) < (len(counts) if isinstance(counts, dict) else 1):
                raise ValueError(f"num_{kind}s={counts!r} names {kind}s that the graphs lack.\nLeave those out.")
            given.update(found)
    return given


def demand_of(source: Source, strategy: FixedSizeStrategy, shuffle: bool, any_order: bool = False) -> Demand:
    any_order = any_order or source.variation.random or not is_indexed(source.dataset)
    axes = source.schema.axes if source.schema else ()
    return Demand(costs(axes, planned_sizes(source).whole), strategy, shuffle, any_order)


def planned_sizes(source: Source) -> SizeTable:
    """The sizes that a named strategy plans by: with headroom, if they are random."""
    return SizeTable.of(with_headroom(source.sizes.whole)) if source.variation.random else source.sizes


def demands_of(
    dataset: Dataset, strategy: object, shuffle: object, settings: Settings
) -> tuple[AnySchema, list[Demand]]:
    """The one schema of a dataset or a list of them, and what each asks of a budget."""
    datasets = list(dataset) if _holds_datasets(dataset) else [dataset]
    strategies, shuffles = _each("strategy", strategy, datasets), _each("shuffle", shuffle, datasets)
    sources = [open_source(each, settings) for each in datasets]
    schemas = [source.schema for source in sources if source.schema]
    if any(schema != schemas[0] for schema in schemas):  # Only all of them together show the types and axes.
        with seeded(0):
            items = itertools.chain.from_iterable(map(graphs_of, datasets))
            schemas[0] = require_schema(examine(items, None, Hints(settings.exclude, settings.axes))[0])
        sources = [open_source(each, replace(settings, axes={}, schema=schemas[0])) for each in datasets]
    demands = [demand_of(source, FixedSizeStrategy(a), bool(b)) for source, a, b in zip(sources, strategies, shuffles)]
    return require_schema(next(iter(schemas), None)), demands


def _holds_datasets(items: object) -> bool:
    """Lists of one length, and more of them than that length, are samples rather than datasets."""
    if not isinstance(items, (list, tuple)) or not items or not all(isinstance(i, (list, TorchDataset)) for i in items):
        return False
    return not all(isinstance(item, list) and len(item) == len(items[0]) < len(items) for item in items)


def _each(name: str, value: object, datasets: Sequence[Dataset]) -> list[object]:
    values = list(value) if isinstance(value, (list, tuple)) else [value] * len(datasets)
    if len(values) != len(datasets):
        raise ValueError(f"{name} has {len(values)} entries for {len(datasets)} datasets.\nGive one for each.")
    return values
