"""What the transforms share: a copy of a batch to work on, with the axis of each tensor."""

from __future__ import annotations

import copy
from typing import Collection, Iterator

import torch
from torch import Tensor

from ..assembly.batch import FixedSizeBatch, extents_in
from ..assembly.collator import Batch
from ..assembly.device.rows import HostRows, Rows
from ..assembly.device.tables import offsets_on
from ..assembly.layout import VALUE, Output
from ..assembly.unpad import extents_of
from ..schema import paths, pyg
from ..schema.fields import CAT, GRAPHS, OBJECT, Field
from ..sources.nested.tensors import map_leaves
from ..sources.nested.tree import map_fields
from .noise import HostNoise, Noise


class BatchTransform:
    """Returns a new batch, which shares the tensors that it did not change."""

    #: It draws from torch's generator alone. Seeding Python's and NumPy's would take longer than the transform.
    torch_only = True

    def __call__(self, batch: Batch) -> Batch:
        if isinstance(batch, FixedSizeBatch):
            draft = Draft(batch)
            self._change(draft)
            return draft.batch
        if not extents_in(batch):
            raise TypeError(
                f"{type(self).__name__} works on a padded batch, but got a {type(batch).__name__}.\n"
                "Pass it as batch_transform to a fixed-size loader, not as a dataset's transform."
            )
        return map_fields(batch, lambda field: self(field) if isinstance(field, FixedSizeBatch) else field)

    def _change(self, draft: Draft) -> None:
        raise NotImplementedError


class Draft:
    def __init__(self, batch: FixedSizeBatch) -> None:
        self.extents, self.batch = extents_of(batch), copy.copy(batch)
        self.layout, self._held = self.extents.layout, pyg.attributes(self.batch)

    def rows(self, like: Tensor) -> Rows:
        """The batch's rows, on the device of one of its tensors."""
        if is_readable(like):
            return HostRows(self.layout, torch.from_numpy(self.extents.offsets(0)))
        return Rows(self.layout, offsets_on(like.device, self.extents.tables, len(self.layout.rows))[0])

    def noise(self, like: Tensor) -> Noise:
        return (HostNoise if is_readable(like) else Noise)(like.device)

    def outputs(self, names: Collection[str] | None = None) -> Iterator[Output]:
        """The batch's tensors, or those with certain keys. Any that the user added has the number -1."""
        for output in self.layout.outputs:
            field = output.field
            named = names is None or field.path[-1] in names or (len(field.path) > 1 and field.name in names)
            if named and field.form != OBJECT and field.path[0] in self._held.get(field.store, ()):
                yield output
        for store, held in self._held.items():
            for name in sorted(held.keys() - self.layout.keys.get(store, ())):
                if (names is None or name in names) and isinstance(held[name], Tensor) and held[name].dim():
                    yield from self._added(Field(store, (name,), CAT), held[name])

    def get(self, field: Field) -> Tensor:
        value, rows = paths.get(self._held[field.store], field.path), self.layout.rows[field.axis] * field.unit
        if value.shape[field.dim : field.dim + 1] != (rows,):
            raise ValueError(
                f"{field.label} was padded to {rows} rows, but now has the shape {list(value.shape)}.\n"
                "Apply this transform before the one that changed it."
            )
        return value

    def put(self, field: Field, value: Tensor) -> None:
        held = self._held[field.store]
        if len(field.path) > 1:  # The containers are still the original's.
            held[field.path[0]] = map_leaves(held[field.path[0]], lambda same: same)
        paths.put(held, field.path, value)

    def _added(self, field: Field, value: Tensor) -> Iterator[Output]:
        """It runs along the axis of its length. Where two have that length, its name may say which."""
        dim = (self.batch.__cat_dim__(field.name, value, pyg.stores(self.batch)[field.store]) or 0) % value.dim()
        kinds = {at: axis.kind for at, axis in enumerate(self.layout.schema.axes) if axis.store == field.store}
        axes = [axis for axis in [*kinds, GRAPHS] if self.layout.rows[axis] == value.size(dim)]
        named = [axis for axis in axes if kinds.get(axis, "graph") in field.name] or axes
        if len(named) > 1:
            raise ValueError(
                f"{field.label} was added to the batch, and its {value.size(dim)} rows fit more than one axis.\n"
                'Put "node", "edge" or "graph" in its name, or add it after this transform.'
            )
        shape = tuple(value.shape)
        for axis in named:
            yield Output(
                VALUE, Field(field.store, field.path, CAT, value.dtype, shape[:dim], shape[dim + 1 :], axis=axis), shape
            )


def is_readable(tensor: Tensor) -> bool:
    """Whether its values are at hand on the host."""
    return type(tensor) is Tensor and tensor.is_cpu


def working_dtype(field: Field, value: Tensor) -> torch.dtype:
    """The dtype in which to compute with coordinates."""
    if not value.is_floating_point():
        raise ValueError(f"{field.label} has dtype {value.dtype}, which holds no fractions.\nMake it a float tensor.")
    return torch.promote_types(value.dtype, torch.float32)


def require(found: list[Output], transform: object, keys: Collection[str], way_out: str) -> list[Output]:
    if not found:
        raise ValueError(f"{type(transform).__name__} found none of {sorted(keys)} in the batch.\n{way_out}")
    return found
