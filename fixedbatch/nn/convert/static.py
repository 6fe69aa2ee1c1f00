"""The static model itself: how it is put together, and how a call finds its masks."""

from __future__ import annotations

import copy
import inspect
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator, Mapping, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data.data import BaseData
from torch_geometric.nn import Aggregation

from ...assembly.batch import FixedSizeBatch
from ..layers.base import ByCall, Mixin, Tags, needs_rules
from ..masks import is_compiling
from ..rules.operations import COUNT, Rules
from ..rules.scope import GRAPH_SLOTS, Call, Masks, Rows, Scope, Settings
from ..rules.searches import Searches
from .calling import Forward
from .catalog import Functions, forms_of, is_static, label, stand_ins
from .mirror import Change, mirror

_PASS_MASKS = "Call it as static(x, edge_index, ..., masks=batch)."


class Conversion(NamedTuple):
    """The mixins of one layer, and what they need to know of each of its calls."""

    mixins: tuple[type, ...] = ()
    calls: ByCall[tuple[Rows, ...]] = ((), ())
    tags: ByCall[Tags] = ((), ())


class Recipe(NamedTuple):
    """What turns a model into its static one."""

    #: By name, every layer that is not kept as it is.
    conversions: Mapping[str, Conversion]
    settings: Settings
    takes_batch: bool
    #: How `static(batch)` calls a model that takes tensors.
    forward: Forward | None


class Entry(Mixin):
    """Mixed into the class of the model itself: takes `masks=`, and a batch in place of tensors."""

    _takes_batch: bool
    _spread: Forward | None
    _functions: Functions

    def forward(self, *args: Any, masks: Masks | None = None, **kwargs: Any) -> Any:
        if not is_compiling():
            self._functions.refresh()
        if self._takes_batch or not _graphs(args, kwargs):
            return super().forward(*args, **kwargs)
        if self._spread is None:
            raise TypeError(f"This model takes tensors.\n{_PASS_MASKS} Or give make_static a forward=.")
        return self._spread(self, *args, **kwargs)


class Static(Entry):
    """Finds the masks, and holds them for the length of a call."""

    _recipe: Recipe
    _scope: Scope
    #: The model for batches without padding. It differs from the original in its neighbour searches alone.
    _unpadded: Module

    def forward(self, *args: Any, masks: Masks | None = None, **kwargs: Any) -> Any:
        scope = self._scope
        call = scope.current()
        if masks is None and call is None:
            masks = _only_batch(_graphs(args, kwargs))
        if call is None or (masks is not None and call.batch is not None and masks is not call.batch):
            call = Call(_if_padded(masks), self._recipe.settings, self.training)
        if call.batch is None:
            return self._unpadded.forward(*args, **kwargs)
        before = scope.thread.call
        scope.thread.call = call
        try:
            return super().forward(*args, **kwargs)
        finally:
            scope.thread.call = before

    def __reduce__(self) -> Any:
        return build, (self._original, self._recipe)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return build(copy.deepcopy(self._original, memo), self._recipe)


