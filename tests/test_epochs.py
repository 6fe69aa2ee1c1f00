"""Epochs beside the user's own code: edits, samplers, threads, workers and ranks."""

import copy
import os
import random
import threading
from itertools import islice

import pytest
import torch
from torch.utils.data import Dataset, DistributedSampler, IterableDataset, get_worker_info
from torch_geometric.data import Data

from fixedbatch import DataLoader, FixedSizeDataLoader, FixedSizeOptions, GraphStore, unpad

from .graphs import graph, in_memory
from .loaders import COUNT, LOADERS, SOURCES, Lazy, Triple, drop_edges, flat, numbered, pass_of, transformed

ALL = list(range(COUNT))
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
every_loader = pytest.mark.parametrize("kind", ["default", "StreamPack", "padded", "ordinary", "dense"])


def labels(loader):
    return flat(
        (batch.y[batch.graphs_mask] if "graphs_mask" in batch else batch.y).flatten().tolist() for batch in loader
    )


class Rotating:
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return COUNT

    def __iter__(self):
        return iter(ALL[self.epoch :] + ALL[: self.epoch])


@every_loader
def test_a_look_leaves_the_order_to_the_sampler(kind):
    loader = LOADERS[kind](numbered(), sampler=(sampler := Rotating()))
    for epoch in (7, 30):
        assert len(loader) > 0
        loader.first()
        sampler.set_epoch(epoch)
        assert flat(pass_of(loader)) == list(sampler)


@every_loader
@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("how", ["in place", "replaced", "transform"])
def test_an_edit_shows_from_the_next_epoch(kind, workers, how):
    dataset = transformed(numbered(), lambda data: data) if workers else in_memory(numbered())
    loader = LOADERS[kind](dataset, **workers)
    before = labels(loader)
    if how == "in place":
        dataset._data.y *= 2
    elif how == "replaced":
        dataset._data.y = torch.stack([dataset._data.y * 2] * 3, dim=1)[:, 1]
        dataset._data_list = None
    else:
        dataset.transform = lambda data: data.update({"y": data.y * 2})
    assert labels(loader) == [2 * label for label in before] == [float(data.y) for data in dataset]


def test_a_graph_that_grows_or_is_added_is_planned_for():
    graphs = numbered()
    loader = FixedSizeDataLoader(graphs, 6, True)
    list(loader)
    graphs[3] = graph(25, 60, number=torch.tensor([3]))
    graphs.append(graph(4, 4, number=torch.tensor([COUNT])))
    batches = list(loader)
    assert sorted(flat(pass_of(batches))) == [*ALL, COUNT]
    assert sum(int(batch.nodes_mask.sum()) for batch in batches) == sum(data.num_nodes for data in graphs)


class Refilled(IterableDataset):
    """One object and one tensor, written over for each graph."""

    def __iter__(self):
        data = Data(x=torch.zeros(3, 1), edge_index=torch.tensor([[0], [1]]), number=torch.tensor([0]))
        for number in ALL:
            data.number.fill_(number)
            yield data


def test_a_stream_that_reuses_its_object_gives_each_graph(tmp_path):
    assert flat(pass_of(FixedSizeDataLoader(Refilled(), None, False, FixedSizeOptions(20, 10, 5)))) == ALL
    assert flat(pass_of(DataLoader(Refilled(), 5))) == ALL
    GraphStore.write(Refilled(), tmp_path / "store")
    assert [int(data.number) for data in GraphStore.open(tmp_path / "store")] == ALL


class InAFile(Dataset):
    """Opens its file when it is first read, as is advised for workers, and says who opened it."""

    _file, _mark = None, 0

    def __init__(self, path):
        self.path, self.graphs = path, numbered()
        path.write_bytes(bytes(ALL))

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        if self._file is None:
            self._file, self._opener = self.path.open("rb", buffering=0), os.getpid()
        assert self._opener == os.getpid()
        self._file.seek(index)
        data = copy.copy(self.graphs[self._file.read(1)[0]])
        data.y = torch.tensor([float(self._mark)])
        return data


