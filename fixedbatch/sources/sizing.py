"""From datasets and the numbers that a user gives to a budget."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch.utils.data import Dataset

from ..errors import whole_number
from ..planning.fitting import Demand
from ..planning.strategies import FixedSizeStrategy
from ..schema.axes import EDGE, NODE, Axis
from ..schema.fields import require_schema
from .examine import AnySchema
from .indexed import Source
from .scan import is_indexed
from .zip_source import sources_with_one_schema


def graph_slots(name: str, value: Any) -> int:
    return whole_number(name, value, 2, " (one slot is kept for padding)")


def checked_counts(name: str, counts: Any, least: int) -> Any:
    """A count, or a dict of them."""
    if isinstance(counts, Mapping):
        return {key: whole_number(f"{name}[{key!r}]", count, least) for key, count in counts.items()}
    return whole_number(name, counts, least)


def count_for(axis: Axis, counts: Any) -> Any:
    """What a count, or a dict of them, says of an axis; `None` if nothing."""
    if not isinstance(counts, Mapping):
        return counts
    return next((counts[name] for name in axis.names if name in counts), None)


def given_rows(schema: AnySchema, num_nodes: Any, num_edges: Any) -> dict[int, int]:
    """By axis number, the rows that the user has fixed."""
    given = {}
    for kind, counts in ((NODE, num_nodes), (EDGE, num_edges)):
        if counts is not None:
            counts = checked_counts(f"num_{kind}s", counts, int(kind == NODE))
            found = {at: count_for(axis, counts) for at, axis in enumerate(schema.axes) if axis.kind == kind}
            found = {at: count for at, count in found.items() if count is not None}
            if len(found) < (len(counts) if isinstance(counts, dict) else 1):
                raise ValueError(f"num_{kind}s={counts!r} names {kind}s that the graphs lack.\nLeave those out.")
            given.update(found)
    return given


def demand_of(source: Source, strategy: FixedSizeStrategy, shuffle: bool, any_order: bool = False) -> Demand:
    return Demand(source.sizes, strategy, shuffle, any_order or source.random or not is_indexed(source.dataset))


def demands_of(
    dataset: Any, strategy: Any, shuffle: Any, exclude_keys: Any, axes: Any
) -> tuple[AnySchema, list[Demand]]:
    """The one schema of a dataset or a list of them, and what each asks of a budget."""
    datasets = list(dataset) if _holds_datasets(dataset) else [dataset]
    strategies, shuffles = _each("strategy", strategy, datasets), _each("shuffle", shuffle, datasets)
    sources = sources_with_one_schema(datasets, exclude_keys, axes)
    demands = [demand_of(source, FixedSizeStrategy(a), b) for source, a, b in zip(sources, strategies, shuffles)]
    return require_schema(next((source.schema for source in sources if source.schema), None)), demands


def _holds_datasets(items: Any) -> bool:
    """Lists of one length, and more of them than that length, are samples rather than datasets."""
    if not isinstance(items, (list, tuple)) or not items or not all(isinstance(i, (list, Dataset)) for i in items):
        return False
    return not all(isinstance(item, list) and len(item) == len(items[0]) < len(items) for item in items)


def _each(name: str, value: Any, datasets: list[Any]) -> list[Any]:
    values = list(value) if isinstance(value, (list, tuple)) else [value] * len(datasets)
    if len(values) != len(datasets):
        raise ValueError(f"{name} has {len(values)} entries for {len(datasets)} datasets.\nGive one for each.")
    return values
