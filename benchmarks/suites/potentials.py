"""Loading structures beside MACE's and NequIP's own loaders. Run it in the side environment of either."""

from __future__ import annotations

import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import torch

from fixedbatch import FixedSizeDataLoader, GraphStore

from .. import potentials
from ..datasets import holds, read_npz
from ..timing import epoch, print_table, race

CUTOFF, STRUCTURES = 5.0, 8


def run(files: list[Path]) -> None:
    libraries = [name for name in ("mace", "nequip") if find_spec(name)]
    if not libraries:
        print("\nThe potentials suite needs MACE or NequIP.")
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    header = ["structures", "source", "shapes", "edge fill", "atom fill", "µs", "its own, µs", "x its speed"]
    for library in libraries:
        print_table(f"Beside {library}'s loader, {STRUCTURES} structures a batch", header, rows(library, files))
    torch.set_default_dtype(before)


def rows(library: str, files: list[Path]) -> Iterator[list[Any]]:
    for name, frames in [*molecules(files), ("crystals", crystals())]:
        samples = getattr(potentials, f"{library}_samples")(frames, CUTOFF)
        with tempfile.TemporaryDirectory() as folder:
            sources = {"store": GraphStore.from_dataset(samples), "disk": GraphStore.write(samples, folder)}
            loaders = {
                source: FixedSizeDataLoader(dataset, STRUCTURES + 1, shuffle=True, max_shapes=3)
                for source, dataset in {**sources, "list": samples}.items()
            }
            theirs = getattr(potentials, f"{library}_loader")(samples, STRUCTURES, True)
            times = race({"theirs": epoch(theirs), **{source: epoch(loader) for source, loader in loaders.items()}})
            for source, loader in loaders.items():
                masks = [(batch["edges_mask"], batch["nodes_mask"]) for batch in loader]
                fills = [f"{torch.cat(each).double().mean():.1%}" for each in zip(*masks)]
                shapes = len({tuple(map(len, pair)) for pair in masks})
                each = [f"{times[key] / len(loader) * 1e6:,.0f}" for key in (source, "theirs")]
                yield [name, source, shapes, *fills, *each, f"{times['theirs'] / times[source]:.1f}"]


def molecules(files: list[Path]) -> Iterator[tuple[str, list[Any]]]:
    """The collections that have positions, and atomic numbers in the first column of `x`."""
    for path in (path for path in files if holds(path, "pos")):
        yield path.stem, [labelled(graph.x[:, 0].long().numpy(), graph.pos.numpy()) for graph in read_npz(path)]


def crystals(count: int = 500) -> list[Any]:
    """Periodic cells of 2 to 40 atoms, at the density of a solid."""
    rng, frames = np.random.default_rng(0), []
    for atoms in rng.integers(2, 41, count):
        side = (atoms * rng.uniform(12, 25)) ** (1 / 3)
        frames.append(
            labelled(rng.choice([1, 6, 8], atoms), rng.uniform(0, side, (atoms, 3)), cell=[side] * 3, pbc=True)
        )
    return frames


def labelled(numbers: np.ndarray, positions: np.ndarray, **more: Any) -> Any:
    """With an energy and forces, where each library looks for them."""
    from ase import Atoms
    from ase.calculators.singlepoint import SinglePointCalculator

    atoms, rng = Atoms(numbers, positions, **more), np.random.default_rng(len(numbers))
    energy, forces = rng.normal(), rng.normal(size=(len(numbers), 3))
    atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces)
    return atoms
