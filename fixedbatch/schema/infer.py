"""Working out a schema from a survey."""

from __future__ import annotations

import copy
import hashlib
import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, Collection, Hashable, Mapping

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from ..errors import SchemaError
from . import paths, pyg, quantities, sampled
from .axes import EDGE, EXTRA, GRAPH, NODE, Axis, StoreKey
from .dtypes import INDEX_DTYPES
from .fields import CAT, GRAPHS, NOWHERE, Field, Schema
from .survey import SeenField, SeenStore, Survey, increments


@dataclass(eq=False)
class _Group:
    """Fields of one store that have the same length in every graph."""

    kind: str
    store: StoreKey
    lengths: np.ndarray
    members: list[SeenField] = field(default_factory=list)
    stems: set[str] = field(default_factory=set)
    #: The name of an axis that is pointed into, but has no field along it.
    name: str = ""


def infer(survey: Survey, axes: Mapping[Any, str], ragged: Collection[Hashable] = ()) -> Schema:
    """Find the axes.

    Args:
        axes: The user's choices, by key: "graph", "node", "edge", or the key that names a further axis.
        ragged: Keys that have a budget of their own, and so a further axis.
    """
    return _Inference(survey, axes, ragged).schema()


class _Inference:
    def __init__(self, survey: Survey, axes: Mapping[Any, str], ragged: Collection[Hashable]) -> None:
        self.survey, self.chosen, self.ragged = survey, axes, dict.fromkeys(ragged)
        if any((sampled.SEEDS,) in store.fields for store in survey.stores.values()):
            self.ragged.update(dict.fromkeys(sampled.RAGGED))
        self.groups: list[_Group] = []
        self.group_of: dict[int, _Group] = {}
        #: The groups by what they are looked up by, so that no field needs a search through all of them.
        self.by_lengths: dict[bytes, list[_Group]] = defaultdict(list)
        self.axes_by_lengths: dict[tuple[StoreKey, bytes], list[_Group]] = defaultdict(list)
        self.by_kind: dict[tuple[str, StoreKey], _Group] = {}
        self.by_member: dict[tuple[str, StoreKey], _Group] = {}

    def schema(self) -> Schema:
        every = list(self.survey.fields())
        used = {found[0] for seen in every for found in [seen.field.lookup(self.chosen)] if found}
        for name in self.chosen.keys() - used:
            raise SchemaError(f"axes names {name!r}, which no graph has.\nUse a key of the graphs.")
        for key, store in self.survey.stores.items():
            self._group_store(key, store)
        targets = [self._targets(seen) for seen in every]

        pointed = {group for each in targets for group in each}
        pointing = {self.group_of[id(seen)] for seen, each in zip(every, targets) if each}
        for group in self.groups:
            if group.kind == GRAPH and group in pointed:
                group.kind = EXTRA
        ragged = [g for kind in (NODE, EDGE, EXTRA) for g in self.groups if g.kind == kind]
        number: dict[_Group | int | None, int] = {
            NOWHERE: NOWHERE,
            GRAPHS: GRAPHS,
            **{g: at for at, g in enumerate(ragged)},
        }

        fields = []
        for seen, each in zip(every, targets):
            group = self.group_of[id(seen)]
            unit = int(group.lengths.max()) if group.kind == GRAPH and seen.field.form == CAT else 1
            aims = tuple(number[target] for target in each)
            fields.append(replace(seen.field, axis=number.get(group, GRAPHS), unit=unit, targets=aims))
        stores = [
            seen.store._replace(nodes=number.get(self._find(NODE, key))) for key, seen in self.survey.stores.items()
        ]
        axes = [_axis(group, group in pointed, group in pointing) for group in ragged]
        return Schema(
            self.survey.data_class, tuple(stores), quantities.with_room_for_padding(axes, fields), tuple(fields)
        )

    def _find(self, kind: str, store: StoreKey) -> _Group | None:
        return self.by_kind.get((kind, store))

    def _new(self, kind: str, store: StoreKey, lengths: np.ndarray, name: str = "") -> _Group:
        group = _Group(kind, store, lengths, name=name)
        self.groups.append(group)
        self.by_kind.setdefault((kind, store), group)
        self.by_lengths[_digest(lengths)].append(group)
        if kind != GRAPH:
            self.axes_by_lengths[store, _digest(lengths)].append(group)
        return group

    def _group_store(self, key: StoreKey, store: SeenStore) -> None:
        if store.counts is not None:
            self._new(NODE, key, store.counts)
        if isinstance(key, tuple) or not issubclass(self.survey.data_class, HeteroData):
            named = [store.fields.get((name,)) for name in ("edge_index", *sorted(pyg.EDGE_KEYS))]
            counter = next((seen for seen in named if seen and seen.field.form == CAT), None)
            if counter:
                self._new(EDGE, key, counter.lengths)
        # Indices go first, so that they name the further axes, and what refers to another key goes last.
        for seen in sorted(store.fields.values(), key=lambda s: (self._follows(s), not _points(s))):
            group = self.group_of[id(seen)] = self._choose(seen, store)
            group.members.append(seen)
            group.stems.add(_stem(seen.field.name))
            self.by_member[seen.field.name, key] = group

    def _choice(self, seen: SeenField) -> str | None:
        found = seen.field.lookup(self.chosen)
        return found[1] if found else seen.role

    def _follows(self, seen: SeenField) -> bool:
        return self._choice(seen) not in (None, GRAPH, NODE, EDGE, seen.field.name)

    def _choose(self, seen: SeenField, store: SeenStore) -> _Group:
        """The group that a field belongs to."""
        key, name, lengths, choice = seen.field.store, seen.field.name, seen.lengths, self._choice(seen)
        if seen.field.form != CAT or choice == GRAPH:
            if choice not in (None, GRAPH):
                raise SchemaError(f"axes puts {seen.field.label} on {choice!r}, but it is one value a graph.")
            return self._new(GRAPH, key, lengths)
        if choice is not None and choice != name:
            if group := self._find(choice, key) or self.by_member.get((choice, key)):
                return group
            raise SchemaError(
                f"axes puts {seen.field.label} on {choice!r}, which is no axis here.\n"
                f"Choose 'graph', 'node', 'edge', the key of an attribute whose axis it shares, or {name!r}."
            )
        if choice == name:
            return self._new(EXTRA, key, lengths)
        alike = self.axes_by_lengths[key, _digest(lengths)]
        further = [group for group in alike if group.kind == EXTRA]
        constant = bool((lengths == lengths[0]).all())
        whole = constant and quantities.is_whole(seen.field, int(lengths[0]))
        if whole and not _points(seen) and not seen.field.lookup(self.ragged):
            return self._new(GRAPH, key, lengths)
        usual = self._find(_usual_axis(seen.field, store), key)
        if usual and (usual in alike or self._is_malformed(seen, usual)):
            return usual
        if seen.field.lookup(self.ragged) or name in ("face", "edge_label_index"):
            return further[0] if further else self._new(EXTRA, key, lengths)

        # Beside `edge_label_index`, `edge_label` shares its axis even where nothing else shows that.
        kin = [group for group in further if _stem(name) in group.stems]
        if kin:
            return kin[0]
        if constant and lengths[0] == 1:
            return self._new(GRAPH, key, lengths)
        main = [group for group in alike if group.kind in (NODE, EDGE)]
        if len(main) > 1:
            raise SchemaError(
                f"{seen.field.label} could run along the nodes or the edges, since every graph has as many of "
                f"one as of the other.\nPass axes={{{name!r}: 'node'}} or axes={{{name!r}: 'edge'}}."
            )
        if main:
            return main[0]
        if constant and not _points(seen):
            return self._new(GRAPH, key, lengths)
        return further[0] if further else self._new(EXTRA, key, lengths)

    def _is_malformed(self, seen: SeenField, usual: _Group) -> bool:
        """Whether a standard key has a wrong length in some graphs, rather than an axis of its own."""
        if seen.field.name not in (pyg.NODE_KEYS | pyg.EDGE_KEYS) - {"n_id", "e_id"}:
            return False  # Transforms that add nodes or edges leave a sampler's ids as they were.
        stock = self.survey.data_class in (Data, HeteroData)
        return stock or bool((seen.lengths == usual.lengths).mean() > 0.9)

    def _targets(self, seen: SeenField) -> list[_Group | int]:
        """The group that each element of a row points into."""
        field = seen.field
        if not _points(seen) or field.width == 0:
            return []
        if field.dtype not in INDEX_DTYPES:
            raise SchemaError(
                f"PyG shifts {field.label} as an index, going by its name, but in graph {seen.witness} it has "
                f"dtype {field.dtype}.\nGive it an integer dtype; or, if it is no index, rename it or make "
                "__inc__ return 0 for it."
            )
        if seen.increments is not None:
            targets = [self._target_of(seen, at) for at in range(seen.increments.shape[1])]
            return targets * (field.width // len(targets))
        if len(seen.aims) == 2 and field.outer[-1:] != (2,) and not seen.blank:
            raise SchemaError(
                f"PyG shifts {field.label} as pairs of nodes, but in graph {seen.witness} it does not have two "
                "rows.\nGive it the shape [2, *], or a name without 'index'."
            )
        if seen.aimed == GRAPH:
            return [GRAPHS] * field.width
        found = [self._find(seen.aimed, aim) for aim in seen.aims]
        if None in found and seen.lengths.any():
            aim = seen.aims[found.index(None)]
            raise SchemaError(
                f"In graph {seen.witness}, {field.label} points at {Axis(seen.aimed, aim).label}, but nothing says how "
                "many there are.\nSet num_nodes, or make __inc__ return their number."
            )
        return [NOWHERE if group is None else group for group in found] * math.ceil(field.width / len(found))

    def _target_of(self, seen: SeenField, component: int) -> _Group | int:
        assert seen.increments is not None
        steps = seen.increments[:, component]
        if not steps.any():
            return NOWHERE
        alike = sorted(
            self.by_lengths[_digest(steps)], key=lambda group: (group.kind == GRAPH, group.store != seen.field.store)
        )
        if len(alike) == 1 and alike[0].kind != GRAPH:
            return alike[0]
        for group in alike:
            if self._responds(seen, component, group):
                return group
        if (steps == 1).all():
            return GRAPHS
        if alike and alike[0].kind != GRAPH:
            return alike[0]
        suffix = component if seen.increments.shape[1] > 1 else ""
        return self._new(EXTRA, seen.field.store, steps, f"{seen.field.name}_target{suffix}")

    def _responds(self, seen: SeenField, component: int, group: _Group) -> bool:
        """Whether `__inc__` grows by one when the group gains a row, which tells equal lengths apart."""
        before, after = self.survey.example, copy.copy(self.survey.example)
        if before is None or not {seen.field.store, group.store} <= pyg.stores(before).keys():
            return False
        (held,) = pyg.contents([pyg.stores(after)[group.store]])
        for member in (each.field for each in group.members if each.field.form == CAT):
            if len(member.path) == 1 and member.name in held:
                rows = held[member.name].size(member.dim) + 1
                held[member.name] = torch.zeros(member.shape(rows), dtype=member.dtype)
        if group.kind == NODE and "num_nodes" in held:
            held["num_nodes"] = held["num_nodes"] + 1
        return bool(_step(after, seen.field)[component] == _step(before, seen.field)[component] + 1)


def _step(graph: BaseData, field: Field) -> np.ndarray:
    store = pyg.stores(graph)[field.store]
    return np.broadcast_to(increments(field, [graph], [store], [paths.get(store, field.path)])[0], field.width)


def _digest(lengths: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(lengths, np.int64).data).digest()


def _points(seen: SeenField) -> bool:
    return bool(seen.aims) or seen.increments is not None


def _stem(name: str) -> str:
    return name[: -len("_index")] if name.endswith("_index") else name


def _usual_axis(field: Field, store: SeenStore) -> str:
    name = field.name
    if (kind := quantities.AXES.get(quantities.named(field))) in (NODE, EDGE):
        return kind
    if name in pyg.NODE_KEYS or name in (sampled.SEEDS, store.store.counted_by) or name.startswith("node_"):
        return NODE
    return EDGE if name in pyg.EDGE_KEYS or (name.startswith("edge_") and "label" not in name) else ""


def _axis(group: _Group, pointed: bool, pointing: bool) -> Axis:
    names = tuple(member.field.name for member in group.members)
    links = group.kind == EDGE or (group.kind == EXTRA and pointing)
    return Axis(group.kind, group.store, (names or (group.name,)) if group.kind == EXTRA else (), int(pointed), links)
