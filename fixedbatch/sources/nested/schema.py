"""The schema of nested samples, and their fields as columns."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Collection, NamedTuple, Sequence

import numpy as np
import torch

from ...errors import SchemaError
from ...schema.axes import Axis
from ...schema.fields import Schema
from ...schema.survey import Ids
from ..columnar.columns import Columns
from ..columnar.reader import Reader
from .tree import Tree, describe, split


class Plain(NamedTuple):
    """A field that is no graph."""

    kind: str
    dtype: torch.dtype = None  # type: ignore[assignment]  # Only tensors and numbers have one.
    #: For a tensor, the largest size of each dimension.
    shape: tuple[int, ...] = ()
    #: Whether its shape varies, and whether the length of dimension 0 fails to say how.
    ragged: bool = False
    irregular: bool = False


class FieldAxis(Axis):
    """An axis of one graph field among several."""

    field: str

    @classmethod
    def of(cls, axis: Axis, field: str) -> FieldAxis:
        named = cls(*axis)
        named.field = field
        return named

    @property
    def label(self) -> str:
        return f"{super().label} in {describe(self.field)}"

    @property
    def setting(self) -> str:
        return f"fields[{self.field!r}].{super().setting}"


class SampleSchema:
    """For each field of `tree`, a `Schema` if it is a graph, or else a `Plain`."""

    def __init__(self, tree: Tree, fields: Sequence[Schema | Plain]) -> None:
        self.tree, self.fields = tree, tuple(fields)
        self.names = [name for name, _ in tree.fields()]
        self.graphs = {name: field for name, field in zip(self.names, fields) if isinstance(field, Schema)}

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The axes of the graph fields, one field after another."""
        several = len(self.graphs) > 1
        return tuple(FieldAxis.of(a, name) if several else a for name, each in self.graphs.items() for a in each.axes)

    def without(self, keys: Collection[str]) -> tuple[SampleSchema]:
        fields = [field.without(keys)[0] if isinstance(field, Schema) else field for field in self.fields]
        return (SampleSchema(self.tree, fields),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SampleSchema) and (self.tree, self.fields) == (other.tree, other.fields)

    def __hash__(self) -> int:
        return hash(self.fields)

    def __deepcopy__(self, memo: object) -> SampleSchema:
        return self


class SampleColumns:
    """Some samples, field by field: `Columns` for a graph, and a list of values for anything else."""

    def __init__(self, fields: list[Any], count: int) -> None:
        self.fields, self.count = fields, count

    def sizes(self, ids: np.ndarray | None = None) -> np.ndarray:
        tables = [field.sizes(ids) for field in self.fields if isinstance(field, Columns)]
        return np.hstack([np.zeros((self.count if ids is None else len(ids), 0), dtype=np.int64), *tables])


class SampleReader:
    def __init__(self, schema: SampleSchema, exclude: Collection[str], scanned: bool = False) -> None:
        self.schema = schema
        self._readers = [Reader(f, exclude, scanned) if isinstance(f, Schema) else None for f in schema.fields]

    def sizes(self, samples: Sequence[object], ids: Ids) -> np.ndarray:
        tree, fields = split(samples, ids)
        check_tree(tree, self.schema.tree, ids)
        tables = [reader.sizes(values, ids) for reader, values in zip(self._readers, fields) if reader]
        return np.hstack([np.zeros((len(samples), 0), dtype=np.int64), *tables])

    def read(self, samples: Sequence[object], ids: Ids, defer: bool = False) -> SampleColumns:
        tree, fields = split(samples, ids) if samples else (self.schema.tree, [[] for _ in self._readers])
        check_tree(tree, self.schema.tree, ids)
        columns = [values if r is None else r.read(values, ids, defer) for r, values in zip(self._readers, fields)]
        return SampleColumns(columns, len(samples))


def check_tree(tree: Tree, expected: Tree, ids: Ids) -> None:
    if tree != expected:
        raise SchemaError(
            f"sample {ids[0]} has the fields {dict(tree.fields())}, but earlier samples have "
            f"{dict(expected.fields())}.\nGive all samples the same fields, in the same order."
        )
