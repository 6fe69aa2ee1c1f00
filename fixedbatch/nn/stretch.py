"""Padding a batch further, until the length of a dimension tells its axis."""

from __future__ import annotations

import copy
import itertools
from typing import Collection, Iterator

import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ..assembly.batch import EXTENTS
from ..assembly.layout import ASSIGNMENT, MASK, POINTER, Layout
from ..assembly.micro import micro_batches
from ..schema import paths, pyg
from ..schema.fields import GRAPHS, OBJECT, Field
from ..schema.quantities import counted_axis
from ..sources.nested.tensors import map_leaves, tensors_of
from .rules.scope import NEEDS_MASKS, Rows


def layout_of(batch: object) -> Layout:
    """The layout of a padded batch that has masks."""
    extents = getattr(batch, "__dict__", {}).get(EXTENTS)
    if extents is None:
        raise TypeError(
            f"Expected a padded batch, but got a {type(batch).__name__}.\n"
            "Take it from a fixed-size loader or collater, as in next(iter(loader))."
        )
    if not any(output.role == MASK for output in extents.layout.outputs):
        raise ValueError(f"The batch has no masks.\n{NEEDS_MASKS}")
    return extents.layout


def axes_of(layout: Layout) -> list[Rows]:
    """The mask of each axis, with the graphs last."""
    masks = {output.field.axis: output.field for output in layout.outputs if output.role == MASK}
    spares = {**{at: axis.spare > 0 for at, axis in enumerate(layout.schema.axes)}, GRAPHS: True}
    return [Rows(0, masks[at].store, masks[at].name, spare) for at, spare in spares.items()]


def stretch(example: BaseData, taken: Collection[int]) -> tuple[BaseData, dict[int, Rows]]:
    """The same graphs with more padding, and its axes by their lengths, none of which is `taken`.

    Each index reaches the last row of the axis that it points into, and no other integer tensor does.
    """
    layout = layout_of(example)
    batch = micro_batches(example)[0]
    used = {*taken, *(size for field in layout.schema.fields for size in (*field.outer, *field.inner))}
    integers = [each for each in tensors_of(batch) if each.dtype in (torch.int32, torch.int64) and each.numel()]
    used.update(int(each.max()) + 1 for each in integers)
    reals = batch.__dict__[EXTENTS].offsets(0)[:, -1].tolist()
    lengths = []
    for rows in layout.rows:
        lengths.append(next(prime for prime in _primes(max(rows + 4, 36)) if prime not in used))
        used.add(lengths[-1])

    stores = pyg.stores(batch)
    for (key, store), held in zip(stores.items(), pyg.contents(stores.values())):
        outputs = [output for output in layout.outputs if output.field.store == key and output.field.path[0] in held]
        own = [at for at, axis in enumerate(layout.schema.axes) if axis.store == key] + [GRAPHS]
        for name in held.keys() - {output.field.path[0] for output in outputs}:
            value = held[name]
            if isinstance(value, Tensor) and value.dim():  # The user's addition, treated as `unpad` treats it.
                dim = batch.__cat_dim__(name, value, store) or 0
                along = [axis for axis in own if layout.rows[axis] == value.size(dim)]
                held[name] = _extended(value, dim, lengths[along[0]]) if len(along) == 1 else value
        for role, field, _, _ in outputs:
            value, length = paths.get(held, field.path), lengths[field.axis] * field.unit
            if field.form == OBJECT:
                value = value + [copy.copy(value[-1])] * (length - len(value))
            elif role == POINTER:
                value = torch.cat([_extended(value[:-1], 0, lengths[GRAPHS]), value.new_full((1,), length)])
            elif role == MASK:
                value = torch.cat([value, value.new_zeros(length - len(value))])
            elif role == ASSIGNMENT:
                value = torch.cat([value, value.new_full((length - len(value),), layout.rows[GRAPHS] - 1)])
                value[value == layout.rows[GRAPHS] - 1] = lengths[GRAPHS] - 1
            elif (counted := counted_axis(field, layout.schema)) is not None:
                last = value[-1:] + (lengths[counted] - layout.rows[counted])
                value = torch.cat([value[:-1], value.new_zeros(length - len(value), *value.shape[1:]), last])
            else:
                value = _extended(value, field.dim, length)
                _point_at_padding(field, value, layout.rows[field.axis] * field.unit, reals, lengths)
            paths.put(held, field.path, value)
    for store in layout.schema.stores:
        if store.stated and store.nodes is not None:
            stores[store.key].num_nodes = lengths[store.nodes]
    batch.__dict__["_slots"] = lengths[GRAPHS]
    return batch, dict(zip(lengths, axes_of(layout)))


def _point_at_padding(field: Field, index: Tensor, start: int, reals: list[int], lengths: list[int]) -> None:
    """From row `start` on, its parts take turns at the last row, so that an edge joins two different pad nodes."""
    parts = list(field.components(index)) if field.targets else []
    for turn, (target, part) in enumerate(parts):
        part[start:] = reals[target]
        part[start + turn :: len(parts)] = lengths[target] - 1


def _extended(value: Tensor, dim: int, length: int) -> Tensor:
    """`value` with its last row repeated."""
    if not value.size(dim):
        return value.new_zeros(*value.shape[:dim], length, *value.shape[dim:][1:])
    return value.index_select(dim, torch.arange(length, device=value.device).clamp(max=value.size(dim) - 1))


def _primes(above: int) -> Iterator[int]:
    """No product of lengths is a prime, and no sum of two."""
    return (n for n in itertools.count(above + 1) if all(n % factor for factor in range(2, int(n**0.5) + 1)))


def with_self_loop(batch: BaseData) -> BaseData:
    """A copy in which the first real edge among each type of nodes is a self-loop. Its target stays."""
    result, layout = map_leaves(batch, lambda tensor: tensor), layout_of(batch)
    held = pyg.attributes(result)
    for field in layout.schema.fields:
        edges = held[field.store].get("edge_index")
        if field.name == "edge_index" and len(set(field.targets)) == 1 and type(edges) is Tensor and edges.numel():
            held[field.store]["edge_index"] = torch.cat([edges[1:, :1].expand(2, 1), edges[:, 1:]], dim=1)
    return result
