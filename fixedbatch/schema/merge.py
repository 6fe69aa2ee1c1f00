"""Joining the surveys of parts of a dataset."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

import numpy as np
import torch

from . import pyg
from .fields import CAT, NUMBER, Field
from .paths import Path
from .survey import SeenField, SeenStore, Survey, check_format, check_keys, class_error, differ, lacking, summary


def merge(surveys: Sequence[Survey]) -> Survey:
    first = surveys[0]
    if len(surveys) == 1:
        return first
    for other in surveys:
        if other.data_class is not first.data_class:
            raise class_error(other.ids[0], other.data_class, first.data_class)
        check_format(other.ids[0], other.stores[None].store.format, first.stores[None].store.format)
    counts = [len(each.ids) for each in surveys]
    keys = dict.fromkeys(key for each in surveys for key in each.stores)
    examples = [each.example for each in surveys if each.example is not None]
    return Survey(
        first.data_class,
        np.concatenate([each.ids for each in surveys]),
        {key: _merge_store([each.stores.get(key) for each in surveys], counts) for key in keys},
        max(examples, key=lambda graph: len(pyg.stores(graph)), default=None),
    )


def goes_with(seen: SeenField, field: Field) -> bool:
    """Whether what was seen can share a batch with `field`."""
    if seen.blank and field.form == CAT:
        return (seen.field.dtype, seen.field.device) == (field.dtype, field.device)
    return summary(seen.field) == summary(field)


def _merge_store(parts: list[SeenStore | None], counts: list[int]) -> SeenStore:
    known = {path: seen for part in reversed(parts) if part for path, seen in part.fields.items()}
    parts = [part and _with_labels(part, known, count) for part, count in zip(parts, counts)]
    present = [part for part in parts if part]
    first = present[0]
    for other in present:
        check_keys(first.store.key, other.witness, other.fields, first.witness, first.fields)
    store = first.store._replace(
        stated=any(part.store.stated for part in present), assigned=any(part.store.assigned for part in present)
    )
    fields = {path: _merge_field([p.fields[path] if p else None for p in parts], counts) for path in first.fields}
    return SeenStore(store, first.witness, _join([p.counts if p else None for p in parts], counts), fields)


def _with_labels(part: SeenStore, known: dict[Path, SeenField], graphs: int) -> SeenStore:
    added = {path: lacking(seen, part.counts, graphs) for path, seen in known.items() if path not in part.fields}
    return replace(part, fields={**part.fields, **{path: seen for path, seen in added.items() if seen}})


def _merge_field(parts: list[SeenField | None], counts: list[int]) -> SeenField:
    present = [part for part in parts if part]
    first = next((part for part in present if not part.blank), present[0])
    field = first.field
    for other in present:
        if not goes_with(other, field):
            raise differ(field.label, other.witness, summary(other.field), first.witness, summary(field))
        if field.form == NUMBER:
            field = replace(field, dtype=torch.promote_types(field.dtype, other.field.dtype))
    lengths = _join([part.lengths if part else None for part in parts], counts)
    assert lengths is not None
    steps = _join([part.increments if part else None for part in parts], counts)
    return replace(first, field=field, lengths=lengths, increments=steps)


def _join(parts: list[np.ndarray | None], counts: list[int]) -> np.ndarray | None:
    """Concatenate, with zeros for the parts that are `None`."""
    shapes = [part.shape[1:] for part in parts if part is not None]
    if not shapes:
        return None
    return np.concatenate(
        [np.broadcast_to(0 if part is None else part, (count, *max(shapes))) for part, count in zip(parts, counts)]
    ).astype(np.int64, copy=False)
