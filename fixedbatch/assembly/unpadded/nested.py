"""Collating nested samples without a budget."""

from __future__ import annotations

from typing import Any, Callable, Collection, Sequence

import torch
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from ...errors import SchemaError
from ...schema.survey import Ids
from ...sources.formats import format_of
from ...sources.nested import tree as trees
from .native import batch_natively
from .sequences import as_tensors, pad_tensors


def collate(
    samples: Sequence[object],
    automatic_padding: bool | str = False,
    padding_value: float = 0,
    *,
    follow_batch: Collection[str] | None = None,
    exclude_keys: Collection[str] | None = None,
) -> Any:
    """Batch samples that are graphs, tensors, numbers, strings, or dicts, tuples, lists and dataclasses of them.

    Graphs of PyG and of each `GraphFormat` become that library's own batch, tensors are stacked, numbers become a
    tensor and strings a list. `register_collate` adds types.

    Args:
        automatic_padding: Make each tensor of one or more dimensions a `Padded(values, lengths)`. With
            "shapes", `lengths` always gives whole shapes.
        padding_value: What pads those tensors. Bool tensors are padded with `False`.
        follow_batch: As in PyG, for its graphs.
        exclude_keys: Likewise.

    Examples:
        >>> import torch
        >>> from fixedbatch import collate
        >>> samples = [{"words": torch.tensor([7, 8])}, {"words": torch.tensor([9])}]
        >>> collate(samples, automatic_padding=True)["words"].lengths
        tensor([2, 1])
    """

    def batch_graphs(name: str, graphs: list[BaseData]) -> Batch:
        return Batch.from_data_list(graphs, follow_batch, exclude_keys)

    return collate_fields(samples, range(len(samples)), automatic_padding, padding_value, batch_graphs)


def collate_fields(
    samples: Sequence[object],
    ids: Ids,
    padding: bool | str,
    value: float,
    batch_graphs: Callable[[str, list[BaseData]], Batch],
) -> Any:
    if len(samples) == 0:
        raise ValueError("There are no samples to collate.\nPass at least one.")
    tree, fields = trees.split(samples, ids)
    batched = []
    for (name, kind), values in zip(tree.fields(), fields):
        if kind == trees.GRAPH:
            batched.append(
                batch_natively(own, values, ids) if (own := format_of(values[0])) else batch_graphs(name, values)
            )
        elif kind == trees.TENSOR and padding and values[0].ndim:
            batched.append(pad_tensors(as_tensors(values), name, ids, value, whole=padding == "shapes" or None))
        else:
            batched.append(collate_plain(name, kind, values, ids))
    return tree.build(iter(batched))


def collate_plain(name: str, kind: str, values: list[Any], ids: Ids) -> Any:
    if kind == trees.NUMBER:
        return torch.tensor(values, dtype=torch.float if isinstance(values[0], float) else None)
    if kind == trees.CUSTOM:
        return trees.registered(values[0])(values)  # type: ignore[misc]
    if kind != trees.TENSOR:
        return values if kind == trees.TEXT else None
    try:
        return torch.stack(as_tensors(values))
    except RuntimeError as error:
        for index, value in zip(ids, values):
            if value.shape != values[0].shape:
                raise SchemaError(
                    f"In sample {index}, {trees.describe(name)} has the shape {list(value.shape)}, but in sample "
                    f"{ids[0]} it has {list(values[0].shape)}.\nPass automatic_padding=True."
                ) from error
        raise
