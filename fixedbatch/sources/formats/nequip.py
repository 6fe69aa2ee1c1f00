"""NequIP's and Allegro's dicts."""

from __future__ import annotations

from typing import Any, Mapping

from ...schema.axes import EDGE, NODE
from .dicts import CLASS, holds_arrays
from .format import GraphFormat, require_one_graph

__all__ = ["CLASS", "FORMAT"]


def _matches(sample: Mapping[Any, object]) -> bool:
    named = "atom_types" in sample or "atomic_numbers" in sample or "edge_cell_shift" in sample
    return named and "natoms" not in sample and holds_arrays(sample, "pos")


def _read(sample: Mapping[str, Any]) -> dict[str, object]:
    held = dict(sample)
    if hasattr(counts := held.pop("num_atoms", None), "shape") and counts.shape:  # Some samples have it, some not.
        require_one_graph(sample, len(counts))
    return held


def _write(values: dict[str, Any]) -> object:
    values.pop("num_nodes", None)  # It takes nothing but tensors.
    return values


FORMAT = GraphFormat(
    _read,
    _write,
    indices={"edge_transpose_perm": EDGE},
    counts={"num_atoms": NODE},
    matches=_matches,
    name="nequip",
)
