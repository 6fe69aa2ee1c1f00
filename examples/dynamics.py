"""Train a small potential for argon, and run molecular dynamics with it through ASE, at a few fixed shapes.

The labels come from ASE's Lennard-Jones calculator. Needs `pip install ase`.
"""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np
import torch
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.calculator import Calculator
from ase.calculators.lj import LennardJones
from ase.md.verlet import VelocityVerlet
from ase.neighborlist import neighbor_list
from torch import Tensor
from torch_geometric.data import Batch, Data

from fixedbatch import FixedSizeCollater, FixedSizeDataLoader
from fixedbatch.nn import masked_mse_loss

CUTOFF, STEPS = 5.0, 1000


class Potential(torch.nn.Module):
    """A learned function of each distance, which falls smoothly to zero at the cutoff. It knows nothing of padding."""

    def __init__(self) -> None:
        super().__init__()
        self.radial = torch.nn.Sequential(torch.nn.Linear(3, 16), torch.nn.SiLU(), torch.nn.Linear(16, 1))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        (i, j), pos = batch.edge_index, batch.pos.detach().requires_grad_()
        r = (pos[j] - pos[i] + batch.shifts).norm(dim=1, keepdim=True)
        pairs = 0.02 * self.radial((3.4 / r) ** torch.tensor([2, 6, 12])) * (1 - (r / CUTOFF) ** 8).clamp(min=0) ** 2
        energy = pos.new_zeros(batch.num_graphs).index_add(0, batch.batch[i], pairs[:, 0])
        return energy, -torch.autograd.grad(energy.sum(), pos, create_graph=self.training)[0]


def as_graph(atoms: Atoms) -> Data:
    i, j, images = neighbor_list("ijS", atoms, CUTOFF)
    edges, shifts = torch.from_numpy(np.stack([i, j])), torch.from_numpy(images @ atoms.cell.array)
    return Data(pos=torch.tensor(atoms.positions), edge_index=edges, shifts=shifts)


def labelled(rng: np.random.Generator) -> Data:
    atoms = bulk("Ar", a=rng.uniform(4.9, 5.6), cubic=True).repeat(rng.integers(1, 3, size=3))
    atoms.rattle(rng.uniform(0.05, 0.25), rng=rng)
    atoms.calc = LennardJones(sigma=3.4, epsilon=0.0104, rc=CUTOFF, smooth=True)
    graph = as_graph(atoms)
    graph.energy, graph.forces = torch.tensor([atoms.get_potential_energy()]), torch.tensor(atoms.get_forces())
    return graph


def train(model: Potential, graphs: list[Data], epochs: int = 30) -> None:
    loader = FixedSizeDataLoader(graphs, batch_size=9, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for epoch in range(epochs):
        total = 0.0
        for batch in loader:
            energy, forces = model(batch)
            atoms = batch.ptr.diff()  # No slot is empty, so this divides safely.
            loss = masked_mse_loss(energy / atoms, batch.energy / atoms, batch.graphs_mask)
            loss = loss + masked_mse_loss(forces, batch.forces, batch.nodes_mask)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        if epoch % 10 == 0 or epoch == epochs - 1:
            print(f"epoch {epoch}: loss {total / len(loader):.2e}")


class ModelCalculator(Calculator):
    implemented_properties = ("energy", "forces")

    def __init__(self, model: Potential, collate: Callable[[Sequence[Data]], Batch]) -> None:
        super().__init__()
        self.model, self.collate = model, collate
        self.shapes: set[tuple[int, int]] = set()

    def calculate(self, atoms: Atoms, *arguments: object) -> None:
        super().calculate(atoms, *arguments)
        batch = self.collate([as_graph(atoms)])
        self.shapes.add((batch.num_nodes, batch.num_edges))
        energy, forces = self.model(batch)
        self.results = {"energy": energy[0].item(), "forces": forces[: len(atoms)].numpy()}


def simulate(calculator: ModelCalculator) -> np.ndarray:
    """The positions after each step, as a crystal of 32 atoms heats up and gains neighbours."""
    atoms = bulk("Ar", a=5.02, cubic=True).repeat(2)
    atoms.set_momenta(np.random.default_rng(1).normal(size=(32, 3)) * np.sqrt(atoms.get_masses()[0] * 300 * units.kB))
    atoms.calc = calculator
    return np.array([atoms.get_positions() for _ in VelocityVerlet(atoms, 2 * units.fs).irun(STEPS)])


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    model, rng = Potential(), np.random.default_rng(0)
    train(model, [labelled(rng) for _ in range(100)])
    padded = ModelCalculator(model.eval(), FixedSizeCollater(None, grow=True))
    plain = ModelCalculator(model, Batch.from_data_list)
    gap = np.abs(simulate(padded) - simulate(plain)).max()
    print(f"{STEPS} steps took {len(padded.shapes)} shapes with padding, and {len(plain.shapes)} without")
    print(f"the trajectories differ by at most {gap:.1e} angstroms")


if __name__ == "__main__":
    main()
