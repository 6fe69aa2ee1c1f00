"""The NCI molecules that ship inside RDKit, as graphs labelled with their computed logP."""

from __future__ import annotations

from pathlib import Path

import torch
from rdkit import Chem, RDConfig, RDLogger
from rdkit.Chem import Crippen
from torch_geometric.data import Data
from torch_geometric.utils.smiles import from_rdmol


def nci_molecules() -> list[Data]:
    RDLogger.DisableLog("rdApp.*")
    path = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi")
    graphs = []
    for molecule in Chem.SmilesMolSupplier(str(path), delimiter="\t", titleLine=False):
        if molecule is not None:  # A few do not parse.
            graphs.append(from_rdmol(molecule))
            graphs[-1].y = torch.tensor([Crippen.MolLogP(molecule)])
    return graphs
