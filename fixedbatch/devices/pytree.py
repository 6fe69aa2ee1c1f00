"""Batches as pytrees, which is how `torch.export` takes its inputs."""

from __future__ import annotations

import ast
import itertools
import re
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from ..assembly.statics import leaves, static_part
from ..schema import pyg
from ..sources.nested.tensors import map_leaves, tensors_of, with_tensors


class _Context:
    """A batch less its tensors. Two are equal if one program serves both, whichever graphs they hold.

    `outline` is all that a program may know, in literals: the slots, and the stores with `None` for each tensor.
    `skeleton` is the whole batch, with `...` for each, so that `tree_map` keeps its strings and `unpad` still works.
    """

    def __init__(self, outline: tuple[dict[str, Any], dict[Any, Any]], skeleton: Any = None) -> None:
        self.outline, self.skeleton, self.text = outline, skeleton, repr(outline)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Context) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


def _flatten(batch: Any) -> tuple[list[Tensor], _Context]:
    held = pyg.attributes(with_tensors(static_part(batch), itertools.repeat(None)))
    state = {name: value for name, value in vars(batch).items() if isinstance(value, int)}
    outline = state, held
    return tensors_of(batch), _Context(outline, with_tensors(batch, itertools.repeat(...)))


def _flatten_with_keys(batch: Any) -> tuple[list[tuple[Any, Tensor]], _Context]:
    # Export writes these into source code, where a quote would break it.
    names = [".".join(re.findall(r"\w+", name)) for name, leaf in leaves(batch, "") if torch.is_tensor(leaf)]
    tensors, context = _flatten(batch)
    return list(zip(map(pytree.MappingKey, names), tensors)), context


def _unflatten(cls: type, blank: dict[str, Any], values: Any, context: _Context) -> Any:
    values = list(values)
    remaining = iter(values)
    traced = torch.compiler.is_compiling() or any(isinstance(value, FakeTensor) for value in values)
    if not traced and context.skeleton is not None:
        return map_leaves(context.skeleton, lambda _: next(remaining), type(...))
    state, stores = context.outline
    return pyg.new_graph(cls, {**blank, **state}, _filled(stores, remaining))


def _filled(outline: Any, tensors: Any) -> Any:
    if isinstance(outline, dict):
        return {key: _filled(inside, tensors) for key, inside in outline.items()}
    if isinstance(outline, list):
        return [_filled(inside, tensors) for inside in outline]
    return next(tensors) if outline is None else outline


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
