"""Batches as pytrees, which is how `torch.export` takes its inputs."""

from __future__ import annotations

import ast
import itertools
import re
from functools import lru_cache, partial
from typing import Any, Iterable, Iterator

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.fx import _pytree as fx_pytree
from torch.utils import _pytree as pytree
from torch_geometric.data.data import BaseData

from ..assembly.statics import leaves, static_part
from ..schema import pyg
from ..sources.nested.tensors import map_leaves, tensors_of, with_tensors

#: The entry of a batch's instance dict that holds its leaves while they are no tensors, but a tracer's placeholders.
_STAND_INS = "_stand_ins"


class _Context:
    """A batch less its tensors. Two are equal if one program serves both, whichever graphs they hold.

    `outline` is all that a program may know, in literals: the slots, and the stores with `None` for each tensor.
    `skeleton` is the whole batch, with `...` for each, so that `tree_map` keeps its strings and `unpad` still works.
    """

    def __init__(self, outline: tuple[dict[str, int], pyg.Attributes], skeleton: BaseData | None = None) -> None:
        self.outline, self.skeleton = outline, skeleton
        # A list, since AOTInductor puts this into a C++ raw string, which `)"` would end.
        self.text = repr(list(outline))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Context) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


def _flatten(batch: BaseData) -> tuple[list[object], _Context]:
    if _STAND_INS in vars(batch):
        values, context = vars(batch)[_STAND_INS]
        return list(values), context
    held = pyg.attributes(with_tensors(static_part(batch), itertools.repeat(None)))
    state = {name: value for name, value in vars(batch).items() if isinstance(value, int)}
    outline = state, held
    return list(tensors_of(batch)), _Context(outline, with_tensors(batch, itertools.repeat(...)))


def _flatten_with_keys(batch: BaseData) -> tuple[list[tuple[pytree.KeyEntry, object]], _Context]:
    values, context = _flatten(batch)
    marked = _from_outline(type(batch), vars(batch), context, itertools.repeat(torch.empty(0)))
    # Export writes these into source code, where a quote would break it.
    names = [".".join(re.findall(r"\w+", name)) for name, leaf in leaves(marked, "") if torch.is_tensor(leaf)]
    return list(zip(map(pytree.MappingKey, names), values)), context


def _flatten_like(batch: BaseData, spec: pytree.TreeSpec) -> list[object]:
    """How a module from `make_fx` reads its input."""
    values, context = _flatten(batch)
    if context != spec.context:
        raise ValueError(f"The program was traced for a batch like {spec.context}, but got one like {context}.")
    return values


def _unflatten(cls: type, blank: dict[str, object], given: Iterable[object], context: _Context) -> BaseData:
    values = list(given)
    traced = torch.compiler.is_compiling() or any(isinstance(value, FakeTensor) for value in values)
    if traced or context.skeleton is None:
        batch = _from_outline(cls, blank, context, iter(values))
    else:
        remaining = iter(values)
        batch = map_leaves(context.skeleton, lambda _: next(remaining), type(...))
    if not all([isinstance(value, Tensor) for value in values]):  # noqa: C419
        vars(batch)[_STAND_INS] = values, context
    return batch


def _from_outline(cls: type, blank: dict[str, object], context: _Context, values: Iterator[object]) -> BaseData:
    state, stores = context.outline
    return pyg.new_graph(cls, {**blank, **state}, _filled(stores, values))


def _filled(outline: object, values: Iterator[object]) -> Any:
    if isinstance(outline, dict):
        return {key: _filled(inside, values) for key, inside in outline.items()}
    if isinstance(outline, list):
        return [_filled(inside, values) for inside in outline]
    return next(values) if outline is None else outline


@lru_cache(maxsize=None)
def register(cls: type) -> None:
    if hasattr(pytree, "MappingKey"):  # Older versions of torch export nothing but plain containers.
        data_class = cls.__bases__[1]
        pytree.register_pytree_node(
            cls,
            _flatten,
            partial(_unflatten, cls, pyg.blank_state(data_class)),
            flatten_with_keys_fn=_flatten_with_keys,
            serialized_type_name=f"fixedbatch.{data_class.__module__}.{data_class.__qualname__}",
            to_dumpable_context=repr,
            from_dumpable_context=lambda text: _Context(ast.literal_eval(text)),
        )
        fx_pytree.register_pytree_flatten_spec(cls, _flatten_like)
