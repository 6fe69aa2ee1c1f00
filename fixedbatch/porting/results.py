"""All that one call of a model leaves behind, and cutting that to the real rows."""

from __future__ import annotations

from typing import Any, Callable, Dict, Iterable, NamedTuple, Optional, Sequence, Tuple

from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric.data.data import BaseData

from ..schema import pyg
from ..sources.nested.tensors import tensors_of
from ..sources.nested.walk import walk
from .arguments import is_graph

#: By a tensor's name and number of dimensions, each padded one with its axis and the rows for each step along that.
Cuts = Dict[Tuple[Optional[str], int], Sequence[Tuple[int, int, int]]]


class Unpadded(Exception):
    """Why a call runs the original model on its arguments as they are, which is right but not static."""


class _Given:
    """Stands for the graph that the model was given, where it returns that."""


class Results(NamedTuple):
    output: object
    #: The tensors that it assigned to its layers, by layer and name, as in `self.embedding = h`.
    kept: dict[tuple[str, str], object]
    #: What it assigned to the graph that it was given, by store and name.
    assigned: dict[tuple[Any, str], object]

    def deliver(self, model: Module, graphs: Sequence[BaseData]) -> Any:
        """Put all where the original would have left it, and return the output."""
        for (layer, name), value in self.kept.items():
            setattr(model.get_submodule(layer), name, value)
        for (store, name), value in self.assigned.items():
            (graphs[0] if store is None else graphs[0][store])[name] = value
        return _swapped(self.output, _Given, graphs[0]) if graphs else self.output


def observed(call: Callable[[], object], graphs: Sequence[BaseData], state: Callable[[], dict[Any, object]]) -> Results:
    """`state` gives the attributes of the model's layers, or those of them that the call is known to assign."""
    before, held = state(), _held(graphs)
    output = _swapped(call(), graphs[0], _Given) if graphs else call()
    kept = {key: value for key, value in state().items() if value is not before.get(key) and _is_computed(value)}
    assigned = {key: value for key, value in _held(graphs).items() if value is not held.get(key)}
    return Results(output, dict(sorted(kept.items(), key=lambda item: item[0])), assigned)


def _swapped(value: object, old: object, new: object) -> object:
    return walk(value, lambda leaf, _: new if leaf is old else leaf, whole=is_graph)


def _is_computed(value: object) -> bool:
    return any(not isinstance(tensor, Parameter) for tensor in tensors_of(value))


def attributes_of(model: Module, names: Iterable[tuple[str, str]] | None = None) -> dict[tuple[str, str], object]:
    """Those of a model's layers. A static layer has its original's too."""
    if names is not None:
        return {(layer, name): getattr(model.get_submodule(layer), name, None) for layer, name in names}
    layers = [
        (at, each) for at, layer in model.named_modules() for each in (vars(layer).get("_original", layer), layer)
    ]
    return {(at, name): value for at, layer in layers for name, value in vars(layer).items()}


def _held(graphs: Sequence[BaseData]) -> dict[tuple[Any, str], object]:
    stores = pyg.attributes(graphs[0]).items() if graphs else ()
    return {(store, name): value for store, held in stores for name, value in held.items()}


def _leaves(results: Results) -> dict[str | None, Any]:
    found: dict[str | None, Any] = {}
    walk(results, lambda leaf, name: found.setdefault(name, leaf), whole=is_graph, name="")
    return found


def find_cuts(padded: Results, plain: Results, lengths: Sequence[int], real: Sequence[int]) -> Cuts:
    """From a run in which the axes' `lengths` are different primes, and one without padding."""
    ours, theirs = _leaves(padded), _leaves(plain)
    if ours.keys() != theirs.keys():
        raise Unpadded("the number of its results follows the number of rows")
    cuts: Cuts = {}
    for name, leaf in ours.items():
        if isinstance(leaf, Tensor):
            sizes = [(dim, *pair) for dim, pair in enumerate(zip(leaf.shape, theirs[name].shape)) if pair[0] != pair[1]]
            cuts[name, leaf.dim()] = [(dim, *_axis(size, wanted, lengths, real)) for dim, size, wanted in sizes]
        elif not (leaf is None or leaf is _Given or isinstance(leaf, (float, str)) or _same_number(leaf, theirs[name])):
            raise Unpadded(f"it returns a {type(leaf).__name__}, from which the padding cannot be cut")
    return cuts


def _same_number(one: object, other: object) -> bool:
    return isinstance(one, int) and one == other


def _axis(size: int, wanted: int, lengths: Sequence[int], real: Sequence[int]) -> tuple[int, int]:
    for axis, (length, rows) in enumerate(zip(lengths, real)):
        if size % length == 0 and size // length * rows == wanted:
            return axis, size // length
    raise Unpadded("it returns a tensor whose rows are not the batch's nodes, edges or graphs")


def cut(results: Results, cuts: Cuts, real: Sequence[int], rows: Sequence[int]) -> Results:
    def real_rows(leaf: Any, name: str | None) -> object:
        if not isinstance(leaf, Tensor):
            return leaf
        dims = cuts.get((name, leaf.dim()))
        if dims is None or any(leaf.size(dim) != rows[axis] * unit for dim, axis, unit in dims):
            raise RuntimeError(
                "The model returns other tensors than at its first call, so their padding cannot be cut off.\n"
                "Choose what it returns by an argument or by its mode, or call prepare again after changing it."
            )
        for dim, axis, unit in dims:
            leaf = leaf.narrow(dim, 0, real[axis] * unit)
        return leaf.contiguous() if dims else leaf

    return walk(results, real_rows, name="")
