"""The bases of every converted layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping, Tuple, TypeVar, Union

import torch
from torch import Tensor
from torch.nn import Module

from ..masks import may_slice
from ..rules.operations import Rules
from ..rules.scope import Call, Index, Rows, Scope, Tag

if TYPE_CHECKING:  # A mixin: the class of the user's layer supplies the rest.
    Mixin = Any
else:
    Mixin = object

T = TypeVar("T")
#: The probe's axes, by their lengths.
Lengths = Mapping[int, Rows]
#: What the probe found in each of a layer's calls, or in all of them: in evaluation, and in training.
ByCall = Tuple[Tuple[T, ...], Tuple[T, ...]]
#: The tags of one call's arguments, by name or position.
Tags = Tuple[Tuple[Union[str, int], Tag], ...]


class Unsupported(Exception):
    """Why a layer cannot be converted, as the rest of a sentence that starts with its name."""


class Scoped(Mixin):
    _name: str
    _scope: Scope

    def _call(self) -> Call:
        return self._scope.padded(self._name)

    def _in_turn(self, what: str, found: ByCall[T]) -> T | None:
        """What the probe found for this call, if the layer ran there."""
        call = self._call()
        calls = found[1] if call.training else found[0]
        if len(calls) < 2:
            return calls[0] if calls else None
        turn = call.turns.get(what + self._name, 0)
        call.turns[what + self._name] = (turn + 1) % len(calls)
        return calls[turn]


class Converted(Scoped):
    """Mixed into the class of a layer, ahead of its `forward`."""

    #: Whether the layer can run as it is where its axes are unknown.
    optional = False
    _calls: ByCall[tuple[Rows, ...]]

    @staticmethod
    def locate(layer: Module, lengths: Lengths, *args: Any, **kwargs: Any) -> tuple[Rows, ...]:
        """The axes of one call in the probe."""
        return ()

    def _rows(self) -> tuple[Rows, ...]:
        found = self._in_turn("rows", self._calls)
        if found is None and not self.optional:
            raise RuntimeError(
                f"{self._name} did not run on the example, so its axis is unknown.\n"
                "Give make_static a forward= in which it runs."
            )
        return found or ()

    def _mask(self, x: Tensor, rows: Rows | None = None) -> tuple[Tensor, int]:
        """The mask of this call's input, and the dimension that the mask runs along."""
        rows = rows or self._rows()[0]
        mask = self._call().mask(rows)
        if x.size(rows.dim) != mask.size(0):
            raise self._misfit(x.size(rows.dim), rows)
        return mask, rows.dim

    def _misfit(self, count: int, rows: Rows) -> ValueError:
        return ValueError(
            f"{self._name} got {count} rows, but the {rows.mask} that it followed on the example has "
            f"{self._call().size(rows)}.\nPass the batch that the tensors come from as masks=."
        )


class Ruled(Scoped):
    """A layer in whose own code the rules for operations apply. It tags its arguments as the probe found them."""

    _tags: ByCall[Tags]
    #: The names of its positional arguments.
    _positions: tuple[str, ...]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        call, named = self._call(), self._named(args, kwargs)
        for name, tag in self._in_turn("tags", self._tags) or ():
            value: Any = named.get(name)
            if is_plain_index(value) and call.tag_of(value) is None and _fits(value, tag):
                call.tag(value, tag)
        if call.ruled or not needs_rules(call):
            return super().forward(*args, **kwargs)
        call.ruled = True
        try:
            with Rules(call):
                return super().forward(*args, **kwargs)
        finally:
            call.ruled = False

    def _named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str | int, Any]:
        names = self._positions
        return {**{names[at] if at < len(names) else at: arg for at, arg in enumerate(args)}, **kwargs}  # type: ignore[dict-item]


def needs_rules(call: Call) -> bool:
    """Where shapes may follow the data, the rules that only fix shapes are not worth their time."""
    return call.settings.essential or not may_slice(call.any_mask())


def is_plain_index(value: object) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and value.dtype in (torch.int32, torch.int64)


def _fits(value: Tensor, tag: Tag) -> bool:
    paired = isinstance(tag, Index) and len(tag.targets) == 2
    return value.dim() == 2 and value.size(0) == 2 if paired else value.dim() == 1


def find_rows(x: Tensor, lengths: Lengths, dim: int | None = None) -> Rows:
    """The one dimension of `x` that runs along an axis, which must be `dim` if that is given."""
    found = [lengths[size]._replace(dim=at) for at, size in enumerate(x.shape) if size in lengths]
    if len(found) != 1 or dim not in (None, found[0].dim):
        known = ", ".join(f"{size} for {rows.mask}" for size, rows in lengths.items() if not rows.messages)
        raise Unsupported(f"gets a tensor of shape {list(x.shape)}, whose rows are not those of one axis ({known})")
    return found[0]
