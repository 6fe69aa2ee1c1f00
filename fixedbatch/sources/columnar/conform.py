"""Columns that were made under one schema, seen under another, without copying them."""

from __future__ import annotations

from typing import Any, Sequence, cast

import numpy as np
from torch import Tensor

from ...errors import SchemaError
from ...planning.plan import running_total
from ...schema import quantities
from ...schema.fields import GRAPHS, Field, Schema
from ...schema.infer import infer
from ...schema.measure import measure
from ...schema.merge import merge
from ...schema.survey import SeenField, SeenStore, Survey
from .columns import Columns, blank_column


def conform(columns: Columns, schema: Schema) -> Columns:
    """Raises a `SchemaError` if the graphs do not match `schema`."""
    if columns.schema == schema:
        return columns
    numbers = {(field.store, field.path): number for number, field in enumerate(columns.schema.fields)}
    parts, starts = [], []
    for part, found in zip(columns.parts, _surveys(columns)):
        starts.append(running_total(measure(found, schema)))
        values: list[Any] = type(part)()
        for field in schema.fields:
            at = numbers.get((field.store, field.path))
            value = _absent(field, schema, starts[-1]) if at is None else part[at]
            promoted = at is not None and columns.schema.fields[at].dtype != field.dtype  # Only numbers are.
            values.append(cast(Tensor, value).to(field.stored_dtype) if promoted else value)
        parts.append(values)
    return Columns(schema, parts, np.concatenate(starts), columns.part_rows, columns.index)


def concat_conforming(many: Sequence[Columns]) -> Columns:
    """Join columns under the first of their schemas that suits all, or else under one worked out anew."""
    order = list(range(len(many)))
    for schema in dict.fromkeys(columns.schema for columns in sorted(many, key=len, reverse=True)):
        seen = {}
        try:
            for at in order:
                seen[at] = conform(many[at], schema)
            return Columns.concat([seen[at] for at in range(len(many))])
        except SchemaError:
            order.insert(0, order.pop(len(seen)))  # Whichever refused this schema is likely to refuse the next.
    schema = infer(merge([found for columns in many for found in _surveys(columns)]), {})
    return Columns.concat([conform(columns, schema) for columns in many])


def _absent(field: Field, schema: Schema, starts: np.ndarray) -> object:
    """The column of graphs that lack a label or a type."""
    if not quantities.is_optional(field, schema):
        return blank_column(field, len(starts) - 1)
    return quantities.missing(field, len(starts) - 1 if field.axis == GRAPHS else int(starts[-1, field.axis]))


def _surveys(columns: Columns) -> list[Survey]:
    schema, surveys = columns.schema, []
    for low, high in zip(columns.part_rows, columns.part_rows[1:]):
        ones = np.ones(high - low - 1, dtype=np.int64)
        sizes = np.column_stack([np.diff(columns.starts[low:high], axis=0), ones * 0, ones])  # NOWHERE, GRAPHS
        stores = {s.key: SeenStore(s, 0, None if s.nodes is None else sizes[:, s.nodes], {}) for s in schema.stores}
        for field in schema.fields:
            steps = sizes[:, list(field.targets)] if field.targets else None
            stores[field.store].fields[field.path] = SeenField(field, 0, sizes[:, field.axis] * field.unit, (), steps)
        surveys.append(Survey(schema.data_class, np.arange(len(ones)), stores))
    return surveys
