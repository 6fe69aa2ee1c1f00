"""The model that `prepare` hands back."""

from __future__ import annotations

import copy
import warnings
from typing import Any, Callable, Hashable

import torch._dynamo
from torch.nn import Module
from torch.nn.parameter import is_lazy

from ..nn.convert.catalog import Refusal
from ..nn.masks import is_compiling
from .alias import alias
from .arguments import Arguments
from .matching import origin_of, signatures
from .program import Program, Settings
from .results import Unpadded
from .shapes import Shapes

#: The most programs for calls of one kind. More would mean that some argument changes with every call.
_MOST_PROGRAMS = 8


class Dispatcher:
    """Finds or makes the program for each call of a model."""

    def __init__(self, model: Module, shapes: Shapes, settings: Settings) -> None:
        self.model, self.shapes, self.settings = model, shapes, settings
        self._programs: dict[Hashable, list[Program]] = {}
        #: By kind of call, why no further program is tried.
        self._failures: dict[Hashable, str] = {}
        self._tables, self._layers = _layers_of(model)
        self._lazy = any(map(is_lazy, [*model.parameters(), *model.buffers()]))
        self._warned = settings.compile is None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            _refuse_to_be_compiled()
        if self._lazy:  # Its first call gives the parameters their shapes.
            self._lazy = False
            return self.model.forward(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        try:
            program, real, rows = self._find(arguments)
            return program(arguments, real, rows)
        except Unpadded as reason:
            if not self._warned:
                self._warned = True
                message = f"A call of the model runs unpadded and uncompiled, since {reason}. Its result is right."
                warnings.warn(f"{message} This is said once, however many follow.", stacklevel=4)
        return self.model.forward(*args, **kwargs)

    def try_out(self, *args: Any, **kwargs: Any) -> None:
        """Convert the model for such a call, so that one that padding would change is refused at once."""
        if not self._lazy:
            try:
                self._find(Arguments(args, kwargs))
            except Unpadded:  # The script may yet move or change what it passes.
                self._failures.clear()

    def _find(self, arguments: Arguments) -> tuple[Program, list[int], list[int]]:
        if self._tables != self._layers:  # The script has replaced or added a layer.
            (self._tables, self._layers), self._programs, self._failures = _layers_of(self.model), {}, {}
        programs = self._programs.setdefault(arguments.kind, [])
        found = ((program, program.signature.measure(arguments)) for program in programs)
        program, real = next((each for each in found if each[1]), (None, None))
        if program is None or real is None:
            programs.append(self._convert(arguments, len(programs)))
            return self._find(arguments)
        training = self.model.training and torch.is_grad_enabled()
        rows = program.rows_for(real, training)
        if rows is None and (origin := origin_of(arguments, self.shapes.held())):
            program.make_room(real, origin)
            rows = program.rows_for(real, training)
        if rows is None:
            raise Unpadded("its graphs are over the budget of the prepared loaders")
        return program, real, rows

    def _convert(self, arguments: Arguments, made: int) -> Program:
        if arguments.kind in self._failures:
            raise Unpadded(self._failures[arguments.kind])
        if len(arguments.graphs) > 1 or made == _MOST_PROGRAMS:
            raise Unpadded("it takes several batches" if len(arguments.graphs) > 1 else "an argument keeps changing")
        origin = origin_of(arguments, self.shapes.held())
        if origin is None:
            raise Unpadded("its arguments are not those of a batch from a prepared loader")
        failures: list[Exception] = []
        with torch.inference_mode(False):
            for signature in signatures(arguments, origin):
                try:
                    return Program(self.model, signature, arguments, origin, self.shapes, self.settings)
                except Exception as error:
                    failures.append(error)
        failure = failures[0] if failures else Unpadded("no argument has a row for each node")
        if isinstance(failure, Refusal) and failure.__cause__ is None:
            raise failure
        self._failures[arguments.kind] = (
            str(failure) if isinstance(failure, Unpadded) else f"padding raises {failure!r}"
        )
        raise Unpadded(self._failures[arguments.kind])


def _layers_of(model: Module) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Each layer's table of its children, and a copy of each."""
    tables = [layer._modules for layer in model.modules()]
    return tables, [table.copy() for table in tables]


@torch._dynamo.disable
def _refuse_to_be_compiled() -> None:
    raise RuntimeError(
        "A prepared model takes batches of any size, so it cannot be compiled or exported from outside.\n"
        "Pass compile=True to prepare instead, or export the result of make_static."
    )


class Prepared:
    """Mixed into the class of a model, for one instance, which shares the original's instance dict."""

    _dispatcher: Dispatcher
    _forward: Callable[..., Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(model)(...)` makes an ordinary model, as Lightning's `load_from_checkpoint` expects."""
        return type(cls._dispatcher.model)(*args, **kwargs)

    # A property, since it must go before a `forward` on the instance, and Lightning assigns one for a while.
    @property
    def forward(self) -> Callable[..., Any]:
        return type(self)._forward

    @forward.setter
    def forward(self, function: Callable[..., Any]) -> None:
        type(self)._forward = staticmethod(function)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """A saved model is the original, and loads without this library."""
        return copy.copy, (self._dispatcher.model,)

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        ours = self._dispatcher
        return prepared(Dispatcher(copy.deepcopy(ours.model, memo), ours.shapes, ours.settings))


def prepared(dispatcher: Dispatcher) -> Any:
    return alias(dispatcher.model, Prepared, _dispatcher=dispatcher, _forward=dispatcher)
