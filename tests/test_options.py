import math

import numpy as np
import pytest
import torch
from torch_geometric.loader import DataLoader

from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy, GraphStore, OverSizeError

from .graphs import CITES, WRITES, graph, in_memory, random_graphs, typed_graphs
from .laws import check_epoch, signature

GRAPHS = random_graphs(200)
every_strategy = pytest.mark.parametrize("strategy", FixedSizeStrategy)


def test_defaults_and_types():
    assert (FixedSizeOptions(10).num_edges, FixedSizeOptions(10, 0).num_edges) == (90, 0)
    options = FixedSizeOptions(10, 20)
    assert not options.is_hetero()
    assert options.to_hetero(["a", "b"], [WRITES]).is_hetero()
    assert (options.num_nodes, options.total_num_nodes, options.total_num_edges) == ({"a": 10, "b": 10}, 20, 20)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((-1,), "num_nodes"),
        ((2.5,), "num_nodes"),
        ((5, -1), "num_edges"),
        ((5, 5, 1), "num_graphs"),
        (({"a": True},), r"num_nodes\['a'\]"),
    ],
)
def test_bad_budgets_are_named(arguments, name):
    with pytest.raises(ValueError, match=f"{name} must be an integer"):
        FixedSizeOptions(*arguments)


def test_from_dataset_is_the_worst_case():
    graphs = [graph(3, 9), graph(7, 2), graph(50, 50)]
    assert FixedSizeOptions.from_dataset(graphs, 4, sample_limit=2) == FixedSizeOptions(22, 28, 4)
    assert FixedSizeOptions.from_dataset(in_memory(graphs), 4, sample_limit=2) == FixedSizeOptions(22, 28, 4)
    assert FixedSizeOptions.from_dataset([graph(3, 9, pos=torch.ones(3, 3))], 4).num_nodes == 11


def test_a_progress_bar_on_request(capsys):
    FixedSizeOptions.from_dataset(GRAPHS, 4)
    assert not capsys.readouterr().err
    FixedSizeOptions.from_dataset(GRAPHS, 4, progress_bar=True)
    assert "200/200" in capsys.readouterr().err


def test_from_loader_is_the_largest_batch():
    loader = DataLoader(typed_graphs(20), batch_size=6)
    options = FixedSizeOptions.from_loader(loader, sample_limit=9)
    assert options.num_graphs == 7
    assert options.num_nodes == {key: max(b[key].num_nodes for b in loader) + 1 for key in ("author", "paper")}
    assert options.num_edges == {key: max(b[key].num_edges for b in loader) + 1 for key in (WRITES, CITES)}
    with pytest.raises(ValueError, match="no graphs"):
        FixedSizeOptions.from_loader([])


def test_fit_depends_on_no_random_state():
    first = FixedSizeOptions.fit(GRAPHS, 16)
    torch.manual_seed(99)
    np.random.seed(99)
    assert first == FixedSizeOptions.fit(GRAPHS, 16) == FixedSizeDataLoader(GRAPHS, 16, True).fixed_size_options


@every_strategy
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "given", [{"num_nodes": 128}, {"num_edges": 250}, {"num_nodes": 128, "batch_size": 5}, {"batch_size": 9}]
)
def test_fit_chooses_the_rest(strategy, shuffle, given):
    options = FixedSizeOptions.fit(GRAPHS, **given, strategy=strategy, shuffle=shuffle, multiple_of=8)
    for name in ("num_nodes", "num_edges"):
        assert getattr(options, name) == given[name] if name in given else getattr(options, name) % 8 == 0
    assert options.num_graphs == given.get("batch_size", options.num_graphs)
    loader = FixedSizeDataLoader(GRAPHS, None, shuffle, options, strategy)
    check_epoch(loader, GRAPHS)
    if shuffle and len(given) == 1:
        assert min(loader.report().fill[label] for label in ("nodes", "edges")) > 0.8


def test_one_shape_for_several_datasets():
    splits = [typed_graphs(60), in_memory(typed_graphs(20, 1)), typed_graphs(9, 2)]
    for data in splits[2]:
        del data[CITES]
    shuffles = [True, False, False]
    options = FixedSizeOptions.fit(splits, 8, shuffle=shuffles)
    loaders = [FixedSizeDataLoader(split, None, shuffle, options) for split, shuffle in zip(splits, shuffles)]
    batches = [batch for loader in loaders for batch in loader]
    assert all(signature(batch) == signature(batches[0]) for batch in batches)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "Pass batch_size, num_nodes or num_edges"),
        ({"num_nodes": 10}, OverSizeError, r"graph \d+ has 20 nodes"),
        ({"num_nodes": 30, "batch_size": 50}, OverSizeError, "a batch of 49 graphs.*\n.*lower batch_size"),
        ({"num_nodes": {"paper": 99}}, ValueError, "that the graphs lack"),
        ({"batch_size": 4, "multiple_of": 0}, ValueError, "multiple_of"),
        ({"batch_size": 4, "shuffle": [True, False]}, ValueError, "shuffle has 2 entries"),
    ],
)
def test_what_fit_refuses(arguments, error, message):
    with pytest.raises(error, match=message):
        FixedSizeOptions.fit(GRAPHS, **arguments)


def test_json_round_trip():
    options = FixedSizeOptions(
        {"a": 5, "é": 6},
        {WRITES: 7},
        3,
        math.nan,
        np.float32(-1),
        -math.inf,
        {"name": "pad", "array": np.zeros((0, 2)), "pair": (1, [None])},
        pad_values={("a", "cell"): torch.eye(3).bfloat16()},
        extra_sizes={(WRITES, "edge_label_index"): 4},
    )
    for text in (options.to_json(), options.to_json().encode("utf-8-sig"), options.to_json().encode("utf-16")):
        again = FixedSizeOptions.from_json(text)
        assert again == options
        assert repr(again) == repr(options)
    assert options != FixedSizeOptions.from_json(options.to_json().replace('"pad"', '"other"'))


def test_fitted_options_still_fit_after_json():
    options = FixedSizeOptions.from_json(FixedSizeOptions.fit(GRAPHS, 16).to_json())
    check_epoch(FixedSizeDataLoader(GRAPHS, None, True, options), GRAPHS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not what"),
        ("[]", "not what"),
        ('{"version": 1, "nodes": 1}', "not what"),
        ('{"version": 2, "a": {"b": 1}}', "Upgrade"),
    ],
)
def test_json_that_is_not_ours(text, message):
    with pytest.raises(ValueError, match=message):
        FixedSizeOptions.from_json(text)


def test_options_keep_their_shape_through_json_and_in_a_store():
    graphs = typed_graphs(9)
    del graphs[0][CITES]
    options = FixedSizeOptions.fit(graphs, 4)
    expected = signature(FixedSizeDataLoader(graphs, None, True, options).first())
    for dataset in (graphs[:1], GraphStore.from_dataset(graphs[:1])):
        loader = FixedSizeDataLoader(dataset, fixed_size_options=FixedSizeOptions.from_json(options.to_json()))
        assert signature(loader.first()) == expected


def test_samples_that_are_lists_are_no_datasets():
    pairs = [[one, other] for one, other in zip(GRAPHS, GRAPHS[1:])]
    assert FixedSizeOptions.fit(pairs, 8) == FixedSizeDataLoader(pairs, 8, shuffle=True).fixed_size_options


def test_excluded_positions_cost_no_pad_node():
    store = GraphStore.from_dataset([graph(4, 2, pos=torch.ones(4, 3))])
    assert FixedSizeDataLoader(store, exclude_keys=["pos"]).fixed_size_options.num_nodes == 5
