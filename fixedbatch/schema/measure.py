"""Checking a survey against a schema, which gives the graphs' sizes."""

from __future__ import annotations

import numpy as np
import torch

from ..errors import SchemaError
from . import paths, quantities
from .fields import CAT, GRAPHS, NOWHERE, NUMBER, Field, Schema
from .merge import goes_with
from .survey import ALIKE, SeenField, Survey, check_format, class_error, summary


def measure(survey: Survey, schema: Schema) -> np.ndarray:
    """The sizes, graphs by axes. Raises a `SchemaError` that names the first graph and key at odds."""
    if survey.data_class is not schema.data_class:
        raise class_error(survey.ids[0], survey.data_class, schema.data_class)
    check_format(survey.ids[0], survey.stores[None].store.format, schema.format)
    pairs = _pair_fields(survey, schema)
    ones = np.ones(len(survey.ids), dtype=np.int64)
    sizes = {GRAPHS: ones, NOWHERE: ones - 1}
    for store in schema.stores:
        counts = survey.stores[store.key].counts if store.key in survey.stores else None
        if store.nodes is not None:
            sizes[store.nodes] = sizes[NOWHERE] if counts is None else counts

    for field, seen in sorted(pairs, key=lambda pair: pair[0].name != "edge_index"):
        if field.form != CAT and field.store is not None and field.dtype is None:
            continue  # A graph that lacks the type gets None for its objects.
        expected = sizes.setdefault(field.axis, seen.lengths)
        expected = expected if field.unit == 1 else expected * field.unit
        for at in np.flatnonzero(seen.lengths != expected)[:1]:
            there = (
                f"other graphs have {field.unit}"
                if field.axis == GRAPHS
                else f"the graph has {expected[at]} {schema.axes[field.axis].label}"
            )
            raise SchemaError(
                f"In graph {survey.ids[at]}, {field.label} has {seen.lengths[at]} rows, but {there}.\n"
                f"Mend the graph, or give the attribute an axis of its own: axes={{{field.name!r}: {field.name!r}}}."
            )
    for field, seen in pairs:
        if seen.increments is not None:
            targets = field.targets or (NOWHERE,) * field.width
            for target, steps in zip(targets, np.broadcast_to(seen.increments, (len(ones), field.width)).T):
                expected = sizes.setdefault(target, steps)
                for at in np.flatnonzero((steps != expected) & (seen.lengths > 0) | (steps < 0))[:1]:
                    raise SchemaError(
                        f"In graph {survey.ids[at]}, __inc__ gives {steps[at]} for {field.label}, where the other "
                        f"graphs call for {expected[at]}.\nMake it return the number of rows that it points into."
                    )
    table = np.zeros((len(ones), len(schema.axes)), dtype=np.int64)
    for axis in range(len(schema.axes)):
        table[:, axis] = sizes.get(axis, 0)
    return table


def _pair_fields(survey: Survey, schema: Schema) -> list[tuple[Field, SeenField]]:
    known = {store.key for store in schema.stores}
    fields = {(field.store, field.path) for field in schema.fields}
    for key, store in survey.stores.items():
        new = [paths.describe(key, path) for path in store.fields if (key, path) not in fields]
        if new or key not in known:
            raise SchemaError(
                f"graph {store.witness} has {new[0] if new else f'the type {key!r}'}, which the earlier graphs "
                f"lack.\n{ALIKE}"
            )
    pairs = []
    for field in schema.fields:
        if field.store not in survey.stores:
            pairs.append((field, SeenField(field, 0, np.zeros(len(survey.ids), dtype=np.int64))))
            continue
        seen = survey.stores[field.store].fields.get(field.path)
        if seen is None and quantities.is_optional(field, schema):
            continue
        if seen is None:
            index = survey.stores[field.store].witness
            raise SchemaError(f"graph {index} lacks {field.label}, which the other graphs have.\n{ALIKE}")
        found, expected = summary(seen.field), summary(field)
        if field.form == seen.field.form == NUMBER and not torch.can_cast(seen.field.dtype, field.dtype):
            found, expected = f"a number for {seen.field.dtype}", f"one for {field.dtype}"
        elif goes_with(seen, field):
            pairs.append((field, seen))
            continue
        raise SchemaError(
            f"In graph {seen.witness}, {field.label} is {found}, but in the other graphs it is {expected}.\n{ALIKE}"
        )
    return pairs
