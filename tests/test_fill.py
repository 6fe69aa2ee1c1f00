"""The default plan: full batches in any order, overflow that moves, and a few shapes."""

import random
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from torch.utils.data import DistributedSampler, SubsetRandomSampler, WeightedRandomSampler

from fixedbatch import (
    DenseDataLoader,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    GraphStore,
    OverSizeError,
    OverSizeWarning,
    unpad,
)

from .graphs import graph
from .laws import assert_same, check_batch, ids_of, order_of, signature
from .loaders import Lazy, Triple, drop_edges, flat, steps_of, transformed

SIZES = np.random.RandomState(0).lognormal(2.3, 0.5, 1500).astype(int) + 2
GRAPHS = [graph(int(nodes), 2 * int(nodes), seed) for seed, nodes in enumerate(SIZES)]
STORE, WITH_A_GIANT = GraphStore.from_dataset(GRAPHS), [*GRAPHS[:600], graph(2000, 4000)]
ALL = list(range(len(GRAPHS)))


def fill(batches):
    return min(
        float(torch.cat([batch[key] for batch in batches]).float().mean()) for key in ("nodes_mask", "edges_mask")
    )


def shapes(batches):
    return {str(signature(batch)) for batch in batches}


class Recording(WeightedRandomSampler):
    """Keeps its latest draws. The copies that a loader tries out keep their own."""

    def __iter__(self):
        self.drawn = list(super().__iter__())
        return iter(self.drawn)


def test_the_datasets_order_is_kept_in_full_batches():
    batches = list(FixedSizeDataLoader(STORE, 32))
    assert flat(map(ids_of, batches)) == ALL
    assert fill(batches) > 0.95 > 0.85 > fill(list(FixedSizeDataLoader(STORE, 32, fixed_size_strategy="PadToMax")))


def test_a_samplers_own_order_is_kept():
    order = random.Random(0).sample(ALL, 1000)
    batches = list(FixedSizeDataLoader(STORE, 32, sampler=order))
    assert flat(map(ids_of, batches)) == order
    assert fill(batches) > 0.9


def test_balancing_keeps_what_a_sampler_draws_and_how_often():
    torch.manual_seed(0)
    sampler = Recording(SIZES.tolist(), 1000)
    loader = FixedSizeDataLoader(STORE, 32, sampler=sampler)
    length, epochs = len(loader), []
    for _ in range(20):
        epochs.append(batches := list(loader))
        assert Counter(flat(map(ids_of, batches))) == Counter(sampler.drawn)
        assert len(batches) == length
    assert fill(flat(epochs)) > 0.88


def test_a_random_subset_is_as_full_as_a_shuffle():
    batches = list(FixedSizeDataLoader(STORE, 32, sampler=SubsetRandomSampler(ALL[::2])))
    assert sorted(flat(map(ids_of, batches))) == ALL[::2]
    assert fill(batches) > 0.95


def test_a_batch_sampler_gets_slots_for_its_largest_batch():
    groups = [[0, 1], list(range(5, 16)), [3]]
    loader = FixedSizeDataLoader(STORE, batch_sampler=groups)
    assert (order_of(loader), loader.fixed_size_options.num_graphs) == (groups, 12)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_default_budget_serves_another_split(shuffle):
    options = FixedSizeDataLoader(STORE[:1000], 16, shuffle).fixed_size_options
    batches = list(FixedSizeDataLoader(STORE[1000:], fixed_size_options=options))
    assert flat(map(ids_of, batches)) == ALL[:500]
    assert {batch.x.size(0) for batch in batches} == {options.num_nodes}


def test_a_random_transform_leaves_batches_full():
    batches = list(FixedSizeDataLoader(transformed(GRAPHS, drop_edges), 32, True))
    assert sorted(flat(map(ids_of, batches))) == ALL
    assert fill(batches) > 0.85


