"""Graphs for the benchmarks: RDKit's NCI molecules, or a collection in an `.npz` file."""

from __future__ import annotations

from pathlib import Path
from typing import Iterator

import numpy as np
import torch
from torch_geometric.data import Data, InMemoryDataset


def read_npz(path: str | Path) -> list[Data]:
    """Read `node_ptr`, `edge_ptr`, `edge_index` (local ids), `x`, `y`, and any `edge_attr` and `pos`.

    Dtypes are widened to those that PyG would hold.
    """
    with np.load(path) as file:
        arrays = {key: file[key] for key in file.files if key != "smiles"}
        molecules = "smiles" in file.files
    nodes, edges = np.diff(arrays["node_ptr"]).tolist(), np.diff(arrays["edge_ptr"]).tolist()
    cuts = {"x": nodes, "edge_index": edges, "edge_attr": edges, "y": [1] * len(nodes), "pos": nodes}
    columns = {}
    for key in cuts.keys() & arrays.keys():
        whole = key == "edge_index" or (molecules and key in ("x", "edge_attr"))
        tensor = torch.from_numpy(arrays[key].astype(np.int64 if whole else np.float32))
        columns[key] = [piece.clone() for piece in tensor.split(cuts[key], dim=int(key == "edge_index"))]
    return [Data(**dict(zip(columns, values))) for values in zip(*columns.values())]


def in_memory(graphs: list[Data]) -> InMemoryDataset:
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def collections(files: list[Path]) -> Iterator[tuple[str, list[Data]]]:
    """Each collection among `files`, by name; the NCI molecules if there is none."""
    paths = [path for path in files if holds(path, "node_ptr")]
    for path in paths:
        yield path.stem, read_npz(path)
    if not paths:
        from examples.molecules import nci_molecules

        yield "nci", nci_molecules()


def holds(path: Path, key: str) -> bool:
    with np.load(path) as file:
        return key in file.files