def mark_the_dataset(worker):
    dataset = get_worker_info().dataset
    assert isinstance(dataset, InAFile)
    dataset._mark = 1 + worker


@every_loader
def test_workers_get_the_users_dataset_with_no_file_open(kind, tmp_path):
    loader = LOADERS[kind](InAFile(tmp_path / "numbers"), num_workers=2, worker_init_fn=mark_the_dataset)
    loader.first()
    batches = list(loader)
    assert flat(pass_of(batches)) == ALL
    assert set(labels(batches)) == {1, 2}


def test_another_threads_random_numbers_are_left_alone():
    loader, drawn, done = (
        FixedSizeDataLoader(Lazy(numbered(), drop_edges), 6, True, generator=torch.Generator()),
        [],
        threading.Event(),
    )

    def draw():
        while not done.wait(0.0002):
            drawn.append((random.random(), float(torch.rand(()))))

    python, generator = random.Random(), torch.Generator().set_state(torch.get_rng_state())
    python.setstate(random.getstate())
    (thread := threading.Thread(target=draw)).start()
    try:
        assert all(sorted(flat(pass_of(loader))) == ALL for _ in range(3))
    finally:
        done.set()
        thread.join()
    assert drawn == [(python.random(), float(torch.rand((), generator=generator))) for _ in drawn] != []


@pytest.mark.skipif(torch.__version__ < "2.6", reason="in_order came with torch 2.6")
def test_a_state_holds_under_in_order_false():
    loader, resumed = (FixedSizeDataLoader(Lazy(numbered()), 6, True, num_workers=n, in_order=False) for n in (2, 0))
    seen = pass_of(islice(loader, 4))
    resumed.load_state_dict(loader.state_dict())
    assert sorted(flat(seen + pass_of(resumed))) == ALL


class Reversed(DistributedSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


@pytest.mark.parametrize("kind", ["default", "PadToMax", "StreamPack", "BinPack"])
def test_a_subclass_of_the_distributed_sampler_gives_equal_lengths(kind):
    graphs = numbered(120)
    samplers = [Reversed(graphs, 4, rank) for rank in range(4)]
    loaders = [LOADERS[kind](graphs, sampler=sampler) for sampler in samplers]
    for epoch in range(5):
        for loader in loaders:
            loader.set_epoch(epoch)
        epochs = [pass_of(loader) for loader in loaders]
        assert [sorted(flat(steps)) for steps in epochs] == [sorted(sampler) for sampler in samplers]
        assert set(map(len, epochs)) == set(map(len, loaders)) == {len(epochs[0])}


def test_ranks_that_draw_other_sizes_cover_each_graph_or_refuse():
    def make(rank, **more):
        transform = Triple(0.3, own=True)
        transform.own.seed(rank)
        dataset = Lazy(numbered(), transform)
        return FixedSizeDataLoader(dataset, 6, sampler=DistributedSampler(dataset, 2, rank), **more)

    epochs = [pass_of(make(rank)) for rank in range(2)]
    assert (sorted(flat(flat(epochs))), len(epochs[0])) == (ALL, len(epochs[1]))
    with pytest.raises(ValueError, match="generator of its own"):
        make(0, fixed_size_strategy="BinPack")


@pytest.mark.parametrize("source", ["in memory", "store", "lazy"])
def test_a_slice_gives_its_own_graphs(source):
    graphs = numbered()
    batches = list(FixedSizeDataLoader(SOURCES[source](graphs)[20:50], 6))
    assert flat(pass_of(batches)) == ALL[20:50]
    assert torch.equal(torch.cat([unpad(batch).x for batch in batches]), torch.cat([data.x for data in graphs[20:50]]))


def test_a_stream_that_begins_to_reuse_its_object_is_refused():
    class Turncoat(IterableDataset):
        reuses = False

        def __iter__(self):
            return iter(Refilled()) if self.reuses else (data.clone() for _ in range(3) for data in Refilled())

    loader = DataLoader(stream := Turncoat(), 5)
    assert flat(pass_of(loader)) == flat(pass_of(loader)) == ALL * 3
    stream.reuses = True
    with pytest.raises(ValueError, match="changed item 0 in place"):
        next(iter(loader))
