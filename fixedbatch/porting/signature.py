"""Which axis each argument of a model runs along, and so how it is padded."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Hashable, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from ..assembly.assemble import BatchBuilder
from ..assembly.batch import Extents
from ..assembly.layout import ASSIGNMENT, MASK, POINTER, VALUE, Layout, Output
from ..assembly.padding import neutral_value
from ..planning.budget import Budget
from ..schema import pyg
from ..schema.axes import NODE, Axis
from ..schema.fields import GRAPHS, Field, Schema, Store
from ..schema.pyg import Attributes
from .arguments import Arguments

#: The role of a Python integer that counts the rows of an axis, as `data.num_graphs` does.
COUNT = "count"
#: Where the example holds the tensors that are not padded, so that the check converts their dtype too.
_OTHERS = "other_arguments"


class Place(NamedTuple):
    role: str
    field: Field


class Span(NamedTuple):
    """One axis of a call."""

    axis: Axis
    #: The name of the loaders' axis whose budget it goes by. The script may have made rows of its own.
    like: Hashable


@dataclass(frozen=True)
class Signature:
    """Lists of rows are by span, with the graphs last."""

    spans: tuple[Span, ...]
    #: By leaf. One without a place is passed on as it is.
    places: tuple[Place | None, ...]
    #: By leaf, the integers that are passed on. They may choose what the model does.
    numbers: tuple[tuple[int, int], ...]

    def measure(self, arguments: Arguments) -> list[int] | None:
        """The real rows of a call, or `None` if its leaves do not run along these axes."""
        placed = [(place, leaf) for place, leaf in zip(self.places, arguments.leaves) if place]
        found = [_rows(place, leaf) for place, leaf in placed]
        if arguments.num_graphs is not None:
            found.append((GRAPHS, arguments.num_graphs))
        elif not any(place.role != VALUE and axis == GRAPHS for (place, _), (axis, _) in zip(placed, found)):
            # Nothing states how many graphs there are, so they are counted as the model would.
            slots = [leaf for place, leaf in placed if place.role == ASSIGNMENT and leaf.numel()]
            found += [(GRAPHS, max(int(each.max()) for each in slots) + 1)] if slots else []
        counts = dict(found)
        if any(count < 0 or counts[axis] != count for axis, count in found):
            return None
        if any(arguments.leaves[at] != number for at, number in self.numbers):
            return None
        return [*(counts[at] for at in range(len(self.spans))), counts.get(GRAPHS, 1)]

    def rows(self, capacity: Sequence[int]) -> list[int]:
        """The padded rows that hold so many real ones."""
        return [*(max(rows + span.axis.spare, 1) for span, rows in zip(self.spans, capacity)), capacity[-1] + 1]

    def pad(self, arguments: Arguments, real: list[int], rows: list[int]) -> tuple[list[Any], Attributes]:
        """The padded leaves, and the masks by store."""
        pairs = list(zip(self.places, arguments.leaves))
        leaves = [_padded(place, leaf, real, rows) if place else leaf for place, leaf in pairs]
        device = next(leaf.device for place, leaf in pairs if place and place.role != COUNT)
        masks: Attributes = {}
        for field in self.masks:
            mask = torch.ones(rows[field.axis], dtype=torch.bool, device=device)
            mask[real[field.axis] :] = False
            masks.setdefault(field.store, {})[field.name] = mask
        return leaves, masks

    def example(self, arguments: Arguments, real: list[int], rows: list[int], per_graph: list[int]) -> BaseData:
        """A padded batch that holds the call's tensors, as `make_static` takes it."""
        layout, (leaves, masks) = self._layout(rows), self.pad(arguments, real, rows)
        layout.budget.per_graph = np.minimum(layout.budget.room(1), per_graph)
        tensors = [(place, leaf) for place, leaf in zip(self.places, leaves) if isinstance(leaf, Tensor)]
        values = [(place.field, leaf) for place, leaf in tensors if place]
        values += [(field, masks[field.store][field.name]) for field in self.masks]
        table = np.repeat(np.array(real)[None, :, None], rows[GRAPHS], axis=2)
        table[..., 0] = 0
        builder = BatchBuilder(layout, [field for field, _ in values])
        batch = builder.build([value for _, value in values], Extents(layout, table))
        batch[_OTHERS] = {str(at): leaf for at, (place, leaf) in enumerate(tensors) if not place}
        return batch

    def read(self, example: BaseData, arguments: Arguments) -> tuple[list[Any], Attributes, int]:
        """The leaves, the masks and the graph slots of an example that has been padded further, or unpadded."""
        held = pyg.attributes(example)
        masks: Attributes = {}
        for field in self.masks:
            masks.setdefault(field.store, {})[field.name] = held[field.store][field.name]
        rows = {field.axis: len(masks[field.store][field.name]) for field in self.masks}
        others, leaves = iter(held[None][_OTHERS].values()), []
        for place, leaf in zip(self.places, arguments.leaves):
            if place is None:
                leaves.append(next(others) if isinstance(leaf, Tensor) else leaf)
            else:
                leaves.append(
                    rows[place.field.axis] if place.role == COUNT else held[place.field.store][place.field.name]
                )
        return leaves, masks, rows[GRAPHS]

    @cached_property
    def masks(self) -> list[Field]:
        """By span, with the graphs last."""
        layout = self._layout(self.rows([1] * (len(self.spans) + 1)))
        return [output.field for output in layout.outputs if output.role == MASK]

    def _layout(self, rows: list[int]) -> Layout:
        axes, places = tuple(span.axis for span in self.spans), [place for place in self.places if place]
        nodes = {axis.store: at for at, axis in enumerate(axes) if axis.kind == NODE}
        keys = dict.fromkeys([None, *(axis.store for axis in axes), *(place.field.store for place in places)])
        stores = tuple(Store(key, nodes.get(key)) for key in keys)
        fields = tuple(place.field for place in places if place.role == VALUE)
        schema = Schema(HeteroData if len(stores) > 1 else Data, stores, axes, fields)
        layout = Layout(schema, Budget(axes, rows[:-1], rows[GRAPHS]), (), True, False)
        helpers = [place for place in places if place.role in (ASSIGNMENT, POINTER)]
        layout.outputs += [Output(role, replace(field, targets=()), ()) for role, field in helpers]
        return layout


