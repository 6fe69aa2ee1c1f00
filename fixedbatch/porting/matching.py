"""Telling a call's signature from the batch that its arguments came from. The check of the model has the last word."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, Hashable, Iterable, Iterator, NamedTuple, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.data import BaseData

from ..assembly.layout import ASSIGNMENT, POINTER, VALUE, Layout
from ..nn.layers.base import is_plain_index
from ..planning.budget import Budget
from ..schema import paths, pyg
from ..schema.axes import EXTRA, NODE, Axis
from ..schema.fields import CAT, GRAPHS, NOWHERE, Field
from .arguments import Arguments, in_graph
from .shapes import Note
from .signature import COUNT, Place, Signature, Span

#: The most signatures that are tried for one call, and the most combinations that are looked at to find them.
_TRIED, _SEARCHED = 6, 4000


class Origin:
    """A batch of a prepared loader, as the script holds it now."""

    def __init__(self, note: Note, batch: BaseData) -> None:
        schema, held = note.schema, pyg.attributes(batch)
        self.axes = schema.axes
        followed = {name[: -len("_batch")] for values in held.values() for name in values if name.endswith("_batch")}
        layout = Layout(schema, Budget.holding(schema.axes, [1] * len(schema.axes), 1), followed, False, False)  # type: ignore[arg-type]
        outputs = [output for output in layout.outputs if output.field.path[0] in held.get(output.field.store, ())]
        values = [(Place(role, field), paths.get(held[field.store], field.path)) for role, field, _, _ in outputs]
        self.tensors = [(place, value) for place, value in values if isinstance(value, Tensor)]
        #: The real rows, by the number of the schema's axis.
        self.rows = {GRAPHS: batch.num_graphs} if isinstance(batch, Batch) else {}
        # A script replaces values more often than indices, and those more often than the assignment to graphs.
        for (role, field), value in sorted(
            self.tensors, key=lambda each: (each[0].role == VALUE, not each[0].field.targets)
        ):
            if role != POINTER and value.dim() > field.dim:
                self.rows.setdefault(field.axis, value.size(field.dim) // field.unit)
        for store in schema.stores:
            if store.nodes is not None and "num_nodes" in held.get(store.key, ()):
                self.rows.setdefault(store.nodes, held[store.key]["num_nodes"])
        #: By the name of an axis, its rows before the script changed any.
        self.loaded: dict[Hashable, int] = {axis.name: self.rows.get(at, 0) for at, axis in enumerate(self.axes)}
        for field in schema.fields:
            if field.axis != GRAPHS and (size := note.sizes.get((field.store, field.name))):
                self.loaded[self.axes[field.axis].name] = size[field.dim] // field.unit

    def likeness(self, arguments: Arguments) -> int:
        """Positive if the call has as many nodes, and the more so the more of its tensors are the batch's."""
        tensors = [leaf for leaf in arguments.leaves if isinstance(leaf, Tensor)]
        nodes = {rows for at, rows in self.rows.items() if at != GRAPHS and self.axes[at].kind == NODE}
        if not any(nodes.intersection(tensor.shape) for tensor in tensors):
            return 0
        return 1 + sum(any(_same(tensor, value) for _, value in self.tensors) for tensor in tensors)


def origin_of(arguments: Arguments, held: Iterable[tuple[Note, BaseData]]) -> Origin | None:
    scored = [(origin.likeness(arguments), origin) for origin in itertools.starmap(Origin, held)]
    score, origin = max(scored, key=lambda each: each[0], default=(0, None))
    return origin if score else None


class _Guess(NamedTuple):
    """A place on the axes of the origin's schema, with the rows that the leaf has."""

    place: Place
    rows: int


def signatures(arguments: Arguments, origin: Origin) -> Iterator[Signature]:
    """Those that the call may have, from the likeliest on."""
    pairs = list(zip(arguments.leaves, arguments.names))
    made = [guess for leaf, name in pairs for guess in _made_edges(leaf, name, origin)]
    loaded = [(at, origin.loaded[axis.name]) for at, axis in enumerate(origin.axes) if at in origin.rows]
    axes = list(
        dict.fromkeys([*origin.rows.items(), *loaded, *((guess.place.field.axis, guess.rows) for guess in made)])
    )
    choices = [_guesses(leaf, name, origin, axes) for leaf, name in pairs]
    ranks = sorted(itertools.islice(itertools.product(*(range(len(each)) for each in choices)), _SEARCHED), key=sum)
    found = (_signature([each[at] for each, at in zip(choices, rank)], arguments, origin) for rank in ranks)
    return itertools.islice((each for each in found if each and each.measure(arguments)), _TRIED)


def _same(tensor: Tensor, value: Tensor) -> bool:
    if tensor.shape != value.shape or tensor.layout != torch.strided:
        return False
    return tensor is value or torch.equal(tensor.detach().cpu(), value.detach().to("cpu", tensor.dtype))


def _named_first(places: Iterable[Place], name: str) -> list[Place]:
    """A dict's key or a graph's attribute tells which field is meant, where values or shapes do not."""
    return sorted(places, key=lambda place: (repr(place.field.store) not in name, repr(place.field.name) not in name))


