"""Dropping edges from a padded batch. Those that stay move up, and padding takes the place of the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Mapping, cast

import numpy as np
import torch
from torch import Tensor

from ..assembly.batch import EXTENTS
from ..assembly.device.pads import PaddedLayout, Pads
from ..assembly.device.rows import HostRows, Rows, take
from ..assembly.device.tables import DeviceTables
from ..assembly.layout import VALUE, Output
from ..schema.axes import EDGE, EXTRA, StoreKey
from ..schema.fields import GRAPHS, Field
from . import names
from .draft import BatchTransform, Draft
from .noise import MULTIPLIERS, check_probability

#: Shifts in units of length name the same image if they agree to one part in this many of the unit.
_FINENESS = 8


@dataclass
class DropEdges(BatchTransform):
    """Drops each real edge with the chance `p`, together with its reverse.

    All edges between the same two nodes share one fate, whatever their direction and type. In a periodic graph each
    image has its own. Edge attributes go with their edges, and so do rows that point at edges, such as triplets.

    Args:
        p: The chance that an edge is dropped.
        edge_types: In a heterogeneous batch, the types to drop from. By default it is all.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader, unpad
        >>> from fixedbatch.transforms import DropEdges
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> batch = DropEdges(1.0)(FixedSizeDataLoader(graphs, batch_size=8).first())
        >>> unpad(batch).num_edges
        0
    """

    p: float = 0.5
    edge_types: Collection[tuple[str, str, str]] | None = None

    def __post_init__(self) -> None:
        check_probability(self.p)

    def _change(self, draft: Draft) -> None:
        outputs = list(draft.outputs())
        along = {axis: [o.field for o in outputs if o.field.axis == axis] for axis in self._axes(draft)}
        ends = {axis: _ends(draft, fields, draft.layout.schema.axes[axis].store) for axis, fields in along.items()}
        like = next(iter(ends.values()))[0]
        noise, rows, kept = draft.noise(like), draft.rows(like), {}
        for axis, (source, target) in ends.items():
            pairs = _pairs(source, target, _images(draft, along[axis]))
            kept[axis] = noise.happens(noise.hashed(pairs), 1 - self.p) & rows.mask(axis)
        _keep(draft, outputs, rows, _with_dependents(draft, outputs, rows, kept))

    def _axes(self, draft: Draft) -> list[int]:
        axes = {axis.store: at for at, axis in enumerate(draft.layout.schema.axes) if axis.kind == EDGE}
        if not axes:
            raise ValueError("DropEdges found no edges in the batch.\nGive the graphs an edge_index.")
        chosen = list(axes if self.edge_types is None else self.edge_types)
        if not chosen or not all(each in axes for each in chosen):
            raise ValueError(f"edge_types is {self.edge_types!r}.\nChoose among {[each for each in axes if each]}.")
        return [axes[each] for each in chosen]


def _ends(draft: Draft, fields: list[Field], store: StoreKey) -> tuple[Tensor, ...]:
    """The two ends of each edge, numbered through all node types."""
    field = next((field for field in fields if field.path == ("edge_index",)), None)
    if field is None:
        raise ValueError(f"DropEdges found no edge_index{f' of {store!r}' if store else ''} in the batch.")
    ends = draft.get(field).int().unbind()
    if not isinstance(store, tuple):
        return ends
    types = [axis.store for axis in draft.layout.schema.axes]
    return tuple(end + sum(draft.layout.rows[: types.index(key)]) for end, key in zip(ends, store[::2]))


def _images(draft: Draft, fields: list[Field]) -> Tensor | None:
    """In a periodic graph, a number for each edge's shift. The opposite shift has the opposite number."""
    for keys, scale in ((names.SHIFTS_IN_CELLS, 1), (names.SHIFTS, _FINENESS)):
        for field in fields:
            if field.path[-1] in names.within(draft.layout, keys) and not field.outer and len(field.inner) == 1:
                shifts = draft.get(field)
                steps = ((shifts * scale).round() if shifts.is_floating_point() else shifts).int()
                number = steps.new_zeros(len(steps))
                for column in steps.unbind(1):
                    number = (number + column) * MULTIPLIERS[2]
                return number
    return None


