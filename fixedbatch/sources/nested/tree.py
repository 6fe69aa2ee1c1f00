"""Taking nested samples apart into fields, and putting batched fields together again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable, Hashable, Iterator, NamedTuple

import numpy as np
from torch import Tensor
from torch_geometric.data.data import BaseData

from ...errors import SchemaError
from ...schema.survey import Ids
from ..formats import library_of
from .walk import contents, is_record, rebuild, walk

GRAPH, TENSOR, NUMBER, TEXT, NOTHING, CUSTOM = "graph", "tensor", "number", "string", "None", "registered type"
MAX_DEPTH = 32
#: By class, the collate functions that users have registered.
REGISTRY: dict[type, Callable[[list[Any]], object]] = {}


def register_collate(cls: type, function: Callable[[list[Any]], object]) -> None:
    """Collate each field of class `cls`, or of a subclass, by calling `function` on the list of its values.

    Examples:
        >>> import torch
        >>> from fractions import Fraction
        >>> from fixedbatch import collate, register_collate
        >>> register_collate(Fraction, lambda values: torch.tensor([float(value) for value in values]))
        >>> collate([{"p": Fraction(1, 2)}, {"p": Fraction(1, 4)}])
        {'p': tensor([0.5000, 0.2500])}
    """
    REGISTRY[cls] = function


def registered(value: object) -> Callable[[list[Any]], object] | None:
    return next((REGISTRY[cls] for cls in type(value).__mro__ if cls in REGISTRY), None) if REGISTRY else None


class Tree(NamedTuple):
    """The shape of a sample. A field has one of the kinds above; a container has its class, and children."""

    kind: str | type
    keys: tuple[Hashable, ...] = ()
    children: tuple[Tree, ...] = ()

    def fields(self, path: tuple[Hashable, ...] = ()) -> Iterator[tuple[str, str]]:
        """Each field's name and kind."""
        if isinstance(self.kind, str):
            yield name_of(path), self.kind
        for key, child in zip(self.keys, self.children):
            yield from child.fields((*path, key))

    def build(self, values: Iterator[object]) -> Any:
        if isinstance(self.kind, str):
            return next(values)
        return rebuild(self.kind, {key: child.build(values) for key, child in zip(self.keys, self.children)})


def name_of(path: tuple[Hashable, ...]) -> str:
    return ".".join(map(str, path))


def describe(name: str) -> str:
    return f"field {name!r}" if name else "the sample"


def split(samples: Sequence[object], ids: Ids, path: tuple[Hashable, ...] = ()) -> tuple[Tree, list[list[Any]]]:
    """The tree that the samples share, and each field's values. `ids` name the samples in errors."""
    first, where = samples[0], describe(name_of(path))
    if len(path) > MAX_DEPTH:
        raise SchemaError(f"In sample {ids[0]}, field {path[0]!r} nests over {MAX_DEPTH} deep.\nFlatten it.")
    kind = _kind(first)
    if kind is None:
        raise SchemaError(
            f"In sample {ids[0]}, {where} is a {type(first).__name__}, which cannot be collated.\n"
            "Convert it, or give it a function with register_collate."
        )
    for index, sample in zip(ids, samples) if len(set(map(type, samples))) > 1 else ():
        if _kind(sample) != kind or library_of(sample) != library_of(first):
            raise SchemaError(
                f"In sample {index}, {where} is a {type(sample).__name__}, but in sample {ids[0]} it is a "
                f"{type(first).__name__}.\nMake the samples agree."
            )
    if isinstance(kind, str):
        return Tree(kind), [list(samples)]
    insides, keys = [contents(sample) for sample in samples], tuple(contents(first))
    for index, held in zip(ids, insides):
        if held.keys() != insides[0].keys():
            listed = isinstance(first, Sequence)
            has = [f"{len(each)} items" if listed else f"the keys {list(each)}" for each in (held, keys)]
            way = "Make it a tensor, and pass automatic_padding=True" if listed else "Make the samples agree"
            raise SchemaError(
                f"In sample {index}, {where} has {has[0]}, but in sample {ids[0]} it has {has[1]}.\n{way}."
            )
    below = [split([held[key] for held in insides], ids, (*path, key)) for key in keys]
    return Tree(kind, keys, tuple(tree for tree, _ in below)), [field for _, fields in below for field in fields]


def map_fields(value: object, function: Callable[[Any], object]) -> Any:
    """A copy of a sample or a batch with `function` applied to each field.

    A list of strings is one field. A graph that is a dict or a record is not: its values are.
    """
    return walk(value, lambda field, _: function(field), whole=_is_field)


def fields_in(value: object) -> list[Any]:
    found: list[Any] = []
    map_fields(value, found.append)
    return found


def _is_field(value: object) -> bool:
    if (isinstance(value, Mapping) or is_record(value)) and not isinstance(value, BaseData):
        return registered(value) is not None
    kind = _kind(value[0]) if isinstance(value, list) and value else None
    return kind in (TEXT, NOTHING) or isinstance(_kind(value), str)


def _kind(value: object) -> str | type | None:
    if registered(value):
        return CUSTOM
    if isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc"):
        return TENSOR
    if isinstance(value, (str, bytes)):
        return TEXT
    if isinstance(value, (int, float, complex, np.bool_, np.number)):
        return NUMBER
    if value is None or library_of(value):
        return NOTHING if value is None else GRAPH
    if is_record(value) or isinstance(value, tuple):
        return type(value) if is_record(value) else tuple
    return dict if isinstance(value, Mapping) else list if isinstance(value, Sequence) else None
