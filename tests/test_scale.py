"""Workers, steps, ranks and restarts."""

import itertools
import json
import os
import pickle
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DistributedSampler, RandomSampler
from torch_geometric.loader import RandomNodeLoader

from fixedbatch import (
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphStore,
    PaddedLoader,
    SchemaError,
    micro_batches,
)

from .graphs import graph, in_memory, random_graphs, typed_graphs
from .laws import assert_same, check_batch, check_epoch, check_padding, ids_of, order_of, signature
from .test_datasets import Stream, add_edges

GRAPHS = random_graphs(100)
every_strategy = pytest.mark.parametrize("strategy", FixedSizeStrategy)
pytestmark = pytest.mark.filterwarnings("ignore::fixedbatch.OverSizeWarning", "ignore:This DataLoader will create")


def step_options(iterations, rank=0, ranks=1):
    """The attributes of `poptorch.Options` that a loader reads."""
    return SimpleNamespace(
        device_iterations=iterations,
        replication_factor=2,
        input_group_size=1,
        Training=SimpleNamespace(gradient_accumulation=2),
        Distributed=SimpleNamespace(processId=rank, numProcesses=ranks),
        exists=lambda name: False,
    )


def augmented():
    dataset = in_memory(GRAPHS)
    dataset.transform = add_edges
    return dataset


def assert_same_batches(ours, theirs):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs):
        assert_same(one, other)


@pytest.mark.parametrize(
    "workers",
    [
        {"num_workers": 1},
        {"num_workers": 3, "persistent_workers": True, "worker_init_fn": int},
        {"mode": "Async", "async_options": {"buffer_size": 3}},
    ],
)
@pytest.mark.parametrize("make", [augmented, lambda: in_memory(GRAPHS), lambda: typed_graphs(30)])
def test_workers_change_nothing(workers, make):
    def run(**kwargs):
        options, generator = FixedSizeOptions(60, 120, 8), torch.Generator().manual_seed(3)
        loader = FixedSizeDataLoader(
            make(), 8, True, options, over_size_strategy="TrimNodesAndEdges", generator=generator, **kwargs
        )
        return [*loader, *loader], loader.report()

    (ours, our_report), (theirs, their_report) = run(**workers), run()
    assert_same_batches(ours, theirs)
    assert our_report == their_report


def test_spawned_workers(tmp_path):
    for dataset in (in_memory(GRAPHS), GraphStore.write(GRAPHS, tmp_path)):
        loader = FixedSizeDataLoader(
            dataset, 32, True, num_workers=1, multiprocessing_context="spawn", worker_init_fn=int
        )
        check_epoch(loader, GRAPHS)
    check_epoch(pickle.loads(pickle.dumps(FixedSizeDataLoader(GRAPHS, 32, True))), GRAPHS)


def test_a_workers_error_reaches_the_user():
    graphs = random_graphs(20)
    graphs[7].edge_index[0, 0] = 99
    with pytest.raises(SchemaError, match="In graph 7, 'edge_index'"):
        list(FixedSizeDataLoader(graphs, 4, num_workers=2))


@pytest.mark.parametrize(("count", "edges"), [(2000, 4), (60, 20_000), (3, 400_000)])
def test_kept_batches_hold_no_file_descriptors(count, edges):
    loader = FixedSizeDataLoader([graph(3, edges)] * count, num_workers=1)
    before, batches = len(os.listdir("/dev/fd")), list(loader)
    assert len(batches) == count
    assert len(os.listdir("/dev/fd")) < before + 30
    check_batch(batches[-1], [graph(3, edges)])


@every_strategy
@pytest.mark.parametrize("source", [list, in_memory, Stream])
def test_the_last_step_is_padded(strategy, source):
    graphs = [graph(data.num_nodes, data.num_edges, at, name=str(at)) for at, data in enumerate(GRAPHS)]
    loader = FixedSizeDataLoader(
        source(graphs), None, False, FixedSizeOptions(61, 180, 4), strategy, options=step_options(4)
    )
    steps = list(loader)
    assert source is Stream or len(steps) == len(loader) == 3
    assert (steps[-1].edge_index.shape, steps[-1].ptr.shape) == ((32, 180), (16 * 5,))
    batches = [batch for step in steps for batch in micro_batches(step)]
    for batch in batches:
        check_batch(batch, [graphs[index] for index in ids_of(batch)])
    assert sorted(index for batch in batches for index in ids_of(batch)) == list(range(100))


