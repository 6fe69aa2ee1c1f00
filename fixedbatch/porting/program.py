"""The static model for one signature: converted, checked and compiled once, and run on padded arguments."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from operator import le
from types import FunctionType
from typing import Any, Callable, NamedTuple

import torch._dynamo
from torch.nn import Module
from torch_geometric.data.data import BaseData

from ..assembly.batch import FixedSizeBatch
from ..nn.checks.compare import unpadded_with_masks
from ..nn.checks.trial import run
from ..nn.convert.catalog import Keep
from ..nn.convert.make import make_static
from ..nn.convert.mirror import Sharing
from ..nn.stretch import stretch
from ..planning.shapes import MAX_SHAPES
from ..schema.fields import GRAPHS
from .arguments import Arguments
from .matching import Origin
from .results import Cuts, Results, Unpadded, attributes_of, cut, find_cuts, observed
from .shapes import Shapes
from .signature import Signature

#: Takes a module, and returns what to call in its place.
Compiler = Callable[[Module], Callable[..., Any]]
#: The room for rows that the script makes itself, above their share of the batch in which they were first seen.
_HEADROOM = 1.25


@dataclass(frozen=True)
class Settings:
    compile: Compiler | None
    keep: Keep
    check: bool


class _Learnt(NamedTuple):
    cuts: Cuts
    #: The attributes that a call assigns, by layer and name.
    kept: list[tuple[str, str]]


class Program:
    def __init__(
        self,
        model: Module,
        signature: Signature,
        arguments: Arguments,
        origin: Origin,
        shapes: Shapes,
        settings: Settings,
    ) -> None:
        self.model, self.signature, self._shapes = model, signature, shapes
        #: By span, how many times the loaders' rows it has room for.
        self._scales = [1.0] * len(signature.spans)
        #: Whether it has trained on a batch of a loader in order.
        self._widened = False
        #: By mode, how to cut its results, or why that cannot be done.
        self._learnt: dict[bool, _Learnt | str] = {}
        real = signature.measure(arguments)
        assert real is not None
        self.make_room(real, origin)
        example = self._example(arguments, real)
        self._static = make_static(
            model, example, _Replay(signature, arguments), keep=settings.keep, check=settings.check
        )
        self._sharing, self._compile = Sharing(self._static), settings.compile

    @cached_property
    def _run(self) -> Callable[..., Any]:
        entry = _entry(self._static)
        return _with_static_shapes(self._compile(entry)) if self._compile else entry

    def make_room(self, real: list[int], origin: Origin) -> None:
        """For an axis on which the script has made more rows than its batch had."""
        for at, (span, rows) in enumerate(zip(self.signature.spans, real)):
            if rows > origin.loaded.get(span.like, rows) * self._scales[at]:
                self._scales[at] = _HEADROOM * rows / max(origin.loaded[span.like], 1)

    def rows_for(self, real: list[int], training: bool) -> list[int] | None:
        """The padded rows of the smallest shape that holds a call."""
        for tight in (True, False) if training and not self._widened else (False,):
            for capacity in map(self._capacity, self._shapes.of(tight)):
                if all(map(le, real, capacity)):
                    self._widened |= training and not tight
                    return self.signature.rows(capacity)
        return None

    def __call__(self, arguments: Arguments, real: list[int], rows: list[int]) -> Any:
        self._sharing.update()
        learnt = self._learnt.get(self.model.training) or self._learn(arguments, real)
        if isinstance(learnt, str):
            raise Unpadded(learnt)
        leaves, masks = self.signature.pad(arguments, real, rows)
        args, kwargs, graphs = arguments.replaced(leaves, masks, rows[GRAPHS], padded=True)
        by_store: dict[Any, Any] = {**masks.pop(None), **masks}
        for place, leaf in zip(self.signature.places, leaves):
            if place and place.field.store in masks:
                masks[place.field.store][place.field.name] = leaf
            elif place and place.field.store is None:
                by_store[place.field.name] = leaf
        results = observed(
            lambda: self._run(by_store, *args, **kwargs), graphs, lambda: attributes_of(self._static, learnt.kept)
        )
        return cut(results, learnt.cuts, real, rows).deliver(self.model, arguments.graphs)

    def _capacity(self, shape: dict[Any, int]) -> list[int]:
        spans = zip(self.signature.spans, self._scales)
        return [*(math.ceil(shape.get(span.like, 0) * scale) for span, scale in spans), shape[None]]

    def _example(self, arguments: Arguments, real: list[int]) -> BaseData:
        top = list(map(max, real, self._capacity(self._shapes.of(False)[-1])))
        per_graph = self._capacity({**self._shapes.per_graph, None: 0})[:-1]
        return self.signature.example(arguments, real, self.signature.rows(top), per_graph)

    def _learn(self, arguments: Arguments, real: list[int]) -> _Learnt | str:
        """Find which dimensions of the results are padded, in the present mode."""
        example, replay = self._example(arguments, real), _Replay(self.signature, arguments)
        training = self.model.training
        stretched, lengths = stretch(example, {size for each in self.model.parameters() for size in each.shape})
        found = []
        for batch in (stretched, unpadded_with_masks(example)):
            run(self._static, lambda model, batch: found.append(replay(model, batch)), batch, training, None)
        try:
            self._learnt[training] = _Learnt(find_cuts(found[0], found[1], list(lengths), real), list(found[0].kept))
        except Unpadded as reason:
            self._learnt[training] = str(reason)
        return self._learnt[training]


@dataclass(frozen=True)
class _Replay:
    """Calls a model as the script did, on an example that may have been padded further or unpadded."""

    signature: Signature
    arguments: Arguments

    def __call__(self, model: Module, example: BaseData) -> Results:
        read = self.signature.read(example, self.arguments)
        args, kwargs, graphs = self.arguments.replaced(*read, padded=isinstance(example, FixedSizeBatch))
        return observed(lambda: model.forward(*args, **kwargs), graphs, lambda: attributes_of(model))


def _entry(static: Module) -> Module:
    """What is compiled. It leaves out the model's own hooks, which run outside on the real rows."""

    def forward(self: Any, masks: dict[Any, Any], /, *args: Any, **kwargs: Any) -> Any:
        return self.static.forward(*args, masks=masks, **kwargs)

    # Torch counts compilations by code object, and gives up after a few. Each model gets a count of its own.
    own = FunctionType(forward.__code__.replace(), forward.__globals__)
    entry = type("Padded", (Module,), {"forward": own})()
    entry.static = static
    return entry


def _with_static_shapes(compiled: Callable[..., Any]) -> Callable[..., Any]:
    """Left to itself, torch would answer the second shape with a slower program for any shape."""
    config = torch._dynamo.config
    if not hasattr(config, "automatic_dynamic_shapes"):
        return compiled

    def run(*args: Any, **kwargs: Any) -> Any:
        with config.patch(
            automatic_dynamic_shapes=False, cache_size_limit=max(config.cache_size_limit, 4 * MAX_SHAPES)
        ):
            return compiled(*args, **kwargs)

    return run
