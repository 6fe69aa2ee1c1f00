"""Every kind of loader over every kind of source. Each graph carries its index, so any batch says what it holds."""

import copy
import random
from types import SimpleNamespace

import torch
from torch.utils.data import DistributedSampler, IterableDataset, RandomSampler, Subset, get_worker_info
from torch_geometric import loader as pyg
from torch_geometric.data import Dataset

import fixedbatch as fb

from .graphs import in_memory, random_graphs

COUNT, SLOTS = 61, 6


def numbered(count=COUNT, seed=0):
    graphs = random_graphs(count, seed)
    for number, data in enumerate(graphs):
        data.number = torch.tensor([number])
    return graphs


def numbers_in(batch):
    if isinstance(batch, list):
        return [int(data.number) for data in batch]
    if isinstance(batch, dict):
        return numbers_in(batch["graph"])
    numbers = batch.number.flatten()
    return (numbers[batch.graphs_mask] if "graphs_mask" in batch else numbers).tolist()


def pass_of(batches):
    return [numbers_in(batch) for batch in batches]


def flat(steps):
    return [number for step in steps for number in step]


def drop_edges(data):
    keep = torch.rand(data.num_edges) < 0.7
    data.edge_index, data.edge_attr = data.edge_index[:, keep], data.edge_attr[keep]
    return data


class Triple:
    """Now and then, a graph has three times its edges. With `own`, no seed of the loader's says when."""

    def __init__(self, chance, own=False):
        self.chance, self.own = chance, random.Random(0) if own else None

    def __call__(self, data):
        if (self.own or random).random() < self.chance:
            data.edge_index, data.edge_attr = data.edge_index.repeat(1, 3), data.edge_attr.repeat(3, 1)
        return data


class Lazy(Dataset):
    def __init__(self, graphs, transform=None):
        super().__init__(transform=transform)
        self.graphs = graphs

    def len(self):
        return len(self.graphs)

    def get(self, index):
        return copy.copy(self.graphs[index])


class Stream(IterableDataset):
    def __init__(self, graphs, shuffle=False):
        self.graphs, self.shuffle = graphs, shuffle

    def __len__(self):
        return len(self.graphs)

    def __iter__(self):
        worker = get_worker_info()
        share = self.graphs[worker.id :: worker.num_workers] if worker else self.graphs
        return iter(random.sample(share, len(share)) if self.shuffle else share)


def transformed(graphs, transform):
    dataset = in_memory(graphs)
    dataset.transform = transform
    return dataset


SOURCES = {
    "list": list,
    "in memory": in_memory,
    "subset": lambda graphs: Subset(in_memory(graphs[::-1]), range(len(graphs) - 1, -1, -1)),
    "store": fb.GraphStore.from_dataset,
    "lazy": Lazy,
    "augmented": lambda graphs: transformed(graphs, drop_edges),
    "rarely larger": lambda graphs: Lazy(graphs, Triple(0.03)),
    "nested": lambda graphs: [{"graph": data, "label": 1.0} for data in graphs],
    "stream": Stream,
    "shuffling stream": lambda graphs: Stream(graphs, shuffle=True),
}
STREAMS = ("stream", "shuffling stream")


def fixed(**settings):
    return lambda dataset, **more: fb.FixedSizeDataLoader(dataset, SLOTS, **settings, **more)


def padded(dataset, shuffle=False, sampler=None, generator=None, **more):
    return fb.PaddedLoader(pyg.DataLoader(dataset, SLOTS - 1, shuffle, sampler=sampler, generator=generator), **more)


LOADERS = {
    "default": fixed(),
    **{strategy.name: fixed(fixed_size_strategy=strategy) for strategy in fb.FixedSizeStrategy},
    "shapes": fixed(max_shapes=3),
    "padded": padded,
    "ordinary": lambda dataset, **more: fb.DataLoader(dataset, SLOTS, **more),
    "dense": lambda dataset, **more: fb.DenseDataLoader(dataset, SLOTS, **more),
    "lists": lambda dataset, **more: fb.DataListLoader(dataset, SLOTS, **more),
}
UNPADDED = ("ordinary", "lists")
#: What is refused, since the loader does not take such samples or needs to index them.
REFUSED = {
    *((loader, source) for loader in ("dense", "BinPack") for source in STREAMS),
    *((loader, "nested") for loader in ("dense", "padded", "lists")),
}
PAIRS = [(loader, source) for loader in LOADERS for source in SOURCES if (loader, source) not in REFUSED]
ORDERS = {
    "kept": lambda dataset: {},
    "shuffled": lambda dataset: {"shuffle": True},
    "sampled": lambda dataset: {"sampler": RandomSampler(dataset, generator=torch.Generator().manual_seed(1))},
}


def make(loader, source, order="shuffled", seed=0, **more):
    torch.manual_seed(seed)
    dataset = SOURCES[source](numbered())
    return LOADERS[loader](dataset, **({} if source in STREAMS else ORDERS[order](dataset)), **more)


def on_rank(loader, source, rank, ranks, **more):
    """Each rank has other random numbers, as the processes of a job do."""
    torch.manual_seed(rank)
    random.seed(rank)
    dataset = SOURCES[source](numbered())
    return LOADERS[loader](dataset, sampler=DistributedSampler(dataset, ranks, rank), **more)


def steps_of(iterations, rank=0, ranks=1):
    """The attributes of `poptorch.Options` that a loader reads."""
    return SimpleNamespace(
        device_iterations=iterations,
        replication_factor=1,
        input_group_size=1,
        Training=SimpleNamespace(gradient_accumulation=1),
        Distributed=SimpleNamespace(processId=rank, numProcesses=ranks),
        exists=lambda name: False,
    )