class Readout(Mixin):
    """For an aggregation that is the whole model. PyG would read its size from the index before the masks are known."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return Module.__call__(self, *args, **kwargs)

    def forward(
        self, x: Tensor, index: Any = None, ptr: Any = None, dim_size: int | None = None, dim: int = -2, **named: Any
    ) -> Tensor:
        call = self._scope.current() if is_static(self) else None
        index = x.new_zeros(x.size(dim), dtype=torch.long) if index is None and ptr is None else index
        if dim_size is None and ptr is not None:
            dim_size = ptr.numel() - 1
        elif dim_size is None:
            tag = call and call.index_of(index)
            dim_size = call.size(tag.targets[0]) if call and tag else int(index.max()) + 1
            if call and tag:
                call.applied(COUNT)
        return super().forward(x, index=index, ptr=ptr, dim_size=dim_size, dim=dim, **named)


@contextmanager
def use_masks(static: Module, batch: Masks | None) -> Iterator[None]:
    """Within the block, every layer of a static model uses the masks of `batch`.

    This is for methods other than `forward`, and for a backward pass that recomputes activations.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.nn import GIN
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.nn import make_static, use_masks
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> batch = FixedSizeDataLoader(graphs, batch_size=8).first()
        >>> static = make_static(GIN(3, 8, 2, norm="batch_norm"), batch)
        >>> with use_masks(static, batch):
        ...     hidden = static.convs[0](batch.x, batch.edge_index)
        >>> len(hidden) == batch.num_nodes
        True
    """
    if not is_static(static):
        raise TypeError(f"Expected a model from make_static, but got a {type(static).__name__}.")
    scope: Scope = vars(static)["_scope"]
    call = Call(batch, recipe_of(static).settings, static.training)
    with ExitStack() as stack:
        stack.callback(setattr, scope, "lent", scope.lent)
        scope.lent = call
        if batch is not None and call.settings.loose and needs_rules(call):
            stack.enter_context(Rules(call))
        yield


def recipe_of(static: Module) -> Recipe:
    return vars(static)["_recipe"]


def original_of(model: Module) -> Module:
    return vars(model)["_original"] if is_static(model) else model


def unpadded_of(model: Module) -> Module:
    return vars(model)["_unpadded"] if is_static(model) else model


def build(model: Module, recipe: Recipe) -> Any:
    scope, readout = Scope(), [Readout] * isinstance(model, Aggregation)
    plain = _changes(model, recipe, Functions(Searches(padded=False), {}))
    plain[model] = plain[model]._replace(mixins=(Entry, *readout))
    changes = _changes(model, recipe, Functions(Searches(scope), forms_of(scope)))
    for name, (mixins, calls, tags) in recipe.conversions.items():
        layer = model.get_submodule(name)
        if mixins:
            change = changes.get(layer, Change())
            known = {"_scope": scope, "_name": label(name, layer), "_calls": calls, "_tags": tags}
            changes[layer] = Change(mixins, {**change.attributes, **known, "_positions": _positions(layer)}, change[2])
    mixins, attributes, functions = changes[model]
    known = {"_scope": scope, "_recipe": recipe, "_unpadded": mirror(model, plain)}
    changes[model] = Change((Static, *readout, *mixins), {**attributes, **known}, functions)
    return mirror(model, changes, stand_ins(map(model.get_submodule, recipe.conversions)))


def _changes(model: Module, recipe: Recipe, functions: Functions) -> dict[Module, Change]:
    """The layers whose functions change, and the model with what its `Entry` needs."""
    found = {layer: functions.of(layer) for layer in map(model.get_submodule, recipe.conversions)}
    changes = {layer: Change(functions=changed) for layer, changed in found.items() if changed}
    entry = {"_takes_batch": recipe.takes_batch, "_spread": recipe.forward, "_functions": functions}
    return {**changes, model: Change((), entry, found.get(model, {}))}


def _positions(layer: Module) -> tuple[str, ...]:
    parameters = inspect.signature(layer.forward).parameters.values()
    return tuple(each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD))


def _graphs(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[BaseData]:
    return [value for value in (*args, *kwargs.values()) if isinstance(value, BaseData)]


def _only_batch(graphs: list[BaseData]) -> BaseData:
    if len(graphs) != 1:
        raise TypeError(f"A static model needs the masks of one batch, but got {len(graphs)} batches.\n{_PASS_MASKS}")
    return graphs[0]


def _if_padded(masks: object) -> Masks | None:
    """`masks`, or `None` for an ordinary graph or batch."""
    if isinstance(masks, (FixedSizeBatch, dict)):
        return masks
    if not isinstance(masks, BaseData):
        raise TypeError(f"masks must be a batch or a dict of its masks, but is a {type(masks).__name__}.")
    return masks if hasattr(masks, GRAPH_SLOTS.mask) else None
