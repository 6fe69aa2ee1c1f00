"""Draws the manual's pictures from real batches: `make pictures`. The benchmarks draw their own chart."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from rdkit import Chem
from rdkit.Chem import rdDepictor
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader
from torch_geometric.utils.smiles import from_rdmol

from examples.molecules import nci_molecules
from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy

DOCS = Path(__file__).parents[1]
MOLECULES = {"ethanol": "CCO", "acetic acid": "CC(=O)O", "methanol": "CO"}
BLUE, ORANGE, GREEN, GREY = "#9ecae9", "#ffc78a", "#a9dba0", "#e3e3e3"


def padded_batch() -> Figure:
    """The tutorial's small batch: its graphs above, and its tensors below, in the colour of each row's graph."""
    molecules = [Chem.MolFromSmiles(smiles) for smiles in MOLECULES.values()]
    options = FixedSizeOptions(num_nodes=12, num_edges=15, num_graphs=4)
    batch = FixedSizeDataLoader(list(map(from_rdmol, molecules)), fixed_size_options=options).first()
    colours = np.array([BLUE, ORANGE, GREEN, GREY])
    figure = Figure(figsize=(8, 5.4), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-3.6, 15.2), ylim=(-9.2, 3.6), aspect="equal")
    axes.axis("off")
    _draw_graphs(axes, batch, molecules, colours)
    nodes, edges = colours[batch.batch], colours[batch.batch[batch.edge_index[0]]]
    tables = [
        ("x[:, 0]", batch.x[:, 0], nodes, -1.6),
        ("batch", batch.batch, nodes, -2.4),
        ("nodes_mask", batch.nodes_mask, nodes, -3.2),
        ("edge_index[0]", batch.edge_index[0], edges, -4.5),
        ("edge_index[1]", batch.edge_index[1], edges, -5.3),
        ("edges_mask", batch.edges_mask, edges, -6.1),
        ("graph_ids", batch.graph_ids, colours, -7.4),
        ("graphs_mask", batch.graphs_mask, colours, -8.2),
    ]
    for name, values, fills, y in tables:
        axes.text(-0.2, y - 0.4, name, ha="right", va="center", family="monospace")
        for x, (value, fill) in enumerate(zip(values.tolist(), fills)):
            axes.add_patch(Rectangle((x, y - 0.8), 1, 0.8, facecolor=fill, edgecolor="white", linewidth=1.5))
            label = "FT"[value] if isinstance(value, bool) else str(value)
            axes.text(x + 0.5, y - 0.42, label, ha="center", va="center")
    return figure


def _draw_graphs(axes: Axes, batch: Batch, molecules: list[Chem.Mol], colours: np.ndarray) -> None:
    for molecule in molecules:
        rdDepictor.Compute2DCoords(molecule)
    shapes = [molecule.GetConformer().GetPositions()[:, :2] for molecule in molecules]
    shapes.append(np.linspace((-1.5, -0.3), (1.5, -0.3), int((~batch.nodes_mask).sum())))
    centres = [np.array([x, 1.2]) for x in (-0.6, 3.9, 8.0, 12.4)]
    places = np.concatenate([shape * 0.9 + centre for shape, centre in zip(shapes, centres)])
    for slot, (name, centre) in enumerate(zip([*MOLECULES, "the pad graph"], centres)):
        axes.text(centre[0], 3.2, f"slot {slot}: {name}", ha="center")
    for source, target in batch.edge_index.T.tolist():
        if source == target:
            axes.scatter(*(places[source] + (0, 0.5)), s=300, facecolor="none", edgecolor="grey", zorder=1)
        else:
            axes.plot(*places[[source, target]].T, color="dimgrey", zorder=1)
    axes.scatter(*places.T, s=480, c=colours[batch.batch], edgecolor="dimgrey", zorder=2)
    for node, place in enumerate(places):
        axes.text(*place, str(node), ha="center", va="center_baseline")


def batch_sizes() -> Figure:
    """The nodes of each batch in an epoch, from PyG's loader and from ours."""
    graphs = nci_molecules()
    theirs = [batch.num_nodes for batch in DataLoader(graphs, batch_size=127, shuffle=True)]
    ours = list(FixedSizeDataLoader(graphs, batch_size=128, shuffle=True))
    real = [int(batch.nodes_mask.sum()) for batch in ours]
    figure = Figure(figsize=(8, 2.6), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    left.bar(range(len(theirs)), theirs, color=BLUE)
    left.set(title=f"PyG's DataLoader: {len(set(theirs))} sizes", xlabel="batch", ylabel="nodes")
    right.bar(range(len(ours)), [batch.num_nodes for batch in ours], color="darkgrey", label="padding")
    right.bar(range(len(ours)), real, color=BLUE, label="real")
    right.set(title="FixedSizeDataLoader: one size", xlabel="batch")
    right.legend(loc="lower left")
    return figure


def report() -> Figure:
    """`Report.plot` for a budget whose nodes run out first."""
    options = FixedSizeOptions(num_nodes=256, num_edges=600, num_graphs=32)
    return FixedSizeDataLoader(nci_molecules(), None, True, options, FixedSizeStrategy.StreamPack).report().plot()


if __name__ == "__main__":
    for draw in (padded_batch, batch_sizes, report):
        torch.manual_seed(0)
        draw().savefig(DOCS / f"{draw.__name__}.png", dpi=110)
