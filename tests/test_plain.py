"""The loaders that do not pad to a budget: ordinary, dense and list."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric import EdgeIndex
from torch_geometric import loader as pyg_loaders
from torch_geometric.data import Batch, Data
from torch_geometric.nn import DenseSAGEConv
from torch_geometric.transforms import ToDense

from fixedbatch import (
    DataListLoader,
    DataLoader,
    DenseDataLoader,
    FixedSizeDataLoader,
    OverSizeError,
    OverSizeWarning,
    SchemaError,
    ipu,
    zip_datasets,
)

from .graphs import graph, in_memory, random_graphs, typed_graphs
from .laws import assert_same, assert_same_value, signature
from .schemas import datasets
from .test_datasets import Stream
from .test_laws import SOURCES, sources

GRAPHS = random_graphs(30)


def assert_like_pyg(dataset, graphs, *args, **kwargs):
    epochs = []
    for loader in (DataLoader(dataset, *args, **kwargs), pyg_loaders.DataLoader(graphs, *args, **kwargs)):
        torch.manual_seed(1)
        epochs.append([*loader, *loader])
    assert len(epochs[0]) == len(epochs[1])
    for ours, theirs in zip(*epochs):
        assert (type(ours), ours.num_graphs) == (type(theirs), theirs.num_graphs)
        assert_same(ours, theirs)
    return epochs


@given(datasets(), sources, st.integers(1, 9), st.booleans(), st.data())
def test_batches_are_pygs(graphs, source, batch_size, shuffle, data):
    keys = st.lists(st.sampled_from(sorted(set(graphs[0].keys()) - {"num_nodes"})), max_size=2)
    assert_like_pyg(SOURCES[source](graphs), graphs, batch_size, shuffle, data.draw(keys), data.draw(keys))


@pytest.mark.parametrize("source", [list, in_memory])
@pytest.mark.parametrize("graphs", [GRAPHS, typed_graphs(12)])
def test_the_quick_route_is_taken_and_its_batches_come_apart(source, graphs, monkeypatch):
    dataset = source(graphs)
    monkeypatch.setattr(Batch, "from_data_list", None)
    apart = [each for batch in DataLoader(dataset, 6) for each in batch.to_data_list()]
    for ours, theirs in zip(apart, graphs):
        assert_same(ours, theirs)


@pytest.mark.parametrize("source", [list, in_memory])
@pytest.mark.parametrize(
    "make",
    [
        lambda at, data: {"parent_index": torch.arange(data.num_nodes) - 1},
        lambda at, data: {"refractive_index": torch.rand(1)},
        lambda at, data: {"edge_index": EdgeIndex(data.edge_index)},
        lambda at, data: {"edge_attr": data.edge_attr[: 1 + at % 2]},
        lambda at, data: {"tail": torch.ones(1 + (at > 20))},
    ],
)
def test_what_only_pyg_accepts(source, make):
    graphs = [Data(**{**data.to_dict(), **make(at, data)}) for at, data in enumerate(GRAPHS)]
    ours, theirs = assert_like_pyg(source(graphs), graphs, 4)
    assert type(ours[-1].edge_index) is type(theirs[-1].edge_index)


def test_numbers_take_their_dtype_from_the_batch():
    graphs = [graph(2, 2, weight=0.5 if at < 4 else 1) for at in range(12)]
    assert_like_pyg(graphs, graphs, 4)


def test_torchs_arguments():
    dataset = in_memory(GRAPHS)
    assert_like_pyg(dataset, GRAPHS, 4, sampler=[5, -1, 5, 0, 2], drop_last=True, num_workers=1)
    assert_like_pyg(Stream(GRAPHS), GRAPHS, 7)
    loader = DataLoader(dataset, 4, collate_fn=lambda graphs: [data.num_nodes for data in graphs])
    assert loader.dataset is dataset
    assert loader.first() == [data.num_nodes for data in GRAPHS[:4]]
    assert DataListLoader(GRAPHS, 4).first() == GRAPHS[:4]
    loader = DataLoader(dataset, 30)
    loader.first()
    dataset._data.y = torch.arange(30)
    assert loader.first().y.tolist() == list(range(30))


def test_steps_of_graphs_of_one_size():
    graphs, options = [graph(3, 4, at) for at in range(14)], ipu.Options().deviceIterations(3)
    with pytest.raises(ValueError, match="14 samples do not make whole steps of 6"):
        DataLoader(graphs, 2, options=options)
    steps = list(DataLoader(graphs, 2, options=options, drop_last=True))
    parts = [Batch.from_data_list(graphs[at : at + 2]) for at in (6, 8, 10)]
    assert len(steps) == 2
    for key in parts[0].keys():  # noqa: SIM118
        assert torch.equal(steps[1][key], torch.cat([part[key] for part in parts]))
    with pytest.raises(ValueError, match="In micro-batch 1"):
        DataLoader(GRAPHS, 2, options=options).first()


@pytest.mark.parametrize("source", [list, in_memory])
@pytest.mark.parametrize("exclude", [[], ["edge_attr"]])
def test_sparse_graphs_become_what_to_dense_gives(source, exclude):
    graphs = [Data(**data.to_dict(), pos=torch.rand(data.num_nodes, 3), name="g") for data in GRAPHS]
    for data in graphs:
        data.edge_attr = data.edge_attr.mul(8).round()  # Parallel edges then add up exactly, in any order.
    batches = list(DenseDataLoader(source(graphs), 8, exclude_keys=exclude))
    dense = [ToDense(20)(Data(**{key: value for key, value in data if key not in exclude})) for data in graphs]
    for ours, theirs in zip(batches, pyg_loaders.DenseDataLoader(dense, 8)):
        real = int(ours.graphs_mask.sum())
        assert signature(ours) == signature(batches[0])
        assert ours.name[:real] == theirs.name
        for key in ("x", "adj", "mask", "pos", "y"):
            assert torch.equal(ours[key][:real], theirs[key])
            assert not ours[key][real:].any()
    assert batches[-1].graph_ids.tolist() == [*range(24, 30), -1, -1]
    if exclude:
        assert DenseSAGEConv(3, 5)(ours.x, ours.adj, ours.mask).shape == (8, 20, 5)


def test_dense_graphs_are_stacked_or_padded():
    equal = [ToDense(20)(data) for data in GRAPHS]
    for ours, theirs in zip(DenseDataLoader(equal, 8), pyg_loaders.DenseDataLoader(equal, 8)):
        assert_same(ours, theirs)
    unequal = [ToDense()(data) for data in GRAPHS]
    for ours, theirs in zip(DenseDataLoader(unequal, 8, num_nodes=25), DenseDataLoader(GRAPHS, 8, num_nodes=25)):
        assert signature(ours) == signature(theirs)
        for key, value in theirs:
            torch.testing.assert_close(ours[key], value)


def test_what_a_dense_batch_cannot_hold():
    with pytest.raises(OverSizeError, match="graph 1 has 9 nodes, but num_nodes=5"):
        DenseDataLoader([graph(3, 4), graph(9, 4)], 2, num_nodes=5).first()
    with pytest.raises(SchemaError, match="'face' has no place"):
        DenseDataLoader([graph(3, 4, face=torch.zeros(3, 2, dtype=torch.long))])
    with pytest.raises(SchemaError, match="one type of node"):
        DenseDataLoader(typed_graphs(3))


@pytest.mark.parametrize("cls", [DataLoader, FixedSizeDataLoader, DenseDataLoader, DataListLoader])
@pytest.mark.parametrize("source", [list, in_memory])
def test_mem_sizes(cls, source):
    expected = [data.num_nodes * 12 + data.num_edges * 24 + 4 for data in GRAPHS]
    assert cls(source(GRAPHS), 4).mem_sizes().tolist() == expected


def test_calling_a_loader():
    loader = DataLoader(zip_datasets(GRAPHS, torch.arange(30)), 5)
    assert loader.first("meta", lambda pair: (pair[0].x.device.type, pair[1].device.type)) == ("meta", "meta")
    assert loader.first("meta", lambda pair: pair[1] + pair[1].sum().item(), False).is_meta
    sizes = [sum(value.numel() * value.element_size() for _, value in batch) + 40 for batch, _ in loader]
    limit = sorted(sizes)[3]
    with pytest.warns(OverSizeWarning, match="limit_mem_size") as caught:
        kept = [labels for _, labels in loader(limit_mem_size=limit)]
    assert (len(caught), loader.num_left_out) == (1, 2)
    assert_same_value(torch.stack(kept), torch.arange(30).view(6, 5)[torch.tensor(sizes) <= limit])
    with pytest.raises(IndexError, match="no batches"):
        DataLoader([]).first()


@pytest.mark.parametrize("looks", [0, 1, 4])
def test_a_look_on_one_host_leaves_it_level_with_the_other(looks):
    graphs = [Data(x=torch.ones(2, 1), y=torch.tensor([at])) for at in range(40)]
    hosts = []
    for rank in range(2):
        options = ipu.Options().randomSeed(1)
        options.Distributed.configureProcessId(rank, 2)
        hosts.append(DataLoader(graphs, 4, shuffle=True, options=options))
    list(zip(range(looks), hosts[0]))
    orders = []
    for _ in range(2):
        whole = [y for batch in hosts[0] for y in batch.y.tolist()]
        counted = [y for _, batch in zip(range(5), hosts[1]) for y in batch.y.tolist()]  # Stops at the last step.
        assert sorted(whole + counted) == list(range(40))
        orders.append(whole)
    assert orders[0] != orders[1]
