"""Molecules and periodic cells with their neighbour lists, under each library's key names."""

import itertools

import torch
from torch_geometric.data import Data

CUTOFF = 3.0
#: Atoms, and the side of a periodic cell or `None` for a molecule.
MIXED = [(4, None), (1, 2.3), (3, 3.1), (7, None), (2, 2.7), (3, None), (5, 3.6), (2, None), (1, 2.8), (6, None)]


def structure(atoms, side=None, seed=0, scale=1.0):
    """Edge (i, j, S) spans `pos[j] - pos[i] + S @ cell`. `scale` changes the unit of length."""
    rng = torch.Generator().manual_seed(seed)

    def rand(*shape):
        return torch.rand(*shape, generator=rng, dtype=torch.float64)

    cell, pos = (
        (side or 25) * torch.eye(3) + 0.2 * rand(3, 3),
        0.4 * rand(atoms, 3) + 0.6 * torch.arange(atoms)[:, None],
    )
    images = torch.tensor([*itertools.product(range(-3, 4) if side else [0], repeat=3)], dtype=torch.float64)
    lengths = (pos[None, :, None] - pos[:, None, None] + images @ cell).norm(dim=-1)
    found = ((lengths > 0) & (lengths < CUTOFF)).nonzero()
    i, j, image = found[torch.randperm(len(found), generator=rng)].T
    return Data(
        pos=pos * scale,
        atomic_numbers=torch.tensor([1, 6, 8])[torch.randint(3, (atoms,), generator=rng)],
        cell=cell[None] * scale,
        pbc=torch.full((1, 3), bool(side)),
        edge_index=torch.stack([i, j]),
        edge_cell_shift=images[image],
        total_energy=rand(1, 1),
        forces=rand(atoms, 3),
    )


def structures(shapes=MIXED, **more):
    return [structure(*shape, seed=seed, **more) for seed, shape in enumerate(shapes)]


def as_nequip(graph):
    return graph.to_dict()


def as_schnetpack(graph):
    return {
        "_positions": graph.pos,
        "_atomic_numbers": graph.atomic_numbers,
        "_n_atoms": torch.tensor([graph.num_nodes]),
        "_cell": graph.cell,
        "_pbc": graph.pbc[0],
        "_idx_i": graph.edge_index[0],
        "_idx_j": graph.edge_index[1],
        "_offsets": graph.edge_cell_shift @ graph.cell[0],
        "energy": graph.total_energy[0],
        "forces": graph.forces,
    }


def as_fairchem(graph):
    return {
        **{key: graph[key] for key in ("pos", "atomic_numbers", "cell", "pbc", "forces")},
        "edge_index": graph.edge_index.flip(0),
        "cell_offsets": graph.edge_cell_shift,
        "natoms": torch.tensor([graph.num_nodes]),
        "nedges": torch.tensor([graph.num_edges]),
        "energy": graph.total_energy[0],
    }


def edge_vectors(batch):
    """Of a batch under any of those names."""
    if "_idx_i" in batch:
        return batch["_positions"][batch["_idx_j"]] - batch["_positions"][batch["_idx_i"]] + batch["_offsets"]
    flipped = "cell_offsets" in batch
    i, j = batch["edge_index"].flip(0) if flipped else batch["edge_index"]
    shifts = batch["cell_offsets" if flipped else "edge_cell_shift"].to(batch["cell"].dtype)
    return batch["pos"][j] - batch["pos"][i] + (shifts[:, None] @ batch["cell"][batch["batch"][i]])[:, 0]
