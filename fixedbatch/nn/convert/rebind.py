"""Copies of a model's functions in which the names of some library functions mean static forms.

A copy has the original's code and globals of its own, so no module is patched, and a compiler sees plain functions.
"""

from __future__ import annotations

import dis
from functools import partial
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, Callable, Mapping

#: Libraries whose functions call none that has a static form.
_CLOSED = ("torch", "fixedbatch", "numpy", "scipy", "builtins", "typing")
#: How many functions or modules deep a call is followed.
_DEPTH = 5


class _Names:
    """In place of a module: those of its attributes that one function may read."""


class Rebinder:
    """Puts `forms`, by the full names of the functions that they stand for, in place of those functions."""

    def __init__(self, forms: Mapping[str, Callable[..., Any]]) -> None:
        self.forms = forms
        self._done: dict[FunctionType, FunctionType] = {}
        #: The globals of each copy, the original's, and the names that mean the same in both.
        self._shared: list[tuple[dict[str, Any], dict[str, Any], list[str]]] = []

    def refresh(self) -> None:
        """Let the copies see what has been assigned to the originals' globals since."""
        for ours, theirs, names in self._shared:
            ours.update({name: theirs[name] for name in names if name in theirs})

    def rebound(self, value: Any, depth: int = _DEPTH) -> Any:
        """`value` itself, unless it is a function that has a form or leads to one."""
        if isinstance(value, (staticmethod, classmethod)):
            inner = self.rebound(value.__func__, depth)
            return value if inner is value.__func__ else type(value)(inner)
        if isinstance(value, partial):
            inner = self.rebound(value.func, depth)
            return value if inner is value.func else partial(inner, *value.args, **value.keywords)
        if not isinstance(value, FunctionType):
            return value
        form = self.forms.get(f"{value.__module__}.{value.__qualname__}")
        if form is not None:
            return form
        if value not in self._done and depth and is_open(value):
            self._done[value] = value
            self._done[value] = self._copy(value, depth - 1)
        return self._done.get(value, value)

    def _copy(self, function: FunctionType, depth: int) -> FunctionType:
        codes, theirs = _codes(function.__code__), function.__globals__
        names = sorted({name for code in codes for name in code.co_names})
        found = {name: self._reached(theirs[name], names, depth) for name in names if name in theirs}
        changed = {name: value for name, value in found.items() if value is not theirs[name]}
        cells = tuple(self._cell(cell, depth) for cell in function.__closure__ or ())
        if not changed and all(new is old for new, old in zip(cells, function.__closure__ or ())):
            return function
        if any(step.opname == "STORE_GLOBAL" for code in codes for step in dis.get_instructions(code)):
            return function
        ours = theirs
        if changed:
            # Without `__name__`, or torch's compiler would look the names up in the module.
            ours = {**found, **{name: theirs[name] for name in ("__builtins__", "__package__") if name in theirs}}
            self._shared.append((ours, theirs, [name for name in names if name not in changed]))
        copy = FunctionType(function.__code__, ours, function.__name__, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        return copy

    def _cell(self, cell: CellType, depth: int) -> CellType:
        try:
            value = cell.cell_contents
        except ValueError:  # It is not assigned yet.
            return cell
        new = self.rebound(value, depth)
        return cell if new is value else CellType(new)

    def _reached(self, value: Any, names: list[str], depth: int) -> Any:
        """Like `rebound`, and through modules, as in `torch_geometric.nn.knn_graph`."""
        if not isinstance(value, ModuleType):
            return self.rebound(value, depth)
        title = vars(value).get("__name__", "")
        leads = {name for name in names if any(f"{full}.".startswith(f"{title}.{name}.") for full in self.forms)}
        changed = {name: self.forms[f"{title}.{name}"] for name in leads if f"{title}.{name}" in self.forms}
        for name in names if depth else ():
            inside = getattr(value, name, None) if name in leads else vars(value).get(name)
            if name not in changed and (new := self._reached(inside, names, depth - 1)) is not inside:
                changed[name] = new
        if not changed:
            return value
        stand_in = _Names()
        vars(stand_in).update({name: vars(value)[name] for name in names if name in vars(value)}, **changed)
        return stand_in


def is_open(value: FunctionType | type) -> bool:
    return (value.__module__ or "").partition(".")[0] not in _CLOSED


def _codes(code: CodeType) -> list[CodeType]:
    return [code, *(inner for value in code.co_consts if isinstance(value, CodeType) for inner in _codes(value))]
