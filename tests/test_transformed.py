"""Datasets with a `transform`: it gets PyG's graphs, in PyG's order, and cannot write into the dataset."""

import copy
import pickle
import random

import pytest
import torch
import torch_geometric.transforms as pyg_transforms
from hypothesis import given, settings
from torch.utils.data import ConcatDataset, Subset
from torch_geometric import EdgeIndex
from torch_geometric.data import Dataset, InMemoryDataset
from torch_geometric.loader import DataLoader as PygLoader

from fixedbatch import DataListLoader, DataLoader, FixedSizeDataLoader, GraphStore
from fixedbatch.sources.transformed import samples_of

from .graphs import in_memory, random_graphs
from .laws import assert_same, check_epoch, leaves
from .schemas import datasets


def with_transform(dataset, transform):
    dataset.transform = transform
    return dataset


def noisy(data):
    data.x = data.x + torch.rand(1) + random.random()
    return data


def doubled_in_place(data):
    data.x.mul_(2)
    data.words.append("more")
    return data


def worded(count=20):
    graphs = random_graphs(count)
    for data in graphs:
        data.words = ["some"]
    return graphs


class OwnGet(InMemoryDataset):
    def get(self, idx):
        return super().get(idx)


class Listed(Dataset):
    def __init__(self, graphs):
        super().__init__()
        self.graphs = graphs

    def len(self):
        return len(self.graphs)

    def get(self, idx):
        return self.graphs[idx]


def own_get(graphs):
    dataset = OwnGet()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def cached(graphs):
    dataset = in_memory(graphs)
    list(dataset)
    return dataset


@settings(max_examples=30)
@given(graphs=datasets())
def test_the_transform_gets_the_graphs_that_pyg_gives_it(graphs):
    graphs = graphs * (1 + 8 * (len(graphs) % 2))  # Many graphs are cut in another way than few.
    dataset = with_transform(in_memory(graphs), lambda data: data)
    for key in getattr(graphs[0], "node_types", ()):
        dataset.slices.setdefault(key, {})  # PyG fails on a type that has nothing but `num_nodes`.
    ours = samples_of(dataset).__getitems__(range(len(graphs)))
    for data, expected in zip(ours, dataset):
        assert type(data) is type(expected)
        assert list(leaves(data)) == list(leaves(expected))
        assert_same(data, expected)
        assert data.num_nodes == expected.num_nodes


@settings(max_examples=15)
@given(graphs=datasets())
def test_a_store_gives_the_transform_the_graphs_that_went_in(graphs):
    ids = [at % len(graphs) for at in range(30)]
    store = with_transform(GraphStore.from_dataset(graphs), lambda data: data)
    for data, at in zip(samples_of(store).__getitems__(ids), ids):
        assert_same(data, graphs[at])


def test_a_tensor_subclass_reaches_the_transform():
    graphs = random_graphs(5)
    for data in graphs:
        data.edge_index = EdgeIndex(data.edge_index, sparse_size=(data.num_nodes,) * 2)
    seen = samples_of(with_transform(in_memory(graphs), lambda data: data.edge_index.sparse_size()))
    assert seen.__getitems__([1, 3]) == [(graphs[at].num_nodes,) * 2 for at in (1, 3)]


SELECTIONS = {
    "whole": lambda make: make(),
    "shuffled": lambda make: make().shuffle()[3:],
    "subset": lambda make: Subset(make()[::2], torch.tensor([4, -1, 0, 0, 2])),
    "concat": lambda make: Subset(ConcatDataset([make()[:7], random_graphs(4), make()[9:]]), range(-3, 19)),
}


@pytest.mark.parametrize("select", SELECTIONS.values(), ids=SELECTIONS)
@pytest.mark.parametrize("kind", ["in memory", "store", "shards"])
def test_the_ordinary_loader_gives_pygs_batches_under_a_random_transform(select, kind, tmp_path):
    graphs = random_graphs(20)
    transform = pyg_transforms.Compose([pyg_transforms.ToUndirected(), noisy, copy.copy, pyg_transforms.Constant()])
    base = in_memory(graphs) if kind == "in memory" else GraphStore.from_dataset(graphs)
    if kind == "shards":
        for name, some in (("a", graphs[:8]), ("b", graphs[8:])):
            GraphStore.write(some, tmp_path / name)
        base = GraphStore.open([tmp_path / "a", tmp_path / "b"])
    dataset = select(lambda: with_transform(copy.copy(base), noisy if select is SELECTIONS["concat"] else transform))
    epochs = []
    for loader in (
        DataLoader(dataset, 4, True),
        pickle.loads(pickle.dumps(DataLoader(dataset, 4, True))),
        PygLoader(dataset, 4, True),
    ):
        torch.manual_seed(1)
        random.seed(1)
        epochs.append([*loader, *loader])
    assert len(epochs[0]) == len(epochs[1]) == len(epochs[2])
    for one, pickled, expected in zip(*epochs):
        assert_same(one, expected)
        assert_same(pickled, expected)


@pytest.mark.parametrize("make", [in_memory, cached, own_get, Listed, GraphStore.from_dataset])
def test_a_transform_that_works_in_place_leaves_the_dataset_alone(make, tmp_path):
    graphs = worded()
    dataset = with_transform(make(copy.deepcopy(graphs)), doubled_in_place)
    expected = [doubled_in_place(data) for data in copy.deepcopy(graphs)]
    loader = FixedSizeDataLoader(Subset(dataset, range(20)), 8, shuffle=True)
    for _ in range(2):
        check_epoch(loader, expected)
    copies = [
        DataLoader(dataset, 20).first().to_data_list(),
        DataListLoader(dataset, 20).first(),
        GraphStore.from_dataset(dataset),
        GraphStore.write(dataset, tmp_path / "store"),
    ]
    for each in copies:
        for data, wanted in zip(each, expected):
            assert_same(data, wanted)
    for data, before in zip(with_transform(dataset, None), graphs):
        assert_same(data, before)


def test_edits_show_from_the_next_epoch_and_looking_at_a_graph_is_none():
    calls = []

    def counted(data):
        calls.append(1)
        return data

    dataset = with_transform(in_memory(random_graphs(20)), counted)
    loader = FixedSizeDataLoader(dataset, 8)
    assert dataset._data_list is None
    dataset[3]
    calls.clear()
    list(loader)
    assert len(calls) == 20
    dataset._data_list[3].y = torch.tensor([5.0])
    assert loader.first().y[3] == 5
    dataset._data_list = None
    dataset._data.x = dataset._data.x + 1
    check_epoch(loader, dataset)
    dataset.transform = pyg_transforms.NormalizeFeatures()
    check_epoch(loader, dataset)


def test_a_transform_may_give_several_graphs_and_an_index_is_checked():
    pair = pyg_transforms.Compose([lambda data: (data, data), pyg_transforms.Constant()])
    dataset = with_transform(in_memory(random_graphs(6)), pair)
    for ours, theirs in zip(DataLoader(dataset, 6).first(), next(iter(PygLoader(dataset, 6)))):
        assert_same(ours, theirs)
    with pytest.raises(IndexError):
        DataLoader(dataset, 2, sampler=[0, 6]).first()