def test_steps_of_sampled_subgraphs():
    data = graph(100, 300, n_id=torch.arange(100))
    hosts = [
        PaddedLoader(RandomNodeLoader(data, 10, shuffle=True), options=step_options(1, rank, 2)) for rank in (0, 1)
    ]
    batches = [batch for loader in hosts for step in loader for batch in micro_batches(step)]
    assert len(batches) == 2 * len(hosts[0]) * 4
    for batch in batches:
        check_padding(batch)
    assert sorted(torch.cat([batch.n_id[batch.nodes_mask] for batch in batches]).tolist()) == list(range(100))


@every_strategy
@pytest.mark.parametrize(("ranks", "count"), [(2, 100), (3, 100), (8, 100), (8, 10), (8, 3)])
@pytest.mark.parametrize("how", ["shuffled", "in order", "options"])
def test_ranks_are_disjoint_complete_and_equal(strategy, ranks, count, how):
    graphs, loaders = GRAPHS[:count], []
    for rank in range(ranks):
        torch.manual_seed(rank)
        sampler = DistributedSampler(graphs, ranks, rank, shuffle=how == "shuffled")
        sharding = (
            {"options": step_options(1, rank, ranks), "shuffle": True} if how == "options" else {"sampler": sampler}
        )
        loaders.append(FixedSizeDataLoader(graphs, 8, fixed_size_strategy=strategy, **sharding))
    epochs = [[list(loader) for loader in loaders] for _ in range(2)]
    for shares in epochs:
        assert {len(share) for share in shares} == {len(loader) for loader in loaders} == {len(loaders[0])}
        batches = [batch for share in shares for step in share for batch in micro_batches(step)]
        assert sorted(index for batch in batches for index in ids_of(batch)) == list(range(count))
        assert sum(bool(ids_of(batch)) for batch in batches) == min(count, len(batches))
        assert all(signature(batch) == signature(batches[0]) for batch in batches)
    if count == 100:
        assert (order_of(epochs[0][0]) == order_of(epochs[1][0])) == (how == "in order")


def test_the_distributed_samplers_epoch_is_followed():
    sampler = DistributedSampler(GRAPHS, 2, 0, seed=4)
    loader = FixedSizeDataLoader(GRAPHS, 8, sampler=sampler)
    epochs = [order_of(loader) for _ in range(3)]
    for _ in range(2):
        sampler.set_epoch(1)
        assert order_of(loader) == epochs[1]
    with pytest.raises(ValueError, match="is for 100 graphs, but the dataset has 50"):
        FixedSizeDataLoader(GRAPHS[:50], 8, sampler=sampler)


RESUMABLE = {
    "shuffled": lambda: {"shuffle": True},
    "workers": lambda: {"shuffle": True, "num_workers": 1, "prefetch_factor": 4},
    "packed": lambda: {"shuffle": True, "fixed_size_strategy": "BinPack", "options": step_options(1)},
    "rank": lambda: {"sampler": DistributedSampler(GRAPHS, 2, 1)},
    "sampler": lambda: {"sampler": RandomSampler(GRAPHS), "fixed_size_strategy": "StreamPack"},
    "own generator": lambda: {"sampler": RandomSampler(GRAPHS, generator=torch.Generator().manual_seed(1))},
}


def endless(loader):
    return (batch for _ in itertools.count() for batch in loader)


@pytest.mark.parametrize("kind", RESUMABLE)
def test_resuming_gives_exactly_the_next_batch(kind):
    def make():
        return FixedSizeDataLoader(augmented(), 20, **RESUMABLE[kind]())

    loader = make()
    state, length = loader.state_dict(), len(loader)
    expected = list(itertools.islice(endless(loader), 2 * length + 3))
    resumed = []
    for count in (1, 0, length - 1, 1, length + 2):  # The third stop is after an epoch's last batch.
        torch.manual_seed(len(resumed) + 1)
        loader = make()
        loader.load_state_dict(json.loads(json.dumps(state)))
        resumed += itertools.islice(endless(loader), count)
        state = loader.state_dict()
    assert_same_batches(resumed, expected)