class Swell:
    """Once it is on, one graph in 25 has twice its edges, which no scan has seen."""

    on = False

    def __call__(self, data):
        data = drop_edges(data)
        if self.on and random.random() < 0.04:
            data.edge_index, data.edge_attr = data.edge_index.repeat(1, 2), data.edge_attr.repeat(2, 1)
        return data


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("own", [False, True])
def test_rare_sizes_move_to_other_batches(shuffle, own):
    loader = FixedSizeDataLoader(Lazy(GRAPHS[:300], Triple(0.02, own)), 8, shuffle)
    length = len(loader)
    for _ in range(4):
        batches = list(loader)
        seen = flat(map(ids_of, batches))
        assert (sorted(seen) if shuffle else seen) == ALL[:300]
        assert (len(batches), len(shapes(batches))) == (length, 1)
        for batch in batches:
            assert all(data.num_edges % (2 * data.num_nodes) == 0 for data in unpad(batch).to_data_list())


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_state_holds_the_graphs_that_have_moved(ranks):
    def make(rank):
        dataset = Lazy(GRAPHS[:200], swell := Swell())
        loader = FixedSizeDataLoader(dataset, 8, sampler=DistributedSampler(dataset, ranks, rank))
        swell.on = True
        return loader

    loaders = [make(rank) for rank in range(ranks)]
    planned = [step.own_ids.tolist() for step in loaders[-1]._epochs.upcoming().steps()]
    epochs, states = [[] for _ in loaders], []
    for step in zip(*loaders):
        states.append(loaders[0].state_dict())
        for batches, batch in zip(epochs, step):
            batches.append(batch)
    assert [ids_of(batch) for batch in epochs[-1]] != planned
    assert sorted(flat(map(ids_of, flat(epochs)))) == ALL[:200]
    resumed = make(ranks - 1)
    for position, state in islice(enumerate(states[:-1], 1), 0, None, 3):
        resumed.load_state_dict(state)
        rest = list(resumed)
        assert sorted(flat(map(ids_of, rest))) == sorted(flat(map(ids_of, epochs[-1][position:])))


def test_only_a_graph_that_no_shape_holds_meets_the_over_size_strategy():
    def make(strategy):
        dataset = Lazy(GRAPHS[:100], drop_edges)
        loader = FixedSizeDataLoader(dataset, 8, over_size_strategy=strategy)
        dataset.transform = lambda data: graph(5000, 10) if torch.equal(data.y, GRAPHS[42].y) else drop_edges(data)
        return loader

    with pytest.raises(OverSizeError, match="graph 42 has 5000 nodes"):
        list(make("Error"))
    with pytest.warns(OverSizeWarning):
        assert flat(order_of(make("Skip"))) == ALL[:42] + ALL[43:100]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_few_shapes_hold_a_giant(shuffle):
    loader = FixedSizeDataLoader(WITH_A_GIANT, 16, shuffle, max_shapes=3)
    examples, batches = loader.examples(), list(loader) + list(loader)
    assert shapes(batches) <= shapes(examples)
    assert 1 < len(shapes(examples)) == len(examples) <= 3
    assert fill(batches) > 0.88
    for batch in batches[:10]:
        check_batch(batch, [WITH_A_GIANT[index] for index in ids_of(batch)])
    assert min(loader.report().fill["nodes"], loader.report().fill["edges"]) == pytest.approx(fill(batches), abs=0.02)
    assert "max_shapes=3" in FixedSizeDataLoader(WITH_A_GIANT, 16, shuffle).report().suggestion


def test_shapes_follow_from_no_random_state_and_are_saved():
    torch.manual_seed(1)
    options = FixedSizeOptions.fit(WITH_A_GIANT, 4, max_shapes=3)
    torch.manual_seed(2)
    assert options == FixedSizeOptions.fit(WITH_A_GIANT, 4, max_shapes=3)
    read = FixedSizeOptions.from_json(options.to_json())
    assert read == options
    assert len(shapes(FixedSizeDataLoader(WITH_A_GIANT, None, True, read))) == 3


