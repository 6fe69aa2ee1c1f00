"""Loaders whose states were saved by earlier releases, each after three batches of its second epoch."""

import torch
from torch.utils.data import DistributedSampler, IterableDataset, RandomSampler, WeightedRandomSampler
from torch_geometric.data import Data, InMemoryDataset

from fixedbatch import FixedSizeDataLoader, FixedSizeOptions


def ring(number):
    nodes = torch.arange(3 + number * 7 % 23)
    return Data(x=torch.ones(len(nodes), 2), edge_index=torch.stack([nodes, nodes.roll(1)]), y=torch.tensor([number]))


GRAPHS = [ring(number) for number in range(70)]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(GRAPHS)


def drop_edges(data):
    data.edge_index = data.edge_index[:, torch.rand(data.num_edges) < 0.8]
    return data


def augmented():
    dataset = InMemoryDataset(transform=drop_edges)
    dataset._data, dataset.slices = dataset.collate(GRAPHS)
    return dataset


def own():
    return torch.Generator().manual_seed(4)


LOADERS = {
    "kept": lambda: FixedSizeDataLoader(GRAPHS, 6),
    "shuffled": lambda: FixedSizeDataLoader(GRAPHS, 6, True),
    "drop_last": lambda: FixedSizeDataLoader(GRAPHS, 7, True, drop_last=True),
    "augmented": lambda: FixedSizeDataLoader(augmented(), 6, True),
    "StreamPack": lambda: FixedSizeDataLoader(GRAPHS, 6, True, fixed_size_strategy="StreamPack"),
    "BinPack": lambda: FixedSizeDataLoader(GRAPHS, 6, True, fixed_size_strategy="BinPack"),
    "options": lambda: FixedSizeDataLoader(GRAPHS, None, True, FixedSizeOptions(90, 90, 6), "BinPack"),
    "sampler": lambda: FixedSizeDataLoader(GRAPHS, 6, sampler=RandomSampler(GRAPHS)),
    "generator": lambda: FixedSizeDataLoader(GRAPHS, 6, sampler=RandomSampler(GRAPHS, generator=own())),
    "weighted": lambda: FixedSizeDataLoader(GRAPHS, 6, sampler=WeightedRandomSampler(range(1, 71), 50)),
    "groups": lambda: FixedSizeDataLoader(GRAPHS, 4, batch_sampler=[[at, at + 30] for at in range(12)]),
    "rank 0": lambda: FixedSizeDataLoader(GRAPHS, 6, sampler=DistributedSampler(GRAPHS, 2, 0)),
    "rank 1": lambda: FixedSizeDataLoader(GRAPHS, 6, sampler=DistributedSampler(GRAPHS, 2, 1)),
    "stream": lambda: FixedSizeDataLoader(Stream(), None, False, FixedSizeOptions(90, 90, 6), "StreamPack"),
}


def numbers(batches):
    return [int(number) for batch in batches for number in batch.y[batch.graphs_mask]]
