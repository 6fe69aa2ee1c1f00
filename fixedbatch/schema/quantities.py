"""The quantities of structures in space, by the names that libraries of interatomic potentials give them."""

from __future__ import annotations

import math
from typing import Iterable

import torch
from torch import Tensor

from . import paths
from .axes import EDGE, GRAPH, NODE, Axis
from .dtypes import INDEX_DTYPES
from .fields import CAT, GRAPHS, OBJECT, Field, Schema

COORDINATES, SPECIES, ATOM_LABEL, ATOM_VALUE = "coordinates", "species", "atom label", "atom value"
SHIFT, CELL_SHIFT, VECTOR, LENGTH = "shift", "cell shift", "vector", "length"
CELL, RECIPROCAL_CELL, VOLUME, PERIODICITY = "cell", "reciprocal cell", "volume", "periodicity"
NODE_COUNT, EDGE_COUNT, LABEL = "node count", "edge count", "label"

#: Each quantity's axis, and its usual names.
_TABLE = {
    COORDINATES: (NODE, "pos positions _positions position coords coordinates coord xyz"),
    SPECIES: (NODE, "z atomic_numbers _atomic_numbers atom_types species numbers node_attrs"),
    ATOM_LABEL: (NODE, "forces force charges partial_charges magmoms atomic_energy stresses"),
    ATOM_VALUE: (NODE, "fixed tags masses velocities momenta"),
    SHIFT: (EDGE, "shifts _offsets"),
    CELL_SHIFT: (EDGE, "unit_shifts edge_cell_shift cell_offsets edge_shift"),
    VECTOR: (EDGE, "edge_vectors edge_vec _Rij"),
    LENGTH: (EDGE, "edge_lengths edge_length"),
    CELL: (GRAPH, "cell _cell lattice box"),
    RECIPROCAL_CELL: (GRAPH, "rcell"),
    VOLUME: (GRAPH, "volume"),
    PERIODICITY: (GRAPH, "pbc _pbc"),
    NODE_COUNT: (GRAPH, "natoms num_atoms _n_atoms n_atoms"),
    EDGE_COUNT: (GRAPH, "nedges neighbors"),
    LABEL: (GRAPH, "energy total_energy free_energy stress virial virials dipole dipole_moment polarizability"),
}
AXES = {quantity: axis for quantity, (axis, _) in _TABLE.items()}
USUAL_COORDINATES = _TABLE[COORDINATES][1].split()
USUAL_LABELS = frozenset(_TABLE[LABEL][1].split() + _TABLE[ATOM_LABEL][1].split())
_USUAL = {name: quantity for quantity, (_, names) in _TABLE.items() for name in names.split()}
#: The elements that a graph-level quantity may have, where that is not 1.
_ELEMENTS = {CELL: (9,), RECIPROCAL_CELL: (9,), PERIODICITY: (3,), LABEL: (1, 3, 6, 9)}
#: A structure's padding of these follows from what they are.
INERT = AXES.keys() - {LABEL, ATOM_LABEL, ATOM_VALUE}
#: With these shifts, an edge runs from the second row of its index to the first.
REVERSED = {"cell_offsets"}
#: Beside coordinates, any of these shows that the graphs are for a potential.
_SIGNS = {SPECIES, SHIFT, CELL_SHIFT, NODE_COUNT, LABEL, ATOM_LABEL}


def named(field: Field) -> str:
    """The quantity that a field's format or else its name says it is, or ""."""
    return "" if field.form == OBJECT else field.quantity or _USUAL.get(paths.rule_key(field.path), "")


def is_whole(field: Field, rows: int) -> bool:
    """Whether so many rows of it are one graph-level quantity, as the three of a cell are."""
    quantity = named(field)
    elements = (1,) if field.name.endswith("energy") else _ELEMENTS.get(quantity, (1,))
    return AXES.get(quantity) == GRAPH and rows * field.width in elements


def quantity_of(field: Field, axes: tuple[Axis, ...]) -> str:
    """What `named` says, if the field has that quantity's axis and form."""
    quantity = named(field)
    if not quantity or field.targets or not field.width:
        return ""
    if field.axis == GRAPHS:
        counts = quantity in (NODE_COUNT, EDGE_COUNT)
        typed = field.dtype in INDEX_DTYPES if counts else field.dtype.is_floating_point
        return quantity if typed and is_whole(field, field.unit) else ""
    shaped = field.inner == (3,) or quantity not in (SHIFT, CELL_SHIFT, VECTOR)
    if quantity == COORDINATES and field.name != "pos" and not field.quantity:  # A word has a position too.
        shaped = field.inner in ((2,), (3,)) and field.dtype.is_floating_point
    return quantity if shaped and not field.outer and axes[field.axis].kind == AXES[quantity] else ""


def numbers_of(schema: Schema, *wanted: str) -> list[int]:
    """The fields that hold any of these quantities."""
    return [at for at, field in enumerate(schema.fields) if quantity_of(field, schema.axes) in wanted]


def counted_axis(field: Field, schema: Schema) -> int | None:
    """The axis whose rows a field counts. By name alone, only a structure's do."""
    kind = {NODE_COUNT: NODE, EDGE_COUNT: EDGE}.get(quantity_of(field, schema.axes))
    if kind is None or not (field.quantity or schema.is_structure):
        return None
    return next((at for at, axis in enumerate(schema.axes) if axis[:2] == (kind, field.store)), None)


def is_optional(field: Field, schema: Schema) -> bool:
    """Whether a graph may lack it, and then has NaN."""
    return is_label(field) and (field.axis == GRAPHS or schema.axes[field.axis].kind == NODE)


def is_label(field: Field) -> bool:
    plain = len(field.path) == 1 and named(field) in (LABEL, ATOM_LABEL) and field.dtype.is_floating_point
    return plain and not field.outer and (field.form == CAT or named(field) == LABEL) and field.store is None


def missing(field: Field, steps: int) -> Tensor:
    """The rows that stand for a label that is not known."""
    return torch.full(field.shape(steps), math.nan, dtype=field.stored_dtype, device=field.device)


def with_room_for_padding(axes: Iterable[Axis], fields: Iterable[Field]) -> tuple[Axis, ...]:
    """Keep two pad nodes where nodes have coordinates, and for structures an atom in each slot."""
    axes = tuple(axes)
    found = [(field, quantity_of(field, axes)) for field in fields]
    placed = {field.axis for field, quantity in found if quantity == COORDINATES or field.name == "pos"}
    signs = any(quantity in _SIGNS and field.name != "z" for field, quantity in found)
    return tuple(
        axis._replace(spare=1 + (at in placed), per_slot=int(at in placed and signs and axis.store is None))
        if axis.kind == NODE
        else axis
        for at, axis in enumerate(axes)
    )
