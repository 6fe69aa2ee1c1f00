"""The base of every converted layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Mapping

from torch import Tensor

from .scope import Call, Rows, Scope

if TYPE_CHECKING:  # A mixin: the class of the user's layer supplies the rest.
    Mixin = Any
else:
    Mixin = object

#: The probe's axes, by their lengths.
Lengths = Mapping[int, Rows]


class Unsupported(Exception):
    """Why a layer cannot be converted, as the rest of a sentence that starts with its name."""


class Converted(Mixin):
    """Mixed into the class of a layer, ahead of its `forward`."""

    #: Whether the layer is right without conversion, so that it is left alone where its axes are unknown.
    optional = False
    _name: str
    _scope: Scope
    #: What `locate` found in each of the layer's calls, or in all of them.
    _calls: tuple[tuple[Rows, ...], ...]

    @staticmethod
    def locate(layer: Any, lengths: Lengths, *args: Any, **kwargs: Any) -> tuple[Rows, ...] | None:
        """The axes of one call in the probe, or `None` to leave the layer as it is."""
        raise NotImplementedError

    def _call(self) -> Call:
        call = self._scope.current()
        if call is None or call.batch is None:
            raise RuntimeError(
                f"{self._name} ran outside a call of its static model, so it has no masks.\n"
                "Put other methods, and a backward pass that recomputes, inside `with use_masks(static, batch):`."
            )
        return call

    def _masks(self, *inputs: Tensor) -> list[tuple[Tensor, int]]:
        """For each input of this call, its mask and the dimension that the mask runs along."""
        call, turn = self._call(), 0
        if not self._calls:
            raise RuntimeError(
                f"{self._name} did not run on the example, so its axis is unknown.\n"
                "Call make_static in the mode, and with the forward=, in which it runs."
            )
        if len(self._calls) > 1:
            turn = call.turns.get(self._name, 0)
            call.turns[self._name] = (turn + 1) % len(self._calls)
        found = []
        for x, rows in zip(inputs, self._calls[turn]):
            mask = call.mask(rows)
            if x.size(rows.dim) != mask.size(0):
                raise ValueError(
                    f"{self._name} got {x.size(rows.dim)} rows, but the {rows.mask} that it followed on the example "
                    f"has {mask.size(0)}.\nPass the batch that the tensors come from as masks=."
                )
            found.append((mask, rows.dim))
        return found


def find_rows(x: Tensor, lengths: Lengths, dim: int | None = None) -> Rows:
    """The one dimension of `x` that runs along an axis, which must be `dim` if that is given."""
    found = [lengths[size]._replace(dim=at) for at, size in enumerate(x.shape) if size in lengths]
    if len(found) != 1 or dim not in (None, found[0].dim):
        known = ", ".join(f"{size} for {rows.mask}" for size, rows in lengths.items())
        raise Unsupported(f"gets a tensor of shape {list(x.shape)}, whose rows are not those of one axis ({known})")
    return found[0]
