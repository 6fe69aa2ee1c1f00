"""Where graphs come from."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, IterableDataset, Subset, get_worker_info, random_split
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.loader import DataLoader, DynamicBatchSampler

from fixedbatch import (
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphStore,
    OverSizeError,
    OverSizeStrategy,
    OverSizeWarning,
    SchemaError,
    unpad,
)

from .graphs import graph, in_memory, random_graphs, typed_graphs
from .laws import assert_same, check_batch, check_epoch, ids_of, order_of, signature

GRAPHS = random_graphs(40)
every_strategy = pytest.mark.parametrize("strategy", FixedSizeStrategy)


@pytest.mark.parametrize("source", [in_memory, GraphStore.from_dataset])
@pytest.mark.parametrize(
    "select",
    [
        lambda whole: whole[torch.arange(40) % 3 == 0],
        lambda whole: whole.shuffle()[5:30:2],
        lambda whole: random_split(whole, [25, 15])[0],
        lambda whole: Subset(whole, torch.tensor([4, 4, -1])),
        lambda whole: ConcatDataset([whole[30:], whole[:0], Subset(in_memory(random_graphs(9, 1)), [8, 2]), whole]),
    ],
)
def test_selections_are_viewed_not_read(source, select, monkeypatch):
    dataset = select(source(GRAPHS))
    graphs = [dataset[index] for index in range(len(dataset))]
    monkeypatch.setattr(InMemoryDataset, "get", None)
    monkeypatch.setattr(GraphStore, "graphs", None)
    check_epoch(FixedSizeDataLoader(dataset, 5, shuffle=True), graphs)


@pytest.mark.parametrize("graphs", [GRAPHS, typed_graphs(5), GRAPHS[:1]])
def test_a_store_gives_back_its_graphs(graphs):
    for store in (GraphStore.from_dataset(iter(graphs)), GraphStore.from_dataset(in_memory(graphs))):
        assert len(store) == len(graphs)
        for ours, theirs in zip(store, graphs):
            assert type(ours) is type(theirs)
            assert_same(ours, theirs)
        assert_same(store[-1], graphs[-1])
        with pytest.raises(IndexError):
            store[len(graphs)]


def test_a_view_copies_no_features():
    dataset = in_memory(GRAPHS)
    loader = FixedSizeDataLoader(dataset, 5)
    batches = iter(loader)
    next(batches)
    dataset._data.x.numpy()[:] = 7
    assert (unpad(next(batches)).x == 7).all()


@pytest.mark.parametrize("hook", ["transform", "get", "__getitem__", "len"])
def test_the_users_code_runs_once_a_graph(hook):
    calls = Counter()

    def note(data):
        calls[float(data.y)] += 1
        return Data(**{**data.to_dict(), "x": data.x + 1})

    methods = {
        "get": lambda self, at: note(InMemoryDataset.get(self, at)),
        "__getitem__": lambda self, at: note(InMemoryDataset.__getitem__(self, at)),
        "len": lambda self: 17,
    }
    cls = type("Custom", (InMemoryDataset,), {hook: methods[hook]} if hook in methods else {})
    dataset = cls(transform=note if hook == "transform" else None)
    dataset.data, dataset.slices = dataset.collate(GRAPHS)
    graphs = [dataset[index] for index in range(len(dataset))]
    loader = FixedSizeDataLoader(dataset, 5, shuffle=True)
    calls.clear()
    check_epoch(loader, graphs)
    assert list(calls.values()) == ([] if hook == "len" else [1] * 40)


def drop_edges(data):
    keep = torch.rand(data.num_edges) < random.uniform(0.3, 1)
    return Data(x=data.x + np.random.rand(), edge_index=data.edge_index[:, keep])


def add_edges(data):
    more = torch.randint(data.num_nodes, (2, random.randint(0, data.num_edges // 5)))
    return Data(x=data.x + np.random.rand(), edge_index=torch.cat([data.edge_index, more], dim=1))


@every_strategy
@pytest.mark.parametrize("transform", [drop_edges, add_edges])
@pytest.mark.parametrize("batch_size", [2, 8])
def test_random_transforms_are_fresh_and_fit(strategy, transform, batch_size):
    dataset = in_memory(GRAPHS)
    dataset.transform = transform
    state = torch.get_rng_state()
    loader = FixedSizeDataLoader(dataset, batch_size, False, None, strategy)
    assert torch.equal(state, torch.get_rng_state())
    epochs = [list(loader) for _ in range(5)]
    for batches in epochs:
        assert sorted(index for batch in batches for index in ids_of(batch)) == list(range(40))
        assert all(signature(batch) == signature(epochs[0][0]) for batch in batches)
    assert len({float(batches[0].x.sum()) for batches in epochs}) == 5
    assert loader.report().axes["edges"].fill < 1
    assert (
        FixedSizeDataLoader(dataset, batch_size, False, None, strategy).fixed_size_options == loader.fixed_size_options
    )


def test_past_the_headroom_the_over_size_strategy_applies():
    dataset = in_memory(GRAPHS)
    dataset.transform = add_edges
    strict, lenient = (FixedSizeDataLoader(dataset, 4, over_size_strategy=how) for how in ("Error", "Skip"))
    dataset.transform = lambda data: add_edges(graph(5, 900) if float(data.y) == float(GRAPHS[7].y) else data)
    with pytest.raises(OverSizeError, match="sizes="):
        list(strict)
    with pytest.warns(OverSizeWarning):
        assert sum(map(len, order_of(lenient))) == 39
    assert lenient.report().skipped == [7]


def test_known_sizes_replace_the_scan():
    graphs, reads = random_graphs(300), []

    class Slow:
        def __len__(self):
            return len(graphs)

        def __getitem__(self, index):
            reads.append(index)
            return graphs[index]

    table = np.array([(data.num_nodes, data.num_edges) for data in graphs])
    for sizes in (table, {"num_nodes": table[:, 0], "num_edges": table[:, 1].tolist()}):
        reads.clear()
        loader = FixedSizeDataLoader(Slow(), 16, shuffle=True, sizes=sizes)
        assert len(reads) <= 64
        assert loader.fixed_size_options == FixedSizeOptions.fit(graphs, 16)
        check_epoch(loader, graphs)


def test_edits_show_in_the_next_epoch():
    dataset, graphs = in_memory(GRAPHS), random_graphs(40)
    viewed, listed = FixedSizeDataLoader(dataset, 41), FixedSizeDataLoader(graphs, 8, sampler=[0])
    list(viewed), list(listed), list(dataset)
    dataset._data.y += 1
    assert torch.equal(next(iter(viewed)).y[:40], dataset._data.y)
    dataset._data.y = torch.arange(40)
    assert next(iter(viewed)).y[:40].tolist() == list(range(40))
    dataset.transform = lambda data: Data(x=data.x * 0, edge_index=data.edge_index)
    assert not next(iter(viewed)).x.any()
    graphs[0] = graph(3, 2)
    check_batch(next(iter(listed)), graphs[:1])


def test_a_list_may_grow():
    graphs = random_graphs(10)
    loader = FixedSizeDataLoader(graphs, fixed_size_options=FixedSizeOptions(99, 300, 4), shuffle=True)
    check_epoch(loader, graphs)
    graphs += random_graphs(7, 1)
    check_epoch(loader, graphs)


def test_the_loaders_dataset_behaves_as_the_users():
    dataset = in_memory(GRAPHS)
    loader = FixedSizeDataLoader(dataset, 8)
    assert (len(loader.dataset), loader.dataset.num_features, len(loader.dataset[:5])) == (40, 3, 5)
    assert_same(next(iter(DataLoader(loader.dataset, 7))), unpad(next(iter(loader))))
    check_epoch(FixedSizeDataLoader(loader.dataset, 8), GRAPHS)
    check_batch(loader.collate_fn(GRAPHS[:3]), GRAPHS[:3])
    rebuilt = torch.utils.data.DataLoader(
        loader.dataset, batch_sampler=loader.batch_sampler, collate_fn=loader.collate_fn
    )
    check_epoch(rebuilt, GRAPHS)


class Stream(IterableDataset):
    def __init__(self, graphs):
        self.graphs = graphs

    def __iter__(self):
        worker = get_worker_info()
        return itertools.islice(self.graphs, worker.id, None, worker.num_workers) if worker else iter(self.graphs)


class SizedStream(Stream):
    def __len__(self):
        return len(self.graphs)


@every_strategy
@pytest.mark.parametrize("workers", [0, 2])
def test_streams(strategy, workers):
    graphs = random_graphs(200)
    by_label = {float(data.y): data for data in graphs}
    options = FixedSizeOptions(81 if strategy is FixedSizeStrategy.PadToMax else 40, 240, 5)
    loader = FixedSizeDataLoader(Stream(graphs), None, False, options, strategy, num_workers=workers)
    for batch in loader:
        check_batch(batch, [by_label.pop(label) for label in unpad(batch).y.tolist()])
    assert not by_label
    assert loader.report().num_batches >= 50
    if not workers and strategy is not FixedSizeStrategy.BinPack:
        assert order_of(loader) == order_of(FixedSizeDataLoader(graphs, None, False, options, strategy))


def test_an_endless_stream_is_read_only_as_far_as_needed():
    counter = itertools.count()
    stream = Stream(GRAPHS[at % 40] for at in counter)
    with pytest.raises(ValueError, match="Pass fixed_size_options"):
        FixedSizeDataLoader(stream, 4)
    loader = FixedSizeDataLoader(stream, fixed_size_options=FixedSizeOptions(61, 180, 4))
    assert len(list(itertools.islice(loader, 100))) == 100
    assert next(counter) < 400
    with pytest.raises(TypeError):
        len(loader)


def test_a_stream_with_a_length_needs_no_options():
    check_epoch(FixedSizeDataLoader(SizedStream(GRAPHS), 8), GRAPHS)
    assert len(order_of(FixedSizeDataLoader(SizedStream(GRAPHS), 8, drop_last=True))) == 5
    with pytest.raises(ValueError, match="sets its own order"):
        FixedSizeDataLoader(SizedStream(GRAPHS), 8, shuffle=True)


def test_a_stream_reports_what_it_skips():
    stream, options = Stream([graph(3, 2), graph(3, 2), graph(20, 2)]), FixedSizeOptions(11, 10, 3)
    loader = FixedSizeDataLoader(stream, None, False, options, over_size_strategy=OverSizeStrategy.Skip)
    with pytest.warns(OverSizeWarning):
        assert order_of(loader) == [[0, 1]]
    assert loader.report().skipped == [2]
    with pytest.raises(OverSizeError, match="graph 2 has 20 nodes"):
        list(FixedSizeDataLoader(stream, fixed_size_options=options))


def test_a_list_is_planned_again_after_edits():
    graphs = random_graphs(200)
    loader = FixedSizeDataLoader(graphs, None, False, FixedSizeOptions(100, 250, 32), "StreamPack", "Skip")
    check_epoch(loader, graphs)
    random.Random(0).shuffle(graphs)
    check_epoch(loader, graphs)
    for data in graphs:
        data.edge_index, data.edge_attr = data.edge_index.repeat(1, 2), data.edge_attr.repeat(2, 1)
    check_epoch(loader, graphs)


def test_a_dataset_that_changed_unseen_is_scanned_again():
    graphs = [graph(2, 2)] * 3 + [graph(8, 2)] * 3
    dataset = type("Own", (), {"__len__": lambda _: 6, "__getitem__": lambda _, at: graphs[at]})()
    loader = FixedSizeDataLoader(dataset, None, False, FixedSizeOptions(10, 9, 4), "StreamPack")
    graphs.reverse()
    with pytest.raises(OverSizeError, match="sizes="):
        list(loader)
    check_epoch(loader, graphs)


def test_persistent_workers_see_edits():
    dataset = in_memory(GRAPHS)
    loader = FixedSizeDataLoader(dataset, 41, num_workers=1, persistent_workers=True, worker_init_fn=int)
    list(loader)
    dataset._data.y += 1
    assert torch.equal(loader.first().y[:40], dataset._data.y)


def test_a_stream_may_reuse_one_object():
    def stream(data):
        for data.x in torch.arange(10.0).view(10, 1, 1):
            yield data

    assert [data.x.item() for data in GraphStore.from_dataset(stream(Data()))] == list(range(10))


def test_a_batch_sampler_of_unknown_length():
    sampler = DynamicBatchSampler(GRAPHS, 60)
    assert order_of(FixedSizeDataLoader(GRAPHS, 30, batch_sampler=sampler)) == list(iter(sampler))


def test_workers_of_a_stream_must_agree_on_the_schema():
    graphs = typed_graphs(8)
    for data in graphs[::2]:
        del data["cites"]
    with pytest.raises(SchemaError, match="from_dataset"):
        list(FixedSizeDataLoader(Stream(graphs), fixed_size_options=FixedSizeOptions(99, 99, 3), num_workers=2))
