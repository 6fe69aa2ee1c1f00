"""Structures as the samples of MACE and of NequIP, with each library's own loader."""

from __future__ import annotations

from typing import Any, Iterable, Sequence

from torch.utils.data import DataLoader

#: The elements that samples and models know.
ELEMENTS = {1: "H", 6: "C", 7: "N", 8: "O", 9: "F", 16: "S"}


def mace_samples(frames: Iterable[Any], cutoff: float) -> list[Any]:
    from mace import data, tools

    table = tools.AtomicNumberTable(list(ELEMENTS))
    return [data.AtomicData.from_config(data.config_from_atoms(atoms), table, cutoff) for atoms in frames]


def mace_loader(samples: Sequence[Any], size: int, shuffle: bool) -> Iterable[Any]:
    from mace.tools.torch_geometric.dataloader import DataLoader

    return DataLoader(samples, size, shuffle)


def nequip_samples(frames: Iterable[Any], cutoff: float) -> list[Any]:
    from nequip.data import from_ase, transforms

    typed = transforms.ChemicalSpeciesToAtomTypeMapper(list(ELEMENTS.values()), {s: s for s in ELEMENTS.values()})
    linked = transforms.NeighborListTransform(cutoff)
    return [linked(typed(from_ase(atoms))) for atoms in frames]


def nequip_loader(samples: Sequence[Any], size: int, shuffle: bool) -> Iterable[Any]:
    from nequip.data import AtomicDataDict

    return DataLoader(samples, size, shuffle, collate_fn=AtomicDataDict.batched_from_list)
