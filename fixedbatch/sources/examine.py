"""One pass over graphs or nested samples, for their schema and sizes."""

from __future__ import annotations

import itertools
from typing import Any, Collection, Hashable, Iterable, Mapping, NamedTuple, Union

import numpy as np
import torch

from ..errors import SchemaError
from ..schema.fields import Schema
from ..schema.infer import infer
from ..schema.measure import measure
from ..schema.merge import merge
from ..schema.survey import Survey, survey
from .columnar.reader import Reader
from .formats import adopt, library_of
from .nested import tree as trees
from .nested.schema import Plain, SampleReader, SampleSchema, check_tree
from .scan import in_chunks, progress, scan

AnySchema = Union[Schema, SampleSchema]


class Hints(NamedTuple):
    exclude: Collection[str] = ()
    axes: Mapping[Any, str] = {}
    #: Keys that the options give a budget of their own.
    ragged: Collection[Hashable] = ()
    #: Used if the items match it, so that datasets with one set of options get one shape.
    schema: AnySchema | None = None


def examine(
    items: Iterable[object], total: int | None, hints: Hints, progress_bar: bool | None = None
) -> tuple[AnySchema | None, np.ndarray]:
    """The schema of some items, or `None` if there are none, and their sizes."""
    items = iter(items)
    first = list(itertools.islice(items, 1))
    if not first:
        return None, np.zeros((0, 0), dtype=np.int64)
    items = itertools.chain(first, items)
    if not library_of(first[0]):
        return _examine_samples(progress(items, total, "Scanning", progress_bar), hints)
    found = scan(items, total, hints.exclude, progress_bar)
    assert found is not None
    return _conclude(found, hints)


def reader_for(schema: AnySchema, exclude: Collection[str], scanned: bool = False) -> Reader | SampleReader:
    return Reader(schema, exclude, scanned) if isinstance(schema, Schema) else SampleReader(schema, exclude, scanned)


def _conclude(found: Survey, hints: Hints) -> tuple[Schema, np.ndarray]:
    if isinstance(hints.schema, Schema):
        try:
            return hints.schema, measure(found, hints.schema)
        except SchemaError:
            pass  # The options were fitted to other graphs. Their budget may serve all the same.
    schema = infer(found, hints.axes, hints.ragged)
    return schema, measure(found, schema)


def _examine_samples(samples: Iterable[object], hints: Hints) -> tuple[SampleSchema, np.ndarray]:
    seen: list[Any] = []
    for chunk, ids in in_chunks(samples):
        found, fields = trees.split(chunk, ids)
        if not ids[0]:
            tree, seen = found, [[] if kind == trees.GRAPH else {} for _, kind in found.fields()]
        check_tree(found, tree, ids)
        for (_, kind), values, notes in zip(tree.fields(), fields, seen):
            if kind == trees.GRAPH:
                notes.append(survey(adopt(values, ids), ids, hints.exclude))
                notes[-1].example = None if len(notes) > 1 else notes[-1].example
            elif kind == trees.NUMBER:
                notes.setdefault(((), torch.tensor(values).dtype), ids[0])
            elif kind == trees.TENSOR:
                for index, tensor in zip(ids, map(torch.as_tensor, values)):
                    notes.setdefault((tuple(tensor.shape), tensor.dtype), index)

    known = hints.schema.fields if isinstance(hints.schema, SampleSchema) and hints.schema.tree == tree else None
    schemas: list[Any] = []
    sizes = [np.zeros((ids[-1] + 1, 0), dtype=np.int64)]
    for at, ((name, kind), notes) in enumerate(zip(tree.fields(), seen)):
        before: Any = known[at] if known else None
        if kind == trees.GRAPH:
            whole = merge(notes)
            axes = {
                key: axis for key, axis in hints.axes.items() if any(s.field.lookup({key: 0}) for s in whole.fields())
            }
            schema, table = _conclude(whole, hints._replace(axes=axes, schema=before))
            schemas.append(schema)
            sizes.append(table)
        else:
            schemas.append(_plain(name, kind, notes, before))
    graphs = [field for schema in schemas if isinstance(schema, Schema) for field in schema.fields]
    for key in (key for key in hints.axes if not any(field.lookup({key: 0}) for field in graphs)):
        raise SchemaError(f"axes names {key!r}, which no graph has.\nUse a key of the graphs.")
    return SampleSchema(tree, schemas), np.hstack(sizes)


def _plain(
    name: str, kind: str, witnesses: dict[tuple[tuple[int, ...], torch.dtype], int], before: Plain | None
) -> Plain:
    if not witnesses:
        return Plain(kind)
    (first, dtype), one = next(iter(witnesses.items()))
    for (shape, other_dtype), other in witnesses.items():
        if kind == trees.NUMBER:
            dtype = torch.promote_types(dtype, other_dtype)
        elif (len(shape), other_dtype) != (len(first), dtype):
            raise unlike_tensors(name, other, shape, other_dtype, one, first, dtype)
    shapes = [shape for shape, _ in witnesses]
    plain = Plain(kind, dtype, tuple(map(max, zip(*shapes))), len(set(shapes)) > 1, is_irregular(shapes))
    if before is None:
        return plain
    if kind == trees.NUMBER:
        return plain._replace(dtype=torch.promote_types(dtype, before.dtype))
    shape = tuple(map(max, plain.shape, before.shape)) if len(plain.shape) == len(before.shape) else plain.shape
    return plain._replace(
        shape=shape, ragged=plain.ragged or before.ragged, irregular=plain.irregular or before.irregular
    )


def is_irregular(shapes: Collection[tuple[int, ...]]) -> bool:
    """Whether some dimension varies other than as dimension 0 does."""
    dims = list(zip(*shapes))
    return any(len(set(sizes)) > 1 and sizes != dims[0] for sizes in dims)


def unlike_tensors(
    name: str, one: object, shape: Iterable[int], dtype: object, other: object, expected: Iterable[int], its: object
) -> SchemaError:
    return SchemaError(
        f"In sample {one}, {trees.describe(name)} is a {dtype} tensor of shape {list(shape)}, but in sample {other} "
        f"it is a {its} tensor of shape {list(expected)}.\nGive them one dtype and one number of dimensions."
    )