def test_set_epoch_after_loading():
    loader = FixedSizeDataLoader(GRAPHS, 20, True)
    batches = iter(loader)
    next(batches)
    middle, rest, end, second = loader.state_dict(), order_of(batches), loader.state_dict(), order_of(loader)
    for state, epoch, expected in ((middle, 0, rest), (middle, 1, second), (end, 0, []), (end, 1, second)):
        loader.load_state_dict(state)
        loader.set_epoch(epoch)
        assert order_of(loader) == expected


def test_a_stream_resumes():
    loaders = [FixedSizeDataLoader(Stream(GRAPHS), fixed_size_options=FixedSizeOptions(99, 300, 5)) for _ in range(2)]
    batches = iter(loaders[0])
    next(batches)
    loaders[1].load_state_dict(loaders[0].state_dict())
    assert order_of(loaders[1]) == order_of(batches)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": GRAPHS[:99]}, "number of graphs was 100, but this one's is 99"),
        ({"dataset": GRAPHS[::-1]}, "checksum of the graphs' sizes"),
        ({"fixed_size_options": FixedSizeOptions(300, 700, 8)}, "num_edges was 600, but this one's is 700"),
        ({"shuffle": False}, "order was 'shuffled'"),
        ({"options": step_options(1)}, "number of micro-batches"),
    ],
)
def test_a_state_of_another_loader_is_refused(change, message):
    arguments = {"dataset": GRAPHS, "shuffle": True, "fixed_size_options": FixedSizeOptions(300, 600, 8)}
    with pytest.raises(ValueError, match=message):
        FixedSizeDataLoader(**{**arguments, **change}).load_state_dict(FixedSizeDataLoader(**arguments).state_dict())


def test_a_sampler_that_cannot_be_replayed_is_refused():
    loader = FixedSizeDataLoader(GRAPHS, 8, sampler=list(range(50)))
    next(iter(loader))
    other = FixedSizeDataLoader(GRAPHS, 8, sampler=list(range(50, 100)))
    other.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="another order"):
        next(iter(other))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("stop", [0, 2, 6, None])
def test_torchdata_resumes(workers, stop):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def make():
        parts = FixedSizeDataLoader(GRAPHS, 20, shuffle=True)
        return stateful.StatefulDataLoader(
            parts.dataset, batch_sampler=parts.batch_sampler, collate_fn=parts.collate_fn, num_workers=workers
        )

    first, second = make(), make()
    batches = iter(first)
    list(itertools.islice(batches, stop))
    second.load_state_dict(first.state_dict())
    expected = order_of(itertools.islice(itertools.chain(batches, endless(first)), 9))
    assert order_of(itertools.islice(endless(second), 9)) == expected


def test_a_look_at_one_batch_leaves_the_ranks_level():
    ranks = [FixedSizeDataLoader(GRAPHS, 8, sampler=DistributedSampler(GRAPHS, 2, rank)) for rank in (0, 1)]
    for _ in range(2):
        ranks[0].first()
        assert sorted(index for loader in ranks for ids in order_of(loader) for index in ids) == list(range(100))


def test_a_stream_saved_at_its_last_batch_starts_over():
    loader = FixedSizeDataLoader(Stream(GRAPHS), fixed_size_options=FixedSizeOptions(99, 300, 5))
    loader.load_state_dict([loader.state_dict() for _ in loader][-1])
    assert len(order_of(loader)) == 25
    steps = FixedSizeDataLoader(Stream(GRAPHS), None, False, loader.fixed_size_options, options=step_options(1))
    with pytest.raises(ValueError, match="micro-batches"):
        steps.load_state_dict(loader.state_dict())


def test_nested_batches_hold_no_file_descriptors():
    loader = FixedSizeDataLoader([(data, at, data.y) for at, data in enumerate(GRAPHS)], num_workers=1)
    next(iter(loader))  # Where workers are not forked, the dataset's own tensors now move to shared memory.
    before, batches = len(os.listdir("/dev/fd")), list(loader)
    assert [int(batch[1][0]) for batch in batches] == list(range(100))
    assert len(os.listdir("/dev/fd")) < before + 30
