"""SchNetPack's dicts."""

from __future__ import annotations

from typing import Any

from ...schema.axes import EDGE, NODE
from .dicts import CLASS, holds_arrays
from .format import GraphFormat

__all__ = ["CLASS", "FORMAT"]

#: Indices of atoms, which a batch also has without their offsets.
_ATOM_INDICES = ("_idx_i", "_idx_j", "_idx_i_triples")


def _write(values: dict[str, Any]) -> object:
    values.pop("num_nodes", None)
    values["_idx_m"] = values.pop("batch")
    first = values.pop("ptr")[values["_idx_m"]]
    values.update({f"{key}_local": values[key] - first[values[key]] for key in _ATOM_INDICES if key in values})
    return values


FORMAT = GraphFormat(
    write=_write,
    edges=("_idx_i", "_idx_j"),
    indices={"_idx_i_triples": NODE, "_idx_j_triples": EDGE, "_idx_k_triples": EDGE},
    counts={"_n_atoms": NODE},
    matches=lambda sample: holds_arrays(sample, "_positions") or holds_arrays(sample, "_idx_i", "_idx_j"),
    name="schnetpack",
)
