"""Budgets, order and over-size graphs."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, WeightedRandomSampler
from torch_geometric.data import Data
from tqdm import tqdm

from fixedbatch import (
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    OverSizeError,
    OverSizeStrategy,
    OverSizeWarning,
    StreamPackingSampler,
    make_exclude_keys,
    unpad,
)

from .graphs import WRITES, graph, in_memory, public_graphs, random_graphs, typed_graphs
from .laws import assert_same, check_batch, check_epoch, ids_of, order_of

PAD, STREAM, BINS = FixedSizeStrategy
GRAPHS = random_graphs(50)
every_strategy = pytest.mark.parametrize("strategy", FixedSizeStrategy)


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@every_strategy
def test_seeds_reproduce_epochs_and_epochs_differ(strategy):
    def make(**kwargs):
        return FixedSizeDataLoader(GRAPHS, 8, True, fixed_size_strategy=strategy, **kwargs)

    loader = make(generator=seeded(1))
    epochs = [order_of(loader) for _ in range(3)]
    assert epochs[0] != epochs[1] != epochs[2]
    again = make(generator=seeded(1))
    iter(again), len(again), again.report()
    assert [order_of(tqdm(again, disable=True)) for _ in range(3)] == epochs
    assert order_of(make(generator=seeded(2))) != epochs[0]
    loader.set_epoch(1)
    assert [order_of(loader), order_of(loader)] == epochs[1:]

    torch.manual_seed(5)
    loader = make()
    first, second = order_of(loader), order_of(loader)
    for each in (loader, make()):
        torch.manual_seed(5)
        assert [order_of(each), order_of(each)] == [first, second]


@every_strategy
def test_a_sampler_decides_which_graphs_come(strategy):
    wanted = [3, 3, 49, -1, *range(20, 5, -1)]
    loader = FixedSizeDataLoader(GRAPHS, 5, fixed_size_strategy=strategy, sampler=wanted)
    batches = check_epoch(loader, GRAPHS, [index % 50 for index in wanted])
    if strategy is not BINS:
        assert [i for batch in batches for i in ids_of(batch)] == [index % 50 for index in wanted]


@every_strategy
@pytest.mark.parametrize("generator", [None, seeded(0)])
def test_len_is_exact_under_a_random_sampler(strategy, generator):
    sampler = WeightedRandomSampler([graph.num_nodes for graph in GRAPHS], 80, generator=generator)
    loader = FixedSizeDataLoader(GRAPHS, 6, fixed_size_strategy=strategy, sampler=sampler)
    epochs = [(len(loader), order_of(loader)) for _ in range(8)]
    assert all(length == len(order) and sum(map(len, order)) == 80 for length, order in epochs)
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize("strategy", [PAD, STREAM])
def test_a_sampler_without_an_end(strategy):
    loader = FixedSizeDataLoader(in_memory(GRAPHS), 8, fixed_size_strategy=strategy, sampler=itertools.cycle(range(50)))
    seen = [index for batch in itertools.islice(loader, 1500) for index in ids_of(batch)]
    assert seen == [at % 50 for at in range(len(seen))]
    with pytest.raises(TypeError, match="no length"):
        len(loader)
    finite = FixedSizeDataLoader(GRAPHS, 8, fixed_size_strategy=strategy, sampler=iter(range(50)))
    assert order_of(finite) == order_of(FixedSizeDataLoader(GRAPHS, 8, fixed_size_strategy=strategy))


def test_a_batch_sampler_chooses_the_batches():
    groups = [[4, 2], [7], [1, 0, 9]]
    assert order_of(FixedSizeDataLoader(GRAPHS, 4, batch_sampler=groups)) == groups
    check_epoch(FixedSizeDataLoader(GRAPHS, batch_sampler=BatchSampler(RandomSampler(GRAPHS), 7, False)), GRAPHS)
    with pytest.raises(OverSizeError, match=r"batch 2 has 3 graphs.*num_graphs=3"):
        next(iter(FixedSizeDataLoader(GRAPHS, 3, batch_sampler=groups)))


@pytest.mark.parametrize("strategy", [PAD, STREAM])
@pytest.mark.parametrize("shuffle", [False, True])
def test_drop_last_drops_only_a_short_batch(strategy, shuffle):
    for count, kept in ((23, 20), (20, 20), (3, 0)):
        graphs, options = [graph(4, 6)] * count, FixedSizeOptions(21, 30, 6)
        loader = FixedSizeDataLoader(graphs, 6, shuffle, options, strategy, drop_last=True)
        assert len(loader) == kept // 5
        assert len({index for ids in order_of(loader) for index in ids}) == kept


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_unused_slot_costs_no_rows(shuffle):
    loader = FixedSizeDataLoader([graph(20, 20)] * 23, None, shuffle, FixedSizeOptions(101, 101, 90), STREAM)
    assert [len(ids) for ids in order_of(loader)] == [5, 5, 5, 5, 3]


def test_stream_pack_closes_a_batch_only_when_the_next_graph_does_not_fit():
    order = order_of(FixedSizeDataLoader(GRAPHS, None, False, FixedSizeOptions(50, 90, 6), STREAM))
    for ids, following in zip(order, order[1:]):
        more = [GRAPHS[index] for index in [*ids, following[0]]]
        assert len(more) > 5 or sum(g.num_nodes for g in more) > 49 or sum(g.num_edges for g in more) > 90


@every_strategy
def test_nodes_keep_a_row_for_padding_and_edges_do_not(strategy):
    graphs = [graph(3, 4), graph(10, 12)]
    check_epoch(FixedSizeDataLoader(graphs, None, False, FixedSizeOptions(11, 12, 2), strategy), graphs)
    with pytest.raises(
        OverSizeError, match=r"graph 1 has 10 nodes.*room for 9, as padding needs 1.\nRaise num_nodes to 11"
    ):
        next(iter(FixedSizeDataLoader(graphs, None, False, FixedSizeOptions(10, 12, 2), strategy)))


def test_more_empty_slots_than_pad_nodes():
    graphs = [graph(10, 12)]
    check_epoch(FixedSizeDataLoader(graphs, fixed_size_options=FixedSizeOptions(11, 40, 30)), graphs)


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_error_comes_before_the_first_batch(shuffle):
    graphs = [graph(2, 2)] * 4 + [graph(9, 2)] * 8
    with pytest.raises(OverSizeError, match=r"the batch of graphs .* has 18 nodes.*\n.*BinPack"):
        next(iter(FixedSizeDataLoader(graphs, 3, shuffle, FixedSizeOptions(12, 10, 3))))


@every_strategy
@pytest.mark.parametrize("shuffle", [False, True])
def test_skip_leaves_out_only_what_does_not_fit(strategy, shuffle):
    graphs = [graph(20, 2), graph(3, 2), graph(3, 2)]
    loader = FixedSizeDataLoader(graphs, 3, shuffle, FixedSizeOptions(11, 10, 3), strategy, OverSizeStrategy.Skip)
    with pytest.warns(OverSizeWarning, match="graph 0 was skipped") as caught:
        check_epoch(loader, graphs, [1, 2])
        check_epoch(loader, graphs, [1, 2])
    assert len(caught) == 1
    assert loader.report().skipped == [0]


@every_strategy
def test_tiny_empty_and_edgeless_datasets(strategy):
    assert len(check_epoch(FixedSizeDataLoader(GRAPHS[:2], 8, True, None, strategy), GRAPHS[:2])) == 1
    edgeless = [graph(nodes, 0) for nodes in (1, 4, 2)]
    check_epoch(FixedSizeDataLoader(edgeless, 3, True, None, strategy), edgeless)
    check_epoch(FixedSizeDataLoader(edgeless, 3, True, FixedSizeOptions(8, 0, 3), strategy), edgeless)
    for empty, shuffle in itertools.product(([], in_memory(GRAPHS)[:0]), (False, True)):
        assert check_epoch(FixedSizeDataLoader(empty, 3, shuffle, FixedSizeOptions(8, 8, 3), strategy), []) == []
        with pytest.raises(ValueError, match="no graphs to derive a budget"):
            FixedSizeDataLoader(empty, 3, shuffle, None, strategy)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 1}, "batch_size must be an integer of at least 2"),
        ({"batch_size": 4.0}, "batch_size must be an integer"),
        ({"batch_size": 4, "fixed_size_options": FixedSizeOptions(9, 9, 5)}, "batch_size=4, but .* num_graphs=5"),
        ({"collate_fn": list}, "no collate_fn"),
        ({"fixed_size_strategy": "tight"}, "'tight' is not a FixedSizeStrategy"),
        ({"batch_sampler": [[0]], "fixed_size_strategy": STREAM}, "batch_sampler chooses"),
        ({"batch_sampler": [[0]], "drop_last": True}, "batch_sampler cannot"),
        ({"sampler": [0], "shuffle": True}, "sampler sets the order"),
        ({"exclude_keys": "x"}, "exclude_keys must be a list"),
        ({"sizes": [[1, 1]]}, "sizes must give each of the 50 graphs"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FixedSizeDataLoader(GRAPHS, **arguments)


@pytest.mark.parametrize(("sampler", "error"), [([0, 50], IndexError), ([[0, 1]], TypeError), ([0.5], TypeError)])
def test_a_sampler_that_yields_no_index_is_named(sampler, error):
    with pytest.raises(error, match="sampler"):
        list(FixedSizeDataLoader(in_memory(GRAPHS), 4, sampler=sampler))


def test_numpy_integers_work():
    options = FixedSizeOptions(np.int32(100), np.int64(300), np.uint8(4))
    check_epoch(FixedSizeDataLoader(GRAPHS, np.int64(4), fixed_size_options=options), GRAPHS)


@pytest.mark.filterwarnings("ignore::fixedbatch.OverSizeWarning")
@pytest.mark.parametrize("graphs", [GRAPHS[:3], typed_graphs(3)])
def test_the_callers_objects_are_unchanged(graphs):
    options = FixedSizeOptions(8, 6, 4)
    given, before, options_before = list(graphs), copy.deepcopy(graphs), options.copy()
    FixedSizeCollater(options, True, True, True)(given)
    list(FixedSizeDataLoader(given, 4, True, options, over_size_strategy=OverSizeStrategy.TrimNodesAndEdges))
    assert (options, options.schema, len(given)) == (options_before, None, 3)
    for one, other in zip(given, before):
        assert_same(one, other)


def test_the_sampler_and_the_collater_work_in_a_torch_loader():
    sampler = StreamPackingSampler(GRAPHS, 5, 49, 90, RandomSampler(GRAPHS))
    loader = DataLoader(GRAPHS, batch_sampler=sampler, collate_fn=FixedSizeCollater(FixedSizeOptions(50, 90, 6), True))
    by_label = {float(each.y): each for each in GRAPHS}
    length, batches = len(loader), list(loader)
    assert len(batches) == length
    for batch in batches:
        check_batch(batch, [by_label.pop(label) for label in unpad(batch).y.tolist()])
        assert "graph_ids" not in batch
    assert not by_label


def test_the_sampler_limits_types_and_skips_only_when_allowed():
    graphs = typed_graphs(30)
    for ids in StreamPackingSampler(graphs, 9, 40, {WRITES: 15}):
        assert sum(graphs[i].num_nodes for i in ids) <= 40
        assert sum(graphs[i][WRITES].num_edges for i in ids) <= 15
    graphs = [graph(3, 1), graph(20, 1), graph(3, 1)]
    with pytest.raises(OverSizeError, match=r"graph 1 has 20 nodes, but max_num_nodes=10.*\n.*allow_skip_data"):
        list(StreamPackingSampler(graphs, 4, 10))
    with pytest.warns(OverSizeWarning):
        assert list(StreamPackingSampler(graphs, 4, 10, allow_skip_data=True)) == [[0, 2]]


def test_the_collater_refuses_too_much():
    collater = FixedSizeCollater(FixedSizeOptions(10, 10, 3))
    assert "nodes_mask" not in collater([graph(2, 2)])
    assert collater([]).x.shape == (10, 3)
    with pytest.raises(OverSizeError, match="3 graphs, but num_graphs=3"):
        collater([graph(2, 2)] * 3)
    with pytest.raises(OverSizeError, match=r"12 edges.*\n.*trim_edges=True"):
        collater([graph(2, 6)] * 2)


def test_make_exclude_keys():
    assert make_exclude_keys(["x", "y"], GRAPHS[0]) == ("edge_attr", "edge_index")


def test_a_batch_that_is_kept_is_never_overwritten():
    loader = FixedSizeDataLoader(in_memory(GRAPHS), 3)
    kept = [(batch.x[:2], batch.y.numpy(), ids_of(batch)) for batch in loader]
    list(loader)
    for rows, labels, ids in kept:
        assert torch.equal(rows, GRAPHS[ids[0]].x[:2])
        assert labels[0] == GRAPHS[ids[0]].y


def test_unpad_cuts_what_the_user_added_and_needs_no_masks():
    batch = next(iter(FixedSizeDataLoader(GRAPHS, 4, add_pad_masks=False)))
    batch.hidden = batch.x * 2
    real = unpad(batch.clone())
    assert torch.equal(real.hidden, real.x * 2)
    assert torch.equal(real[1].hidden, GRAPHS[1].x * 2)
    with pytest.raises(TypeError, match="got a Data"):
        unpad(Data())


@pytest.mark.parametrize("name", ["hiv", "proteins", "reddit_binary"])
def test_default_options_fill_real_batches(name):
    dataset = in_memory(public_graphs(name))
    for batch_size in (32, 128):
        full = [(b.nodes_mask, b.edges_mask) for b in FixedSizeDataLoader(dataset, batch_size, shuffle=True)][:-1]
        assert all(torch.cat(masks).float().mean() >= 0.99 for masks in zip(*full))


def test_seeding_anew_starts_a_used_loader_afresh():
    used = FixedSizeDataLoader(GRAPHS, 8, shuffle=True)
    for seed, touch in enumerate([used.first, used.report, used.state_dict, lambda: list(used)], 1):
        touch()
        orders = []
        for loader in (used, FixedSizeDataLoader(GRAPHS, 8, shuffle=True)):
            torch.manual_seed(seed)
            torch.rand(3)
            orders.append([order_of(loader), order_of(loader)])
        assert orders[0] == orders[1]