def _guesses(leaf: Any, name: str, origin: Origin, axes: Sequence[tuple[int, int]]) -> list[_Guess | None]:
    """`axes` are the origin's and those of the edges that the script made, each with its rows."""
    if type(leaf) is int:
        counts = [_Guess(Place(COUNT, Field(None, (), COUNT, axis=axis)), rows) for axis, rows in axes if rows == leaf]
        return [*counts, None]
    if not isinstance(leaf, Tensor) or leaf.layout != torch.strided:
        return [None]
    own = _named_first((place for place, value in origin.tensors if _same(leaf, value)), name)
    found = []
    for role, field in own:
        if role == POINTER:
            found.append(_Guess(Place(role, field), origin.rows[field.axis]))
        elif leaf.dim() > field.dim and (
            not field.targets or leaf.shape == field.shape(leaf.size(field.dim) // field.unit)
        ):
            found.append(_along(leaf, role, field))
    if found and repr(found[0].place.field.name) in name and found[0].rows == origin.rows[found[0].place.field.axis]:
        return [found[0], *_as_indices(leaf, found[0], origin)]
    found = [guess for guess in found if (guess.place.field.axis, guess.rows) in axes] + _made_edges(leaf, name, origin)
    by_store = sorted(axes, key=lambda each: each[0] == GRAPHS or repr(origin.axes[each[0]].store) not in name)
    for dim, (axis, rows) in itertools.product(range(leaf.dim()), by_store):
        if leaf.size(dim) == rows and not any(each.place.field.axis == axis for each in found):
            store = None if axis == GRAPHS else origin.axes[axis].store
            found.append(_along(leaf, VALUE, Field(store, ("input",), CAT, outer=(0,) * dim, axis=axis)))
    found += [index for guess in found[:1] for index in _as_indices(leaf, guess, origin)]
    # A table of the script's is often as long as a batch, by mere habit.
    by_chance = not own and not in_graph(name) and all(guess.place.field.axis == GRAPHS for guess in found)
    return [None, *found] if by_chance else [*found, None]


def _along(leaf: Tensor, role: str, field: Field) -> _Guess:
    outer, inner = tuple(leaf.shape[: field.dim]), tuple(leaf.shape[field.dim + 1 :])
    field = replace(field, form=CAT, dtype=leaf.dtype, outer=outer, inner=inner, device=leaf.device)
    return _Guess(Place(role, field), leaf.size(field.dim) // field.unit)


def _made_edges(leaf: Any, name: str, origin: Origin) -> list[_Guess]:
    """For pairs of nodes that are none of the batch's: dropped or added edges, or sampled links."""
    if not is_plain_index(leaf) or leaf.dim() != 2 or len(leaf) != 2:
        return []
    pairs = [(place, value) for place, value in origin.tensors if place.field.outer == (2,) and place.field.targets]
    if any(_same(leaf, value) and value.size(1) == origin.rows[place.field.axis] for place, value in pairs):
        return []
    places = _named_first((place for place, _ in pairs), name)
    return [_along(leaf, *place) for place in places if _points_into(leaf, place.field.targets, origin)]


def _as_indices(leaf: Tensor, guess: _Guess, origin: Origin) -> list[_Guess]:
    """Integers that are not known for an index may be one all the same, such as one row of the edge index."""
    role, field = guess.place
    if role != VALUE or field.targets or not is_plain_index(leaf) or leaf.dim() != 1:
        return []
    fitting = [axis for axis in origin.rows if axis != field.axis and _points_into(leaf[None], [axis], origin)]
    return [
        guess._replace(
            place=Place(ASSIGNMENT, field) if axis == GRAPHS else Place(VALUE, replace(field, targets=(axis,)))
        )
        for axis in sorted(fitting, key=origin.rows.__getitem__)
    ]


def _points_into(index: Tensor, targets: Sequence[int], origin: Origin) -> bool:
    return all(bool(((row >= 0) & (row < origin.rows.get(axis, 0))).all()) for row, axis in zip(index, targets))


def _signature(guesses: list[_Guess | None], arguments: Arguments, origin: Origin) -> Signature | None:
    """`None` if an index points into an axis whose length no argument has."""
    used = [guess for guess in guesses if guess and guess.place.field.axis != GRAPHS]
    # Where one axis is guessed with several lengths, the batch's own comes first, and the others become further axes.
    keys = sorted(
        {(g.place.field.axis, g.rows) for g in used if g.place.role != POINTER},
        key=lambda k: (k[0], k[1] != origin.rows.get(k[0]), k[1]),
    )
    first = {GRAPHS: GRAPHS, NOWHERE: NOWHERE, **{axis: at for at, (axis, _) in reversed(list(enumerate(keys)))}}
    targets = {target for guess in guesses if guess for target in guess.place.field.targets}
    if not any(guess.place.role != COUNT for guess in used) or not first.keys() >= {
        *targets,
        *(g.place.field.axis for g in used),
    }:
        return None
    spans = []
    for at, (number, _) in enumerate(keys):
        axis = origin.axes[number]
        own = axis._replace(spare=2 if axis.kind == NODE else int(number in targets))
        spans.append(Span(own if first[number] == at else Axis(EXTRA, axis.store, (f"rows_{at}",)), axis.name))
    places: list[Place | None] = []
    taken: set[Hashable] = set()
    for at, guess in enumerate(guesses):
        if guess is None:
            places.append(None)
            continue
        role, field = guess.place
        axis_at = keys.index((field.axis, guess.rows)) if (field.axis, guess.rows) in keys else first[field.axis]
        name = field.name.replace(".", "_")
        name = f"{name}_{at}" if (field.store, name) in taken or name.endswith("s_mask") else name
        taken.add((field.store, name))
        places.append(
            Place(role, replace(field, path=(name,), axis=axis_at, targets=tuple(first[t] for t in field.targets)))
        )
    numbers = [(at, leaf) for at, leaf in enumerate(arguments.leaves) if type(leaf) is int and guesses[at] is None]
    return Signature(tuple(spans), tuple(places), tuple(numbers))