def test_there_are_as_many_compilations_as_shapes():
    loader, graphs = FixedSizeDataLoader(WITH_A_GIANT, 4, True, max_shapes=3), []
    torch._dynamo.reset()
    backend = lambda module, inputs: graphs.append(module) or module  # noqa: E731
    step = torch.compile(lambda x, index: x[index[0]].sum(), backend=backend, dynamic=False, fullgraph=True)
    for batch in [*loader.examples(), *loader, *loader]:
        step(batch.x, batch.edge_index)
    assert len(graphs) == len(loader.examples()) == 3


def test_poptorchs_options_take_one_shape():
    with pytest.raises(ValueError, match="max_shapes"):
        FixedSizeDataLoader(STORE, 8, options=steps_of(2), max_shapes=2)


def test_dense_batches_take_the_least_of_a_few_widths():
    graphs = [*GRAPHS[:200], graph(300, 10)]
    loader = DenseDataLoader(graphs, 8, True, max_shapes=3)
    widths = [batch.adj.size(1) for batch in loader.examples()]
    assert (len(widths), widths[-1]) == (3, 300)
    for batch in loader:
        largest = max(graphs[index].num_nodes for index in ids_of(batch))
        assert batch.adj.size(1) == min(width for width in widths if width >= largest)
        assert batch.mask.sum() == sum(graphs[index].num_nodes for index in ids_of(batch))


@pytest.mark.parametrize("options", [None, FixedSizeOptions(10, 10, 2)])
@pytest.mark.parametrize("order", ["mixed", "rising"])
def test_a_growing_collater_sees_few_shapes(options, order):
    rng, pool = random.Random(0), [*GRAPHS, graph(900, 1000), graph(50, 5000)]
    requests = [rng.sample(pool, rng.choice([1, 1, 2, 5, 30])) for _ in range(2000 if order == "mixed" else 300)]
    if order == "rising":
        requests.sort(key=lambda graphs: sum(data.num_nodes for data in graphs))
    collater, seen = FixedSizeCollater(options, add_masks_to_batch=True, grow=True), []
    for number, graphs in enumerate(requests):
        batch = collater(graphs)
        seen.append((batch.x.size(0), batch.edge_index.size(1), batch.num_graphs))
        if number % 100 == 0:
            check_batch(batch, graphs)
    assert len(set(seen)) <= 8
    assert (np.diff(seen, axis=0) >= 0).all()


def test_a_batch_transform_follows_the_steps_seed():
    def jitter(batch):
        batch.x = batch.x + torch.randn_like(batch.x) * batch.nodes_mask[:, None]
        return batch

    def make(**more):
        return FixedSizeDataLoader(GRAPHS[:50], 8, True, batch_transform=jitter, generator=torch.Generator(), **more)

    loader, resumed = make(), make(num_workers=1)
    batches = iter(loader)
    first = next(batches)
    assert not torch.equal(unpad(first).x, torch.cat([GRAPHS[index].x for index in ids_of(first)]))
    resumed.load_state_dict(loader.state_dict())
    for one, other in zip(batches, resumed):
        assert_same(one, other)


def test_many_ranks_plan_their_own_blocks(monkeypatch):
    monkeypatch.setattr("fixedbatch.planning.blocks.BLOCK", 400)
    options = FixedSizeDataLoader(STORE, 8, True).fixed_size_options
    samplers = [DistributedSampler(STORE, 16, rank) for rank in range(16)]
    ranks = [FixedSizeDataLoader(STORE, None, False, options, sampler=sampler) for sampler in samplers]
    assert ranks[0]._epochs.pipeline.planner._blocks is not None
    epochs = [[order_of(loader) for loader in ranks] for _ in range(2)]
    for epoch in epochs:
        assert sorted(flat(flat(epoch))) == ALL
        assert set(map(len, epoch)) == set(map(len, ranks)) == {len(epochs[0][0])}
    assert set(flat(epochs[0][0])) != set(flat(epochs[1][0]))


def test_a_collater_takes_a_slice_of_a_dataset():
    check_batch(FixedSizeCollater(None, True, grow=True)(STORE[5:8]), GRAPHS[5:8])