def _rows(place: Place, leaf: Any) -> tuple[int, int]:
    """An axis, and the rows that a leaf says it has; -1 if the leaf has another shape than its field."""
    role, field = place
    if role == COUNT:
        return field.axis, leaf
    if role == POINTER:
        return GRAPHS, len(leaf) - 1
    count = leaf.size(field.dim) // field.unit
    return field.axis, count if leaf.shape == field.shape(count) else -1


def _padded(place: Place, leaf: Any, real: list[int], rows: list[int]) -> Any:
    role, field = place
    if role == COUNT:
        return rows[field.axis]
    if role == POINTER:
        total = rows[field.axis] * field.unit
        return torch.cat([leaf, leaf[-1:].expand(rows[GRAPHS] - len(leaf)), leaf.new_full((1,), total)])
    shape = field.shape(rows[field.axis] - real[field.axis])
    if role == ASSIGNMENT:
        return torch.cat([leaf, leaf.new_full(shape, rows[GRAPHS] - 1)])
    if not field.targets:
        return torch.cat([leaf, _filler(leaf.detach(), field, shape)], field.dim)
    filler = leaf.new_zeros(shape)
    for turn, (target, part) in enumerate(field.components(filler)):
        # An edge joins the last two pad nodes, so that it has a length, and sorted edges stay sorted.
        part.fill_(
            rows[target] - 1 - (turn == 0 and field.targets.count(target) > 1 and rows[target] - real[target] > 1)
        )
    return torch.cat([leaf, filler], field.dim)


def _filler(values: Tensor, field: Field, shape: tuple[int, ...]) -> Tensor:
    """Copies of real rows, which the model is sure to take: zeros might have no logarithm or no direction."""
    neutral, count = neutral_value(field.name, values.dtype), values.size(field.dim)
    if neutral or not count or values.dtype == torch.bool:
        return values.new_full(shape, neutral)
    if count == 1 and values.is_floating_point():
        values, count = torch.cat([values, values + 1], field.dim), 2
    length = shape[field.dim]
    if length > count:
        values = torch.cat([values] * -(-length // count), field.dim)
    return values.narrow(field.dim, 0, length)
