"""`make_static`."""

from __future__ import annotations

import copy
from contextlib import contextmanager
from typing import Any, Collection, Iterator, NamedTuple

from torch.nn import Module
from torch_geometric.data.data import BaseData

from ..assembly.batch import FixedSizeBatch
from .calling import Forward, default_forward
from .catalog import is_static, label
from .layer import Mixin
from .mirror import Change, mirror
from .probe import Conversion, probe
from .scope import GRAPH_SLOTS, Call, Scope
from .stretch import layout_of


def make_static(model: Module, example: Any, forward: Forward | None = None, *, keep: Collection[Any] = ()) -> Any:
    """A model that gives, on the real rows of a padded batch, what `model` gives on the unpadded batch.

    It shares the parameters, buffers and mode of `model`, and has the same `state_dict`. Call it as
    `static(batch)`, or as `static(x, edge_index, ..., masks=batch)`. `docs/models.md` lists the layers that are
    converted; any other norm is a `ValueError`.

    Args:
        model: The model, which is left as it is.
        example: A padded batch, on the model's device. The result works for any budget.
        forward: `forward(model, batch)` calls the model. By default it gets the batch, or the batch's
            attributes that its required arguments name.
        keep: Layers, or classes of layers, that padding cannot affect and that are to stay as they are.

    Example:
        >>> from torch_geometric.nn import GIN
        >>> model, batch = GIN(3, 8, 2, norm="batch_norm"), next(iter(FixedSizeDataLoader(graphs, batch_size=32)))
        >>> out = make_static(model, batch)(batch.x, batch.edge_index, masks=batch)
        >>> real = unpad(batch)
        >>> torch.allclose(out[batch.nodes_mask], model(real.x, real.edge_index), atol=1e-4)
        True
    """
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, but is a {type(model).__name__}.")
    layout_of(example)
    model = original_of(model)
    conversions, takes_batch = probe(model, example, forward or default_forward(model, example), keep)
    return _build(model, Recipe(conversions, takes_batch, None if takes_batch else forward))


@contextmanager
def use_masks(static: Module, batch: Any) -> Iterator[None]:
    """Within the block, every layer of a static model uses the masks of `batch`.

    This is for methods other than `forward`, and for a backward pass that recomputes activations.
    """
    if not is_static(static):
        raise TypeError(f"Expected a model from make_static, but got a {type(static).__name__}.")
    scope: Scope = vars(static)["_scope"]
    before, scope.lent = scope.lent, Call(batch)
    try:
        yield
    finally:
        scope.lent = before


def original_of(model: Module) -> Module:
    return vars(model)["_original"] if is_static(model) else model


class Recipe(NamedTuple):
    """What turns a model into its static one."""

    conversions: list[Conversion]
    takes_batch: bool
    #: How `static(batch)` calls a model that takes tensors.
    forward: Forward | None


class Static(Mixin):
    """Mixed into the class of the model itself: finds the masks, and holds them for the length of a call."""

    _recipe: Recipe
    _scope: Scope

    def forward(self, *args: Any, masks: Any = None, **kwargs: Any) -> Any:
        scope, recipe = self._scope, self._recipe
        outer = scope.current()
        graphs = [value for value in (*args, *kwargs.values()) if isinstance(value, BaseData)]
        if masks is None and outer is None:
            masks = _only_batch(graphs)
        call = outer if outer is not None and (masks is None or outer.batch is None) else Call(_if_padded(masks))
        before = scope.thread.call
        scope.thread.call = call
        try:
            if graphs and not recipe.takes_batch:
                if recipe.forward is None:
                    raise TypeError(f"This model takes tensors.\n{_PASS_MASKS} Or give make_static a forward=.")
                return recipe.forward(self, *args, **kwargs)
            if call.batch is None:
                return self._original.forward(*args, **kwargs)
            return super().forward(*args, **kwargs)
        finally:
            scope.thread.call = before

    def __reduce__(self) -> Any:
        return _build, (self._original, self._recipe)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _build(copy.deepcopy(self._original, memo), self._recipe)


_PASS_MASKS = "Call it as static(x, edge_index, ..., masks=batch)."


def _only_batch(graphs: list[Any]) -> Any:
    if len(graphs) != 1:
        raise TypeError(f"A static model needs the masks of one batch, but got {len(graphs)} batches.\n{_PASS_MASKS}")
    return graphs[0]


def _if_padded(masks: Any) -> Any:
    """`masks`, or `None` for an ordinary graph or batch."""
    if isinstance(masks, (FixedSizeBatch, dict)):
        return masks
    if not isinstance(masks, BaseData):
        raise TypeError(f"masks must be a batch or a dict of its masks, but is a {type(masks).__name__}.")
    return masks if hasattr(masks, GRAPH_SLOTS.mask) else None


def _build(model: Module, recipe: Recipe) -> Any:
    scope, changes = Scope(), {}
    for name, mixin, calls in recipe.conversions:
        layer = model.get_submodule(name)
        changes[layer] = Change((mixin,), {"_scope": scope, "_name": label(name, layer), "_calls": calls})
    mixins, attributes = changes.get(model, Change())
    changes[model] = Change((Static, *mixins), {**attributes, "_scope": scope, "_recipe": recipe})
    return mirror(model, changes)