def _pairs(source: Tensor, target: Tensor, images: Tensor | None) -> Tensor:
    """A number for each edge, which its reverse has too."""
    pairs = torch.minimum(source, target).mul_(MULTIPLIERS[1]).add_(torch.maximum(source, target))
    return (
        pairs
        if images is None
        else pairs + torch.where(source == target, images.abs(), images * (target - source).sign())
    )


def _with_dependents(draft: Draft, outputs: list[Output], rows: Rows, kept: dict[int, Tensor]) -> dict[int, Tensor]:
    """Also drop the rows of further axes that point at a dropped row."""
    axes = draft.layout.schema.axes
    pending: list[tuple[int, ...]] = [(axis,) for axis in kept]
    while pending:
        chain = pending.pop()
        axis = chain[-1]
        for field in [output.field for output in outputs if axis in output.field.targets]:
            if field.axis == axis and "rev" in field.name:  # An edge's reverse stays if the edge does.
                continue
            if field.axis == GRAPHS or axes[field.axis].kind != EXTRA or field.axis in chain:
                raise ValueError(
                    f"{field.label} points at {axes[axis].label}, so DropEdges would leave it pointing at nothing.\n"
                    "Leave it out with exclude_keys."
                )
            stays = kept[field.axis] if field.axis in kept else rows.mask(field.axis)
            for target, values in field.components(draft.get(field).contiguous()):
                stays = stays & kept[axis][values.long()] if target == axis else stays
            kept[field.axis] = stays
            pending.append((*chain, field.axis))
    return kept


def _keep(draft: Draft, outputs: list[Output], before: Rows, kept: Mapping[int, Tensor]) -> None:
    """Keep some real rows of some axes, in their order."""
    rows, sources = before.keeping(kept)
    for output in outputs:
        field = output.field
        if field.axis in kept and output.role != VALUE:
            draft.put(field, rows.helper(output))
        elif field.axis in kept:
            values = take(draft.get(field), field.dim, sources[field.axis])
            for target, index in field.components(values) if not kept.keys().isdisjoint(field.targets) else ():
                if target in kept:
                    index.copy_((kept[target].long().cumsum(0) - 1)[index.long()])
            draft.put(field, rows.pad(values, field, _pads(draft, output, values)))
        elif field.axis == GRAPHS and field.path[-1] in names.within(draft.layout, names.EDGE_COUNTS):
            lost = sum((before.offsets - rows.offsets)[axis] for axis in kept if _is_edges(draft, axis, field.store))
            counts = draft.get(field)
            if isinstance(lost, Tensor):  # What the graphs lose, the last slot gains.
                draft.put(field, counts - torch.cat([lost.diff(), -lost[-1:]]).to(counts.dtype).view_as(counts))
    _record(draft, rows)


def _is_edges(draft: Draft, axis: int, store: StoreKey) -> bool:
    return draft.layout.schema.axes[axis][:2] == (EDGE, store)


def _pads(draft: Draft, output: Output, values: Tensor) -> Pads:
    """The loader's; or zeros, for a tensor that the user added or reshaped."""
    if output.number >= 0 and values.shape == output.shape:
        return cast(PaddedLayout, draft.layout).pads(output, values.device)
    return Pads(values.new_zeros([1] * values.dim()))


def _record(draft: Draft, rows: Rows) -> None:
    """Tell `unpad` and its like where the rows now are."""
    tables = draft.extents.tables
    if isinstance(rows, HostRows):
        tables = np.array(tables)
        tables[0, : len(rows.offsets)] = rows.table
    else:
        tables = cast(np.ndarray, DeviceTables(rows.offsets[None]))
    draft.batch.__dict__[EXTENTS] = draft.extents._replace(tables=tables)
