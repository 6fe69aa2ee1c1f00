"""The unpadded, dense and sequence loaders, and DGL input, each beside its peer."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Callable, Iterator

import torch
from torch.nn.utils.rnn import pad_sequence
from torch_geometric import loader as pyg
from torch_geometric.data import Data
from torch_geometric.transforms import ToDense

import fixedbatch

from ..datasets import collections, in_memory
from ..timing import epoch, print_table, race


def run(files: list[Path]) -> None:
    name, graphs = next(collections(files))
    print_table(f"{name}: other loaders", ["ours", "peer", "x the peer's speed"], rows(graphs))


def ratio(ours: Callable[[], Any], peer: Callable[[], Any]) -> str:
    times = race({"ours": ours, "peer": peer})
    return f"{times['peer'] / times['ours']:.2f}"


def rows(graphs: list[Data]) -> Iterator[list[str]]:
    for source, dataset in (("InMemoryDataset", in_memory(graphs)), ("list", graphs)):
        loaders = (cls(dataset, 128, shuffle=True) for cls in (fixedbatch.DataLoader, pyg.DataLoader))
        yield [f"DataLoader, {source}", "PyG's", ratio(*map(epoch, loaders))]

    sparse, dense = in_memory(graphs[:2048]), in_memory(graphs[:2048])
    dense.transform = ToDense(max(data.num_nodes for data in sparse))
    loaders = fixedbatch.DenseDataLoader(sparse, 128, True), pyg.DenseDataLoader(dense, 128, True)
    yield ["DenseDataLoader", "PyG's, with ToDense on access", ratio(*map(epoch, loaders))]

    for label, sequences in (
        ("tokens", [g.x[:, 0].clone() for g in graphs[:4096]]),
        ("rows", [g.x for g in graphs[:4096]]),
    ):
        groups = [sequences[at : at + 128] for at in range(0, len(sequences), 128)]
        speed = ratio(
            lambda: [fixedbatch.collate(group, automatic_padding=True) for group in groups],
            lambda: [(pad_sequence(group, True), torch.tensor([len(each) for each in group])) for group in groups],
        )
        yield [f"collate, padding {label}", "pad_sequence and lengths", speed]

    os.environ.setdefault("DGLBACKEND", "pytorch")
    import dgl

    theirs = [dgl.graph(tuple(data.edge_index), num_nodes=data.num_nodes) for data in graphs[:10_000]]
    for graph, data in zip(theirs, graphs):
        graph.ndata["x"] = data.x
        if data.edge_attr is not None:
            graph.edata["edge_attr"] = data.edge_attr
    ours = fixedbatch.FixedSizeDataLoader(fixedbatch.GraphStore.from_dataset(theirs), 128, shuffle=True)
    peer = epoch(torch.utils.data.DataLoader(theirs, 127, shuffle=True, collate_fn=dgl.batch))
    yield ["DGL graphs in a GraphStore", "dgl.batch", ratio(epoch(ours), peer)]
    yield ["the same, then to_dgl", "dgl.batch", ratio(lambda: epoch(map(fixedbatch.to_dgl, ours))(), peer)]
