"""The keys under which PyG, MACE, NequIP, fairchem, SchNetPack and jraph keep geometry."""

from __future__ import annotations

from ..assembly.layout import Layout
from ..schema import quantities

POSITIONS = frozenset({"pos", "positions", "_positions"})
#: Each row is a lattice vector.
CELLS = frozenset({"cell", "_cell", "rcell"})
#: An edge's periodic image, counted in cells or as a length.
SHIFTS_IN_CELLS = frozenset({"unit_shifts", "edge_cell_shift", "cell_offsets"})
SHIFTS = frozenset({"shifts", "_offsets"})
#: Whatever else has a direction. These are turned only if their shape says so too.
VECTORS = SHIFTS | {"force", "forces", "dipole", "normal", "norm", "vel", "velocities", "edge_vec", "edge_vectors"}
TENSORS = frozenset({"stress", "virial", "virials", "polarizability"})
EDGE_COUNTS = frozenset({"nedges", "n_edge"})
#: A key above for each quantity that a schema may know under another.
_STANDS_FOR = {
    "pos": quantities.COORDINATES,
    "cell": quantities.CELL,
    "unit_shifts": quantities.CELL_SHIFT,
    "shifts": quantities.SHIFT,
    "edge_vec": quantities.VECTOR,
    "nedges": quantities.EDGE_COUNT,
}


def within(layout: Layout, keys: frozenset[str]) -> frozenset[str]:
    """Some of those keys, with a layout's own for the same quantities."""
    return keys.union(*(layout.named.get(quantity, ()) for key, quantity in _STANDS_FOR.items() if key in keys))
