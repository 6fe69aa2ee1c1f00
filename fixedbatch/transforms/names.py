"""The keys under which PyG, MACE, NequIP, fairchem, SchNetPack and jraph keep geometry."""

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
